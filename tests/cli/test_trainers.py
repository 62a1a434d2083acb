"""Predictions of what trainers run: experts, uneven stages, split backwards and racks of GPUs."""

import pytest
from harness import messages, overlap, results

H100 = ("--hardware", "h100", "--batch-size", 1, "--seq-len", 4096)
LLAMA = ("--model", "llama-3-8b", *H100)
QWEN = ("--model", "qwen3-30b-a3b", "--layers", 4, *H100, "--parallel", "zero1")
SPLIT = ("--world-size", 32, "--tp", 2, "--sequence-parallel")


def estimate(*flags):
    return results("estimate", *flags)["cases"][0]


def sent(case, axis):
    return {group["name"]: group["sent_bytes"] for group in case["groups"]}[axis]


def test_experts_that_are_not_split_send_nothing_between_tensor_parallel_ranks():
    split, whole = (estimate(*QWEN, *SPLIT, "--ep", 8, "--etp", etp) for etp in (2, 1))
    # Each layer gathers and scatters a rank's 8 rows a token, and again in backward.
    rows_bytes = 2048 * 8 * 2048 * 2
    assert sent(split, "tp") - sent(whole, "tp") == 4 * 4 * rows_bytes
    assert (split["etp"], whole["etp"], whole["matmul_flops"]) == (2, 1, split["matmul_flops"])


def test_an_ep_that_only_whole_experts_allow_gets_them_and_says_so():
    document = results("estimate", *QWEN, *SPLIT, "--ep", 32)
    assert document["cases"][0]["etp"] == 1 and "--etp 1" in document["notices"][0]


def test_a_fused_dispatch_sends_a_token_once_to_each_node():
    job = (*QWEN, "--world-size", 16, "--ep", 16)
    fused, plain = (sent(estimate(*job, "--trainer", name), "ep") for name in ("megatron", "ideal"))
    assert fused / plain == pytest.approx(2 * (1 - 0.5**8) / 8, rel=1e-3)


def test_dispatch_hides_behind_another_micro_batch_but_never_goes_faster_than_its_link():
    job = (*QWEN, "--world-size", 32, "--ep", 32, "--batch-size", 4, "--accumulate", 8)
    in_turn, paired = (estimate(*job, "--comm-overlap", how) for how in ("dp", "all"))
    exposed_s = [case["groups"][-1]["exposed_s"] for case in (in_turn, paired)]
    assert 0 < exposed_s[1] < exposed_s[0] / 2
    slow = estimate(*job, "--comm-overlap", "all", "--network-gbps", 10)
    assert slow["step_s"] >= slow["groups"][-1]["comm_s"] > 3 * paired["step_s"]


def test_llama_405b_has_its_real_layout_with_or_without_the_flag():
    job = ("--model", "llama-3.1-405b", *H100, "--world-size", 8192, "--tp", 8, "--accumulate", 16)
    job += ("--sequence-parallel", "--parallel", "zero1", "--pp", 16)
    given = estimate(*job, "--stage-layers", "0,1x126,0")
    assert given["stage_layers"] == [0] + [1] * 126 + [0] and given["virtual_stages"] == 8
    assert estimate(*job, "--virtual-stages", 8)["step_s"] == given["step_s"]


def test_the_stage_with_most_layers_sets_the_pace():
    job = (*LLAMA, "--vocab", 64, "--world-size", 4, "--accumulate", 64, "--trainer", "ideal")
    even, uneven = (estimate(*job, "--stage-layers", n) for n in ("8,8,8,8", "4,16,8,4"))
    assert uneven["compute_s"] / even["compute_s"] == pytest.approx(2, rel=0.01)


def test_a_split_backward_has_a_smaller_bubble_and_the_same_work():
    job = (*LLAMA, "--vocab", 64, "--world-size", 4, "--pp", 4, "--accumulate", 8)
    plain, zero, dual = (
        estimate(*job, "--trainer", "ideal", "--schedule", name)
        for name in ("1f1b", "zero-bubble", "dualpipe-v")
    )
    for case in (zero, dual):
        assert 0 < case["bubble_s"] < 0.6 * plain["bubble_s"] and case["step_s"] < plain["step_s"]
        assert case["matmul_flops"] == plain["matmul_flops"]


