import json
from pathlib import Path

import pytest
from harness import ROOT, messages, overlap, results, shared

CONFIGS = json.loads((ROOT / "tests/fixtures/model_configs.json").read_text())["models"]
BRIEF = ("--hardware", "h100", "--batch-size", 1, "--seq-len", 128)


def estimated(model, *flags):
    if isinstance(model, dict):
        Path("config.json").write_text(json.dumps(model))
        model = "config.json"
    return results("estimate", "--model", model, *BRIEF, *flags)


def test_each_family_has_the_parameters_that_transformers_counts():
    found = [estimated(row["config"])["cases"][0]["parameters"] for row in CONFIGS]
    assert found == [row["parameters"] for row in CONFIGS]


@pytest.mark.parametrize(
    ("name", "parameters"),
    [
        ("llama-3-70b", 70_553_706_496),
        ("llama-3.1-405b", 405_853_388_800),
        ("mixtral-8x7b", 46_702_792_704),
        ("qwen3-30b-a3b", 30_532_122_624),
        ("deepseek-v3", 671_026_404_352),
    ],
)
def test_named_models_have_their_published_parameters(name, parameters):
    assert estimated(name)["cases"][0]["parameters"] == parameters


def test_the_configs_that_were_once_refused_have_their_parameters():
    folder = shared("data/faults")
    cases = json.loads((folder / "cases.json").read_text())["cases"]
    counted = [case for case in cases if "parameters" in case["expected"]]
    assert counted
    for case in counted:
        (found,) = estimated(folder / case["args"][2])["cases"]
        assert found["parameters"] == case["expected"]["parameters"]


@pytest.mark.parametrize(
    ("kind", "change", "words"),
    [
        ("gemma2", {}, "soft-capping"),
        ("deepseek_v3", {"num_hidden_layers": 2}, "these layers are all dense"),
        ("llava", {}, "only its language model"),
        ("deepseek_v3", {"num_nextn_predict_layers": 1}, "multi-token prediction"),
        ("deepseek_v3", {"quantization_config": {"quant_method": "fp8"}}, "published in fp8"),
    ],
)
def test_what_is_left_out_is_stated(kind, change, words):
    config = next(row["config"] for row in CONFIGS if row["config"]["model_type"] == kind)
    document = estimated(config | change)
    assert words in " ".join(document["notices"])
    assert words in " ".join(document["cases"][0]["omissions"])


def test_size_flags_make_a_mixture_whose_flops_are_those_of_the_chosen_experts():
    sizes = ("--layers", 2, "--d-model", 64, "--heads", 4, "--kv-heads", 2, "--vocab", 100)
    mixture = ("--ffn", 48, "--mlp", "plain", "--experts", 8, "--top-k", 2)
    (case,) = estimated("llama-3-8b", *sizes, *mixture)["cases"]
    attention, router, expert = 2 * 64 * 64 + 2 * 32 * 64, 8 * 64, 2 * 48 * 64
    assert case["parameters"] == 2 * (attention + router + 8 * expert + 128) + 2 * 6400 + 64
    per_token = 2 * (attention + 2 * 128 * 64 + router + 2 * expert) + 6400
    assert case["matmul_flops"] == 6 * 128 * per_token
    assert case["routing"] == "fixed and balanced"


def test_top_k_without_experts_is_refused():
    done = overlap("estimate", *BRIEF, "--top-k", 2, status=2)
    assert "--top-k needs --experts" in messages(done)[0]
