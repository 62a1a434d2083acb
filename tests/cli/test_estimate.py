import itertools
import json
from pathlib import Path

import pytest
from harness import ROOT, messages, overlap, results, saved_results, shared, trace_events
from launches import FIXTURES, save, sweep
from test_step import SMALL

LLAMA = (
    "estimate",
    "--model",
    "llama-3-8b",
    "--seq-len",
    4096,
    "--batch-size",
    1,
    "--hardware",
    "h100",
)
IDEAL = ("--trainer", "ideal")


def estimate(*arguments):
    return results(*LLAMA, *arguments)["cases"][0]


def test_a_prediction_is_marked_and_has_a_trace():
    document = results(*LLAMA, "--parallel", "fsdp", "--world-size", 1024)
    (case,) = document["cases"]
    assert (case["predicted"], case["fits"], "losses" in case) == (True, True, False)
    assert 0 < case["exposed_s"] < case["comm_s"]
    kernels = [e for e in trace_events(document) if e.get("cat") == "kernel"]
    span_us = max(e["ts"] + e["dur"] for e in kernels) - min(e["ts"] for e in kernels)
    assert span_us == pytest.approx(case["step_s"] * 1e6)
    assert any("not measured" in line for line in case["assumptions"])


def test_a_vocabulary_that_slows_a_gpu_is_pointed_out():
    gpt2 = ("estimate", "--model", "gpt2", "--hardware", "h100")
    assert "--vocab 50304" in results(*gpt2)["notices"][0]
    assert results(*gpt2, "--vocab", 50304)["notices"] == []


def test_sixteen_bytes_a_parameter_do_not_fit():
    case = estimate("--parallel", "ddp", "--world-size", 8, *IDEAL)
    held = ("parameter_bytes", "gradient_bytes", "optimizer_state_bytes")
    assert sum(case["memory"][key] for key in held) == pytest.approx(16 * case["parameters"])
    assert case["fits"] is False
    memory = estimate("--parallel", "ddp", "--world-size", 8)["memory"]
    assert memory["gradient_bytes"] == pytest.approx(4 * case["parameters"])


def test_a_slow_network_bounds_the_step():
    case = estimate(
        "--parallel", "ddp", "--world-size", 4, "--gpus-per-node", 1, "--network-gbps", 1, *IDEAL
    )
    wire_s = 2 * case["parameters"] * (2 * 3 / 4) / (0.9 * 1e9 / 8)
    assert case["comm_s"] == pytest.approx(wire_s, rel=1e-3)
    assert case["comm_s"] < case["step_s"] < case["comm_s"] + case["compute_s"]


def test_links_come_from_an_nccl_tests_log():
    log = shared("data/nccl-tests-logs/multi_run_h100x10.log")
    case = estimate(
        "--parallel", "ddp", "--world-size", 100, "--links", log, "--bucket-size", "1G", *IDEAL
    )
    assert 2 * case["parameters"] * 1.98 / case["comm_s"] / 1e9 == pytest.approx(48.7, rel=0.02)


def test_links_come_from_our_own_results():
    sweep = ("-b", "64K", "-e", "4M", "-f", 4, "--base-dir", "links", "--backend", "cpu")
    measured = results("bandwidth", "all_reduce", "--ranks", 2, *sweep)["cases"][-2:]
    flags = ("--parallel", "ddp", "--world-size", 2, "--links", "links", *IDEAL)
    (case,) = results("estimate", "--hardware", "h100", *SMALL, "--vocab", 63672, *flags)["cases"]
    assert case["buckets"][0]["bytes"] == pytest.approx(4 * 2**20, rel=0.005)
    assert case["comm_s"] == pytest.approx(sum(m["time_s"] for m in measured) / 2, rel=0.02)


def test_links_measured_only_at_small_sizes_are_refused_or_passed_over():
    job = ("--model", "llama-3-8b", "--parallel", "fsdp", "--world-size", 2, "--seq-len", 512)
    slowed = {"tflops": 9, "tflops_under_load": 1, "busbw_GBps": 9, "busbw_under_load_GBps": 1}
    one = {"collective": "all_gather_into_tensor", "bytes": 2**15, "comm_s": 8e-4, "both_s": 1}
    rising = [{**one, "bytes": 2**i, "time_s": 2**i * 1e-9} for i in range(10, 20)]
    for small in (
        save("run.json", "run", [{**one, **slowed}]),
        save("sweep.json", "bandwidth", rising),
    ):
        done = overlap("estimate", "--hardware", "h100", *job, "--links", small, status=2)
        assert "Measure that size" in done.stderr
    large = ("--links", save("large.json", "bandwidth", sweep()))
    both = estimate(*job, *large, "--links", "run.json")
    assert both["step_s"] == estimate(*job, *large)["step_s"]