@pytest.mark.parametrize("schedule", ["zero-bubble", "dualpipe-v"])
def test_step_runs_a_split_backward_with_the_losses_of_one_rank(schedule):
    job = ("step", "--layers", 4, "--d-model", 32, "--heads", 2, "--vocab", 64, "--seq-len", 16)
    job += ("--backend", "cpu", "--dtype", "fp64", "--accumulate", 4, "--steps", 2)
    (alone,) = results(*job, "--active", 0)["cases"]
    (split,) = results(*job, "--ranks", 2, "--pp", 2, "--schedule", schedule, "--rounds", 2)[
        "cases"
    ]
    assert split["losses"] == pytest.approx(alone["losses"], rel=1e-9)
    assert (split["schedule"], split["matmul_flops"]) == (schedule, alone["matmul_flops"] / 2)


def test_per_op_recomputation_keeps_every_other_linear_layers_output():
    def case(layers, how):
        return estimate(*LLAMA, "--trainer", "compiled", "--layers", layers, "--recompute", how)

    few, more = case(4, "selective"), case(8, "selective")
    kept = (more["memory"]["activation_bytes"] - few["memory"]["activation_bytes"]) / 4
    # The block's input, queries, values, attention's output and the gate's, in two bytes each.
    assert kept == pytest.approx(2 * 4096 * (3 * 4096 + 1024 + 14336), rel=0.01)
    # Keys, attention's output layer and the MLP's second input layer run again.
    assert few["recomputed_flops"] == 4 * 2 * 4096 * 4096 * (1024 + 4096 + 14336)
    assert case(4, "none")["step_s"] < few["step_s"] < case(4, "full")["step_s"]


def test_pytorchs_pipelines_keep_fsdps_weights_gathered():
    job = (*LLAMA, "--world-size", 16, "--pp", 2, "--accumulate", 4, "--trainer", "compiled")
    fsdp, zero1 = (estimate(*job, "--parallel", how, "--layers", 4) for how in ("fsdp", "zero1"))
    assert (fsdp["peak_bytes"], sent(fsdp, "dp")) == (zero1["peak_bytes"], sent(zero1, "dp"))


@pytest.mark.parametrize("rack", ["gb200", "gb300"])
def test_a_rack_needs_no_network_until_the_job_leaves_it(rack):
    def times(ranks, *more):
        job = (*QWEN, "--hardware", rack, "--world-size", ranks, "--ep", 32, *more)
        cases = results("estimate", *job, "--network-gbps", "50,800")["cases"]
        return [{group["name"]: group["comm_s"] for group in case["groups"]} for case in cases]

    slow, fast = times(64)
    assert slow == fast
    slow, fast = times(256)
    assert slow["ep"] == fast["ep"] and slow["dp"] > fast["dp"]
    slow, fast = times(64, "--nvlink-domain", 4)
    assert slow["ep"] > fast["ep"]


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        (("--pp", 4, "--stage-layers", "8,8,8,9"), "adds up to 33, and the model has 32 layers"),
        (("--pp", 4, "--stage-layers", "16,8,8"), "one for each of the 4 stages"),
        (("--stage-layers", "16,0,8,8"), "leaves chunk 1 empty"),
        (("--stage-layers", "8,eight"), "whole numbers"),
        (("--stage-layers", "1x9999999"), "whole numbers"),
        (("--parallel", "ddp", "--schedule", "zero-bubble"), "needs --pp"),
        (("--pp", 4, "--schedule", "dualpipe-v", "--accumulate", 7), "--accumulate 8 or more"),
        (("--pp", 2, "--schedule", "dualpipe-v", "--virtual-stages", 3), "two chunks"),
        (("--model", "mixtral-8x7b", "--tp", 2, "--etp", 1), "needs --sequence-parallel"),
        (("--model", "mixtral-8x7b", "--ep", 4, "--etp", 2), "the 4 ranks of a stage"),
    ],
)
def test_what_cannot_be_is_refused(flags, words):
    done = overlap("estimate", *LLAMA, "--world-size", 4, *flags, status=2)
    assert words in messages(done)[-1]
