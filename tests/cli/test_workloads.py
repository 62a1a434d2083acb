"""`estimate`, `plan` and `checkpoint` on a stored workload, which need no PyTorch."""

import json
import random
from pathlib import Path

import pytest
from harness import ROOT, overlap, results

UNET = ROOT / "tests" / "fixtures" / "workloads" / "unet.json"
ON_H100 = ("--model", UNET, "--hardware", "h100")
# Of examples/capture_unet.py: each convolution's input and output channels, taps and pixels.
CONVOLUTIONS = [
    (3, 256, 9, 256**2),
    (256, 512, 9, 128**2),
    (512, 1024, 9, 64**2),
    (1536, 512, 9, 128**2),
    (768, 256, 9, 256**2),
    (256, 3, 1, 256**2),
]
BATCH = 40
PARAMETERS = sum(i * o * taps + o * (3 if taps > 1 else 1) for i, o, taps, _ in CONVOLUTIONS)


def estimate(*flags):
    return results("estimate", *ON_H100, *flags)["cases"][0]


def edited(change):
    document = json.loads(UNET.read_text())
    change(document)
    Path("edited.json").write_text(json.dumps(document))
    return ("--model", "edited.json", "--hardware", "h100")


def test_the_stored_format_opens_with_its_counts():
    case = estimate()
    forwards = [2 * BATCH * i * o * taps * pixels for i, o, taps, pixels in CONVOLUTIONS]
    assert case["matmul_flops"] == 3 * sum(forwards) - forwards[0]  # the images need no gradient
    assert (case["parameters"], case["batch_size"], case["dtype"]) == (PARAMETERS, BATCH, "bf16")
    memory, at_peak = case["memory"], case["workload"]["memory_at_peak"]
    assert memory["parameter_bytes"] == memory["gradient_bytes"] == 4 * PARAMETERS
    assert memory["optimizer_state_bytes"] == pytest.approx(8 * PARAMETERS, abs=1000)
    kinds = ("parameter", "gradient", "optimizer_state", "activation", "workspace")
    assert sum(at_peak[f"{kind}_bytes"] for kind in kinds) == case["peak_bytes"]
    root = case["modules"][0]
    whole = root["forward_s"] + root["backward_s"] + case["optimizer_s"]
    assert whole == pytest.approx(case["step_s"], rel=0.01)


@pytest.mark.parametrize(
    ("parallel", "sent", "state"),
    [
        ("ddp", 2 * 15 / 16, 1),
        ("zero1", 3 * 15 / 16, 1536 * 512 * 9 / PARAMETERS),  # one rank has the largest tensor
        ("fsdp", 3 * 15 / 16, 1 / 16),
        ("hsdp", 3 * 7 / 8 + 2 * (1 / 2) / 8, 1 / 8),
    ],
)
def test_data_parallelism_sends_and_keeps_what_it_must(parallel, sent, state):
    flags = ("--parallel", parallel, "--world-size", 16)
    case = estimate(*flags)
    assert case["groups"][0]["sent_bytes"] == pytest.approx(sent * 4 * PARAMETERS, rel=0.001)
    assert case["memory"]["optimizer_state_bytes"] == pytest.approx(
        state * 8 * PARAMETERS, rel=0.001
    )
    assert 0 < case["exposed_s"] < case["comm_s"]
    assert case["step_s"] < estimate(*flags, "--comm-overlap", "none")["step_s"]
    assert case["exposed_s"] < estimate(*flags, "--network-gbps", 1)["exposed_s"] / 10


def test_micro_batches_repeat_the_passes_and_only_fsdps_communication():
    for parallel, times in (("ddp", 1), ("fsdp", 7)):
        flags = ("--parallel", parallel, "--world-size", 8)
        one, seven = estimate(*flags), estimate(*flags, "--accumulate", 7)
        assert seven["matmul_flops"] == 7 * one["matmul_flops"]
        assert seven["step_s"] == pytest.approx(7 * one["step_s"], rel=0.01)
        assert seven["groups"][0]["calls"] == times * one["groups"][0]["calls"]
        assert 0 < seven["peak_bytes"] - one["peak_bytes"] <= 4 * PARAMETERS


def test_a_step_of_small_ops_waits_for_the_cpu():
    def shrink(document):
        for kernel in document["steps"]["gpu"]["kernels"]:
            kernel.update(bytes=1, flops=0, products=[])

    flags = edited(shrink)
    case = results("estimate", *flags)["cases"][0]
    assert case["step_s"] > 12e-6 * len(json.loads(UNET.read_text())["steps"]["gpu"]["ops"])
    assert case["sensitivities"][0]["key"] == "op_s"
    assert "CPU-BOUND" in overlap("estimate", *flags).stdout


def test_an_op_with_no_formula_stands_beside_every_answer():
    def forget(document):
        for kernel in document["steps"]["gpu"]["kernels"]:
            if kernel["op"] == "aten.silu.default":
                kernel["kind"] = "unknown"

    for command in ("estimate", "plan", "checkpoint"):
        answer = overlap(command, *edited(forget)).stdout.split("\noverlap ")[0]
        assert "NO FORMULA" in answer and "aten.silu (" in answer


