"""Whether the advice of `record` comes true: each piece is applied, and the job is recorded again.

usage: python benchmarks/advice.py [--rounds N] [--keep FOLDER] [convnet] [fsdp] [trainer]

Each script of recorded_jobs.py starts with PyTorch's defaults, and takes the first setting that is
advised, until none is. `trainer` needs transformers and accelerate in the Python that PYTHON names.
It all needs two idle cores.
"""

import argparse
import collections
import json
import math
import tempfile
from collections.abc import Iterator
from pathlib import Path

from common import OVERLAP, Document, estimate, output, report
from record import launch, over_link

# Each script's own settings, and a link in Mbit/s on which its gradients take about two passes.
JOBS = {
    "convnet": (["micro_batches=2"], 100),
    "fsdp": (["micro_batches=2"], 160),
    "trainer": ([], 120),
}
TRACED_STEPS, MOST_CHANGES, TOLERANCE = 9, 4, 0.05


def recorded(name: str, settings: list[str], folder: Path) -> Document:
    own, mbit = JOBS[name]
    flags = ("--skip", 3, "--steps", TRACED_STEPS, "--json", "--base-dir", folder)
    job = launch(name, TRACED_STEPS + 9, *own, *settings)
    document: Document = json.loads(over_link(mbit, OVERLAP, "record", *flags, "--", *job))
    return document


def what_if(document: Document, *flags: object) -> Document:
    traces = Path(document["directory"], "traces")
    answer: Document = json.loads(output(OVERLAP, "analyze", traces, *flags, "--json"))["what_if"]
    return answer


def followed_advice(name: str, folder: Path) -> Iterator[tuple[str, float, float]]:
    """Each setting that was advised, the error of its prediction, and how it changed the step."""
    settings: list[str] = []
    before = recorded(name, settings, folder)
    for _ in range(MOST_CHANGES):
        advised = [finding["what_if"] for finding in before["findings"] if "what_if" in finding]
        if not advised:
            return
        settings.append(advised[0])
        predicted = what_if(before, "--what-if", advised[0])["step_ns"]
        after = recorded(name, settings, folder)
        measured = what_if(after, "--comm-scale", 1)["recorded_step_ns"]
        was, now = (side["recorded"]["untraced_step_s"] for side in (before, after))
        print(
            f"  {name}, {advised[0]}: predicted {predicted / 1e6:.0f} ms, measured"
            f" {measured / 1e6:.0f} ms; without the profiler {was * 1e3:.0f} to {now * 1e3:.0f} ms",
            flush=True,
        )
        yield advised[0].partition("=")[0], predicted / measured - 1, now / was - 1
        before = after


def main() -> None:
    parser = argparse.ArgumentParser(usage=__doc__)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--keep", type=Path)
    parser.add_argument("jobs", nargs="*", default=list(JOBS))
    options = parser.parse_args()
    errors, changes = collections.defaultdict(list), []
    with tempfile.TemporaryDirectory() as scratch:
        for name in options.jobs * options.rounds:
            for key, error, change in followed_advice(name, options.keep or Path(scratch)):
                errors[f"{name}, {key}"].append(error)
                changes.append(change)
    for what, found in errors.items():
        report(f"{what}: error of {len(found)} predictions", estimate(found), -TOLERANCE, TOLERANCE)
    within = [abs(error) <= TOLERANCE for found in errors.values() for error in found]
    report(f"predictions within {TOLERANCE:.0%}, of {len(within)}", sum(within))
    report("the worst change of a step", max(changes, default=math.nan), most=0)


if __name__ == "__main__":
    main()
