"""Fits the trainers, and what the GPUs sustain, to published training steps, and judges the fit.

usage: fit_steps.py [--write]

It needs numpy and scipy. Every step is predicted by the program itself, which also says how much
each number moves it. To judge, each model (a depth and a width) is predicted in turn with numbers
and an interval that come from the other models alone. `--write` fits again first, and saves the
result in planner/, with the reference predictions that the tests hold the program to.
"""

import csv
import json
import math
import sys
import tempfile
from collections import Counter, defaultdict
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from common import MEASUREMENTS, ROOT, Document, measure, report
from fit_ops import rounded, sustained_share, write_data
from scipy.optimize import least_squares

Array = Any
Row = dict[str, str]
Files = dict[str, Document]

FACTS = ("source", "name", "step_s", "peak_gib")
GPUS = ("a100-40", "a100-80", "h100", "h200", "b200")
TRAINERS = ("megatron", "pytorch")
PATHS = {gpu: ROOT / "planner" / "hardware" / f"{gpu}.json" for gpu in GPUS} | {
    trainer: ROOT / "planner" / "trainer" / f"{trainer}.json" for trainer in TRAINERS
}
REFERENCES = ROOT / "tests" / "fixtures" / "reference_predictions.json"
NOISE = 0.05  # errors beyond this weigh less and less
ROUNDS = 4


@dataclass
class Unknown:
    """A key that has one value in some files. Without evidence it stays at `guess`."""

    key: str
    files: tuple[str, ...]
    guess: float
    doubt: float = 0.7  # the deviation of its logarithm


def unknowns(files: Files) -> list[Unknown]:
    return [
        Unknown("sustained_share", ("a100-40", "a100-80"), 0.9, 0.1),
        Unknown("sustained_share", ("h100", "h200"), 0.85, 0.1),
        Unknown("sustained_share", ("b200",), sustained_share(files["b200"]), 0.1),
        Unknown("nccl_sms", GPUS, 16, 0.3),
        Unknown("module_s", ("megatron",), 2e-4),
        Unknown("module_s", ("pytorch",), 1e-4),
        Unknown("memory_passes", ("megatron",), 1.5),
        Unknown("memory_passes", ("pytorch",), 2),
        Unknown("optimizer_passes", TRAINERS, 2),
        Unknown("score_passes", TRAINERS, 1.5),
        Unknown("cast_passes", TRAINERS, 2),
        Unknown("attention_s_per_pflop", ("pytorch",), 2),
        Unknown("routing_s", TRAINERS, 5e-4),
        Unknown("straggling", TRAINERS, 0.01),
    ]


def model_of(row: Row) -> tuple[str, str]:
    return row["layers"], row["d-model"]


def predict(rows: list[Row], files: Files) -> list[Document]:
    cases = []
    with tempfile.TemporaryDirectory() as scratch:
        for name, data in files.items():
            Path(scratch, name).write_text(json.dumps(data))
        for row in rows:
            words = []
            for column, value in row.items():
                if column in ("hardware", "trainer"):
                    words += [f"--{column}", f"{scratch}/{value}"]
                elif column not in FACTS and value not in ("", "off"):
                    words += [f"--{column}"] if value == "on" else [f"--{column}", value]
            cases.append(measure("estimate", *words, "--depth", 0)["cases"][0])
    return cases


@dataclass
class Linearised:
    """The logarithms of predicted over measured, as a linear function of the unknowns'."""

    wanted: list[Unknown]
    at: Array
    errors: Array
    slopes: Array
    weights: Array

    def errors_at(self, logs: Array) -> Array:
        return self.errors + self.slopes @ (logs - self.at)

    def best(self, kept: Array) -> Array:
        guesses = np.log([unknown.guess for unknown in self.wanted])
        doubts = np.array([unknown.doubt for unknown in self.wanted])

        def residuals(logs: Array) -> Array:
            scaled = self.errors_at(logs) / NOISE
            robust = np.sign(scaled) * np.sqrt(2 * (np.hypot(1, scaled) - 1))
            return np.concatenate([(robust * self.weights)[kept], (logs - guesses) / doubts])

        # No software makes fewer passes over memory than the Program.
        least = np.array([0 if one.key.endswith("_passes") else -np.inf for one in self.wanted])
        return least_squares(residuals, np.maximum(self.at, least), bounds=(least, np.inf)).x


def linearise(rows: list[Row], cases: list[Document], files: Files) -> Linearised:
    def slope(row: Row, case: Document, unknown: Unknown) -> float:
        if row["hardware"] not in unknown.files and row["trainer"] not in unknown.files:
            return 0
        moved = [one for one in case["sensitivities"] if one["key"] == unknown.key]
        return sum(math.log1p(one["change"]) / math.log(one["factor"]) for one in moved)

    wanted = unknowns(files)
    both = list(zip(rows, cases, strict=True))
    # A source's rows of one model are near copies, so many count as little more than five.
    copies = Counter((row["source"], model_of(row)) for row in rows)
    return Linearised(
        wanted,
        np.log([files[unknown.files[0]][unknown.key] for unknown in wanted]),
        np.log([case["step_s"] / float(row["step_s"]) for row, case in both]),
        np.array([[slope(row, case, unknown) for unknown in wanted] for row, case in both]),
        np.array([min(1, 5 / copies[row["source"], model_of(row)]) ** 0.5 for row in rows]),
    )


