"""Runs a job with and without its fault, under PyTorch's profiler, and saves what is true of it."""

import gc
import inspect
import json
import statistics
import time
from collections.abc import Callable
from dataclasses import asdict, dataclass
from pathlib import Path

import torch
import torch.distributed as dist
from torch.profiler import ProfilerActivity, profile, schedule

ROUNDS = 7
STEPS = 5

# Runs one step. Its argument is the step's number, as the trace's ProfilerStep#N gives it.
Step = Callable[[int], None]
# Sets a job up, with or without its fault.
Setup = Callable[[bool], Step]


@dataclass(frozen=True)
class Fault:
    """What `analyze` should say first. Fields that are None are not checked."""

    cause: str
    rank: int | None = None
    reason: str | None = None
    step: int | None = None  # the only step that has the fault
    function: str | None = None  # the job's own function that loses the time


@dataclass(frozen=True)
class Job:
    setup: Setup
    fault: Fault | None


JOBS: dict[str, Job] = {}


def job(fault: Fault | None = None) -> Callable[[Setup], Setup]:
    """Registers a job under its function's name. A job with no fault is healthy."""

    def register(setup: Setup) -> Setup:
        JOBS[setup.__name__] = Job(setup, fault)
        return setup

    return register


def traced(step: Step, folder: Path | None = None) -> list[float]:
    """Runs steps under the profiler, after one to warm it up. Returns their times in seconds."""
    times = []
    plan = schedule(wait=0, warmup=1, active=STEPS, repeat=1)
    gc.collect()
    dist.barrier()
    with profile(
        activities=[ProfilerActivity.CPU], record_shapes=True, with_stack=True, schedule=plan
    ) as profiler:
        for number in range(STEPS + 1):
            start = time.perf_counter()
            step(number)
            times.append(time.perf_counter() - start)
            profiler.step()
    if folder:
        folder.mkdir(parents=True, exist_ok=True)
        profiler.export_chrome_trace(str(folder / f"rank{dist.get_rank()}.json"))
    return times[1:]


def set_up(name: str, faulty: bool) -> Step:
    torch.manual_seed(0)
    step = JOBS[name].setup(faulty)
    for _ in range(2):  # DDP settles its buckets in its second step.
        step(0)
    return step


def gain_s(faulty: list[float], healthy: list[float], only_step: int | None) -> float:
    if only_step:
        return faulty[only_step - 1] - statistics.median(faulty)
    return statistics.median(faulty) - statistics.median(healthy)


def source_of(function: str, setup: Setup) -> str:
    """Where a function of a job's file is defined, as `analyze` would say it."""
    path = Path(inspect.getfile(setup))
    before = path.read_text().partition(f"def {function}(")[0]
    line = before.count("\n") + 1
    return f"{path.name}:{line}"


def record(name: str, folder: Path) -> None:
    """Each recording is held against the steps right after it, since a machine's speed drifts."""
    fault = JOBS[name].fault
    step = set_up(name, faulty=fault is not None)
    healthy = set_up(name, faulty=False)
    steps_s, gains_s = [], []
    for number in range(ROUNDS):
        times = traced(step, folder / f"round{number}")
        steps_s.append(statistics.median(times))
        if fault:
            gains_s.append(gain_s(times, [] if fault.step else traced(healthy), fault.step))
    truth = {
        "about": JOBS[name].setup.__doc__,
        "fault": fault and asdict(fault),
        "source": fault and fault.function and source_of(fault.function, JOBS[name].setup),
        "steps_s": steps_s,
        "gains_s": gains_s,
    }
    if dist.get_rank() == 0:
        (folder / "truth.json").write_text(json.dumps(truth))
