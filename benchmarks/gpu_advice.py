"""Records the jobs of gpu_faults.py on one GPU, and holds each diagnosis against what the advised
fix really gains. `tests/gpu` runs it.

usage: gpu_advice.py [FOLDER]   where the recordings are kept; by default they are thrown away
"""

import json
import statistics
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import gpu_faults
from common import OVERLAP, Document, estimate, output, report

# Without a GPU, one job shows that the script works.
NAMES = list(gpu_faults.JOBS) if gpu_faults.ON_GPU else ["healthy"]


def record(name: str, folder: Path) -> Document:
    flags = ("--json", "--skip", gpu_faults.UNRECORDED_STEPS, "--base-dir", folder / name)
    job = (sys.executable, "-B", gpu_faults.__file__, name, folder / f"{name}.json")
    document: Document = json.loads(output(OVERLAP, "record", *flags, "--", *job))
    return document


def judge(name: str, document: Document, pairs: list[list[float]]) -> bool:
    """Prints the job's figures, and returns whether its fault is the first cause."""
    causes = [found for found in document["findings"] if found["cause"] != "pause"]
    named = [found.get("reason", found["cause"]) for found in causes]
    step_ms = 1e3 * statistics.median(faulty for faulty, _ in pairs)
    gain_ms = estimate([1e3 * (faulty - fixed) for faulty, fixed in pairs])
    print(f"{name}: a step takes {step_ms:.1f} ms, and the fix gains {gain_ms}; found {named}")
    if name == "healthy":
        return not causes
    if named[:1] == [name]:
        predicted_ms = causes[0]["gain_ns"] / 1e6
        error = 100 * (predicted_ms - gain_ms.value) / step_ms
        report(f"  predicted {predicted_ms:.1f} ms; the error in % of the step", error, -5, 5)
    return named[:1] == [name]


def main() -> None:
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(sys.argv[1] if len(sys.argv) > 1 else scratch)
        folder.mkdir(exist_ok=True)
        with ThreadPoolExecutor(len(NAMES)) as pool:
            documents = list(pool.map(lambda name: record(name, folder), NAMES))
        right = [
            judge(name, document, json.loads((folder / f"{name}.json").read_text()))
            for name, document in zip(NAMES, documents, strict=True)
        ]
    report(f"jobs whose first cause is right, of {len(NAMES)}", sum(right), len(NAMES))


if __name__ == "__main__":
    main()
