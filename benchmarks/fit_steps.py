"""Fits the trainers, and what the GPUs sustain, to published training steps, and judges the fit.

usage: fit_steps.py [--write]

It needs numpy and scipy. Every step is predicted by the program itself, which also says how much
each number moves it. To judge, each source is predicted in turn with numbers and intervals that
come from the other sources alone. `--write` fits again first, and saves the result in planner/,
with the reference predictions that the tests hold the program to.
"""

import json
import math
import sys
from collections import Counter
from dataclasses import dataclass
from typing import Any

import numpy as np
from common import ROOT, Document, measure
from fit_ops import rounded, write_data
from held_out import Outcome, after_one_step, checked, coverages, judge
from published_steps import Files, Row, predict, published_rows
from scipy.optimize import least_squares

Array = Any

BLACKWELL = ("b200", "b300", "gb200", "gb300")
GPUS = ("a100-40", "a100-80", "h100", "h200", *BLACKWELL)
TRAINERS = ("megatron", "pytorch", "compiled")
PATHS = {gpu: ROOT / "planner" / "hardware" / f"{gpu}.json" for gpu in GPUS} | {
    trainer: ROOT / "planner" / "trainer" / f"{trainer}.json" for trainer in TRAINERS
}
REFERENCES = ROOT / "tests" / "fixtures" / "reference_predictions.json"
NOISE = 0.05  # errors beyond this weigh less and less
SOURCE_SPREAD = 0.05  # how much a whole cluster and its software differ from the usual
ROUNDS = 4


@dataclass
class Unknown:
    """A key that has one value in some files. Without evidence it stays at `guess`."""

    key: str
    files: tuple[str, ...]
    guess: float
    doubt: float = 0.7  # the deviation of its logarithm
    like: int | None = None  # where set, `guess` is a factor on the unknown in that place


UNKNOWNS = [
    Unknown("sustained_share", ("a100-40", "a100-80"), 0.9, 0.1),
    Unknown("sustained_share", ("h100", "h200"), 0.85, 0.1),
    Unknown("sustained_share", ("b200",), 0.9, 0.15, like=1),
    # These have more power for each FLOP/s of their peak.
    Unknown("sustained_share", ("b300",), 1.05, 0.1, like=2),
    Unknown("sustained_share", ("gb200",), 1.05, 0.1, like=2),
    Unknown("sustained_share", ("gb300",), 1.1, 0.1, like=2),
    Unknown("nccl_sms", GPUS, 16, 0.3),
    Unknown("module_s", ("megatron",), 1.5e-4),
    Unknown("module_s", ("pytorch",), 1e-4),
    Unknown("module_s", ("compiled",), 5e-5),
    Unknown("memory_passes", ("megatron",), 1.5, 0.4),
    Unknown("memory_passes", ("pytorch",), 2, 0.4),
    Unknown("memory_passes", ("compiled",), 1.5, 0.4),
    Unknown("optimizer_passes", TRAINERS, 2),
    Unknown("score_passes", TRAINERS, 1.5),
    Unknown("cast_passes", TRAINERS, 2),
    Unknown("attention_s_per_pflop", ("pytorch",), 2),
    Unknown("attention_s_per_pflop", ("compiled",), 1.5),
    Unknown("routing_s", TRAINERS, 5e-4),
    Unknown("routing_host_s", TRAINERS, 2e-3),
    Unknown("straggling", TRAINERS, 0.01),
    Unknown("network_share", TRAINERS, 0.8, 0.25),
]


def slope(row: Row, case: Document, unknown: Unknown) -> float:
    if row["hardware"] not in unknown.files and row["trainer"] not in unknown.files:
        return 0
    key = "network_gbps" if unknown.key == "network_share" else unknown.key
    moved = [one for one in case["sensitivities"] if one["key"] == key]
    return sum(math.log1p(one["change"]) / math.log(one["factor"]) for one in moved)


