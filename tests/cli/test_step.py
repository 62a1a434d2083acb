import json
from pathlib import Path
from statistics import median

import pytest
from harness import (
    BUILD,
    ROOT,
    execute,
    messages,
    overlap,
    real_memory,
    results,
    saved_results,
    shared,
    standins,
    trace_events,
)

SMALL = (
    "--layers",
    2,
    "--d-model",
    32,
    "--vocab",
    64,
    "--heads",
    2,
    "--seq-len",
    16,
    "--batch-size",
    2,
)
GPU = ("--hardware", "h100", "--batch-size", 1)
LLAMA = {
    "model_type": "llama",
    "hidden_size": 32,
    "intermediate_size": 48,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "vocab_size": 50,
}


@pytest.mark.parametrize("backend", ["cpu", "cuda"])
@pytest.mark.parametrize(
    ("tag", "ranks"),
    [
        ("[shared]", 1),
        ("[one]", 1),
        ("[ranks]", 2),
        ("[ranks]", 3),
        ("[layouts]", 2),
        ("[layouts]", 4),
    ],
)
def test_the_arithmetic_of_training(backend, tag, ranks):
    if tag == "[shared]":
        shared("data")
    env = {"TEST_BACKEND": backend, **(standins() if backend == "cuda" else {})}
    if backend == "cuda":
        env["TEST_LAYOUTS"] = 12 // ranks  # the stand-ins take every thread of a grid in turn
    program = BUILD / "bin" / "training_test"
    done = execute("mpirun", "-n", ranks, program, tag, env=env, cwd=ROOT / "tests")
    assert done.stdout.count("All tests passed") == ranks


@pytest.mark.parametrize("dtype", ["bf16", "fp16"])
def test_the_loss_falls_and_the_modules_add_up(on_backend, dtype):
    document = on_backend("step", *SMALL, "--dtype", dtype, "--dropout", 0.1, "--lr", 0.01)
    (case,) = document["cases"]
    assert case["losses"][-1] < 0.9 * case["losses"][0]
    assert case["tokens_per_s"] == pytest.approx(32 / case["step_s"])
    names = [module["name"] for module in case["modules"]]
    assert names[:4] == ["GPT", "GPT.transformer", "GPT.transformer.wte", "GPT.transformer.wpe"]
    for parent in case["modules"]:
        children = [m for m in case["modules"] if m["name"].rpartition(".")[0] == parent["name"]]
        for key in ("forward_s", "backward_s"):
            assert sum(child[key] for child in children) <= parent[key]
    ranges = {e["name"]: e for e in trace_events(document) if e.get("cat") == "gpu_user_annotation"}
    inner, outer = ranges["GPT.transformer.h.0.attn.c_attn"], ranges["GPT.transformer.h.0"]
    assert (
        outer["ts"]
        <= inner["ts"]
        <= inner["ts"] + inner["dur"]
        <= outer["ts"] + outer["dur"] + 0.01
    )


def test_tokens_count_over_all_ranks_and_flops_on_one():
    done = overlap(
        "step", "--ranks", 2, "--backend", "cpu", *SMALL, "--parallel", "ddp", "--rounds", 7
    )
    (case,) = saved_results()["cases"]
    assert case["step_s"] == pytest.approx(median(case["step_samples_s"]))
    assert case["step_interval"][0] <= case["step_s"] <= case["step_interval"][1]
    tokens, block, head = 2 * 16, 12 * 32 * 32 + 2 * 16 * 32, 32 * 64
    assert case["tflops"] == pytest.approx(6 * tokens * (2 * block + head) / case["step_s"] / 1e12)
    assert f" {2 * tokens / case['step_s']:.0f} tokens/s" in done.stdout


@real_memory
def test_the_device_grows_by_what_the_step_reserves():
    (case,) = results("step", "--backend", "cpu", *SMALL, "--vocab", 200_000, "--steps", 1)["cases"]
    growth = case["memory"]["device_growth_bytes"]
    assert growth == pytest.approx(case["peak_bytes"], rel=0.25)
    assert growth < case["memory"]["device_bytes"]


def test_depth_cuts_the_tree():
    text = overlap("step", *SMALL, "--backend", "cpu", "--depth", 1).stdout
    assert "GPT.lm_head" in text
    assert "GPT.transformer.h" not in text


