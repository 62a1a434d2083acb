"""How well slow hosts and links are found, and what a long history costs.

usage: python benchmarks/cluster.py [nights] [year]
"""

import datetime
import itertools
import json
import math
import random
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterable, Sequence
from pathlib import Path

from common import OVERLAP, Document, estimate, report
from compare import share

NIGHTS = 1000
NOISE = 0.02
HOSTS = [f"node{i:03}" for i in range(256)]
Pair = tuple[str, ...]


def neighbours(hosts: Sequence[str]) -> list[Pair]:
    return list(zip(hosts[::2], hosts[1::2], strict=True))


def write_night(path: Path, pairs: Iterable[Pair], slow: set[str], draw: random.Random) -> Path:
    """The Results of `bandwidth --pairs`. A pair that holds all of `slow` loses 15%."""
    cases = []
    for pair in pairs:
        rate = 40 * math.exp(draw.gauss(0, NOISE)) * (0.85 if slow and slow <= {*pair} else 1)
        case = {"collective": "all_reduce", "bytes": 10**9, "group_size": 2, "round": 1}
        cases.append({**case, "hosts": pair, "time_s": 1 / rate, "busbw_GBps": rate})
    head = {"schema": 1, "command": "bandwidth", "complete": True, "sweep": {"pair_rounds": 1}}
    path.write_text(json.dumps({**head, "environment": {"hosts": HOSTS[:64]}, "cases": cases}))
    return path


def judged(*arguments: object) -> tuple[bool, list[set[str]]]:
    """Whether the gate failed, and the hosts and links that it called slow."""
    done = subprocess.run(
        [OVERLAP, *map(str, arguments), "--json"], capture_output=True, check=False
    )
    health: Document = json.loads(done.stdout)["health"]
    slow = [entry for entry in health["hosts"] + health["links"] if entry["verdict"] == "slow"]
    return done.returncode == 1, [set(entry.get("hosts") or [entry["host"]]) for entry in slow]


def nights() -> None:
    draw = random.Random(1)
    layouts: dict[str, list[Pair]] = {
        "32 pairs": neighbours(HOSTS[:64]),
        "all pairs": list(itertools.combinations(HOSTS[:64], 2)),
    }
    with tempfile.TemporaryDirectory() as scratch:
        before, tonight = Path(scratch, "before.json"), Path(scratch, "tonight.json")
        for name, pairs in layouts.items():
            alone, against, found = [], [], []
            for night in range(NIGHTS):
                write_night(before, pairs, set(), draw)
                write_night(tonight, pairs, set(), draw)
                alone.append(judged("report", tonight, "--check")[0])
                against.append(judged("compare", before, tonight)[0])
                slow = set(draw.choice(pairs)[: 1 + night % 2])
                failed, named = judged("report", write_night(tonight, pairs, slow, draw), "--check")
                found.append(failed and slow in named)
            report(f"{name}: a healthy night fails --check", share(alone), most=0.02)
            report(f"{name}: it fails against the night before", share(against), most=0.02)
            report(f"{name}: a host 15% slow is named", share(found[::2]), least=0.95)
            report(f"{name}: a link 15% slow is named", share(found[1::2]), least=0.95)


def log_of(pair: Pair, draw: random.Random) -> str:
    """nccl-tests' all_reduce on 16 GPUs, from 1 MiB to 8 GiB."""
    lines = ["# Collective test starting: all_reduce_perf", "# Using devices"]
    lines += [
        f"#  Rank {rank:2} Group  0 Pid {4100 + rank:6} on {pair[rank // 8]:>10}"
        f" device {rank % 8:2} [0000:18:00] NVIDIA H100 80GB HBM3"
        for rank in range(16)
    ]
    lines.append("# size count type redop root" + " time algbw busbw #wrong" * 2)
    for size in (2**power for power in range(20, 34)):
        time_us = (30 + size / 2e5) * math.exp(draw.gauss(0, NOISE))
        algbw = size / time_us / 1e3
        half = f"  {time_us:7.1f}  {algbw:6.2f}  {algbw * 1.875:6.2f}       0"
        lines.append(f"{size:12}  {size // 4:12}     float     sum      -1{half * 2}")
    return "\n".join([*lines, "# Out of bounds values : 0 OK\n"])


def year() -> None:
    draw = random.Random(2)
    with tempfile.TemporaryDirectory() as scratch:
        for day in range(365):
            folder = Path(scratch, "logs", str(datetime.date(2026, 1, 1) + datetime.timedelta(day)))
            folder.mkdir(parents=True)
            for pair in neighbours(draw.sample(HOSTS, len(HOSTS))):
                (folder / f"{'-'.join(pair)}.log").write_text(log_of(pair, draw))
        command = [
            "time",
            "-f",
            "%M",
            "-o",
            "peak",
            str(OVERLAP),
            "report",
            "logs",
            "--html",
            "r.html",
        ]
        seconds = []
        for _ in range(3):
            start = time.monotonic()
            subprocess.run(command, cwd=scratch, capture_output=True, check=True)
            seconds.append(time.monotonic() - start)
        report("a year of nights for 256 hosts, s", estimate(seconds), most=30)
        report("  its peak memory, GiB", int(Path(scratch, "peak").read_text()) / 2**20, most=1)


if __name__ == "__main__":
    parts = {part.__name__: part for part in (nights, year)}
    for chosen in sys.argv[1:] or parts:
        parts[chosen]()
