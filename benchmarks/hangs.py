"""The targets of `analyze` on dumps, and of `record`'s watch.

usage: python benchmarks/hangs.py [culprits] [memory] [speed] [slowdowns] [cost]

`culprits` and `slowdowns` run real gloo jobs on four ranks. `memory` writes 1 GB of dumps.
`speed` and `cost` need idle cores. `speed` needs tabulate in the Python that PYTHON names.
TRIALS and SEED set how many real jobs run, and which.
"""

import json
import os
import random
import subprocess
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path

from common import (
    BUILD,
    OVERLAP,
    ROOT,
    Document,
    estimate,
    interleaved,
    output,
    paired_ratio,
    report,
)
from made_up_dumps import write_large_job

PYTHON = os.environ.get("PYTHON", BUILD / "torch" / "bin" / "python")
GLOO = {"GLOO_SOCKET_IFNAME": "lo", "OMP_NUM_THREADS": "1"}
TRIALS, SEED = int(os.environ.get("TRIALS", 20)), int(os.environ.get("SEED", 1))
SHORTEST_STEP_S = 0.01
# It prints its time for a step, and the share of the time that its other threads use.
EMPTY_STEPS = """
import time, torch, torch.distributed as dist
dist.init_process_group("gloo", store=dist.HashStore(), rank=0, world_size=1)
optimizer = torch.optim.SGD([torch.nn.Parameter(torch.ones(1))])
for steps in (100, 40_000):
    start = time.perf_counter()
    for step in range(steps):
        optimizer.step()
    step_s = (time.perf_counter() - start) / steps
start, others = time.perf_counter(), time.process_time() - time.thread_time()
for step in range(300):
    time.sleep(0.01)
    optimizer.step()
print(step_s, (time.process_time() - time.thread_time() - others) / (time.perf_counter() - start))
"""


def record(scratch: Path, *arguments: object) -> Document:
    job = (PYTHON, ROOT / "benchmarks" / "watched_job.py", *arguments)
    command = [
        str(word) for word in (OVERLAP, "record", "--json", "--base-dir", scratch, "--", *job)
    ]
    done = subprocess.run(command, capture_output=True, env={**os.environ, **GLOO}, check=False)
    document: Document = json.loads(done.stdout)
    return document


def verdict(hang: Document | None, rank: int) -> str:
    if hang is None or hang["culprits"] != [rank]:
        return "wrong" if hang is None or hang["culprits"] else "undecided"
    return "right"


def culprits(scratch: Path) -> None:
    draw, recorded, alone = random.Random(SEED), Counter[str](), Counter[str]()
    for trial in range(TRIALS):
        fault = ("sleeps", "dies", "skips", draw.choice(["larger", "smaller"]))[trial % 4]
        rank = draw.randrange(4)
        where = ("--rank", rank, "--step", draw.randrange(20), "--call", draw.randrange(4))
        document = record(scratch, fault, *where)
        dumps = Path(document["directory"], "dumps").glob("gloo_rank*")
        plain = json.loads(output(OVERLAP, "analyze", "--json", *dumps))
        verdicts = verdict(document["hang"], rank), verdict(plain["hang"], rank)
        print(fault, *where, *verdicts, flush=True)
        recorded[verdicts[0]] += 1
        alone[verdicts[1]] += 1
    report(f"the culprit alone, of {TRIALS}", recorded["right"], least=0.95 * TRIALS)
    print(f"from the dumps without the ranks' notes: {dict(alone)}")


def memory(scratch: Path) -> None:
    write_large_job(scratch / "large", 16_384, 2000, culprit=12_345)
    start = time.perf_counter()
    job = subprocess.Popen(
        [OVERLAP, "analyze", scratch / "large"], stdout=subprocess.PIPE, text=True
    )
    usage = os.wait4(job.pid, 0)[2]
    text = job.communicate()[0]
    print(f"{text}after {time.perf_counter() - start:.0f} s")
    assert text.startswith("Rank 12345 hung")
    report("16,384 ranks of 2,000 entries, in GiB", usage.ru_maxrss / 2**20, most=2)


def speed(scratch: Path) -> None:
    def seconds(*command: object) -> float:
        start = time.perf_counter()
        output(*command)
        return time.perf_counter() - start

    write_large_job(scratch / "small", 64, 2000, culprit=21)
    peer = (PYTHON, "-m", "torch.distributed.flight_recorder.fr_trace")
    starting_s = min(seconds(*peer, "--help") for _ in range(2))
    ratio = paired_ratio(
        lambda: seconds(*peer, scratch / "small", "--prefix", "rank_") - starting_s,
        lambda: seconds(OVERLAP, "analyze", scratch / "small"),
        pairs=5,
    )
    report("times as fast as fr_trace without its start, on 64 ranks", ratio, least=20)


def slowdowns(scratch: Path) -> None:
    draw, placed, alarms = random.Random(SEED), 0, 0
    job = ("--steps", 90, "--step-seconds", 0.04, "--timeout", 60)
    for _ in range(TRIALS):
        healthy = record(scratch, "none", *job)
        rank, step = draw.randrange(4), draw.randrange(40, 70)
        delay = ("--rank", rank, "--step", step, "--seconds", 0.1 * healthy["watched"]["step_s"])
        found = record(scratch, "slows", *job, *delay)["slowdowns"]
        alarms += bool(healthy["slowdowns"])
        placed += [(abs(one["step"] - step) <= 5, one["ranks"]) for one in found] == [
            (True, [rank])
        ]
        shown = [
            [(one["step"], one["ranks"]) for one in run] for run in (found, healthy["slowdowns"])
        ]
        print(f"rank {rank} from step {step}: {shown[0]}; healthy: {shown[1]}", flush=True)
    report(f"placed within 5 steps, with the rank, of {TRIALS}", placed, least=TRIALS)
    report(f"healthy runs with a slowdown, of {TRIALS}", alarms, most=TRIALS / 20)


def cost(scratch: Path) -> None:
    def figures(*prefix: object) -> Document:
        step_s, others = output(*prefix, PYTHON, "-c", EMPTY_STEPS, env=GLOO).split()[:2]
        return {"share": float(step_s) / SHORTEST_STEP_S + float(others)}

    pairs = interleaved(
        lambda: figures(OVERLAP, "record", "--base-dir", scratch, "--"), figures, pairs=5
    )
    added = estimate([100 * (ours["share"] - plain["share"]) for ours, plain in pairs])
    report("the hooks and all of their thread's time, in % of a 10 ms step", added, most=1)


if __name__ == "__main__":
    parts = {part.__name__: part for part in (culprits, memory, speed, slowdowns, cost)}
    for name in sys.argv[1:] or parts:
        with tempfile.TemporaryDirectory() as folder:
            parts[name](Path(folder))
