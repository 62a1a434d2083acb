"""nccl-tests' -I and -K, and its alltoallv_perf."""

import json
import math
import statistics
from pathlib import Path

import pytest
from harness import BUILD, execute, messages, overlap, results, saved_results

CPU = ("--ranks", 3, "--backend", "cpu")
MATRIX = "100  200  150\n50   100  75\n300  150  200\n"  # the example in nccl-tests' source


def rows_of(text):
    return [line.split() for line in text.splitlines() if not line.startswith("#")]


@pytest.mark.parametrize("pace", [(), ("-z", 3), ("-m", 2)])
def test_each_iteration_is_timed_and_the_skipped_ones_stay_out_of_the_summary(on_backend, pace):
    flags = ("--ranks", 2, "-b", "4K", "-e", "4K", "-n", 120, "-I", 1, "-K", 10, *pace)
    for case in on_backend("bandwidth", "all_reduce", *flags)["cases"]:
        each = case["iteration_s"]
        kept = sorted(each["all"][10:])
        assert len(kept) == 110
        wanted = [kept[0], kept[55], kept[math.ceil(0.99 * 110) - 1], kept[-1]]
        assert [each[key] for key in ("min", "median", "p99", "max")] == wanted
        assert each["stdev"] == pytest.approx(statistics.pstdev(kept))
        assert each["min"] > 0


def test_the_table_and_the_json_have_nccl_tests_columns_and_are_read_back():
    flags = ("-b", "1K", "-e", "1K", "-I", 1, "-K", 2, "-S", 1, "-J", "out.json")
    done = overlap("bandwidth", "all_reduce", *CPU, *flags)
    assert done.stdout.count("#wrong    i_min    i_max    i_p99    i_cv%") == 2
    assert "summary skips first 2 iterations" in done.stdout
    assert "# TAIL" in done.stdout
    (row,) = rows_of(done.stdout)
    cases = saved_results()["cases"]
    written = json.loads(Path("out.json").read_text())["results"][0]
    Path("out.log").write_text(done.stdout)
    from_table, from_json = (results("report", name)["cases"] for name in ("out.log", "out.json"))
    for half, (first, key) in enumerate([(9, "out_of_place"), (17, "in_place")]):
        each = cases[half]["iteration_s"]
        wanted = [1e6 * each[name] for name in ("min", "max", "p99")]
        assert list(map(float, row[first : first + 3])) == pytest.approx(wanted, abs=0.5)
        assert written[key + "_per_iter"]["p99_us"] == pytest.approx(wanted[2])
        assert len(written[key + "_per_iter"]["times_us"]) == 20
        for read in (from_table, from_json):
            assert read[half]["time_s"] == pytest.approx(cases[half]["time_s"], rel=0.02)
            assert read[half]["iteration_s"]["p99"] == pytest.approx(each["p99"], rel=0.02)


@pytest.mark.parametrize(
    ("flags", "words", "timed"),
    [
        (("-I", 1, "-G", 2), "-I 1 is left out", False),
        (("-K", 3), "-K changes nothing without -I 1", False),
        (("-I", 1, "-K", 20), "-K 20 is left out", True),
        (("-x", 2), "-x changes nothing", False),
    ],
)
def test_what_nccl_tests_turns_off_is_turned_off_and_said(flags, words, timed):
    document = results("bandwidth", "all_reduce", *CPU, "-b", "1K", "-e", "1K", *flags)
    assert any(words in text for text in document["notices"])
    assert ("iteration_s" in document["cases"][0]) == timed


def test_a_chosen_device_is_not_ignored_in_silence():
    env = {"NCCL_TESTS_DEVICE": 1}
    document = results("bandwidth", "all_reduce", *CPU, "-b", 8, "-e", 8, env=env)
    assert any("NCCL_TESTS_DEVICE is not followed" in text for text in document["warnings"])


@pytest.mark.parametrize(
    ("spread", "size"),
    # 1 MiB on 3 ranks is shards of 349,520 bytes. At 0.5 they are 174,760 and 0, 1 and 2 times that
    # more, each rounded down to 16.
    [(None, 1_048_560), (0, 1_048_560), (0.5, 174_752 + 349_520 + 524_272), (7, 1_048_560)],
)
def test_alltoallv_perf_has_nccl_tests_sizes_and_is_read_back(spread, size):
    env = {} if spread is None else {"NCCL_TESTS_ALLTOALLV_SPREAD": spread}
    program = BUILD / "libexec/nccl-tests/alltoallv_perf"
    done = execute(program, *CPU, "-b", "1M", "-e", "1M", "-n", 2, env=env)
    (row,) = rows_of(done.stdout)
    assert row[:5] == [str(size), "87380", "float", "none", "-1"]
    assert (row[8], row[12]) == ("0", "N/A")
    Path("out.log").write_text(done.stdout)
    document = results("report", "out.log")
    assert [(c["collective"], c["bytes"]) for c in document["cases"]] == [
        ("all_to_all_v", size)
    ] * 2
    assert not any("does not follow" in text for text in document["notices"])


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_matrix_gives_each_pairs_bytes(on_backend, encoding):
    Path("traffic.txt").write_text(MATRIX, encoding=encoding, newline="\r\n")
    env = {
        "NCCL_TESTS_ALLTOALLV_MATRIX_FILE": "traffic.txt",
        "NCCL_TESTS_ALLTOALLV_MATRIX_SCALE": 2,
        "NCCL_TESTS_ALLTOALLV_PRINT_SUMMARY": 1,
    }
    flags = ("--ranks", 3, "-b", "2K", "-e", "2K", "-n", 2)
    case = on_backend("bandwidth", "alltoallv_perf", *flags, env=env)["cases"][0]
    sent = [[2 * int(word) // 16 * 16 for word in line.split()] for line in MATRIX.splitlines()]
    assert case["by_rank"] == [
        {"sent_bytes": sum(sent[rank]), "received_bytes": sum(row[rank] for row in sent)}
        for rank in range(3)
    ]
    assert (case["bytes"], case["count"], case["wrong"]) == (sum(sent[2]), 0, 0)


def test_a_rank_that_a_matrix_leaves_idle_stops_no_one(on_backend):
    Path("traffic.txt").write_text("0 64 0\n32 0 0\n0 0 0")
    env = {"NCCL_TESTS_ALLTOALLV_MATRIX_FILE": "traffic.txt"}
    flags = ("--ranks", 3, "-b", 64, "-e", 64, "-n", 2)
    case = on_backend("bandwidth", "alltoallv_perf", *flags, env=env)["cases"][0]
    assert (case["bytes"], case["wrong"]) == (64, 0)


@pytest.mark.parametrize(
    ("text", "flags", "words"),
    [
        (MATRIX, ("-b", 1024, "-e", 2048), "-b and -e must be equal"),
        (MATRIX, ("-b", 512, "-e", 512), "-e must be at least 624 bytes"),
        (MATRIX, ("--imbalance", 2), "Use only one of them"),
        ("1 2\n3 4\n", (), "traffic.txt cannot be used: it has 2 rows, and the group has 3 ranks"),
        (None, (), "traffic.txt"),
    ],
)
def test_a_matrix_that_cannot_be_used_is_refused(text, flags, words):
    if text:
        Path("traffic.txt").write_text(text)
    env = {"NCCL_TESTS_ALLTOALLV_MATRIX_FILE": "traffic.txt"}
    done = overlap("bandwidth", "alltoallv_perf", *CPU, *flags, env=env, status=2)
    assert words in messages(done)[-1]