def test_plan_lists_each_layout_with_flags_that_give_it():
    cases = results("plan", *ON_H100, "--world-size", 16, "--global-batch", 32 * BATCH)["cases"]
    layouts = {(case["parallel"], case["recompute"]) for case in cases}
    assert len(layouts) == len(cases) == 8 and {case["accumulate"] for case in cases} == {2}
    assert [case["step_s"] for case in cases] == sorted(case["step_s"] for case in cases)
    for case in (cases[0], cases[-1]):
        again = results("estimate", *case["flags"])["cases"][0]
        assert (again["step_s"], again["plan"]) == (case["step_s"], case["plan"])
    assert cases[-1]["plan"] and cases[-1]["peak_bytes"] < cases[0]["peak_bytes"]
    done = overlap("plan", *ON_H100, "--world-size", 16, "--global-batch", 100, status=2)
    assert "such as 640" in done.stderr


def test_a_sweep_keeps_each_budget_and_an_impossible_one_gives_the_least():
    document = results("checkpoint", *ON_H100)
    cases = document["cases"]
    assert len(cases) == 15 and cases[-1]["plan"] == []
    for smaller, larger in zip(cases, cases[1:]):
        assert smaller["peak_bytes"] <= smaller["budget_bytes"]
        assert larger["predicted_s"] <= smaller["predicted_s"] <= (smaller["periodic_s"] or 1e9)
    assert Path(document["directory"], "time_against_peak.svg").exists()
    (case,) = results("checkpoint", *ON_H100, "--budget", "1G")["cases"]
    assert not case["feasible"] and case["least_bytes"] == cases[0]["budget_bytes"]
    within = estimate("--budget", f"{case['least_bytes']}B")
    assert within["peak_bytes"] <= case["least_bytes"] and within["recomputed_flops"] > 0


@pytest.mark.parametrize(
    ("words", "message"),
    [
        *(
            ((command, flag, 2, "--world-size", 8), f"{flag} needs to know how to split the model")
            for command in ("estimate", "plan", "checkpoint")
            for flag in ("--tp", "--cp", "--ep", "--pp")
        ),
        (("estimate", "--batch-size", 8), "--batch-size cannot change a captured workload"),
        (("estimate", "--dtype", "fp32"), "--dtype cannot change"),
        (("estimate", "--optimizer", "sgd"), "--optimizer cannot change"),
        (("estimate", "--layers", 2), "--layers cannot change"),
        (("estimate", "--recompute", "selective"), "--recompute full or --budget"),
        (("estimate", "--trainer", "megatron"), "eager PyTorch"),
        (("estimate", "--tokens", "1B"), "token ids"),
        (("estimate", "--validate"), "no code to run"),
    ],
)
def test_what_a_workload_cannot_tell_is_refused(words, message):
    assert message in overlap(*words, *ON_H100, status=2).stderr


def test_without_pytorch_local_says_whose_kernels_it_follows():
    on_cpu = ("--model", UNET, "--backend", "cpu")
    assert "no code to run" in overlap("step", *on_cpu, status=2).stderr
    done = overlap("estimate", *on_cpu, "--mode", "benchmark", status=2)
    assert "workload.benchmark()" in done.stderr
    document = results("checkpoint", *on_cpu, "--budget", "30G")
    assert document["cases"][0]["workload"]["device"] == "cpu"
    assert any("this program's own kernels" in warning for warning in document["warnings"])


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda d: d.update(schema=2), "newer version"),
        (lambda d: d.pop("steps"), "no steps.gpu"),
        (lambda d: d["steps"]["gpu"]["ops"][3].update(kernel=10**6), "steps.gpu: ops[3]: kernel"),
        (lambda d: d["steps"]["gpu"]["ops"].reverse(), "in that order"),
        (
            lambda d: d["steps"]["cpu"]["tensors"][0].update(bytes=-1),
            "steps.cpu: tensors[0]: bytes",
        ),
        (lambda d: d["steps"]["gpu"]["calls"][1].update(parent=1), "calls[1]: parent"),
        (lambda d: d["steps"]["gpu"]["kernels"][0].update(kind="magic"), "magic"),
    ],
)
def test_a_damaged_file_is_refused_with_the_place(change, message):
    assert message in overlap("estimate", *edited(change), status=2).stderr


def test_no_changed_number_ends_in_a_crash():
    draw = random.Random(0)

    def change(document):
        del document["steps"]["cpu"]
        for _ in range(4):
            part = draw.choice(["ops", "calls", "saved", "tensors", "parameters", "kernels"])
            entry = draw.choice(document["steps"]["gpu"][part])
            keys = [key for key, value in entry.items() if type(value) is int]
            entry[draw.choice(keys)] = draw.choice([0, 1, 2, 5, 17, 30])

    for _ in range(40):
        words = draw.choice([("checkpoint", "--sample-points", 2), ("plan", "--world-size", 16)])
        done = overlap(*words, *edited(change), status=None)
        assert done.returncode in (0, 2), done.stderr


def test_the_interval_allows_for_a_host_that_launches_three_times_as_slowly():
    def many_calls(document):
        for op in document["steps"]["gpu"]["ops"]:
            op["host_calls"] = 4000

    (case,) = results("estimate", *edited(many_calls))["cases"]
    assert case["workload"]["host_wait_s"] > 0.8 * case["step_s"]
    assert case["step_interval_s"][1] == pytest.approx(3 * case["step_s"], rel=0.05)
