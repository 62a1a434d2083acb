"""Simulated training jobs as PyTorch's traces, in which a cause can be planted and taken out again.

Times are in microseconds. Nothing here is shared with the replay that it checks.
"""

import json
import random
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

COMPUTE, DATA_PARALLEL, TENSOR_PARALLEL = 7, 20, 24
LATENCY = 6.0


@dataclass(frozen=True)
class Job:
    seed: int = 0
    ranks: int = 4
    steps: int = 4
    layers: int = 12
    style: str = "ddp"  # or fsdp, or tp: pairs of ranks, with DDP across them
    gemm_us: float = 2000
    transfer_us: float = 500  # of data parallelism
    tp_transfer_us: float = 30
    launch_us: float = 10
    input_us: float = 0
    slow_rank: int = 0
    slowness: float = 1
    slow_input_us: float = 0
    interference: float = 1  # how many times as long compute takes beside a collective
    jitter: float = 0.005
    records_waits: bool = True  # the runtime's calls that wait
    clock_error_us: float = 0


@dataclass
class Rank:
    number: int
    host: float = 1e6
    free: dict[int, float] = field(default_factory=dict)  # when each stream's work ends
    beside: list[tuple[float, float]] = field(default_factory=list)
    events: list[dict[str, Any]] = field(default_factory=list)

    def add(self, category: str, name: str, start: float, end: float, **more: object) -> None:
        place = {"pid": 100, "tid": 1, "ts": start, "dur": end - start}
        self.events.append({"ph": "X", "cat": category, "name": name, **place, **more})


class Simulation:
    def __init__(self, job: Job) -> None:
        self.job, self.draw = job, random.Random(job.seed)
        self.ranks = [Rank(number) for number in range(job.ranks)]
        self.calls = 0
        for step in range(job.steps):
            self.step(step)
        self.step_ns = 1000 * (self.ranks[0].host - 1e6) / job.steps

    def noisy(self, time: float) -> float:
        return time * self.draw.gauss(1, self.job.jitter)

    def launch(self, rank: Rank, stream: int) -> float:
        """When its work can start."""
        rank.host += self.noisy(self.job.launch_us)
        call = {"args": {"correlation": self.calls}}
        rank.add("cuda_runtime", "cudaLaunchKernel", rank.host - 3, rank.host, **call)
        return max(rank.host + LATENCY, rank.free.get(stream, 0) + 1)

    def run(
        self, rank: Rank, name: str, stream: int, span: tuple[float, float], **args: object
    ) -> None:
        args |= {"correlation": self.calls, "stream": stream, "grid": [128, 1, 1]}
        rank.add("kernel", name, *span, pid=0, tid=stream, args=args)
        rank.free[stream] = span[1]

    def wait(self, stream: int, ends: list[float]) -> None:
        for rank, end in zip(self.ranks, ends, strict=True):
            rank.host += 2
            if self.job.records_waits:
                rank.add("cuda_runtime", "cudaStreamWaitEvent", rank.host - 1, rank.host)
            rank.free[stream] = max(rank.free.get(stream, 0), end)

    def gemm(self, share: float = 1) -> None:
        self.calls += 1
        for rank in self.ranks:
            before = rank.host
            start = end = self.launch(rank, COMPUTE)
            shapes = {"Input Dims": [[64, 32], [32, 48]], "Input type": ["c10::Half"] * 2}
            rank.add("cpu_op", "aten::mm", before + 0.5, rank.host + 0.25, args=shapes)
            slowness = self.job.slowness if rank.number == self.job.slow_rank else 1
            left = self.noisy(self.job.gemm_us * share) * slowness
            for first, last in rank.beside[-self.job.layers :]:
                alone = min(max(first - end, 0), left)
                slowed = min(max(last - end - alone, 0) / self.job.interference, left - alone)
                end, left = end + alone + slowed * self.job.interference, left - alone - slowed
            self.run(rank, f"gemm_{share}", COMPUTE, (start, end + left))

    def collective(self, name: str, stream: int = DATA_PARALLEL) -> list[float]:
        """When it ends on each rank."""
        self.calls += 1
        self.wait(stream, [rank.free.get(COMPUTE, 0) for rank in self.ranks])
        starts = [self.launch(rank, stream) for rank in self.ranks]
        width = 2 if self.job.style == "tp" else 1
        groups: dict[int, list[Rank]] = {}
        for rank in self.ranks:
            key = rank.number % width if stream == DATA_PARALLEL else 2 + rank.number // width
            groups.setdefault(key, []).append(rank)
        transfer = self.job.transfer_us if stream == DATA_PARALLEL else self.job.tp_transfer_us
        for key, members in groups.items():
            end = max(starts[rank.number] for rank in members) + self.noisy(transfer)
            sizes = {"In msg nelems": 4096, "Out msg nelems": 4096, "Group size": len(members)}
            about = {"Collective name": name, "Process Group Name": str(key), "dtype": "Float"}
            for rank in members:
                span = (starts[rank.number], end)
                self.run(rank, "ncclDevKernel_Generic", stream, span, **sizes, **about)
                rank.beside.append(span)
        return [rank.free[stream] for rank in self.ranks]

    def mark(self, name: str, starts: list[float]) -> list[float]:
        for rank, start in zip(self.ranks, starts, strict=True):
            rank.add("user_annotation", name, start, rank.host)
        return [rank.host for rank in self.ranks]

    def layers(self, backward: bool) -> None:
        style = self.job.style
        gathered = self.collective("_allgather_base") if style == "fsdp" else []
        reduced = []
        for layer in range(self.job.layers):
            if style == "fsdp":
                self.wait(COMPUTE, gathered)
                if layer + 1 < self.job.layers:
                    gathered = self.collective("_allgather_base")
            for _ in range(2 if backward else 1):
                self.gemm()
            if style == "tp":
                self.wait(COMPUTE, self.collective("allreduce", TENSOR_PARALLEL))
            if backward:
                name = "_reduce_scatter_base" if style == "fsdp" else "allreduce"
                reduced.append(self.collective(name))
        for ends in reduced:
            self.wait(COMPUTE, ends)

    def step(self, number: int) -> None:
        first = [rank.host for rank in self.ranks]
        for rank in self.ranks:
            slow = rank.number == self.job.slow_rank
            rank.host += 5 + self.job.input_us + self.job.slow_input_us * slow
        since = self.mark("enumerate(DataLoader)#_MultiProcessingDataLoaderIter.__next__", first)
        for name in ("forward", "backward"):
            self.layers(name == "backward")
            since = self.mark(name, since)
        self.gemm(0.5)
        self.mark("Optimizer.step#AdamW.step", since)
        for rank in self.ranks:
            start, rank.host = rank.host + 1, max(rank.host + 1, *rank.free.values()) + 5
            if self.job.records_waits:
                rank.add("cuda_runtime", "cudaDeviceSynchronize", start, rank.host)
        self.mark(f"ProfilerStep#{number}", first)

    def save(self, folder: Path) -> Path:
        folder.mkdir(parents=True, exist_ok=True)
        for rank in self.ranks:
            error = rank.number // 2 % 7 * self.job.clock_error_us
            trace = {
                "distributedInfo": {"rank": rank.number, "world_size": self.job.ranks},
                "host_name": f"node{rank.number // 2}",
                "traceEvents": [{**event, "ts": event["ts"] + error} for event in rank.events],
            }
            (folder / f"rank{rank.number}.json").write_text(json.dumps(trace))
        return folder


