import json
from pathlib import Path

import pytest
from harness import ROOT, messages, overlap, results, shared

CONFIGS = json.loads((ROOT / "tests/fixtures/model_configs.json").read_text())["models"]
CONFIGS += json.loads((ROOT / "tests/fixtures/family_counts.json").read_text())["models"]
FAMILIES = ROOT / "workloads" / "family"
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
        ("gpt-oss-20b", 20_914_757_184),
        ("gpt-oss-120b", 116_829_156_672),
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
        ("mistral", {"quantization_config": {"quant_method": "awq"}}, "quantised by awq"),
        ("gpt_oss", {}, "attention sinks"),
        ("deepseek_v32", {}, "sparse attention"),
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


def test_the_configs_of_the_gates_cases_have_their_parameters():
    folder = shared("data/faults/gate")
    cases = json.loads((folder / "cases.json").read_text())["cases"]
    counted = [case for case in cases if "cases[0].parameters" in case["expected"]]
    assert len(counted) == 4
    for case in counted:
        command, flag, name, *rest = case["args"]
        (found,) = results(command, flag, folder / name, *rest[:-1])["cases"]
        assert found["parameters"] == case["expected"]["cases[0].parameters"]


SMALL = {"num_hidden_layers": 6, "hidden_size": 1024, "intermediate_size": 64, "vocab_size": 64}
SMALL |= {"num_attention_heads": 8, "num_key_value_heads": 8, "head_dim": 128}


@pytest.mark.parametrize(
    ("config", "windowed"),
    [
        ({"model_type": "mistral"}, 6),
        ({"model_type": "mistral", "sliding_window": None}, 0),
        ({"model_type": "gemma2"}, 3),
        ({"model_type": "gemma3_text"}, 5),
        ({"model_type": "qwen2"}, 0),
        ({"model_type": "qwen2", "use_sliding_window": True, "max_window_layers": 4}, 2),
        ({"model_type": "olmo3", "layer_types": ["sliding_attention"] + ["full_attention"] * 5}, 1),
    ],
)
def test_only_layers_with_a_window_do_less_work(config, windowed):
    tokens, window = 2**17, 4096
    (case,) = estimated(SMALL | config, "--seq-len", tokens, "--trainer", "ideal")["cases"]
    (full,) = estimated(SMALL | {"model_type": "llama"}, "--seq-len", tokens, "--trainer", "ideal")[
        "cases"
    ]
    assert full["matmul_flops"] - case["matmul_flops"] == windowed * 12 * 1024 * tokens * (
        tokens - window
    )
    # A window has a sixteenth of the causal half's pairs.
    assert case["step_s"] / full["step_s"] == pytest.approx(1 - windowed / 6 * 15 / 16, abs=0.07)


def test_a_copy_of_a_familys_file_describes_a_new_model_type():
    config = SMALL | {"model_type": "acme", "local_window": 64, "num_hidden_layers": 2}
    Path("config.json").write_text(json.dumps(config))
    assert "--family" in overlap("estimate", "--model", "config.json", *BRIEF, status=2).stderr
    (plain,) = estimated(config, "--family", "llama")["cases"]
    family = json.loads((FAMILIES / "llama.json").read_text()) | {"name": "acme"}
    family["parts"] |= {"qk_norm": True, "window": "local_window"}
    family |= {"counted": {"gains": {"shape": ["heads", 3]}}, "omissions": ["gains are not run"]}
    Path("acme.json").write_text(json.dumps(family))
    (own,) = estimated(config, "--family", "acme.json")["cases"]
    assert own["parameters"] - plain["parameters"] == 2 * (2 * 128 + 8 * 3)
    assert own["matmul_flops"] < plain["matmul_flops"]
    assert (own["family"], own["omissions"]) == ("acme", ["gains are not run"])


@pytest.mark.parametrize(
    ("change", "words"),
    [
        ({"parts": {"qk_nrom": True}}, "Did you mean qk_norm?"),
        ({"parts": {"qk_norm": 3}}, "qk_norm must be true or false"),
        ({"parts": {"key_rank": 8}}, "it has no value_dim"),
        ({"modules": {"up": "down_proj"}}, "two of its modules are called down_proj"),
        ({"modules": {"head": None}}, "must be a name"),
        ({"activation": "tanh"}, "swiglu"),
        ({"counted": {"a": {"shape": ["no_such_key"]}}}, "it has no no_such_key"),
        ({"defaults": []}, "defaults must be an object"),
    ],
)
def test_a_bad_family_is_refused_by_its_key(change, words):
    Path("config.json").write_text(json.dumps(SMALL | {"model_type": "acme"}))
    Path("own.json").write_text(json.dumps({"name": "own"} | change))
    done = overlap("estimate", "--model", "config.json", "--family", "own.json", *BRIEF, status=2)
    assert words in messages(done)[0]
