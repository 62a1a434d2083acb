"""How well `analyze` replays, predicts and blames, and how that scales with the ranks.

usage: python benchmarks/diagnosis.py [real] [link] [planted] [ranks]
"""

import json
import statistics
import sys
import tempfile
import time
from dataclasses import replace
from pathlib import Path

import made_up_jobs
from common import (
    OVERLAP,
    SHAPED_LINK,
    SHARED,
    Document,
    estimate,
    output,
    paired_ratio,
    report,
)
from made_up_jobs import Job, Simulation

RATE_MBIT = 400
STEP = ("--layers", 4, "--d-model", 256, "--heads", 4, "--vocab", 2048, "--seq-len", 128)


def analysis(*arguments: object) -> Document:
    document: Document = json.loads(output(OVERLAP, "analyze", *arguments, "--json"))
    return document


def real(_scratch: Path) -> None:
    data = SHARED / "data"
    if not data.exists():
        print(f"skipped: {data} is absent")
        return
    for job in analysis(data / "traces", data / "jobs" / "dlrm_8_ranks")["replays"]:
        if job["steps"] > 0:
            error = job["replayed_step_ns"] / job["recorded_step_ns"] - 1
            report(f"replay's error, {Path(job['file']).name}", error, least=-0.02, most=0.02)


def traced_step(scratch: Path, parallel: str, mbit: float) -> Path:
    words = ("step", *STEP, "--batch-size", 4, "--dtype", "fp32", "--parallel", parallel)
    more = ("--bucket-size", "2M") if parallel == "ddp" else ()
    flags = (*words, *more, "--ranks", 2, "--rounds", 1, "--json", "--base-dir", scratch)
    return Path(json.loads(output(SHAPED_LINK, int(mbit), OVERLAP, *flags))["directory"])


def link(scratch: Path) -> None:
    """Each prediction is from a launch of its own, and held against the next."""
    for parallel in ("ddp", "fsdp"):
        for scale in (2, 0.5):
            errors = []
            for _ in range(5):
                base = traced_step(scratch, parallel, RATE_MBIT)
                other = traced_step(scratch, parallel, RATE_MBIT / scale)
                predicted = analysis(base, "--comm-scale", scale)["what_if"]["step_ns"]
                errors.append(predicted / analysis(other)["replays"][0]["recorded_step_ns"] - 1)
            name = f"error for {parallel}, from {RATE_MBIT} to {RATE_MBIT / scale:g} Mbit/s"
            report(name, estimate(errors), least=-0.05, most=0.05)


def planted(scratch: Path) -> None:
    first, close, errors = [], [], []
    for seed in range(1000, 1600):
        job, cause, gain = made_up_jobs.planted(seed)
        findings = analysis(Simulation(job).save(scratch / str(job.ranks)))["findings"]
        found = findings[0] if findings else {}
        first.append(
            found.get("cause") == cause and found.get("rank", job.slow_rank) == job.slow_rank
        )
        errors.append(abs(found.get("gain_ns", 0) / gain - 1))
        close.append(first[-1] and errors[-1] <= 0.1)
    report("the planted cause is first", estimate(first), least=0.95)
    report("and its gain is within 10%", estimate(close), least=0.95)
    report("median error of the gain", statistics.median(errors))


def ranks(scratch: Path) -> None:
    job = Job(style="tp", slow_rank=5, slowness=1.4)

    def per_rank(count: int) -> float:
        start = time.perf_counter()
        output(OVERLAP, "analyze", scratch / str(count))
        return (time.perf_counter() - start) / count

    for count in (100, 1000):
        Simulation(replace(job, ranks=count)).save(scratch / str(count))
    ratio = paired_ratio(lambda: per_rank(1000), lambda: per_rank(100), 7)
    report("time per rank at 1,000 ranks, over that at 100", ratio, most=1.25)


def main() -> None:
    parts = {part.__name__: part for part in (real, link, planted, ranks)}
    for name in sys.argv[1:] or parts:
        with tempfile.TemporaryDirectory() as scratch:
            parts[name](Path(scratch))


if __name__ == "__main__":
    main()
