"""What every back end must get right. The CUDA module runs unchanged, on the stand-ins."""

import pytest
from harness import TINY, results, trace_events

COLLECTIVES = [
    "all_gather",
    "all_gather_into_tensor",
    "all_reduce",
    "all_to_all",
    "all_to_all_v",
    "broadcast",
    "gather",
    "reduce",
    "reduce_scatter",
    "reduce_scatter_tensor",
    "scatter",
    "sendrecv",
]
# These depend on having the cores to oneself.
TIMED_CHECKS = {"CPU time", "two streams at once", "trace times"}


def assert_conforms(document):
    checks = {c["check"]: c for c in document["cases"] if c["check"] not in TIMED_CHECKS}
    assert [c for c in checks.values() if c["status"] == "fail"] == []
    for name in [
        "gemm",
        "stream waits",
        "GPT-2 ops",
        "Llama ops",
        "wide rows",
        "optimizer ops",
        *COLLECTIVES,
    ]:
        assert checks[name]["status"] == "pass"
    has_fp8 = document["environment"]["backend"] != "xpu"
    assert checks["fp8 gemm"]["status"] == ("pass" if has_fp8 else "skip")


@pytest.mark.parametrize("ranks", [2, 3])
def test_every_op_and_collective_matches_its_reference(on_backend, ranks):
    assert_conforms(on_backend("doctor", "--ranks", ranks, status=None))


@pytest.mark.parametrize(
    "env",
    [
        {"ONEDNN_MAX_CPU_ISA": "AVX2"},
        {"ONEDNN_MAX_CPU_ISA": "SSE41"},
        {"OVERLAP_CPU_BF16": "native"},
        {"OVERLAP_MPI_MAX_COUNT": 500},
    ],
    ids=["avx2", "portable", "bf16 matmul", "messages in pieces"],
)
def test_the_cpus_other_paths_conform(env):
    arguments = ("doctor", "--ranks", 3, "--backend", "cpu")
    assert_conforms(results(*arguments, env=env, status=None))


@pytest.mark.parametrize("ranks", [2, 3])
def test_every_collective_is_right_alone_and_beside_gemms(on_backend, ranks):
    document = on_backend("run", "--ranks", ranks, "-c", "all", *TINY)
    assert [case["collective"] for case in document["cases"]] == COLLECTIVES
    for index, case in enumerate(document["cases"]):
        assert case["wrong"] == 0
        kernels = [e["name"] for e in trace_events(document, index) if e.get("cat") == "kernel"]
        assert len([name for name in kernels if name.startswith("nccl")]) == 2
        assert len(kernels) == 2 * (3 + 1)


def test_every_reduction_is_right_in_every_type(on_backend):
    sizes = ("-b", 1000, "-e", 1000, "-n", 2, "-d", "all", "-o", "all")
    cases = on_backend("bandwidth", "all_reduce", "--ranks", 3, *sizes)["cases"]
    assert len({(case["dtype"], case["op"], case["in_place"]) for case in cases}) == 10 * 5 * 2
    assert {case["wrong"] for case in cases} == {0}


@pytest.mark.parametrize(
    "name", ["alltoall_perf", "alltoallv_perf", "sendrecv", "scatter", "reduce_scatter_perf"]
)
def test_sizes_from_nothing_up_run_in_and_out_of_place(on_backend, name):
    sweep = ("-b", 8, "-e", "1M", "-f", 16, "-n", 3, "-r", "all")
    cases = on_backend("bandwidth", name, "--ranks", 3, *sweep)["cases"]
    assert {case["wrong"] for case in cases if not case["in_place"]} == {0}
    unchecked = name in ("alltoall_perf", "alltoallv_perf", "sendrecv")
    assert {case["wrong"] for case in cases if case["in_place"]} == {None if unchecked else 0}


@pytest.mark.parametrize("layout", ["consecutive", "strided"])
def test_groups_run_at_once_without_mixing(on_backend, layout):
    groups = ("--group-size", 2, "--group-layout", layout, "--chunks", 3, "--order", "comm-first")
    document = on_backend("run", "--ranks", 4, "-c", "all_reduce,all_to_all", *groups, *TINY)
    reduce, exchange = document["cases"]
    assert reduce["wrong"] == exchange["wrong"] == 0
    assert reduce["busbw_GBps"] == pytest.approx(reduce["algbw_GBps"])
    calls = [e["args"] for e in trace_events(document, 0, 1) if "Group size" in e.get("args", {})]
    assert {call["Process Group Name"] for call in calls} == {"1" if layout == "strided" else "0"}
    assert sum(call["In msg nelems"] for call in calls) == 2 * 6000


@pytest.mark.parametrize("command", ["run", "tune"])
def test_one_rank_sends_to_itself_and_claims_no_link(on_backend, command):
    case = on_backend(command, "--loopback", *TINY, "--max-seconds", 1)["cases"][0]
    assert (case["collective"], case["loopback"], case["wrong"]) == ("sendrecv", True, 0)
    assert case.get("busbw_GBps") is None
