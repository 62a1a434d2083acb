"""The processor time from a fresh clone to `launch/quickstart`'s answer, against another commit's.

usage: python3 benchmarks/build.py [COMMIT]    by default, the release that the target was set on

Both clones build at once, each with half of the cores, so that they meet the same noise. The
packages must be installed already, and no compiler cache may be in use.
"""

import os
import signal
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from common import ROOT, output, report

PEER = "939693d"


def children_seconds(process: int) -> float:
    """The processor time of the children that a process has waited for, and of theirs."""
    fields = Path(f"/proc/{process}/stat").read_text().rpartition(")")[2].split()
    return (int(fields[13]) + int(fields[14])) / os.sysconf("SC_CLK_TCK")


def seconds_to_answer(commit: str, folder: Path, cores: set[int]) -> float:
    output("git", "clone", "--quiet", "--no-checkout", ROOT, folder)
    output("git", "-C", folder, "checkout", "--quiet", commit)
    command = [
        "taskset",
        "--cpu-list",
        ",".join(map(str, cores)),
        str(folder / "launch/quickstart"),
    ]
    with subprocess.Popen(
        command, cwd=folder, stdout=subprocess.PIPE, text=True, start_new_session=True
    ) as quickstart:
        assert quickstart.stdout is not None
        answered = any(line.startswith("HIDDEN") for line in quickstart.stdout)
        seconds = children_seconds(quickstart.pid)
        os.killpg(quickstart.pid, signal.SIGTERM)
    if not answered:
        raise SystemExit(f"{commit} gave no answer")
    return seconds


def main() -> None:
    commits = [output("git", "-C", ROOT, "rev-parse", "HEAD").strip(), (sys.argv[1:] or [PEER])[0]]
    cores = sorted(os.sched_getaffinity(0))
    halves = [set(cores[::2]), set(cores[1::2] or cores)]
    with tempfile.TemporaryDirectory() as scratch, ThreadPoolExecutor() as pool:
        folders = [Path(scratch, name) for name in ("ours", "peer")]
        ours, peer = pool.map(seconds_to_answer, commits, folders, halves)
    report("processor minutes to the first answer", ours / 60)
    report(f"the same for {commits[1]}", peer / 60)
    report("ours over that", ours / peer, most=0.5)


if __name__ == "__main__":
    main()
