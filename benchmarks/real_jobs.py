"""Whether `analyze` finds the faults that are planted in real PyTorch jobs, and their cost.

usage: python benchmarks/real_jobs.py record FOLDER [JOB...]
       python benchmarks/real_jobs.py score FOLDER [JOB...]

The jobs are in pytorch_jobs/. `record` runs them on two ranks with gloo, over a link of known rate,
and needs two idle cores. It leaves several recordings of each job, and what the fault costs against
the steps without it that follow each. `score` reads only those, so it can be repeated.
"""

import argparse
import json
import math
import os
import shutil
import statistics
from pathlib import Path

from common import BUILD, OVERLAP, ROOT, SHAPED_LINK, Document, output, report

RATE_MBIT = 400
GAIN_TOLERANCE = 0.15
FALSE_FINDING_SHARE = 0.05
# Tensors reuse the heap, since the cost of fresh pages varies widely on a virtual machine.
STEADY_MALLOC = {"MALLOC_MMAP_THRESHOLD_": str(2**25), "MALLOC_TRIM_THRESHOLD_": str(2**32)}


def record(folder: Path, names: list[str]) -> None:
    torchrun = shutil.which("torchrun", path=f"{BUILD}/torch/bin:{os.environ['PATH']}")
    if torchrun is None:
        raise SystemExit("skipped: PyTorch is not installed")
    ranks = (torchrun, "--master-addr", "127.0.0.1", "--nproc-per-node", 2)
    jobs = (ROOT / "benchmarks" / "pytorch_jobs" / "main.py", folder, *names)
    output(SHAPED_LINK, RATE_MBIT, *ranks, *jobs, env={"GLOO_SOCKET_IFNAME": "lo", **STEADY_MALLOC})


def faults_found(traces: Path) -> list[Document]:
    """The findings, largest first, but for the time that the job needs for its arithmetic."""
    findings = json.loads(output(OVERLAP, "analyze", traces, "--json"))["findings"]
    return [finding for finding in findings if finding["cause"] != "compute"]


def described(finding: Document) -> str:
    facts = [f"{key} {finding[key]}" for key in ("rank", "reason") if finding.get(key) is not None]
    return ", ".join([finding["cause"], *facts, f"{finding['gain_ns'] / 1e6:.1f} ms"])


def first_finding(traces: Path, once: bool) -> Document:
    """Pauses are reported apart, and what one costs is the time at its place."""
    for finding in faults_found(traces):
        if not once:
            return finding
        if finding["cause"] == "pause":
            return {**finding, "gain_ns": finding["where"]["time_ns"]}
    return {"cause": "nothing", "gain_ns": 0}


Marks = list[tuple[str, bool]]


def marks_of(first: Document, truth: Document) -> Marks:
    fault = truth["fault"]
    right = (
        first["cause"] == fault["cause"]
        and fault["rank"] in (None, first.get("rank"))
        and (fault["step"] is None or first["step"] == f"ProfilerStep#{fault['step']}")
    )
    marks = [("cause", right)]
    if fault["reason"]:
        marks.append(("reason", right and first.get("reason") == fault["reason"]))
    if fault["function"]:
        said = json.dumps(first)
        named = fault["function"] in said or f'{truth["source"]}"' in said
        marks.append(("function", right and named))
    return marks


def score_faulty(job: Path, truth: Document) -> Marks:
    """A job's gain is the median over its recordings. Moving layers gains `expected_gain_ns`."""
    once = truth["fault"]["step"] is not None
    firsts = [first_finding(traces, once) for traces in sorted(job.glob("round*"))]
    marks = [mark for first in firsts for mark in marks_of(first, truth)]
    key = "expected_gain_ns" if truth["fault"]["cause"] == "stage_imbalance" else "gain_ns"
    said_ms = statistics.median(first.get(key, first["gain_ns"]) for first in firsts) / 1e6
    low, middle, high = statistics.quantiles(gain * 1e3 for gain in truth["gains_s"])
    wrong = [described(first) for first in firsts if not all(dict(marks_of(first, truth)).values())]
    print(
        f"  {job.name}: {said_ms:.1f} ms; really {middle:.1f} ms (quartiles {low:.1f} and"
        f" {high:.1f}): {said_ms / middle - 1:+.0%}" + "".join(f"\n    wrong: {w}" for w in wrong)
    )
    return [
        *marks,
        ("gain", abs(said_ms / middle - 1) <= GAIN_TOLERANCE),
        ("between", low <= said_ms <= high),
    ]


def score_healthy(job: Path, truth: Document) -> Marks:
    marks = []
    for traces, step_s in zip(sorted(job.glob("round*")), truth["steps_s"], strict=True):
        limit_ns = FALSE_FINDING_SHARE * step_s * 1e9
        false = [f for f in faults_found(traces) if f["gain_ns"] > limit_ns]
        marks.append(("healthy", not false))
        if false:
            print(f"  {job.name}: {'; '.join(map(described, false))}, of {step_s * 1e3:.0f} ms")
    return marks


def score(folder: Path, names: list[str]) -> None:
    scores: Marks = []
    for name in names or sorted(path.parent.name for path in folder.glob("*/truth.json")):
        truth = json.loads((folder / name / "truth.json").read_text())
        scores += (score_faulty if truth["fault"] else score_healthy)(folder / name, truth)
    if not scores:
        raise SystemExit(f"{folder} holds no recorded job")
    for mark, claim, least in (
        ("cause", "the planted cause is first", 0.95),
        ("reason", "and its reason is right", -math.inf),
        ("function", "and the function is named", -math.inf),
        ("gain", f"a job's gain is within {GAIN_TOLERANCE:.0%}", 0.95),
        ("between", "it lies between the quartiles of the real gains", -math.inf),
        ("healthy", f"a healthy job has no finding above {FALSE_FINDING_SHARE:.0%}", 1),
    ):
        if marks := [passed for name, passed in scores if name == mark]:
            report(f"{claim}, in {sum(marks)} of {len(marks)}", statistics.fmean(marks), least)


def main() -> None:
    actions = {action.__name__: action for action in (record, score)}
    parser = argparse.ArgumentParser(usage=__doc__)
    parser.add_argument("action", choices=actions)
    parser.add_argument("folder", type=Path)
    parser.add_argument("jobs", nargs="*")
    options = parser.parse_args()
    actions[options.action](options.folder.resolve(), options.jobs)


if __name__ == "__main__":
    main()
