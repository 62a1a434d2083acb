"""The published training steps, as rows whose columns are the flags of `overlap estimate`."""

import csv
import json
import tempfile
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from common import MEASUREMENTS, Document, measure

Row = dict[str, str]
Files = dict[str, Document]

FACTS = ("source", "name", "job", "step_s", "peak_gib", "relabelled")
# One stack on one maker's clusters is one source, in however many tables.
SOURCES = {"nvidia-dgxc": "nvidia", "bridge-dense": "nvidia", "bridge-moe": "nvidia"}
KIMI_K2 = {
    "model_type": "kimi_k2",
    "num_hidden_layers": 61,
    "hidden_size": 7168,
    "num_attention_heads": 64,
    "intermediate_size": 18432,
    "vocab_size": 163840,
    "n_routed_experts": 384,
    "first_k_dense_replace": 1,
}
# Megatron-Bridge's other models have state-space layers or compressed attention.
BRIDGE_MODELS = {
    "LLAMA3_70B": "llama-3-70b",
    "LLAMA3.1_405B": "llama-3.1-405b",
    "DeepSeekV3": "deepseek-v3",
    "GPT OSS 120B": "gpt-oss-120b",
    "Qwen3_30B_a3B": "qwen3-30b-a3b",
    "Qwen3_235B_a22B": "models/qwen3-235b.json",
    "Kimi_K2": "kimi-k2",
}


def table(name: str) -> list[Row]:
    with open(MEASUREMENTS / name, newline="") as file:
        return list(csv.DictReader(file))


def from_bridge(published: Row) -> Row:
    gpus, sequences = int(published["gpus"]), int(published["global_batch"])
    copies = gpus // (int(published["tp"]) * int(published["pp"]) * int(published["cp"]))
    tokens = sequences * int(published["seq_len"])
    return {
        "source": "nvidia",
        "name": published["model"],
        "step_s": str(tokens / gpus / float(published["tokens_per_s_per_gpu"])),
        "hardware": published["system"].lower(),
        "world-size": str(gpus),
        "trainer": "megatron",
        "model": BRIDGE_MODELS[published["model"]],
        "seq-len": published["seq_len"],
        "batch-size": published["micro_batch"],
        "accumulate": str(sequences // copies // int(published["micro_batch"])),
        **{degree: published[degree] for degree in ("tp", "pp", "cp", "ep")},
        "virtual-stages": published["vp"],
        "sequence-parallel": "on" if published["tp"] != "1" else "off",
        "parallel": "zero1" if published["fsdp"] in ("", "0") else "fsdp",
        "comm-overlap": "all",
        "dtype": "bf16" if published["precision"] == "BF16" else "fp8",
    }


def bridge_rows(known: Sequence[Row]) -> list[Row]:
    """The newest release's row for each model, GPU and precision that the other tables lack."""
    seen = {(row["model"], row["hardware"]) for row in known if row["source"] == "nvidia"}
    newest: dict[tuple[str, ...], Row] = {}
    for published in sorted(table("bridge.csv"), key=lambda one: one["release"]):
        if published["model"] in BRIDGE_MODELS and published["precision"] != "NVFP4":
            newest[published["model"], published["system"], published["precision"]] = published
    rows = map(from_bridge, newest.values())
    return [row for row in rows if (row["model"], row["hardware"]) not in seen]


def published_rows() -> list[Row]:
    """With the tables' own labels. Rows of compiled PyTorch come again for `--trainer compiled`."""
    rows = table("steps.csv") + table("steps_more.csv")
    for row in rows:
        if row["source"] == "moe-zoo":
            row["etp"] = "1"  # as the source says, though its table has no such column
        row["source"] = SOURCES.get(row["source"], row["source"])
    rows += bridge_rows(rows)
    compiled = [
        row | {"trainer": "compiled", "relabelled": "yes"}
        for row in rows
        if row["source"] in ("torchtitan", "fms-fsdp") and "eager" not in row["name"]
    ]
    return rows + compiled


def predict(rows: Sequence[Row], files: Files) -> list[Document]:
    """`files` holds the hardware and the trainers by name, and gains each profile that is saved."""
    with tempfile.TemporaryDirectory() as scratch:
        for name, data in (files | {"kimi-k2": KIMI_K2}).items():
            Path(scratch, name).write_text(json.dumps(data))

        def one(row: Row) -> Document:
            words: list[object] = []
            for column, value in row.items():
                if column == "save-profile" or Path(scratch, value).is_file():
                    words += [f"--{column}", Path(scratch, value)] * (column not in FACTS)
                elif value.endswith(".json"):
                    words += [f"--{column}", MEASUREMENTS / value]
                elif column not in FACTS and value not in ("", "off"):
                    words += [f"--{column}"] if value == "on" else [f"--{column}", value]
            case: Document = measure("estimate", *words, "--depth", 0)["cases"][0]
            return case | {"buckets": []}

        with ThreadPoolExecutor(2) as pool:
            cases = list(pool.map(one, rows))
        for name in (row["save-profile"] for row in rows if "save-profile" in row):
            files[name] = json.loads(Path(scratch, name).read_text())
    return cases
