"""`estimate` and `checkpoint` against this machine's real steps, and their speed and `plan`'s.

usage: prediction.py [speed] [shapes] [links] [layouts] [plans]
"""

import itertools
import math
import os
import statistics
import sys
import tempfile
import time
from functools import partial

from common import SHAPED_LINK, Document, estimate, interleaved, measure, report

CPU = ("--backend", "cpu", "--dtype", "fp32")
ROUNDS = 5
SIZE_FLAGS = ("--layers", "--d-model", "--heads", "--vocab", "--seq-len", "--batch-size")
# Model, layers, width, heads, vocabulary, sequence, batch, other flags. Calibration sees none.
SHAPES = [
    ("", 4, 768, 12, 8192, 1024, 1, ("--dropout", 0.1, "--optimizer", "adam")),
    ("", 4, 256, 4, 8192, 256, 4, ()),
    ("", 8, 128, 4, 1000, 512, 4, ("--dropout", 0.1)),
    ("", 2, 512, 8, 4096, 128, 8, ("--optimizer", "sgd")),
    ("", 3, 384, 6, 16000, 200, 3, ()),
    ("llama-2-7b", 4, 256, 8, 4096, 512, 2, ()),
    ("llama-3-8b", 2, 512, 8, 8000, 256, 3, ("--optimizer", "adagrad")),
    ("llama-3-8b", 6, 192, 4, 2000, 1024, 1, ()),
]
LAYOUTS = {
    "ddp": ("--parallel", "ddp", "--bucket-size", "1M", "--batch-size", 12),
    "fsdp": ("--parallel", "fsdp", "--batch-size", 12),
    "tp": ("--tp", 2, "--sequence-parallel", "--layers", 1, "--vocab", 256),
    "pp": ("--pp", 2, "--accumulate", 4, "--batch-size", 3, "--layers", 2, "--vocab", 256),
    "ep": (
        "--ep",
        2,
        "--model",
        "mixtral-8x7b",
        "--layers",
        1,
        "--d-model",
        128,
        "--heads",
        4,
        "--kv-heads",
        4,
        "--ffn",
        256,
        "--vocab",
        256,
    ),
}


def first_case(*arguments: object, prefix: tuple[object, ...] = ()) -> Document:
    case: Document = measure(*arguments, prefix=prefix)["cases"][0]
    return case


def speed() -> None:
    gpus = ("--hardware", "h100", "--seq-len", 8192)
    pipeline = ("--tp", 8, "--sequence-parallel", "--batch-size", 1, "--parallel", "zero1")
    largest = ("estimate", "--model", "llama-3.1-405b", "--world-size", 16384, *pipeline)
    jobs = {
        "llama-3-8b on 1,024 GPUs": (
            "estimate",
            "--model",
            "llama-3-8b",
            "--world-size",
            1024,
            "--parallel",
            "fsdp",
            "--batch-size",
            1,
        ),
        "llama-3.1-405b on 16,384": (
            *largest,
            "--pp",
            16,
            "--virtual-stages",
            7,
            "--accumulate",
            16,
            "--comm-overlap",
            "all",
        ),
        "128 layers and 512 micro-batches": (
            *largest,
            "--layers",
            128,
            "--pp",
            64,
            "--accumulate",
            512,
        ),
        "plan for llama-3-70b on 512": (
            "plan",
            "--model",
            "llama-3-70b",
            "--world-size",
            512,
            "--global-batch",
            1024,
        ),
        "plan for deepseek-v3 on 2,048": (
            *("plan", "--model", "deepseek-v3", "--world-size", 2048),
            *("--global-batch", 15360, "--seq-len", 4096),
        ),
    }
    for name, job in jobs.items():
        seconds = []
        with tempfile.NamedTemporaryFile("r") as peak:
            for _ in range(ROUNDS):
                start = time.perf_counter()
                measure(
                    job[0],
                    *gpus,
                    *job[1:],
                    prefix=("time", "--format", "%M", "--output", peak.name),
                )
                seconds.append(time.perf_counter() - start)
            mebibytes = int(peak.read()) / 1024
        report(f"{name}: seconds", estimate(seconds), most=10 if job[0] == "plan" else 1)
        report("  MiB", mebibytes, most=500)


