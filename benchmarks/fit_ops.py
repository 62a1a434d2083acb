"""Fits the GPU profiles in planner/hardware to published times of single ops.

usage: fit_ops.py [--write]

It needs numpy and scipy. The formulas are those of op_costs.cpp and links.cpp in planner/costs.
Each error is over rows that the fit did not see: five folds, of whole shapes or sizes.
"""

import csv
import json
import re
import sys
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from common import MEASUREMENTS, ROOT, Document, report
from scipy.optimize import least_squares

Array = Any
Columns = dict[str, Array]
Formula = Callable[[Array, Columns], Array]

PROFILES = ROOT / "planner" / "hardware"
# A profile, and the GPU in the tables. The two A100s differ only in their memory.
GPUS = {"h100": "h100", "h200": "h200", "b200": "b200", "a100-80": "a100"}
COLLECTIVES = {
    "all_reduce": "all_reduce",
    "all_gather": "all_gather",
    "reduce_scatter": "reduce_scatter",
    "all_to_all": "alltoall",
}
FOLDS = 5


def table(name: str, **where: object) -> Columns:
    with open(MEASUREMENTS / "ops" / f"{name}.csv", newline="") as file:
        rows = [r for r in csv.DictReader(file) if all(r[k] == str(v) for k, v in where.items())]

    def column(key: str) -> Array:
        try:
            return np.array([float(row[key] or "nan") for row in rows])
        except ValueError:
            return np.array([row[key] for row in rows])

    return {key: column(key) for key in rows[0]} if rows else {}


def write_data(path: Path, data: Document) -> None:
    """Indented, with each of a list's objects, and each pair of numbers, on one line."""
    text = json.dumps(data, indent=2)
    for brief in (r'\{\s+"collective"[^}]*\}', r"\[[-+\d\s.,e]*\]"):
        text = re.sub(brief, lambda found: json.dumps(json.loads(found[0])), text)
    path.write_text(text + "\n")


def rounded(value: float) -> float:
    return float(f"{value:.3g}")


def fit(name: str, formula: Formula, rows: Columns, start: list[float], by: Array) -> list[float]:
    """Least squares on the logarithms, robust to outliers. Rows with one `by` share a fold."""

    def errors(logs: Array) -> Array:
        return np.log(formula(np.exp(logs), rows) / (rows["time_us"] * 1e-6))

    def best(kept: Array) -> Array:
        bounds = (np.log(start) - 7, np.log(start) + 7)
        return least_squares(
            lambda logs: errors(logs)[kept],
            np.log(start),
            bounds=bounds,
            loss="soft_l1",
            f_scale=0.05,
        ).x

    fold = np.unique(by, return_inverse=True)[1] % FOLDS
    unseen = np.concatenate([errors(best(fold != i))[fold == i] for i in range(FOLDS)])
    report(f"{name}: median % error", 100 * float(np.median(np.abs(np.expm1(unseen)))))
    return [rounded(value) for value in np.exp(best(fold >= 0))]