def planted(seed: int) -> tuple[Job, str, float]:
    """A job with one large cause, that cause, and what a step gains without it, in nanoseconds."""
    draw = random.Random(seed)
    gemm = draw.uniform(800, 4000)
    healthy = Job(
        seed=seed,
        ranks=draw.choice([4, 8]),
        layers=draw.randint(8, 16),
        style=draw.choice(["ddp", "fsdp", "tp"]),
        gemm_us=gemm,
        transfer_us=gemm * draw.uniform(0.1, 0.4),
        records_waits=draw.random() < 0.7,
        clock_error_us=draw.choice([0, 3000]),
    )
    step = 3 * gemm * healthy.layers
    healthy = replace(healthy, slow_rank=draw.randrange(healthy.ranks))
    kind = ["compute", "slow input", "network", "input", "launches", "interference"][seed % 6]
    cause = "straggler"
    if kind == "compute":
        job = replace(healthy, slowness=draw.uniform(1.2, 1.8))
    elif kind == "slow input":
        job = replace(healthy, slow_input_us=step * draw.uniform(0.2, 0.8))
    elif kind == "network":
        job, cause = (
            replace(healthy, transfer_us=gemm * draw.uniform(3, 6)),
            "exposed_communication",
        )
        healthy = replace(healthy, transfer_us=0)
    elif kind == "input":
        job, cause = replace(healthy, input_us=step * draw.uniform(0.2, 2)), "host_bound"
    elif kind == "launches":
        job, cause = replace(healthy, launch_us=gemm * draw.uniform(1.3, 3)), "host_bound"
    else:
        # Only where the same kernel also runs alone can a trace show what it loses.
        healthy = replace(healthy, style="ddp", transfer_us=gemm * draw.uniform(1.7, 2))
        job, cause = replace(healthy, interference=draw.uniform(1.5, 1.9)), "interference"
    return job, cause, Simulation(job).step_ns - Simulation(healthy).step_ns