def run_on(device, tflops, side=8192, **more):
    """`--links` with one GPU's run of three square GEMMs."""
    shape = {"dtype": "bf16", "seq_len": side, "d_model": side, "layers": 3, "both_s": 1}
    case = {**shape, "collective": "sendrecv", "compute_s": 6 * side**3 / tflops / 1e12, **more}
    job = {"ranks": 1, "devices": [{"rank": 0, "host": "a", "name": device}]}
    return "--links", save("run.json", "run", [case], ["a"], job)


def test_gemm_rates_come_from_a_run_on_the_same_kind_of_gpu():
    slow = estimate(*run_on("NVIDIA H100 80GB HBM3", 400), "--save-profile", "saved.json")
    rates = json.loads(Path("saved.json").read_text())["dtypes"]
    waves = 16 * 132 / (64 * 32)  # of tiles of 128 x 256, on 132 SMs
    assert rates["bf16"]["gemm_tflops"] == pytest.approx(400 * waves, rel=0.01)
    assert rates["fp8"]["gemm_tflops"] < 2.2 * rates["bf16"]["gemm_tflops"]
    assert 1.4 < slow["step_s"] / estimate()["step_s"] < 2
    assert "as `run` measured them on NVIDIA H100 80GB HBM3" in str(slow["assumptions"])
    assert estimate("--hardware", "saved.json")["step_s"] == slow["step_s"]
    again = estimate("--hardware", "saved.json", *run_on("NVIDIA H100 80GB HBM3", 400))
    assert again["step_s"] == pytest.approx(slow["step_s"])
    assert str(again["assumptions"]).count("as `run` measured") == 1


def test_a_saved_network_stays_until_another_is_given():
    job = ("--parallel", "fsdp", "--world-size", 2)
    network = save("network.json", "bandwidth", sweep())
    slow = estimate(*job, "--links", network, "--save-profile", "saved.json")["step_s"]
    job += ("--hardware", "saved.json")
    one_host = save("host.json", "bandwidth", sweep((300,) * 3), hosts=["a"])
    assert estimate(*job, "--links", one_host)["step_s"] == slow
    assert estimate(*job, *run_on("NVIDIA H100", 800))["step_s"] == pytest.approx(slow, rel=0.02)
    faster = save("faster.json", "bandwidth", sweep((40,) * 3))
    assert estimate(*job, "--links", faster)["step_s"] < slow / 2


@pytest.mark.parametrize(
    ("job", "counts"),
    [
        ("--world-size 64 --tp 8 --pp 8 --sequence-parallel", (1, 2, 3)),
        ("--layers 8 --world-size 64 --tp 8 --parallel zero1 --network-gbps 100", (15, 16, 17)),
        (
            "--layers 8 --world-size 32 --pp 4 --parallel fsdp --network-gbps 50 --gpus-per-node 4",
            (7, 8, 9, 10),
        ),
    ],
)
def test_each_micro_batch_adds_as_much(job, counts):
    steps = [estimate(*job.split(), "--accumulate", n)["step_s"] for n in counts]
    added = [after - before for before, after in itertools.pairwise(steps)]
    assert 0 < min(added) == pytest.approx(max(added), rel=0.1)


def test_a_job_whose_host_is_its_limit_is_no_faster_on_a_slow_network():
    job = ("--world-size", 64, "--tp", 8, "--parallel", "zero1")
    cases = results(*LLAMA, *job, "--accumulate", 64, "--network-gbps", "10,25,50,100,400")["cases"]
    steps = [case["step_s"] for case in cases]
    assert steps == sorted(steps, reverse=True)
    assert all(case["exposed_s"] >= 0 and 0 <= case["hidden_share"] <= 1 for case in cases)
    job += ("--layers", 8, "--network-gbps", 100, "--accumulate")
    assert estimate(*job, 8)["step_s"] < estimate(*job, 9)["step_s"]


REFERENCES = json.loads((FIXTURES / "reference_predictions.json").read_text())


@pytest.mark.parametrize("flags", REFERENCES)
def test_a_reference_prediction_has_not_moved(flags):
    """A change that moves these says why, and runs `benchmarks/fit_steps.py --write`."""
    (case,) = results("estimate", *flags.split())["cases"]
    assert {key: case[key] for key in REFERENCES[flags]} == pytest.approx(
        REFERENCES[flags], rel=1e-4
    )


