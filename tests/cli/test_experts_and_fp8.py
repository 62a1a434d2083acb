"""The exchange of a mixture of experts, and GEMMs in fp8."""

import pytest
from harness import ON_XPU, TINY, messages, overlap, results, saved_results, trace_events

CPU = ("--ranks", 2, "--backend", "cpu")


@pytest.mark.parametrize(("ranks", "imbalance"), [(2, 2), (3, 1.5), (4, 1)])
def test_the_busiest_rank_receives_that_many_times_the_mean(on_backend, ranks, imbalance):
    flags = ("-c", "all_to_all_v", "--imbalance", imbalance, "--chunks", 2)
    document = on_backend("run", "--ranks", ranks, *TINY, *flags, "--active", 1)
    (case,) = document["cases"]
    assert (case["wrong"], case["imbalance"], case["bytes"]) == (0, imbalance, 2 * 6000 * imbalance)
    assert case["busbw_GBps"] == pytest.approx(
        case["bytes"] / case["comm_s"] / 1e9 * (ranks - 1) / ranks
    )

    def moved(rank, key):
        calls = [e.get("args", {}) for e in trace_events(document, rank=rank)]
        return sum(call[key] for call in calls if key in call)

    received = [moved(rank, "Out msg nelems") for rank in range(ranks)]
    assert [moved(rank, "In msg nelems") for rank in range(ranks)] == [6000] * ranks
    assert (received[0], sum(received)) == (6000 * imbalance, 6000 * ranks)


def test_launches_of_different_imbalance_are_not_pooled():
    for imbalance, numel in [(1, 6000), (2, 3000)]:  # the busiest rank gets the same in both
        flags = ("-c", "all_to_all_v", "--imbalance", imbalance, "--comms-numel", numel)
        overlap("run", *CPU, *TINY[:4], *TINY[6:], *flags, "--active", 0)
    text = overlap("report", "overlap-runs").stdout
    assert "imbalance 1" in text
    assert "imbalance 2" in text


@pytest.mark.parametrize(
    "pattern", ["independent", "all-gather-gemm", "gemm-reduce-scatter", "all-to-all-gemm"]
)
def test_fp8_gemms_are_right_in_every_pattern(on_backend, pattern, request):
    sizes = ("--seq-len", 24, "--d-model", 48, "--rounds", 2, "--chunks", 2, "--active", 1)
    message = ("--comms-numel", 600) if pattern == "independent" else ("--pattern", pattern)
    arguments = ("run", "--ranks", 3, *sizes, *message, "--gemm-dtype", "fp8")
    if request.node.callspec.params["on_backend"] == "xpu":
        done = overlap(*arguments, "--backend", "xpu", env=ON_XPU, status=2)
        assert "oneMKL has no GEMM in fp8" in done.stderr
        return
    document = on_backend(*arguments)
    (case,) = document["cases"]
    assert (case["wrong"], case["dtype"], case["gemm_dtype"]) == (0, "bf16", "fp8")
    assert case["flops"] == 3 * 2 * 24 * 48 * 48


def test_the_cpu_says_that_it_emulates_fp8():
    flags = ("-c", "all_to_all_v", "--imbalance", 2, "--gemm-dtype", "fp8")
    done = overlap("run", *CPU, *TINY, *flags)
    document = saved_results()
    (case,) = document["cases"]
    assert "The CPU emulates fp8" in done.stdout
    assert any("emulates fp8" in text for text in document["warnings"])
    assert (case["wrong"], case["gemm_method"]) == (0, "fp8 emulated by oneDNN sgemm")
    assert case["observed"] == {"kernels": ["ncclKernel_all_to_all_v [MPI]"], "ctas": None}


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        (("--imbalance", 2), "--imbalance is for -c all_to_all_v"),
        (("-c", "all_to_all_v", "--imbalance", 2.5), "of 2 ranks"),
        (("-c", "all_to_all_v", "--imbalance", 0.5), "--imbalance"),
        (("--dtype", "fp8"), "--gemm-dtype fp8"),
        (("--gemm-dtype", "int8"), "fp8"),
        (
            ("--pattern", "all-gather-gemm", "--gemm-dtype", "fp8", "--dtype", "fp32"),
            "--dtype bf16",
        ),
        (("--nccl-cta-policy", "zero"), "is for the cuda back end"),
    ],
)
def test_what_cannot_be_is_refused(flags, words):
    assert words in messages(overlap("run", *CPU, *flags, status=2))[-1]


def test_the_gemms_may_have_another_type_than_the_message():
    (case,) = results("run", *CPU, *TINY, "--dtype", "fp32", "--gemm-dtype", "half")["cases"]
    assert (case["dtype"], case["gemm_dtype"], case["wrong"]) == ("fp32", "fp16", 0)
