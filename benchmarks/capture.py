"""`capture`, `estimate` and `checkpoint` against real PyTorch, on the models of captured_models.py.

Run it with a Python that has torch and transformers. On a CPU the models are small, and the cost
model is `local`. With `--device cuda --hardware h100` they have their full sizes.
"""

import argparse
import gc
import json
import math
import os
import resource
import statistics
import subprocess
import sys
import tempfile
import time
import traceback
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import torch
from captured_models import JOBS, Job, llama_70b
from common import OVERLAP, ROOT, Document, estimate, output, paired_ratio, report
from torch.utils.checkpoint import checkpoint_sequential
from torch.utils.flop_counter import FlopCounterMode

sys.path.insert(0, str(ROOT / "python"))
os.environ["PATH"] = f"{OVERLAP.parent}{os.pathsep}{os.environ['PATH']}"
import overlap_harness  # noqa: E402

PARTS = ("counts", "memory", "time", "plans", "peer", "large")


def captured(job: Job) -> overlap_harness.Workload:
    return overlap_harness.capture(
        job.model, job.inputs, job.loss, job.optimizer, autocast=job.autocast
    )


def step_seconds(step: Callable[[], None], steps: int) -> float:
    samples = []
    for _ in range(steps):
        start = time.perf_counter()
        step()
        if torch.cuda.is_initialized():
            torch.cuda.synchronize()
        samples.append(time.perf_counter() - start)
    return statistics.median(samples)


def lasting_bytes(job: Job) -> int:
    inputs = job.inputs.values() if isinstance(job.inputs, dict) else job.inputs
    state = [v for own in job.optimizer.state.values() for v in own.values() if torch.is_tensor(v)]
    tensors = [*job.model.parameters(), *job.model.buffers(), *inputs, *state]
    return sum(
        {t.untyped_storage().data_ptr(): t.untyped_storage().nbytes() for t in tensors}.values()
    )


def peak_bytes(job: Job, step: Callable[[], None]) -> int:
    """The most that PyTorch's allocator holds in a step, with what kernels take for themselves."""
    step()
    if next(job.model.parameters()).is_cuda:
        torch.cuda.reset_peak_memory_stats()
        step()
        return int(torch.cuda.max_memory_allocated())
    with torch.profiler.profile(profile_memory=True) as profile:
        step()
    events = [e for e in profile.profiler.kineto_results.events() if e.name() == "[memory]"]
    held = most = 0
    for event in sorted(events, key=lambda each: each.start_ns()):
        held += event.nbytes()
        most = max(most, held)
    return lasting_bytes(job) + most


def counted_flops(job: Job) -> int:
    """PyTorch's counter lacks the CPU's fused attention, which gets the formula of the GPU's."""
    aten, counter = torch.ops.aten, torch.utils.flop_counter
    fused = aten._scaled_dot_product_flash_attention_for_cpu
    backward = aten._scaled_dot_product_flash_attention_for_cpu_backward

    def each_head(q: Any, k: Any, v: Any) -> tuple[Any, ...]:
        return q, (*q[:2], *k[2:]), (*q[:2], *v[2:])

    formulas = {
        fused: lambda *shapes, **_: counter.sdpa_flop_count(*each_head(*shapes[:3])),
        backward: lambda y, *shapes, **_: counter.sdpa_backward_flop_count(
            y, *each_head(*shapes[:3])
        ),
    }
    with FlopCounterMode(display=False, custom_mapping=formulas) as mode:
        job.step()
    return int(mode.get_total_flops())


def peer(name: str, device: str) -> None:
    """PyTorch's RuntimeEstimator. It needs a GPU, and may end the process, so it has its own."""
    from torch._subclasses.fake_tensor import FakeTensorMode
    from torch.distributed._tools.runtime_estimator import RuntimeEstimator

    with FakeTensorMode(allow_non_fake_inputs=True):
        with torch.device(device):
            job = JOBS[name](True)
        job.step()
        for kind in ("operator-level-cost-model", "operator-level-benchmark"):
            with RuntimeEstimator()(kind) as estimator:
                job.step()
            print(
                f"{name}: RuntimeEstimator's {kind} gives {estimator.total_runtime / 1e3:.4f} s",
                flush=True,
            )