def shape_errors(flags: tuple[object, ...]) -> dict[str, float]:
    """In percent, from one launch that calibrates, benchmarks and runs, and a second that runs."""
    case = first_case("estimate", *flags, "--validate", "--recalibrate")
    again = first_case("step", *flags)
    found = {mode["mode"]: mode["error"] for mode in case["validation"]["modes"]}
    found["memory"] = case["needed_bytes"] / again["memory"]["device_growth_bytes"] - 1
    found["noise"] = again["step_s"] / case["validation"]["step_s"] - 1
    return {key: 100 * error for key, error in found.items()}


def shapes() -> None:
    rounds = []
    for _ in range(ROUNDS):
        found = []
        for model, *sizes, flags in SHAPES:
            sized = [word for pair in zip(SIZE_FLAGS, sizes, strict=True) for word in pair]
            named = ("--model", model) if model else ()
            found.append(shape_errors((*CPU, *named, *sized, *flags, "--active", 0)))
            print(" ", *sizes, *(f"{key} {error:+.1f}%" for key, error in found[-1].items()))
        rounds.append(found)
    for key, name, most in [
        ("benchmark", "error by benchmark", 3),
        ("cost-model", "error by cost model", 6),
        ("noise", "between two launches of the step", math.inf),
        ("memory", "error in peak memory", 5),
    ]:
        medians = [statistics.median(abs(shape[key]) for shape in found) for found in rounds]
        report(f"median % {name}, launch by launch", estimate(medians))
        # Predictions and steps took turns, so a drift in speed cancels in each shape's median.
        by_shape = [
            abs(statistics.median(launch[key] for launch in launches))
            for launches in zip(*rounds, strict=True)
        ]
        report("  interleaved, as a mean over the shapes", estimate(by_shape), most=most)
    for mode in ("benchmark", "cost-model"):
        signed = [shape[mode] for found in rounds for shape in found]
        report(f"mean % error with its sign, by {mode}", estimate(signed))


def over_links(layouts: tuple[str, ...], rates: tuple[int, ...]) -> None:
    for rate, layout in itertools.product(rates, layouts):
        flags = (*CPU, "--ranks", 2, *LAYOUTS[layout])
        command = ("estimate", *flags, "--mode", "benchmark", "--recalibrate")
        step = ("step", *flags, "--active", 0, "--rounds", 3, "--steps", 1)
        pairs = interleaved(
            partial(first_case, *command, prefix=(SHAPED_LINK, rate)),
            partial(first_case, *step, prefix=(SHAPED_LINK, rate)),
            ROUNDS,
        )
        errors = [100 * (predicted["step_s"] / real["step_s"] - 1) for predicted, real in pairs]
        exposed = pairs[0][0]["exposed_s"] / pairs[0][0]["step_s"]
        name = f"{layout} at {rate} Mbit/s, {exposed:.0%} exposed, % error"
        report(name, estimate(errors), -7, 7)


def links() -> None:
    over_links(("ddp", "fsdp"), (200, 500, 2000))


def layouts() -> None:
    over_links(("tp", "pp", "ep"), (100,))


def plans() -> None:
    for name, most, model in [
        ("gpt2-medium", 0.2, ()),
        (
            "80 layers",
            2,
            ("--model", "llama-2-7b", "--layers", 80, "--d-model", 1024, "--heads", 8),
        ),
    ]:
        flags = ("checkpoint", "--plan-only", "--hardware", "a100-80", *model)
        runs = [measure(*flags) for _ in range(3)]
        report(
            f"{name}: seconds for 15 budgets",
            estimate([run["planning_s"] for run in runs]),
            most=most,
        )
        gains = [
            100 * (c["periodic_s"] / c["predicted_s"] - 1)
            for c in runs[0]["cases"]
            if c["periodic_s"]
        ]
        report("  least % gain over periodic", min(gains), 0)
        report(
            f"  mean % gain, over the {len(gains)} budgets that a periodic plan fits",
            statistics.fmean(gains),
        )
    for mode in ("cost-model", "benchmark"):
        medians = []
        for _ in range(ROUNDS):
            ran = measure("checkpoint", "--backend", "cpu", "--mode", mode, "--recalibrate")
            errors = [c["predicted_s"] / c["step_s"] - 1 for c in ran["cases"] if c["feasible"]]
            medians.append(100 * statistics.median(map(abs, errors)))
        report(f"median % error of the plans that ran, by {mode}", estimate(medians), most=5)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as cache:
        os.environ["XDG_CACHE_HOME"] = cache
        for part in (speed, shapes, links, layouts, plans):
            if part.__name__ in sys.argv or len(sys.argv) == 1:
                part()
