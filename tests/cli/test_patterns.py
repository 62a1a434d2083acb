import pytest
from harness import messages, overlap, results, saved_results, standins, trace_events

PATTERNS = {
    "all-gather-gemm": ("all_gather_into_tensor", 1),
    "gemm-reduce-scatter": ("reduce_scatter_tensor", 1),
    "all-to-all-gemm": ("all_to_all", 2),
}
ALL = ("--pattern", ",".join(PATTERNS))
SMALL = ("--seq-len", 42, "--d-model", 32, "--rounds", 2, "--warmup", 1, "--active", 1)


@pytest.mark.parametrize(("ranks", "dtype"), [(2, "fp32"), (3, "bf16")])
def test_each_pattern_is_right_in_uneven_chunks(on_backend, ranks, dtype):
    document = on_backend("run", "--ranks", ranks, *ALL, *SMALL, "--chunks", 4, "--dtype", dtype)
    for case, (pattern, (collective, calls)) in zip(
        document["cases"], PATTERNS.items(), strict=True
    ):
        assert (case["pattern"], case["collective"], case["wrong"]) == (pattern, collective, 0)
        assert case["bytes"] == 42 * 32 * (4 if dtype == "fp32" else 2)
        assert case["algbw_GBps"] == pytest.approx(calls * case["bytes"] / case["comm_s"] / 1e9)
        whole = case["in_one_piece"]
        assert whole["compute_cost"] == pytest.approx(case["compute_s"] / whole["compute_s"] - 1)


def test_in_one_piece_the_two_run_in_turn():
    document = results("run", "--ranks", 2, "--backend", "cpu", *ALL, *SMALL)
    for index, case in enumerate(document["cases"]):
        assert (case["timeline_overlap"], case["why"]) == (0, "one_piece")
        kernels = [e for e in trace_events(document, index) if e.get("cat") == "kernel"]
        assert len(kernels) == 3 + PATTERNS[case["pattern"]][1]


@pytest.mark.parametrize("pattern", ["all-gather-gemm", "gemm-reduce-scatter"])
def test_wrong_data_from_the_collective_is_caught(pattern):
    flags = ("--ranks", 2, "--backend", "cuda", "--pattern", pattern, *SMALL, "--chunks", 2)
    overlap("run", *flags, env=standins("wrong_count"), status=3)
    assert saved_results()["cases"][0]["wrong"] > 0


def test_tune_tries_numbers_of_chunks():
    flags = ("--ranks", 2, "--backend", "cpu", "--pattern", "gemm-reduce-scatter", *SMALL)
    cases = results("tune", *flags, "--seq-len", 64, "--max-seconds", 4)["cases"]
    assert {case["settings"]["chunks"] for case in cases} >= {1, 2, 4, 8, 16, 32}
    assert {case["settings"]["order"] for case in cases} == {"compute-first"}
    assert all(case["wrong"] == 0 and case["error"] is None for case in cases)


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        (("--comms-numel", 100), "has its own collective"),
        (("--order", "comm-first"), "--order is for --pattern independent"),
        (("--chunks", 22), "21 rows of --seq-len 42 cannot be split into 22 chunks"),
    ],
)
def test_what_does_not_go_with_a_pattern_is_refused(flags, words):
    done = overlap("run", "--ranks", 2, "--backend", "cpu", *ALL, *SMALL, *flags, status=2)
    assert words in messages(done)[0]