def wave_penalty(m: Array, n: Array, k: Array, sms: int) -> Array:
    penalties = []
    for rows, columns in ((128, 256), (256, 128), (128, 128)):
        tiles = np.ceil(m / rows) * np.ceil(n / columns)
        splits = np.clip(np.minimum(sms // tiles, k // 1024), 1, 16)
        penalties.append(np.ceil(tiles * splits / sms) * sms / splits * rows * columns / m / n)
    return np.min(penalties, axis=0)


def math_seconds(profile: Document, rows: Columns, tflops: float) -> Array:
    m, n, k = rows["m"], rows["n"], rows["k"]
    return 2 * m * n * k * wave_penalty(m, n, k, profile["sms"]) / 1e12 / tflops


def memory_seconds(profile: Document, elements: Array) -> Array:
    return 2 * elements / 1e9 / profile["memory_GBps"]


def gemm_seconds(profile: Document, terms: Array, rows: Columns) -> Array:
    tflops, fixed_s, exposed = terms
    m, n, k = rows["m"], rows["n"], rows["k"]
    memory_s = memory_seconds(profile, m * k + k * n + m * n)
    return fixed_s + np.maximum(math_seconds(profile, rows, tflops) + exposed * memory_s, memory_s)


def fp8_seconds(profile: Document, terms: Array, rows: Columns) -> Array:
    """These times hold an inference engine's cast of the input. A trainer's is fitted to steps."""
    tflops, fixed_s, cast_passes = terms
    m, n, k = rows["m"], rows["n"], rows["k"]
    memory_s = memory_seconds(profile, (m * k + k * n) / 2 + m * n)
    cast_s = cast_passes * memory_seconds(profile, m * k)
    return fixed_s + np.maximum(math_seconds(profile, rows, tflops), memory_s) + cast_s


def attention_seconds(profile: Document, terms: Array, rows: Columns) -> Array:
    tflops, fixed_s, exposed, softmax = terms
    length, width = rows["seq_len"], rows["head_dim"]
    pairs = rows["batch"] * rows["heads"] * length * (length + 128) / 2
    pairs += profile["sms"] * 64 * length
    math_s = 4 * pairs * (width + softmax * (128 - width)) / 1e12 / tflops
    elements = 2 * rows["batch"] * (rows["heads"] + rows["kv_heads"]) * length * width
    return fixed_s + math_s + exposed * memory_seconds(profile, elements)


def fit_gemms(profile: Document, gpu: str) -> None:
    keys = ("gemm_tflops", "gemm_fixed_s", "gemm_exposed_traffic")
    rows = table(f"gemm_{gpu}", dtype="bf16")
    terms = fit(f"{gpu} GEMM", partial(gemm_seconds, profile), rows, [800, 3e-6, 0.3], rows["n"])
    profile["dtypes"]["bf16"].update(zip(keys, terms, strict=True))
    if rows := table(f"gemm_{gpu}", dtype="fp8"):
        formula = partial(fp8_seconds, profile)
        terms = fit(f"{gpu} fp8 GEMM", formula, rows, [1500, 5e-6, 1], rows["n"])
        profile["dtypes"]["fp8"].update(zip(keys[:2], terms[:2], strict=True))


def fit_attention(profile: Document, gpu: str, softmax: float | None) -> None:
    """`softmax` is for a table of one head size, where nothing tells it from the products."""
    rows = table(f"attention_fwd_{gpu}")
    given = [] if len(set(rows["head_dim"])) > 1 else [softmax or 0.0]
    terms = fit(
        f"{gpu} attention",
        lambda terms, rows: attention_seconds(profile, [*terms, *given], rows),
        rows,
        [500, 1e-5, 1, 0.4][: 4 - len(given)],
        rows["seq_len"],
    )
    keys = ("tflops", "fixed_s", "exposed_traffic", "softmax_share", "backward_share")
    for key, value in zip(keys, [*terms, *given, attention_backward_share()], strict=True):
        profile["dtypes"]["bf16"][f"attention_{key}"] = value


def fit_collectives(profile: Document, gpu: str) -> None:
    def seconds(terms: Array, rows: Columns) -> Array:
        share, fixed_s, ramp_bytes = terms
        on_bus = rows["busbw_GBps"] * rows["time_us"] * 1e3
        return fixed_s + (on_bus + np.sqrt(on_bus * ramp_bytes)) / 1e9 / (
            share * profile["node_busbw_GBps"]
        )

    profile["node_collectives"] = []
    for ours, theirs in COLLECTIVES.items():
        for gpus in (2, 4, 8):
            rows = table("nccl_one_node", gpu=gpu, collective=theirs, gpus=gpus)
            terms = fit(f"{gpu} {ours} on {gpus}", seconds, rows, [1, 1e-5, 1e6], rows["bytes"])
            keys = ("collective", "gpus", "busbw_share", "fixed_s", "ramp_bytes")
            profile["node_collectives"].append(dict(zip(keys, [ours, gpus, *terms], strict=True)))


def attention_backward_share() -> float:
    """Backward's rate over forward's, from the only GPU that has both. Short ones are all tail."""
    forward, backward = (table(f"train_attention_{way}_b200") for way in ("fwd", "bwd"))
    large = forward["head_num"] * forward["seq_len"] >= 64 * 4096
    return rounded(np.median((backward["share_of_peak"] / forward["share_of_peak"])[large]))


def sustained_share(profile: Document) -> float:
    """GEMMs timed within training, over what the fit to short bursts gives them."""
    rows = table("train_gemm_b200", b=1, out_dtype="bf16", peak_tflops=2250)
    rates = profile["dtypes"]["bf16"]
    terms = [rates[key] for key in ("gemm_tflops", "gemm_fixed_s", "gemm_exposed_traffic")]
    seconds = 2 * rows["m"] * rows["n"] * rows["k"] / (2250e12 * rows["share_of_peak"])
    return rounded(gemm_seconds(profile, terms, rows).sum() / seconds.sum())


def grouped_gemm_traffic(profile: Document) -> float:
    """The share of its traffic that a grouped GEMM adds to its sustained arithmetic."""
    rows = table("train_grouped_gemm_b200", dtype="bf16")
    rates = profile["dtypes"]["bf16"]
    tflops = rates["gemm_tflops"] * sustained_share(profile)
    tokens, outputs, inputs = rows["M"], rows["N"], rows["K"]
    flops = 2 * rows["ng"] * tokens * outputs * inputs
    rows["time_us"] = flops / 1e6 / rows["peak_tflops"] / rows["share_of_peak"]
    of_weights = rows["stage"] == "bwd_grad_w"
    # A weight's gradient is read and written, in 16 or 32 bits. Tiles have 128 rows of tokens.
    passes = np.where(of_weights, np.where(rows["main_grad_dtype"] == "fp32", 4, 2), 1)
    elements = rows["ng"] * (tokens * (outputs + inputs) + passes * outputs * inputs)
    padding = np.where(of_weights, 1, np.ceil(tokens / 128) * 128 / tokens)

    def seconds(terms: Array, _: Columns) -> Array:
        memory_s = memory_seconds(profile, elements)
        math_s = flops * padding / 1e12 / tflops
        return rates["gemm_fixed_s"] + np.maximum(math_s + terms[0] * memory_s, memory_s)

    return fit("b200 grouped GEMM", seconds, rows, [1], tokens)[0]


def memory_slowdown() -> float:
    """Of kernels that are bound by memory, and ran mostly beside NCCL."""
    rows = table("slowdown_echo")
    kept = (rows["overlapped_share"] > 0.5) & (rows["dram_pct"] > rows["compute_pct"])
    return rounded(rows["with_nccl_ns"][kept].sum() / rows["alone_ns"][kept].sum())


def follow_b200(profile: Document, b200: Document) -> None:
    """For a GPU with no published ops: the B200's shares of its peak."""
    for dtype, rates in profile["dtypes"].items():
        theirs = b200["dtypes"][dtype]
        faster = rates["peak_tflops"] / theirs["peak_tflops"]
        rates |= theirs | {key: rounded(theirs[key] * faster) for key in theirs if "tflops" in key}
    for key in ("node_collectives", "memory_slowdown"):
        profile[key] = b200[key]


def main() -> None:
    profiles = {path.stem: json.loads(path.read_text()) for path in PROFILES.glob("*.json")}
    for name, gpu in GPUS.items():
        profile = profiles[name]
        fit_gemms(profile, gpu)
        fit_attention(
            profile, gpu, profiles["h100"]["dtypes"]["bf16"].get("attention_softmax_share")
        )
        fit_collectives(profile, gpu)
        profile["dtypes"]["fp16"] = profile["dtypes"]["bf16"]
        profile["memory_slowdown"] = memory_slowdown()
    for key in ("dtypes", "node_collectives", "memory_slowdown"):
        profiles["a100-40"][key] = profiles["a100-80"][key]
    report(
        "b200: share of a burst's rate that training sustains", sustained_share(profiles["b200"])
    )
    traffic = grouped_gemm_traffic(profiles["b200"])
    report("  the share of its traffic that it does not hide", traffic)
    for name in ("b300", "gb200", "gb300"):
        follow_b200(profiles[name], profiles["b200"])
    if "--write" in sys.argv:
        for name, profile in profiles.items():
            write_data(PROFILES / f"{name}.json", profile)
        for path in (ROOT / "planner" / "trainer").glob("*.json"):
            if "grouped_gemm_traffic" in (trainer := json.loads(path.read_text())):
                write_data(path, trainer | {"grouped_gemm_traffic": traffic})


if __name__ == "__main__":
    main()
