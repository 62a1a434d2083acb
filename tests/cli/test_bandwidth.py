import pytest
from harness import BUILD, execute, overlap, results, saved_results, shaped_link, standins

CPU = ("--ranks", 2, "--backend", "cpu")


def test_the_table_splits_into_nccl_tests_columns():
    sweep = ("--minbytes", 100, "--maxbytes", "1M", "--stepfactor", 100, "--warmup_iters", 2)
    text = overlap("bandwidth", "all_gather_perf", *CPU, *sweep, "-g", 1, "-d", "half").stdout
    rows = [line.split() for line in text.splitlines() if not line.startswith("#")]
    assert [row[:5] for row in rows] == [
        ["96", "24", "half", "none", "-1"],
        ["9984", "2496", "half", "none", "-1"],
        ["1000000", "250000", "half", "none", "-1"],
    ]
    time_us, algbw, busbw, wrong = map(float, rows[-1][5:9])
    assert algbw == pytest.approx(1e6 / time_us / 1e3, abs=0.02)
    assert (busbw, wrong) == (pytest.approx(algbw / 2, abs=0.011), 0)
    assert {len(row) for row in rows} == {13}
    assert "# Collective test starting: all_gather_perf\n" in text
    assert "# Out of bounds values : 0 OK\n" in text
    average = float(text.split("# Avg bus bandwidth    : ")[1].split()[0])
    cases = saved_results()["cases"]
    assert average == pytest.approx(sum(case["busbw_GBps"] for case in cases) / 6, rel=1e-4)


def test_a_list_form_says_so_and_an_unchecked_run_has_no_count():
    done = overlap("bandwidth", "reduce_scatter", *CPU, "-b", "1K", "-e", "1K", "-c", 0)
    assert "nccl-tests measures reduce_scatter_tensor" in done.stderr
    assert [case["wrong"] for case in saved_results()["cases"]] == [None, None]


@pytest.mark.parametrize("name", ["all_reduce", "all_gather_perf"])
def test_busbw_is_the_rate_of_a_known_link(name):
    """A host that pauses can only slow the slowest rank, so its fastest cycle shows the link."""
    sweep = ("-b", "512K", "-e", "512K", "-n", 3, "-N", 7, "-a", 3)
    cases = results("bandwidth", name, *CPU, *sweep, prefix=shaped_link(100))["cases"]
    for in_place in (False, True):
        fastest = max(case["busbw_GBps"] for case in cases if case["in_place"] == in_place)
        assert fastest == pytest.approx(100e6 / 8 / 2 / 1e9, rel=0.2)


@pytest.mark.parametrize("backend", ["cpu", "cuda"])
def test_counts_beyond_2_to_the_31_reach_the_library_whole(backend):
    env = {"TEST_BACKEND": backend, **(standins() if backend == "cuda" else {})}
    assert "All tests passed" in execute(BUILD / "bin" / "calls_test", env=env).stdout
