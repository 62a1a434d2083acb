"""What the benchmarks share: running the program, interleaved pairs, and one way to report."""

import json
import math
import os
import random
import statistics
import subprocess
import tempfile
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

ROOT = Path(__file__).resolve().parents[1]
BUILD = Path(os.environ.get("OVERLAP_BUILD", ROOT / "build"))
OVERLAP = BUILD / "bin" / "overlap"
SHARED = ROOT.parent / "shared"
MEASUREMENTS = SHARED / "data" / "gpu-measurements"
SHAPED_LINK = ROOT / "tests" / "tools" / "shaped-link"

Document = dict[str, Any]


def output(*command: object, env: Mapping[str, str] | None = None) -> str:
    """A command's standard output. It must succeed."""
    as_root = {"OMPI_ALLOW_RUN_AS_ROOT": "1", "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM": "1"}
    done = subprocess.run(
        [str(word) for word in command],
        capture_output=True,
        text=True,
        env={**os.environ, **as_root, **(env or {})},
        check=False,
    )
    if done.returncode != 0:
        raise SystemExit(f"{command} exited with {done.returncode}:\n{done.stderr}")
    return done.stdout


def measure(*arguments: object, prefix: Sequence[object] = ()) -> Document:
    """The Results of a measuring command, whose files are thrown away."""
    with tempfile.TemporaryDirectory() as scratch:
        text = output(*prefix, OVERLAP, *arguments, "--json", "--base-dir", scratch)
    document: Document = json.loads(text)
    return document


@dataclass
class Estimate:
    """A mean and its 95% interval."""

    value: float
    low: float
    high: float

    def __str__(self) -> str:
        return f"{self.value:.3f} ({self.low:.3f} to {self.high:.3f})"


def estimate(samples: Sequence[float]) -> Estimate:
    """The mean, with a percentile bootstrap interval."""
    draw = random.Random(0)
    means = sorted(statistics.fmean(draw.choices(samples, k=len(samples))) for _ in range(2000))
    return Estimate(statistics.fmean(samples), means[50], means[-51])


def interleaved(
    ours: Callable[[], Document], peer: Callable[[], Document], pairs: int
) -> list[tuple[Document, Document]]:
    """Pairs of whole results, each side first in turn."""
    runs = [
        {side: side() for side in ((ours, peer) if i % 2 else (peer, ours))} for i in range(pairs)
    ]
    return [(run[ours], run[peer]) for run in runs]


def paired_ratio(ours: Callable[[], float], peer: Callable[[], float], pairs: int) -> Estimate:
    """The geometric mean of ours / peer over interleaved pairs, each side first in turn."""
    logs = []
    for pair in range(pairs):
        values = {side: side() for side in ((ours, peer) if pair % 2 else (peer, ours))}
        logs.append(math.log(values[ours] / values[peer]))
    log = estimate(logs)
    return Estimate(math.exp(log.value), math.exp(log.low), math.exp(log.high))


def report(
    name: str, found: Estimate | float, least: float = -math.inf, most: float = math.inf
) -> None:
    """Prints a figure beside its target. An interval that straddles the target settles nothing."""
    span = found if isinstance(found, Estimate) else Estimate(found, found, found)
    if least <= span.low and span.high <= most:
        verdict = "met"
    elif span.high < least or span.low > most:
        verdict = "MISSED"
    else:
        verdict = "unsettled"
    bounds = [f">= {least:g}"] * (least > -math.inf) + [f"<= {most:g}"] * (most < math.inf)
    figure = str(found) if isinstance(found, Estimate) else f"{found:.4g}"
    target = f"  [target {' and '.join(bounds)}: {verdict}]" if bounds else ""
    print(f"{name}: {figure}{target}", flush=True)