class Linearised:
    """The logarithms of predicted over measured, near the unknowns' present values."""

    def __init__(self, rows: list[Row], cases: list[Document], files: Files) -> None:
        both = list(zip(rows, cases, strict=True))
        self.at = np.log([files[unknown.files[0]][unknown.key] for unknown in UNKNOWNS])
        self.errors = np.log([case["step_s"] / float(row["step_s"]) for row, case in both])
        self.slopes = np.array([[slope(*pair, unknown) for unknown in UNKNOWNS] for pair in both])
        self.sources = np.array([row["source"] for row in rows])
        # A source's rows of one model on one GPU are near copies, so many count as three.
        kinds = [(r["source"], r["hardware"], r["trainer"], c["parameters"]) for r, c in both]
        copies = Counter(kinds)
        self.weights = np.sqrt([min(1, 3 / copies[kind]) for kind in kinds])

    def errors_at(self, logs: Array) -> Array:
        # A step is a sum of times, each of which grows with a cost or falls with a rate.
        signs = np.array([-1 if unknown.key.endswith("_share") else 1 for unknown in UNKNOWNS])
        growth = (self.slopes * signs) @ np.expm1(signs * (logs - self.at))
        return self.errors + np.log(np.maximum(1 + growth, 0.1))

    def best(self, without: tuple[str, ...] = ()) -> Array:
        """Each source has an offset, which is fitted and thrown away. So its level counts
        once however many rows it has, and the numbers follow what differs between its rows."""
        kept = ~np.isin(self.sources, without)
        names, source_of = np.unique(self.sources, return_inverse=True)
        count = len(UNKNOWNS)
        doubts = np.array([unknown.doubt for unknown in UNKNOWNS])
        guesses = np.log([unknown.guess for unknown in UNKNOWNS])

        def residuals(both: Array) -> Array:
            logs, offsets = both[:count], both[count:]
            scaled = (self.errors_at(logs) + offsets[source_of]) / NOISE
            robust = np.sign(scaled) * np.sqrt(2 * (np.hypot(1, scaled) - 1))
            bases = [0 if unknown.like is None else logs[unknown.like] for unknown in UNKNOWNS]
            priors = (logs - bases - guesses) / doubts
            return np.concatenate([(robust * self.weights)[kept], priors, offsets / SOURCE_SPREAD])

        # No software makes fewer passes over memory than the Program, or beats a benchmark's rate.
        keys = [unknown.key for unknown in UNKNOWNS] + [""] * len(names)
        least = np.array([0 if key.endswith("_passes") else -np.inf for key in keys])
        most = np.array([0 if key.endswith("_share") else np.inf for key in keys])
        start = np.clip(np.append(self.at, np.zeros(len(names))), least + 0.01, most - 0.01)
        return least_squares(residuals, start, bounds=(least, most)).x[:count]


def with_values(files: Files, logs: Array) -> Files:
    changed = {name: dict(data) for name, data in files.items()}
    for unknown, log in zip(UNKNOWNS, logs, strict=True):
        for name in unknown.files:
            changed[name][unknown.key] = rounded(math.exp(log))
    return changed


def with_checked(files: Files, outcomes: list[Outcome], **more: float) -> Files:
    return files | {
        trainer: files[trainer] | {"checked": checked(outcomes, trainer) | more}
        for trainer in TRAINERS
    }


def unseen_by(line: Linearised, rows: list[Row], cases: list[Document], left: str) -> list[Outcome]:
    """The other sources' errors, each by a fit that has seen neither it nor `left`."""
    errors = {
        source: line.errors_at(line.best((left, source))) for source in set(line.sources) - {left}
    }
    return [
        Outcome(row, case, errors[row["source"]][i])
        for i, (row, case) in enumerate(zip(rows, cases, strict=True))
        if row["source"] != left
    ]


def write_references() -> None:
    """With the files just written, which the build may not have copied yet."""
    references = json.loads(REFERENCES.read_text())
    for flags in references:
        words = flags.split() + ["--trainer", "megatron"] * ("--trainer" not in flags)
        case = measure("estimate", *(PATHS.get(word, word) for word in words))["cases"][0]
        references[flags] = {key: case[key] for key in ("step_s", "exposed_s", "peak_bytes")}
    REFERENCES.write_text(json.dumps(references, indent=2) + "\n")


def main() -> None:
    everything = published_rows()
    rows = [row for row in everything if row["step_s"] != "oom"]
    files = {name: json.loads(path.read_text()) for name, path in PATHS.items()}
    for _ in range(ROUNDS):
        cases = predict(rows, files)
        line = Linearised(rows, cases, files)
        best = line.best()
        if "--write" not in sys.argv or np.abs(line.errors_at(best) - line.errors).max() < 0.02:
            break
        files = with_values(files, best)

    outcomes: list[Outcome] = []
    calibrated: list[Outcome] = []
    for source in sorted(set(line.sources)):
        others = unseen_by(line, rows, cases, source)
        own_files = with_checked(with_values(files, line.best((source,))), others)
        own_rows = [row for row in everything if row["source"] == source]
        own = list(map(Outcome.of, own_rows, predict(own_rows, own_files)))
        outcomes += own
        calibrated += after_one_step(own, own_files)
    judge(outcomes, calibrated)
    if "--write" in sys.argv:
        ran = [outcome for outcome in outcomes if outcome.ran]
        for name, data in with_checked(files, ran, **coverages(outcomes, calibrated)).items():
            write_data(PATHS[name], data)
        write_references()


if __name__ == "__main__":
    main()