def test_parameter_and_flop_counts_are_pytorchs():
    models = json.loads(shared("data/transformer_reference.json").read_text())["full_size"][
        "models"
    ]
    ours = {"gpt2-small": "gpt2", "llama2-7b": "llama-2-7b", "llama3-8b": "llama-3-8b"}
    for name, expected in models.items():
        (case,) = results("estimate", "--model", ours.get(name, name), *GPU)["cases"]
        assert case["parameters"] == expected["parameter_count"]
        assert (
            case["matmul_flops"]
            == expected["forward_flops"]["total"] + expected["backward_flops"]["total"]
        )


def test_published_configs_have_their_parameter_counts():
    for model in json.loads(shared("data/models/expected.json").read_text())["models"]:
        path = shared("data/models") / model["file"]
        assert (
            results("estimate", "--model", path, *GPU)["cases"][0]["parameters"]
            == model["parameters"]
        )


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_config_runs_however_it_was_saved(encoding):
    Path("config.json").write_text(json.dumps(LLAMA, indent=1), encoding=encoding, newline="\r\n")
    (case,) = results("step", "--model", ".", "--backend", "cpu", "--seq-len", 8)["cases"]
    assert case["parameters"] == 2 * 50 * 32 + 32 + 2 * (
        2 * 32 + 2 * 32 * 32 + 2 * 16 * 32 + 3 * 32 * 48
    )
    assert "Llama.model.layers.1.self_attn.q_proj" in {module["name"] for module in case["modules"]}


@pytest.mark.parametrize(
    ("change", "words"),
    [
        ({"num_local_experts": 8}, "llama as a mixture of experts is not modelled"),
        ({"moe_layers": [1]}, "it has moe_layers"),
        ({"model_type": "llava", "use_moe": True, "text_config": LLAMA}, "it has use_moe"),
        ({"model_type": "jetmoe", "num_experts": 8}, '"jetmoe" is not modelled'),
        ({"model_type": "mixtral", "num_local_experts": 1}, "cannot go to 2 of 1 experts"),
        ({"model_type": "llava", "text_config": {"model_type": "mllama"}}, '"mllama" is not'),
        ({"model_type": "jamba", "mamba_d_state": 16}, "state-space or linear-attention layers"),
        ({"hidden_act": "gelu"}, '"gelu" is not modelled'),
        ({"layer_types": ["full_attention", "conv"]}, "has conv, which is not modelled"),
        ({"hidden_size": None}, "it has no hidden_size"),
        ({"num_hidden_layers": "two"}, "num_hidden_layers must be a positive number"),
        ({"num_key_value_heads": 3}, "cannot be grouped"),
    ],
)
def test_what_is_not_modelled_is_refused_by_name(change, words):
    Path("config.json").write_text(json.dumps(LLAMA | change))
    (message,) = messages(overlap("estimate", "--model", "config.json", *GPU, status=2))
    assert words in message


def test_a_model_that_cannot_fit_is_refused_with_what_it_needs():
    done = overlap("step", "--model", "llama-3-8b", "--layers", 1000, "--backend", "cpu", status=2)
    assert "TiB but its host has" in messages(done)[0]


def test_attentions_memory_is_linear_in_the_sequence():
    def activations(seq_len):
        (case,) = results("estimate", "--model", "llama-3-8b", *GPU, "--seq-len", seq_len)["cases"]
        return case["memory"]["activation_bytes"]

    assert activations(65536) == pytest.approx(8 * activations(8192), rel=1e-3)


def test_a_sweep_of_buckets_names_the_best():
    flags = ("--parallel", "ddp", "--bucket-size", "8K,1M", "--rounds", 5, "--accumulate", 2)
    done = overlap("step", "--ranks", 2, "--backend", "cpu", *SMALL, *flags)
    small, large = saved_results()["cases"]
    assert len(small["buckets"]) > len(large["buckets"]) == 1
    assert sum(bucket["bytes"] for bucket in small["buckets"]) == large["buckets"][0]["bytes"]
    assert large["exposed_s"] == pytest.approx(large["both_s"] - large["compute_s"])
    assert large["interference_s"] is None and "slower compute" not in done.stdout
    assert small["losses"] == large["losses"]
    assert f"buckets of {'8 KiB' if small['step_s'] < large['step_s'] else '1 MiB'}" in done.stdout


def test_fsdps_peak_falls_with_the_ranks(on_backend):
    flags = (
        *SMALL,
        "--layers",
        12,
        "--parallel",
        "fsdp",
        "--rounds",
        1,
        "--steps",
        1,
        "--active",
        1,
    )
    two, three = (on_backend("step", "--ranks", n, *flags)["cases"][0] for n in (2, 3))
    assert three["peak_bytes"] < two["peak_bytes"]
    assert len(two["buckets"]) == (1 + 12 + 10) + (1 + 12)
