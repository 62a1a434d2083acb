import itertools
import json
import shlex
from pathlib import Path
from types import SimpleNamespace

import pytest
from harness import ROOT, messages, overlap, results, saved_results

MODEL = ("--model", "llama-3-8b", "--layers", 8, "--seq-len", 4096, "--hardware", "a100-40")
JOB = (*MODEL, "--world-size", 16, "--network-gbps", 25)
PLAN = ("plan", *JOB, "--global-batch", 32)
PINNED = ("--cp", 1, "--comm-overlap", "all", "--recompute", "none", "--batch-size", 1)


def value(words, flag, otherwise=1):
    return int(words[words.index(flag) + 1]) if flag in words else otherwise


def test_layouts_fit_come_fastest_first_and_have_flags_that_give_them():
    text = overlap(*PLAN).stdout
    document = saved_results()
    cases = document["cases"]
    order = [(case["memory_verdict"] != "fits", case["step_s"]) for case in cases]
    assert order == sorted(order) and cases[0]["fastest"]
    for case in cases:
        assert case["fits"] and case["needed_bytes"] <= case["memory_bytes"]
        assert case["batch_size"] * case["accumulate"] * case["mesh"]["dp"] == 32
        near = (
            case["step_s"]
            <= cases[0]["step_s"] * (1 + case["difference_error"])
            <= 1.2 * order[0][1]
        )
        assert (case["fastest"] or case["as_fast"]) == (near and case["memory_verdict"] == "fits")
        if theirs := case["megatron"]["flags"]:
            assert value(theirs, "--tensor-model-parallel-size") == case["mesh"]["tp"]
            assert value(theirs, "--global-batch-size") == 32
        if theirs := case["torchtitan"]["flags"]:
            kinds = ("data_parallel_shard", "data_parallel_replicate", "tensor_parallel")
            ranks = 1
            for kind in (*kinds, "context_parallel", "pipeline_parallel"):
                ranks *= value(theirs, f"--parallelism.{kind}_degree")
            assert ranks == 16
    for case in (cases[0], cases[len(cases) // 2], cases[-1]):
        (again,) = results("estimate", *case["flags"])["cases"]
        assert (again["step_s"], again["peak_bytes"]) == (case["step_s"], case["peak_bytes"])
    assert f"overlap estimate {shlex.join(cases[0]['flags'])}\n" in text
    assert "Step time against memory" in Path(document["directory"], "report.html").read_text()


def test_compare_tells_a_plans_layouts_apart():
    folder = results(*PLAN, "--tp", 2, "--pp", 2, "--cp", 2, "--virtual-stages", 2)["directory"]
    labels = [case["label"] for case in results("compare", folder, folder)["cases"]]
    assert len(set(labels)) == len(labels) > 10


def test_no_layout_by_hand_is_faster():
    best = results(*PLAN, *PINNED, "--virtual-stages", 1)["cases"][0]
    for tp, pp, parallel in itertools.product((1, 2, 4), (1, 2, 4), ("zero1", "hsdp")):
        layout = ("--tp", tp, "--pp", pp, "--parallel", parallel, "--sequence-parallel")
        (case,) = results("estimate", *JOB, *PINNED, *layout, "--accumulate", 2 * tp * pp)["cases"]
        assert case["memory_verdict"] != "fits" or case["step_s"] >= best["step_s"]


def test_the_best_layout_is_no_slower_on_a_faster_network():
    job = ("plan", "--model", "llama-3-8b", "--hardware", "h100", "--world-size", 64, "--tp", 8)
    job += ("--pp", 1, "--cp", 1, "--seq-len", 4096, "--global-batch", 512, "--batch-size", 1)
    slow, fast = (results(*job, "--network-gbps", rate)["cases"][0] for rate in (50, 400))
    assert fast["step_s"] <= slow["step_s"]


def test_flags_pin_a_choice_and_uneven_chunks_are_spelt_out_for_megatron():
    layout = ("--layers", 7, "--tp", 2, "--pp", 2, "--virtual-stages", 2, "--parallel", "zero1")
    cases = results(*PLAN, *PINNED, *layout)["cases"]
    assert [case["mesh"] for case in cases] == [{"dp": 4, "tp": 2, "pp": 2, "cp": 1, "ep": 1}] * 2
    with_sp, without = sorted(cases, key=lambda case: not case["sequence_parallel"])
    assert "Et*2|t*2|t*2|t*1L" in with_sp["megatron"]["flags"]
    assert (without["megatron"]["flags"], with_sp["torchtitan"]["flags"]) == ([], [])


def test_a_pinned_bucket_and_attention_reach_the_trainers_flags():
    layout = ("--layers", 2, "--tp", 1, "--pp", 1, "--parallel", "ddp", "--bucket-size", "64M")
    case = results(*PLAN, *PINNED, *layout, "--attention", "unfused")["cases"][0]
    assert value(case["megatron"]["flags"], "--ddp-bucket-size") == 32 * 2**20
    assert "--attention-backend unfused" in " ".join(case["megatron"]["flags"])
    assert sum("no flag for" in note for note in case["torchtitan"]["notes"]) == 2


def test_torchtitans_flags_name_its_versions_and_need_a_micro_batch_for_each_stage():
    job = ("plan", *MODEL, *PINNED, "--world-size", 4, "--pp", 4, "--virtual-stages", 1)
    assert "torchtitan 0.3" in " ".join(overlap(*job, "--global-batch", 4).stdout.split())
    assert "1F1B" in saved_results()["cases"][0]["torchtitan"]["flags"]
    few = results(*job, "--global-batch", 2)["cases"][0]["torchtitan"]
    assert few["flags"] == [] and "as many micro-batches as stages" in few["notes"][0]


def test_a_layout_that_safely_fits_comes_before_a_faster_one_that_may_not():
    job = ("plan", *MODEL, "--world-size", 2, "--global-batch", 4, "--tp", 1, "--pp", 1, "--cp", 1)
    job += ("--parallel", "fsdp", "--comm-overlap", "dp", "--batch-size", 1)
    profile = json.loads((ROOT / "planner/hardware/a100-40.json").read_text())

    def with_memory(room):
        Path("own.json").write_text(json.dumps(profile | {"memory_bytes": room}))
        return results(*job, "--hardware", "own.json")["cases"]

    fastest = with_memory(2**40)[0]
    first, *others = with_memory(fastest["needed_interval_bytes"][1] - 1)
    assert "borderline" in {case["memory_verdict"] for case in (first, *others)}
    assert (fastest["recompute"], first["fastest"]) == ("none", True)
    assert first["memory_verdict"] == "fits" and first["step_s"] > fastest["step_s"]


def test_torchtitans_config_gives_the_layout_and_its_uneven_chunks():
    job = ("plan", *MODEL, *PINNED, "--trainer", "compiled", "--world-size", 4, "--global-batch", 8)
    job += ("--schedule", "dualpipe-v", "--stage-layers", "1,3,3,1", "--tp", 1)
    case = results(*job)["cases"][0]
    config = SimpleNamespace(training=SimpleNamespace(), parallelism=SimpleNamespace())
    exec("\n".join(case["torchtitan"]["config"]), {"config": config})
    assert config.training.num_tokens_per_train_step == 8 * 4096
    assert config.parallelism.pipeline_parallel_schedule == "DualPipeV"
    chunks = config.parallelism.pipeline_parallel_module_fqns_per_model_part
    assert (chunks[0], chunks[3]) == (
        ["tok_embeddings", "layers.0"],
        ["layers.7", "norm", "lm_head"],
    )
    assert case["megatron"]["flags"] == []


def test_experts_that_are_not_split_are_searched_and_reach_megatrons_flags():
    job = ("plan", "--model", "qwen3-30b-a3b", "--layers", 2, "--hardware", "h100", *PINNED)
    cases = results(*job, "--world-size", 8, "--global-batch", 8, "--tp", 2, "--pp", 1)["cases"]
    whole = next(case for case in cases if case["mesh"]["ep"] == 8)
    assert (
        whole["etp"] == value(whole["megatron"]["flags"], "--expert-tensor-parallel-size", 2) == 1
    )
    assert results("estimate", *whole["flags"])["cases"][0]["step_s"] == whole["step_s"]


def test_step_runs_the_flags_of_a_plan():
    model = ("--layers", 2, "--d-model", 32, "--heads", 2, "--vocab", 64, "--seq-len", 16)
    job = ("--hardware", "h100", "--world-size", 2, "--global-batch", 2, "--pp", 2)
    case = results("plan", *model, *job, "--model", "gpt2")["cases"][0]
    quick = ("--ranks", 2, "--backend", "cpu", "--rounds", 1, "--steps", 1, "--active", 0)
    (ran,) = results("step", *case["step_flags"], *quick)["cases"]
    assert (ran["layout"], ran["matmul_flops"]) == (case["layout"], case["matmul_flops"])


def test_where_nothing_fits_it_says_how_many_gpus_would_do():
    job = ("plan", "--model", "llama-3-70b", "--layers", 16, "--hardware", "a100-40")
    job += ("--seq-len", 1024, "--global-batch", 16, "--pp", 1, "--cp", 1, "--tp", 2)
    assert "NOTHING FITS" in overlap(*job, "--world-size", 2).stdout
    document = saved_results()
    enough = document["least_world_size"]
    assert document["cases"] == [] and document["least_bytes"] > document["memory_bytes"]
    assert results(*job, "--world-size", enough)["cases"]
    assert not results(*job, "--world-size", enough // 2)["cases"]


def test_a_hardware_name_stays_one_word_in_the_printed_command():
    Path("my gpu;.json").write_text(
        json.dumps(
            {"memory_bytes": 2**40, "memory_GBps": 1, "dtypes": {"bf16": {"gemm_tflops": 1}}}
        )
    )
    text = overlap("plan", "--hardware", "my gpu;.json", "--global-batch", 1).stdout
    assert "--hardware 'my gpu;.json'" in text


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        (JOB, "needs --global-batch"),
        ((*PLAN[1:], "--tp", 3), "needs a multiple of 3 ranks"),
        ((*PLAN[1:], "--batch-size", 5), "must be dp times"),
        ((*PLAN[1:], "--budget", "30G"), "takes no --budget"),
        ((*PLAN[1:], "--network-gbps", 50), "one --network-gbps"),
    ],
)
def test_bad_input(flags, words):
    (message,) = messages(overlap("plan", *flags, status=2))
    assert words in message