def with_values(files: Files, wanted: list[Unknown], logs: Array) -> Files:
    changed = {name: dict(data) for name, data in files.items()}
    for unknown, log in zip(wanted, logs, strict=True):
        for name in unknown.files:
            changed[name][unknown.key] = rounded(math.exp(log))
    return changed


def with_checked(files: Files, cases: list[Document], errors: Array) -> Files:
    """Adds the interval that holds the middle 95% of the errors, and what the cases span."""
    interval = [rounded(end) for end in np.quantile(np.exp(-errors), [0.025, 0.975])]
    changed = dict(files)
    for trainer in TRAINERS:
        own = [case["traits"] for case in cases if case["trainer"] == trainer]
        sizes: dict[str, list[float]] = defaultdict(list)
        for size in (size for traits in own for size in traits["sizes"]):
            sizes[size["name"]].append(size["value"])
        checked = {
            "measured_over_predicted": interval,
            "ranges": {name: [min(seen), max(seen)] for name, seen in sizes.items()},
            "features": sorted({feature for traits in own for feature in traits["features"]}),
        }
        changed[trainer] = files[trainer] | {"checked": checked}
    return changed


def judge(rows: list[Row], cases: list[Document]) -> None:
    measured = np.array([float(row["step_s"]) for row in rows])
    predicted = np.array([case["step_s"] for case in cases])
    low, high = np.array([case["step_interval_s"] for case in cases]).T
    errors = 100 * (predicted / measured - 1)
    covered = 100 * ((low <= measured) & (measured <= high))
    for source in sorted({row["source"] for row in rows}):
        own = np.array([row["source"] == source for row in rows])
        bias, worst = np.median(errors[own]), max(errors[own], key=abs)
        about = f"{own.sum()} runs, bias {bias:+.1f}%, worst {worst:+.0f}%"
        about += f", {covered[own].mean():.0f}% covered"
        report(f"{source} ({about}): median % error", np.median(abs(errors[own])), most=12)
    report("all: median % error", np.median(abs(errors)), most=7)
    report("% bias", np.median(errors), -3, 3)
    report("% of runs within the interval", covered.mean(), least=90)
    report("its median % width, either way", np.median(50 * (high - low) / predicted), most=25)
    memory = [
        100 * abs(case["peak_bytes"] / 2**30 / float(row["peak_gib"]) - 1)
        for row, case in zip(rows, cases, strict=True)
        if row["peak_gib"]
    ]
    report("peak memory: median % error", np.median(memory), most=5)
    fullest = max(case["needed_bytes"] / case["memory_bytes"] for case in cases)
    report("% of its memory that the fullest run needs", 100 * fullest)
    report("runs that are said not to fit", sum(not case["fits"] for case in cases), most=0)


def write_references() -> None:
    """With the files just written, which the build may not have copied yet."""
    references = json.loads(REFERENCES.read_text())
    for flags in references:
        words = flags.split() + ["--trainer", "megatron"] * ("--trainer" not in flags)
        case = measure("estimate", *(PATHS.get(word, word) for word in words))["cases"][0]
        references[flags] = {key: case[key] for key in ("step_s", "exposed_s", "peak_bytes")}
    REFERENCES.write_text(json.dumps(references, indent=2) + "\n")


def main() -> None:
    with open(MEASUREMENTS / "steps.csv", newline="") as table:
        rows = list(csv.DictReader(table))
    files = {name: json.loads(path.read_text()) for name, path in PATHS.items()}
    everything = np.full(len(rows), True)
    for _ in range(ROUNDS):
        cases = predict(rows, files)
        line = linearise(rows, cases, files)
        best = line.best(everything)
        if "--write" not in sys.argv or np.abs(line.errors_at(best) - line.errors).max() < 0.005:
            break
        files = with_values(files, line.wanted, best)

    models = [model_of(row) for row in rows]
    folds = {model: np.array([other != model for other in models]) for model in set(models)}
    without = {model: line.best(kept) for model, kept in folds.items()}
    unseen = np.array([line.errors_at(without[model])[i] for i, model in enumerate(models)])
    held_out: dict[int, Document] = {}
    for model, kept in folds.items():
        others = [case for case, keep in zip(cases, kept, strict=True) if keep]
        own = with_checked(with_values(files, line.wanted, without[model]), others, unseen[kept])
        places = np.flatnonzero(~kept)
        held_out |= zip(places, predict([rows[i] for i in places], own), strict=True)
    judge(rows, [held_out[i] for i in range(len(rows))])
    if "--write" in sys.argv:
        for name, data in with_checked(files, cases, unseen).items():
            write_data(PATHS[name], data)
        write_references()


if __name__ == "__main__":
    main()