@pytest.mark.parametrize(
    ("device", "tflops", "more", "said"),
    [
        ("NVIDIA A100-SXM4-80GB", 250, {}, "which is no H100"),
        ("NVIDIA GH100", 250, {}, "which is no H100"),
        ("NVIDIA H100 PCIe", 5, {"side": 256}, "too small"),
        ("NVIDIA H100 PCIe", 5000, {}, "beyond its peak"),
        ("NVIDIA H100 PCIe", 250, {"settings": {"sm_target": 60}}, ""),
        ("NVIDIA H100 PCIe", 250, {"wrong": 1}, ""),
    ],
)
def test_gemms_that_do_not_speak_for_the_profile_leave_it(device, tflops, more, said):
    case = estimate(*run_on(device, tflops, **more))
    assert case["step_s"] == estimate()["step_s"]
    assert said in str(case["assumptions"])


@pytest.mark.parametrize(("device_id", "cautioned"), [("", True), ("a-card", False)])
def test_links_between_cpus_are_cautioned_on_any_back_end(device_id, cautioned):
    job = {"backend": "xpu", "devices": [{"rank": 0, "host": "a", "id": device_id}]}
    links = save("xpu.json", "bandwidth", sweep(), environment=job)
    case = estimate("--parallel", "fsdp", "--world-size", 2, "--links", links)
    assert ("between CPUs" in str(case["assumptions"])) == cautioned


def test_a_profile_of_ones_own():
    profile = {"memory_bytes": 2**36, "memory_GBps": 2000, "launch_s": 0}
    profile["dtypes"] = {"bf16": {"gemm_tflops": 800}}
    Path("whole.json").write_text(json.dumps(profile))
    profile |= {"memory_GBps": profile["memory_GBps"] / 2}
    profile["dtypes"] = {"bf16": {"gemm_tflops": profile["dtypes"]["bf16"]["gemm_tflops"] / 2}}
    Path("half.json").write_text(json.dumps(profile))
    assert estimate("--hardware", "half.json")["step_s"] == pytest.approx(
        2 * estimate("--hardware", "whole.json")["step_s"], rel=1e-3
    )
    Path("half.json").write_text(json.dumps(profile | {"network_gbs": 1}))
    assert (
        "Did you mean network_gbps?" in overlap(*LLAMA, "--hardware", "half.json", status=2).stderr
    )


def test_a_saved_profile_holds_the_flags_and_the_links_and_replaces_only_a_profile():
    job = ("--parallel", "fsdp", "--world-size", 2)
    links = ("--links", save("large.json", "bandwidth", sweep()))
    first = estimate(*job, *links, "--save-profile", "saved.json")
    again = estimate(*job, "--hardware", "saved.json", "--save-profile", "saved.json")
    assert first["step_s"] == again["step_s"] != estimate(*job)["step_s"]
    assert "will not replace" in overlap(*LLAMA, "--save-profile", "large.json", status=2).stderr


def test_the_breakdown_adds_up_and_a_sensitivity_is_what_the_flag_gives():
    job = ("--world-size", 64, "--tp", 2, "--cp", 2, "--pp", 4, "--virtual-stages", 2)
    job += ("--accumulate", 8, "--parallel", "zero1", "--network-gbps", f"50,{50 / 1.1},400")
    case, slower, fast = results(*LLAMA, *job)["cases"]
    parts = {part["name"]: part["time_s"] for part in case["breakdown"]}
    groups = {f"exposed {group}" for group in ("dp", "tp", "pp", "cp")}
    assert set(parts) == {"compute", "slowdown", "bubble", "optimizer"} | groups
    assert min(parts.values()) > 0 and sum(parts.values()) == pytest.approx(case["step_s"])
    low, high = case["step_interval_s"]
    assert max(low, fast["step_s"]) < case["step_s"] < high
    assert case["mfu"] == pytest.approx(case["matmul_flops"] / case["step_s"] / 989e12)
    moved = {one["key"]: one["change"] for one in case["sensitivities"]}
    assert moved["network_gbps"] == pytest.approx(slower["step_s"] / case["step_s"] - 1, rel=0.05)
    assert "400 Gbit/s saves" in overlap(*LLAMA, *job).stdout


