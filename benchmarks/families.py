"""Every family's parameter count, against that of `transformers` on random configs.

usage: families.py [--write]

It needs a Python with PyTorch and transformers. `--write` saves one config of each `model_type`
with its count, for the tests.
"""

import json
import random
import sys
import tempfile
from pathlib import Path

import torch
import transformers
from common import ROOT, Document, measure, report

COUNTS = ROOT / "tests" / "fixtures" / "family_counts.json"
CONFIGS_EACH = 3
# Values for the keys that a family's parts name. The sizes are given to every config.
CHOICES: dict[str, list[object]] = {
    "experts": [4, 6],
    "top_k": [2, 3],
    "expert_ffn": [24, 40],
    "shared_experts": [1, 2],
    "shared_ffn": [56],
    "first_expert_layer": [0, 2],
    "expert_layer_step": [1, 2],
    "query_rank": [12, 20],
    "key_rank": [16, 24],
    "value_dim": [8, 12],
    "rotary_dim": [4],
    "unrotated_dim": [8, 12],
    "window": [4, 64],
}
SWITCHES = ["qkv_bias", "attention_out_bias", "mlp_bias", "head_bias", "parallel_residual"]
SWITCHES += ["qk_norm", "qk_norm_across_heads"]


def random_config(model_type: str, family: Document, draw: random.Random) -> Document:
    parts = family.get("parts", {})
    if "experts" in parts:
        parts = {"top_k": "num_experts_per_tok"} | parts
    config: Document = {"model_type": model_type, "vocab_size": 96, "pad_token_id": 0}
    config |= {"num_hidden_layers": draw.choice([4, 5]), "hidden_size": 64}
    config |= {"num_attention_heads": 4, "intermediate_size": 80}
    config["tie_word_embeddings"] = draw.random() < 0.5
    if "key_rank" in parts:
        config["num_key_value_heads"] = 4
    elif model_type not in ("gpt2", "gpt_neox"):
        config |= {"num_key_value_heads": draw.choice([2, 4]), "head_dim": 16}
    for part, keys in parts.items():
        key = keys[0] if isinstance(keys, list) else keys
        if isinstance(key, str) and part in CHOICES:
            config[key] = draw.choice(CHOICES[part])
        if isinstance(key, str) and part in SWITCHES and "key_rank" not in parts:
            config[key] = draw.random() < 0.5
        if part == "ffn":
            config[key] = 72
    return config


def their_count(config: Document) -> int | None:
    """None for a type that is no whole causal model there, such as a multimodal one's text part."""
    if config["model_type"] not in transformers.CONFIG_MAPPING:
        return None
    theirs = transformers.AutoConfig.for_model(**config)
    if type(theirs) not in transformers.MODEL_FOR_CAUSAL_LM_MAPPING:
        return None
    with torch.device("meta"):
        model = transformers.AutoModelForCausalLM.from_config(theirs)
    return sum(parameter.numel() for parameter in model.parameters())


def our_count(config: Document) -> int:
    with tempfile.TemporaryDirectory() as scratch:
        Path(scratch, "config.json").write_text(json.dumps(config))
        flags = ("--model", scratch, "--hardware", "h100", "--seq-len", 16)
        return int(measure("estimate", *flags)["cases"][0]["parameters"])


def main() -> None:
    transformers.logging.set_verbosity_error()
    draw = random.Random(0)
    rows: list[Document] = []
    wrong = 0
    for path in sorted((ROOT / "workloads" / "family").glob("*.json")):
        family = json.loads(path.read_text())
        for model_type in family["model_types"] * CONFIGS_EACH:
            config = random_config(model_type, family, draw)
            if (count := their_count(config)) is None:
                continue
            rows.append({"parameters": count, "config": config})
            if (ours := our_count(config)) != count:
                wrong += 1
                print(f"{ours} and not {count}: {json.dumps(config)}")
    by_type = {row["config"]["model_type"]: row for row in rows}
    report(f"wrong counts, of {len(rows)} configs of {len(by_type)} types", wrong, most=0)
    if "--write" in sys.argv:
        source = f"Parameters as transformers {transformers.__version__} counts them."
        lines = ",\n".join(f"  {json.dumps(row)}" for row in by_type.values())
        COUNTS.write_text(f'{{"source": "{source}",\n "models": [\n{lines}\n]}}\n')


if __name__ == "__main__":
    main()