def measure_peer(name: str, device: str) -> None:
    if device != "cuda":
        print(f"{name}: RuntimeEstimator needs a GPU")
    elif subprocess.run([sys.executable, __file__, "--only-peer", name], check=False).returncode:
        print(f"{name}: RuntimeEstimator failed")


class Trial:
    def __init__(self, name: str, options: argparse.Namespace, scratch: str) -> None:
        self.name, self.options, self.on_gpu = name, options, options.device == "cuda"
        self.flags = {"hardware": options.hardware, "base_dir": scratch}
        if options.hardware == "local":
            self.flags["backend"] = options.device
        self.job = self.new_job(options.device)
        self.workload = captured(self.job)
        self.predicted = self.estimate(self.workload)
        self.raw: Document = {"predicted": self.predicted}
        step_seconds(self.job.step, 2)

    def new_job(self, device: str) -> Job:
        with torch.device(device):
            return JOBS[self.name](self.on_gpu)

    def estimate(self, workload: overlap_harness.Workload, **flags: Any) -> Document:
        return overlap_harness.estimate(model=workload, **{**self.flags, **flags}).cases[0]

    def report(self, what: str, figure: Any, within: float) -> None:
        report(f"{self.name}: {what}", figure, 1 - within, 1 + within)

    def counts(self) -> None:
        real = sum(each.numel() for each in self.job.model.parameters())
        self.report("parameters over PyTorch's", self.predicted["parameters"] / real, 0)
        self.report(
            "FLOPs over FlopCounterMode's",
            self.predicted["matmul_flops"] / counted_flops(self.job),
            0.01,
        )

    def memory(self) -> None:
        real = self.raw["peak_bytes"] = peak_bytes(self.job, self.job.step)
        self.report("peak memory over the allocator's", self.predicted["peak_bytes"] / real, 0.05)
        if not self.on_gpu:
            return
        without_gpu = captured(self.new_job("meta"))
        if self.options.raw:
            without_gpu.save(self.options.raw / f"{self.name}-meta.json")
        found = self.raw["predicted_from_meta"] = self.estimate(without_gpu)
        self.report("  captured on the meta device", found["peak_bytes"] / real, 0.05)

    def time(self) -> None:
        """Each benchmark stands between two timings of the real step."""
        steps = 5 if self.on_gpu else 3
        real = self.raw["step_s"] = [step_seconds(self.job.step, steps)]
        ratios = []
        for _ in range(self.options.pairs):
            self.workload.benchmark(self.options.device)
            real.append(step_seconds(self.job.step, steps))
            found = self.estimate(self.workload, hardware="local", mode="benchmark", backend="cpu")
            ratios.append(found["step_s"] / statistics.fmean(real[-2:]))
            self.raw["benchmarked"] = found
        print(f"{self.name}: a real step takes {statistics.median(real):.4f} s")
        self.report("step by benchmark over the real one", estimate(ratios), 0.05)
        for key in {"predicted", "predicted_from_meta"} & {*self.raw}:
            ratio = estimate([self.raw[key]["step_s"] / each for each in real])
            self.report(f"step by the cost model ({key}) over the real one", ratio, 0.15)
        if self.on_gpu and self.options.raw:
            with torch.profiler.profile(record_shapes=True) as profile:
                step_seconds(self.job.step, 1)
            self.raw["ops"] = [
                [each.key, str(each.input_shapes), each.count, each.self_device_time_total]
                for each in profile.key_averages(group_by_input_shape=True)
                if each.self_device_time_total > 0
            ]

    def rival(self) -> Callable[[], None] | None:
        """checkpoint_sequential, or for a model that is no sequence its own checkpoints."""
        job = self.job
        if job.sequence is not None:
            segments = round(math.sqrt(len(job.sequence)))
            return partial(
                job.step,
                partial(checkpoint_sequential, job.sequence, segments, use_reentrant=False),
            )
        if not hasattr(job.model, "gradient_checkpointing_enable"):
            return None

        def step() -> None:
            job.model.gradient_checkpointing_enable({"use_reentrant": False})
            job.step()
            job.model.gradient_checkpointing_disable()
            job.model.disable_input_require_grads()

        return step

    def plans(self) -> None:
        job, rival = self.job, self.rival()
        plain = overlap_harness.checkpoint(model=self.workload, budget="1T", **self.flags)
        least = overlap_harness.checkpoint(model=self.workload, budget="1M", **self.flags)
        low, high = least.cases[0]["least_bytes"], plain.cases[0]["peak_bytes"]
        budgets = {"the least": low, "half way": (low + high) // 2}
        if rival:
            budgets["the rival's memory"] = peak_bytes(job, rival)
        for words, budget in budgets.items():
            plan = overlap_harness.checkpoint(
                model=self.workload, budget=f"{budget}B", **self.flags
            )
            plan.apply(job.model)
            real = peak_bytes(job, job.step)
            self.raw[words] = {"budget": budget, "peak_bytes": real, "case": plan.cases[0]}
            report(
                f"{self.name}: peak over a budget of {words}, {budget / high:.0%} of all",
                real / budget,
                most=1,
            )

        def seconds(result: overlap_harness.Result, step: Callable[[], None]) -> float:
            result.apply(job.model)
            return step_seconds(step, 2)

        if rival:
            pairs = 2 * self.options.pairs + 2
            ratio = paired_ratio(
                partial(seconds, plan, job.step), partial(seconds, plain, rival), pairs
            )
            report(f"{self.name}: step under a plan over the rival's", ratio, most=1)
        plain.apply(job.model)


def large() -> None:
    with torch.device("meta"):
        workload = captured(llama_70b())
    with tempfile.TemporaryDirectory() as scratch:
        workload.save(Path(scratch, "70b.json"))
    print(resource.getrusage(resource.RUSAGE_SELF).ru_maxrss)


def measure_large() -> None:
    start = time.perf_counter()
    peak_kib = int(output(sys.executable, __file__, "--only-capture-70b").split()[-1])
    report("70B: seconds to import, build, capture and save", time.perf_counter() - start, most=60)
    report("70B: GiB resident", peak_kib / 2**20, most=2)


def attempt(work: Callable[[], None]) -> bool:
    start = time.perf_counter()
    try:
        work()
    except Exception:
        traceback.print_exc()
        return False
    finally:
        print(f"  ({time.perf_counter() - start:.1f} s)", flush=True)
    return True


def run_model(name: str, options: argparse.Namespace, deadline: float, failures: list[str]) -> None:
    parts = [part for part in options.parts if hasattr(Trial, part)]
    if not parts:
        return
    with tempfile.TemporaryDirectory() as scratch:
        trial = Trial(name, options, scratch)
        for part in parts:
            if time.perf_counter() > deadline:
                print(f"{name}: no time is left for {part}")
            elif not attempt(getattr(trial, part)):
                failures.append(f"{name} {part}")
    if options.raw:
        trial.workload.save(options.raw / f"{name}.json")
        (options.raw / f"{name}-measured.json").write_text(json.dumps(trial.raw))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", choices=("cpu", "cuda"), default="cpu")
    parser.add_argument("--hardware", default="local")
    parser.add_argument("--models", nargs="*", choices=JOBS, default=[*JOBS])
    parser.add_argument("--parts", nargs="+", choices=PARTS, default=PARTS)
    parser.add_argument("--pairs", type=int, default=3, help="how often each time is measured")
    parser.add_argument("--seconds", type=float, default=math.inf, help="start no part after this")
    parser.add_argument("--raw", type=Path, help="a folder for the workloads and the measurements")
    parser.add_argument("--only-capture-70b", action="store_true", help=argparse.SUPPRESS)
    parser.add_argument("--only-peer", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.only_peer:
        return peer(options.only_peer, "cuda")
    if options.only_capture_70b:
        return large()
    if options.raw:
        options.raw.mkdir(parents=True, exist_ok=True)
    torch.set_num_threads(1)
    start = time.perf_counter()
    failures: list[str] = []
    for done, name in enumerate(options.models, 1):
        deadline = start + options.seconds * done / len(options.models)
        if not attempt(partial(run_model, name, options, deadline, failures)):
            failures.append(name)
        gc.collect()
    for name in options.models if "peer" in options.parts else []:
        measure_peer(name, options.device)
    if "large" in options.parts:
        measure_large()
    if failures:
        raise SystemExit(f"failed: {', '.join(failures)}")


if __name__ == "__main__":
    main()