def test_a_network_that_the_job_does_not_use_saves_nothing():
    job = ("--world-size", 8, "--parallel", "fsdp", "--network-gbps", "100,400")
    assert "400 Gbit/s is no faster than 100" in overlap(*LLAMA, *job).stdout


def test_fsdp_over_micro_batches_says_how_it_is_priced():
    job = ("--world-size", 8, "--parallel", "fsdp", "--accumulate")
    said = ["for every micro-batch" in str(estimate(*job, n)["assumptions"]) for n in (1, 2)]
    assert said == [False, True]


def test_a_job_of_128_layers_and_512_micro_batches_has_the_textbooks_bubble():
    job = ("--layers", 128, "--vocab", 64, "--world-size", 64, "--pp", 64, "--accumulate", 512)
    case = estimate(*job, *IDEAL)
    assert case["bubble_s"] / case["compute_s"] == pytest.approx(63 / 512, rel=0.02)
    assert "Llama.model.layers.127" in {module["name"] for module in case["modules"]}


def test_software_adds_time_and_memory_and_fp8_saves_time():
    ideal, megatron, pytorch = (estimate("--trainer", t) for t in ("ideal", "megatron", "pytorch"))
    assert ideal["step_s"] < megatron["step_s"] == estimate()["step_s"] < pytorch["step_s"]
    assert ideal["memory"]["activation_bytes"] < pytorch["memory"]["activation_bytes"]
    fp8 = estimate("--dtype", "fp8")
    assert fp8["dtype"] == "fp8" and 0.5 < fp8["step_s"] / megatron["step_s"] < 1
    unfused = estimate("--attention", "unfused")
    weights = 32 * 32 * 4096**2 * 2  # layers, heads, pairs, bytes
    assert unfused["peak_bytes"] - megatron["peak_bytes"] == pytest.approx(weights, rel=0.01)


def test_memory_has_three_answers_and_fits_is_false_only_for_the_last():
    profile = json.loads((ROOT / "planner" / "hardware" / "h100.json").read_text())
    case = estimate()
    least, most = case["needed_interval_bytes"]
    assert least < case["peak_bytes"] < case["needed_bytes"] < most
    verdicts = {
        least - 1: "does_not_fit",
        least: "borderline",
        most - 1: "borderline",
        most: "fits",
    }
    for room, verdict in verdicts.items():
        Path("own.json").write_text(json.dumps(profile | {"memory_bytes": room}))
        text = overlap(*LLAMA, "--hardware", "own.json").stdout
        case = estimate("--hardware", "own.json")
        assert (case["memory_verdict"], case["fits"]) == (verdict, verdict != "does_not_fit")
        assert ("BORDERLINE" in text) == (verdict == "borderline")


def test_the_interval_is_wider_on_a_gpu_that_no_published_step_used():
    job = ("--parallel", "zero1", "--world-size", 8)
    h100, h200 = (estimate(*job, "--hardware", gpu) for gpu in ("h100", "h200"))
    assert (h100["unchecked"], h200["unchecked"]) == ([], ["h200"])
    assert h200["step_interval_s"][1] / h200["step_s"] > h100["step_interval_s"][1] / h100["step_s"]


def test_an_interval_is_labelled_with_its_measured_coverage_or_as_rough():
    trainer = json.loads((ROOT / "planner" / "trainer" / "megatron.json").read_text())
    assert f"({trainer['checked']['coverage']:.0%} of runs: " in overlap(*LLAMA).stdout
    (calibrated,) = results(*LLAMA, "--measured-step", 1)["cases"]
    assert (
        calibrated["step_interval_coverage"] == trainer["checked"]["coverage_after_measured_step"]
    )
    assert "(roughly " in overlap(*LLAMA, *IDEAL).stdout


def profile_with(**keys):
    """A machine on which nothing takes time but what `keys` say."""
    rates = {"memory_GBps": 1e9, "node_busbw_GBps": 1e9, "network_gbps": 1e9}
    fast = {"memory_bytes": 2**40, "dtypes": {"bf16": {"gemm_tflops": 1e9}}, **rates}
    Path("own.json").write_text(json.dumps(fast | keys))
    return ("--hardware", "own.json")


@pytest.mark.parametrize(
    ("ranks", "per_node", "hops_s"), [(4, 4, 3 * 1), (4, 2, 1 + 10), (16, 1, 4 * 10)]
)
def test_a_tiny_all_reduce_goes_along_a_node_and_up_a_tree_and_back(ranks, per_node, hops_s):
    hardware = profile_with(node_latency_s=1, network_latency_s=10, gpus_per_node=per_node)
    job = ("--parallel", "ddp", "--world-size", ranks)
    (case,) = results("estimate", *SMALL, *hardware, *job)["cases"]
    assert case["comm_s"] == pytest.approx(2 * hops_s, rel=1e-4)


def test_attention_is_timed_over_its_causal_half_at_its_own_rate():
    hardware = profile_with(dtypes={"bf16": {"gemm_tflops": 1e9, "attention_tflops": 1}})
    seq_len, width, layers = 2**16, 4096, 32
    # Two products forward, and five backward.
    flops = layers * 7 * 2 * width * seq_len**2 / 2
    case = estimate(*hardware, "--seq-len", seq_len)
    assert case["step_s"] == pytest.approx(flops / 1e12, rel=0.005)


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        (("--hardware", "h10"), "Did you mean h100?"),
        (("--hardware", "a100"), "Did you mean a100-"),
        (("--trainer", "megatorn"), "Did you mean megatron?"),
        (("--hardware", "a100-80", "--dtype", "fp8"), "no rates for fp8"),
        (
            (
                "--world-size",
                32,
                "--pp",
                32,
                "--layers",
                64,
                "--virtual-stages",
                2,
                "--accumulate",
                16384,
            ),
            "more than the limit",
        ),
        (("--mode", "benchmark"), "needs --hardware local"),
        (("--validate",), "needs --hardware local"),
        (("--parallel", "ddp"), "--world-size"),
        (("--world-size", 8), "needs --parallel"),
        (("--nccl-max-ctas", 1), "cannot say what --nccl-max-ctas does"),
        (("--budget", 4_000_000_000), "A bare number counts units of 1 MiB"),
        (("--budget", 1000), "The least that would do is"),
    ],
)
def test_bad_input(flags, words):
    (message,) = messages(overlap(*LLAMA, *flags, status=2))
    assert words in message


def skip_if_busy(document):
    if "are not cached" in str(document["warnings"]):
        pytest.skip("other work held the cores, so nothing was cached")


def test_benchmarked_ops_are_cached(on_backend):
    first, second = (on_backend("estimate", *SMALL, "--mode", "benchmark") for _ in "12")
    skip_if_busy(first)
    assert first["cases"][0]["step_s"] == second["cases"][0]["step_s"] > 0
    (cache,) = Path("cache/overlap").iterdir()
    cache.write_text("{ damaged")
    assert on_backend("estimate", *SMALL, "--mode", "benchmark")["cases"][0]["step_s"] > 0


def test_validate_shows_both_modes_beside_the_actual_step():
    flags = ("--ranks", 2, "--backend", "cpu", "--parallel", "ddp", "--dtype", "fp32")
    done = overlap("estimate", *flags, "--validate")
    (case,) = saved_results()["cases"]
    actual = case["validation"]["step_s"]
    assert [mode["mode"] for mode in case["validation"]["modes"]] == ["cost-model", "benchmark"]
    for mode in case["validation"]["modes"]:
        assert mode["error"] == pytest.approx(mode["step_s"] / actual - 1)
    assert "all_reduce is as measured on 2 ranks" in done.stdout
    skip_if_busy(saved_results())
    (profile,) = Path("cache/overlap").glob("local-*.json")
    again = results("estimate", "--hardware", profile, "--dtype", "fp32")["cases"][0]
    assert again["step_s"] == pytest.approx(case["compute_s"], rel=0.01)


def test_a_group_that_straddles_two_nodes_sets_the_pace():
    def alone_s(per_node):
        job = ("--world-size", 12, "--tp", 4, "--gpus-per-node", per_node, "--network-gbps", 50)
        flags = ("--model", "llama-3-8b", "--layers", 2, "--hardware", "h100", *job)
        (case,) = results("estimate", *flags)["cases"]
        return {group["name"]: group["comm_s"] for group in case["groups"]}["tp"]

    assert alone_s(6) > 5 * alone_s(4)


def test_timed_ops_are_not_said_to_follow_the_rate_of_gemms():
    tiny = ("--layers", 1, "--d-model", 32, "--heads", 2, "--vocab", 64, "--seq-len", 16)

    def assumptions(*flags):
        (case,) = results("estimate", *flags)["cases"]
        return [entry["key"] for entry in case["sensitivities"]]

    assert "sustained_share" not in assumptions(*tiny, "--mode", "benchmark", "--backend", "cpu")
    assert "sustained_share" in assumptions("--model", "llama-3-8b", "--hardware", "h100")
