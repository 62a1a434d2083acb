"""Times a workload's ops in this PyTorch, without the model and without memory for all of it.

The ops run in their own order on made-up numbers. On a CPU an op's time depends on its neighbours,
through the caches and through pages that are new to the process. So what the step has just touched
is in the cache, all else is not, and results are kept for as long as the step keeps them.
"""

from __future__ import annotations

import collections
import contextlib
import functools
import hashlib
import json
import math
import os
import platform
import re
import statistics
import time
import warnings
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import torch

from overlap_harness.pytorch import capturing, reference_models
from overlap_harness.pytorch.kernels import uses_tf32
from overlap_harness.pytorch.recorder import Record
from overlap_harness.pytorch.recurrent import BACKWARD

_LEAST_POOL_BYTES = 2**28  # more than any cache
_MOST_KEPT_BYTES = 2**32
_MOST_LIST_BYTES = 2**30  # of a foreach op, which is timed on part of its tensors beyond this
_RECENT_OPS = 3
_ROUND_S = 2.0  # a step that takes longer is timed on the first few runs of each kernel
_MOST_WARM_UP_S = 8.0  # for a dtype other than fp32, which a CPU may only emulate
_NEVER_RUN = re.compile(r"(prim|debugprims|_?c10d\w*)\..*|aten\.(from_file|save)\..*")


def _tensor_specs(value: Any) -> Iterator[Record]:
    if isinstance(value, list):
        for item in value:
            yield from _tensor_specs(item)
    elif isinstance(value, dict) and "shape" in value:
        yield value


def _layout(spec: Record) -> tuple[list[int], int]:
    """Its strides, and how many elements they span."""
    shape = spec["shape"]
    strides = spec.get("strides") or [math.prod(shape[i + 1 :]) for i in range(len(shape))]
    return strides, 1 + sum(max(size - 1, 0) * stride for size, stride in zip(shape, strides))


def _span_bytes(value: Any) -> int:
    return sum(_layout(s)[1] * getattr(torch, s["dtype"]).itemsize for s in _tensor_specs(value))


class _Pool:
    """Memory for arguments. Each comes from further on than the last, and so from no cache."""

    def __init__(self, device: torch.device) -> None:
        self.device = device
        self._memory: dict[tuple[torch.dtype, bool], torch.Tensor] = {}
        self._next: collections.Counter[tuple[torch.dtype, bool]] = collections.Counter()

    def _take(self, dtype: torch.dtype, count: int, is_scratch: bool) -> torch.Tensor:
        key, real = (dtype, is_scratch), dtype.is_floating_point or dtype.is_complex
        room = -(-count // 256) * 256
        end = self._next[key] + room
        if key not in self._memory or len(self._memory[key]) < (end if is_scratch else 3 * room):
            size = (
                2 * end if is_scratch else max(3 * room, real * _LEAST_POOL_BYTES // dtype.itemsize)
            )
            # Integers are indexes, for which 0 is always right.
            block = torch.rand(2**16, device=self.device) + 0.25 if real else torch.zeros(2**16)
            self._memory[key] = block.to(self.device, dtype).repeat(-(-size // 2**16))
        if end > len(self._memory[key]):
            end = room
        self._next[key] = end
        return self._memory[key][end - room :][:count]

    def arguments(self, call: Any, fresh: Iterator[bool]) -> Any:
        """A `fresh` tensor is a copy that has just been written, and that may be changed."""
        for key in self._next:
            self._next[key] *= not key[1]
        return self._decode(call, fresh)

    def _decode(self, value: Any, fresh: Iterator[bool]) -> Any:
        if isinstance(value, list):
            return [self._decode(item, fresh) for item in value]
        if not isinstance(value, dict):
            return value
        if "shape" in value:
            dtype, (strides, count) = getattr(torch, value["dtype"]), _layout(value)
            memory = self._take(dtype, count, False)
            if next(fresh, False):
                memory = self._take(dtype, count, True).copy_(memory)
            return memory.as_strided(value["shape"], strides)
        if "number" in value:
            return (complex if "j" in value["number"] else float)(value["number"])
        return getattr(torch, value["torch"]) if "torch" in value else self.device


class _Kernel:
    def __init__(self, record: Record) -> None:
        self.name, self.keys = record["op"], [*record["kwargs"]]
        self.call = [*record["args"], *record["kwargs"].values()]
        self.scale = 1.0
        whole = _span_bytes(self.call)
        self.is_list = self.name.startswith(
            ("aten._foreach", "aten._fused_adam", "aten._fused_sgd")
        )
        if self.is_list and whole > _MOST_LIST_BYTES:
            count, every = len(self.call[0]), math.ceil(whole / _MOST_LIST_BYTES)
            by_size = sorted(range(count), key=lambda i: -_span_bytes(self.call[0][i]))
            chosen = by_size[min(every // 2, count - 1) :: every]
            self.call = [
                [each[i] for i in chosen] if isinstance(each, list) and len(each) == count else each
                for each in self.call
            ]
            self.scale = whole / _span_bytes(self.call)
        self.bytes = _span_bytes(self.call)
        self.samples: list[float] = []
        self.failure = "it is not safe to run" if _NEVER_RUN.fullmatch(self.name) else None

    def ready(self, pool: _Pool, fresh: list[bool]) -> Callable[[], object]:
        space, name, overload = self.name.removesuffix(BACKWARD).split(".")
        op = getattr(getattr(getattr(torch.ops, space), name), overload)
        values = pool.arguments(self.call, iter(fresh))
        given = len(values) - len(self.keys)
        args, kwargs = values[:given], dict(zip(self.keys, values[given:]))
        if name == "_grouped_mm" and len(args) > 2 and args[2] is not None:
            a, b, ends = args[:3]
            size = a.shape[0] if b.dim() == 3 else b.shape[1] if a.dim() == 3 else a.shape[1]
            args[2] = (torch.ones_like(ends).cumsum(0) * size // len(ends) // 8 * 8).int()
        if overload != "input":
            return functools.partial(op, *args, **kwargs)
        # A recurrent layer is timed through autograd, with its weights as nn.LSTM lays them out.
        flat = torch.cat([weight.flatten() for weight in args[2]])
        parts = flat.split([weight.numel() for weight in args[2]])
        args[2] = [p.view_as(w).detach().requires_grad_() for p, w in zip(parts, args[2])]
        args[0] = args[0].detach().requires_grad_()
        run = torch.enable_grad()(functools.partial(op, *args))
        if not self.name.endswith(BACKWARD):
            return run  # type: ignore[no-any-return]
        y = run()[0]
        return functools.partial(torch.autograd.grad, y, [args[0], *args[2]], torch.ones_like(y))


def _memory_bytes(device: torch.device) -> int:
    if device.type == "cuda":
        return int(torch.cuda.get_device_properties(device).total_memory)
    return os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")


def _gpu_seconds(runs: list[Callable[[], object]]) -> float:
    """The GPU is kept busy until all are queued, so that the host's time does not count."""
    start, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))
    torch.cuda._sleep(2_000_000)
    start.record()
    for run in runs:
        run()
    end.record()
    end.synchronize()
    return float(start.elapsed_time(end)) / 1e3 / len(runs)


class _Replay:
    def __init__(self, step: Record, pool: _Pool) -> None:
        self.step, self.device, self.pool = step, pool.device, pool
        self.kernels = [_Kernel(record) for record in step["kernels"]]
        for kernel in self.kernels:
            if 8 * kernel.bytes > _memory_bytes(self.device):
                kernel.failure = "its tensors are too large for this device"
        self.most_runs = 1.0
        self._state: list[torch.Tensor] | None = None
        self.ends = [tensor.get("freed", math.inf) for tensor in step["tensors"]]
        for saved in step["saved"]:
            self.ends[saved["tensor"]] = max(self.ends[saved["tensor"]], saved.get("freed", 0))

    def _time(self, kernel: _Kernel, fresh: list[bool]) -> tuple[float, object]:
        if self.device.type == "cuda":
            return _gpu_seconds([kernel.ready(self.pool, fresh) for _ in range(4)]), None
        run = kernel.ready(self.pool, fresh)
        start = time.perf_counter()
        result = run()
        return time.perf_counter() - start, result

    def _place_state(self) -> None:
        """An optimizer's state lies above the first gradients, and keeps malloc from returning
        their pages. These blocks do that too, and are never touched."""
        if self._state is None:
            sizes = [t["bytes"] for t in self.step["tensors"] if t["role"] == "optimizer"]
            fits = sum(sizes) < _MOST_KEPT_BYTES
            self._state = [torch.empty(size, dtype=torch.uint8) for size in sizes * fits]

    @torch.no_grad()  # type: ignore[untyped-decorator]
    def round(self, most_runs: float) -> dict[_Kernel, float]:
        """Each kernel's mean time, over its first `most_runs` in the step."""
        times: dict[_Kernel, list[float]] = collections.defaultdict(list)
        kept: dict[float, list[tuple[object, int, _Kernel]]] = collections.defaultdict(list)
        room = min(_MOST_KEPT_BYTES, _memory_bytes(self.device) // 4)
        touched: dict[int, int] = {}
        ops = self.step["ops"]
        for index, op in enumerate(ops):
            kernel = self.kernels[op["kernel"]]
            if op["pass"] == "optimizer" and most_runs == math.inf:
                self._place_state()
            fresh = [
                tensor in op["writes"]
                or (
                    self.device.type == "cpu"
                    and touched.get(tensor, -math.inf) >= index - _RECENT_OPS
                )
                for tensor in op["reads"]
            ]
            touched.update(dict.fromkeys(op["reads"] + op["writes"], index))
            if kernel.failure is None and len(times[kernel]) < most_runs:
                if kernel.scale > 1:  # of its lists, the first is the one that is written
                    fresh = (
                        [True]
                        * len(kernel.call[0])
                        * (len(kernel.call) if "fused" in kernel.name else 1)
                    )
                try:
                    seconds, result = self._time(kernel, fresh)
                except (RuntimeError, AttributeError, TypeError, ValueError, IndexError) as error:
                    kernel.failure = str(error).partition("\n")[0]
                    continue
                times[kernel].append(seconds * kernel.scale)
                size = sum(self.step["tensors"][tensor]["bytes"] for tensor in op["writes"])
                end = min(max(self.ends[tensor] for tensor in op["writes"]), len(ops))
                kept[max(end, index + 1) if size <= room else index + 1].append(
                    (result, size, kernel)
                )
                room -= size
                del result
            for _ in range(len(kept[index + 1])):
                start = time.perf_counter()
                size, owner = kept[index + 1].pop()[1:]  # giving memory back takes time too
                times[owner][-1] += (time.perf_counter() - start) * (self.device.type == "cpu")
                room += size
        return {kernel: statistics.fmean(own) for kernel, own in times.items() if own}

    def warm_up(self) -> _Replay:
        """Libraries choose and build their kernels."""
        first = self.round(1)
        step_s = sum(first.get(self.kernels[op["kernel"]], 0) for op in self.step["ops"])
        self.most_runs = 1 if self.device.type == "cuda" else math.inf if step_s < _ROUND_S else 3
        return self


def _seconds(replays: list[_Replay], least_s: float) -> list[float | None]:
    """By kernel, the median of several rounds. The steps take turns, in case the speed drifts."""
    start, rounds = time.perf_counter(), 0
    while rounds < 3 or (rounds < 15 and time.perf_counter() - start < least_s):
        for replay in replays:
            for kernel, seconds in replay.round(replay.most_runs).items():
                kernel.samples.append(seconds)
        rounds += 1
    kernels = [kernel for replay in replays for kernel in replay.kernels]
    return [statistics.median(each.samples) if each.samples else None for each in kernels]


def _reference_step(model: Any, given: Any, device: torch.device) -> Record:
    on_gpu = device.type == "cuda"
    optimizer = functools.partial(torch.optim.AdamW, foreach=on_gpu)
    return capturing.Step(model, device, on_gpu).run((given,), {}, optimizer)


def _op_seconds(pool: _Pool) -> float:
    """What an op takes beside its kernel: on a CPU on top of it, and on a GPU meanwhile."""
    device = pool.device
    model, given = (each.to(device) for each in reference_models.tiny())
    step = _reference_step(model, given, device)
    optimizer = torch.optim.AdamW(model.parameters())
    samples = []
    for _ in range(40):
        start = time.perf_counter()
        model(given).sum().backward()
        optimizer.step()
        optimizer.zero_grad()
        samples.append(time.perf_counter() - start)
    step_s, others = statistics.median(samples), sum(op["host_calls"] for op in step["ops"])
    if device.type == "cuda":
        return step_s / (len(step["ops"]) + others / 4)
    seconds = _seconds([_Replay(step, pool).warm_up()], 0.2)
    kernels_s = sum(seconds[op["kernel"]] or 0 for op in step["ops"])
    return float(max(step_s - kernels_s, 0) / (len(step["ops"]) + others))


def _device_name(device: torch.device) -> str:
    if device.type == "cuda":
        return str(torch.cuda.get_device_name(device))
    about = Path("/proc/cpuinfo")
    name = re.search(r"model name\s*: (.*)", about.read_text() if about.exists() else "")
    threads = torch.get_num_threads()
    return f"{name[1] if name else platform.machine()}, {threads} thread{'s' * (threads > 1)}"


@contextlib.contextmanager
def _timing_for(document: Record, wanted: str | None) -> Iterator[tuple[Record, torch.device]]:
    """The step that runs on the device, and that device. The caller's random numbers stay."""
    device = torch.device(wanted or ("cuda" if torch.cuda.is_available() else "cpu"))
    kind = {"cuda": "gpu", "cpu": "cpu"}.get(device.type)
    if kind not in document["steps"]:
        raise ValueError(f"this workload has no ops for {device}: it was captured on a GPU")
    with contextlib.ExitStack() as stack:
        if kind == "gpu":
            stack.enter_context(torch.cuda.device(device))
            device = torch.device("cuda", torch.cuda.current_device())
        stack.enter_context(capturing.isolated(device))
        yield document["steps"][kind], device


def _about(device: torch.device) -> Record:
    return {
        "device": f"{_device_name(device)}, PyTorch {torch.__version__}",
        "memory_bytes": _memory_bytes(device),
    }


def add_times(document: Record, wanted: str | None) -> None:
    with _timing_for(document, wanted) as (step, device):
        replay = _Replay(step, _Pool(device))
        seconds = _seconds([replay.warm_up()], 8.0 if device.type == "cpu" else 0.5)
        failures = {each.name: each.failure for each in replay.kernels if not each.samples}
        step["benchmark"] = {**_about(device), "op_s": _op_seconds(replay.pool), "seconds": seconds}
    for name, failure in failures.items():
        warnings.warn(f"{name} was not timed, so its time is estimated: {failure}", stacklevel=3)


def _calibrate(device: torch.device, dtype: torch.dtype) -> Record:
    replays, start, pool = [], time.perf_counter(), _Pool(device)
    for model, given in reference_models.reference_models(dtype, device.type == "cuda"):
        replays.append(_Replay(_reference_step(model, given, device), pool).warm_up())
        if dtype != torch.float32 and time.perf_counter() - start > _MOST_WARM_UP_S:
            break
    kernels = [
        {**each, "args": [], "kwargs": {}} for one in replays for each in one.step["kernels"]
    ]
    seconds = _seconds(replays, 10.0 if device.type == "cpu" else 0)
    return {"op_s": _op_seconds(pool), "kernels": kernels, "seconds": seconds}


def _cached_calibration(device: torch.device, dtype: str, again: bool) -> Record:
    backends = (torch.backends.cudnn, torch.backends.cuda.matmul)
    identity = [_about(device), dtype, [*map(uses_tf32, backends)], Path(__file__).stat().st_mtime]
    name = f"pytorch-{hashlib.sha256(repr(identity).encode()).hexdigest()[:16]}.json"
    path = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "overlap", name)
    with contextlib.suppress(OSError, ValueError, KeyError, TypeError):  # it is only a cache
        saved = json.loads(path.read_bytes())
        if not again:
            return {key: saved[key] for key in ("op_s", "kernels", "seconds")}
    start, start_of_cpu = time.perf_counter(), time.thread_time()
    found = _calibrate(device, getattr(torch, dtype))
    share = (time.thread_time() - start_of_cpu) / (time.perf_counter() - start)
    if device.type == "cpu" and share < 0.9:
        warnings.warn(
            f"while its ops were timed, PyTorch had its core for only {share:.0%} of the time, so"
            " the predicted times are too long and are not cached.",
            stacklevel=4,
        )
        return found
    with contextlib.suppress(OSError):
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(json.dumps(found), encoding="utf-8")
    return found


def add_calibration(document: Record, wanted: str | None, again: bool) -> None:
    with _timing_for(document, wanted) as (step, device):
        used = {kernel.get("dtype") for kernel in step["kernels"] if kernel.get("flops")}
        dtypes = ["float32", *sorted(used & {"bfloat16", "float16", "float64"})]
        parts = [_cached_calibration(device, dtype, again) for dtype in dtypes]
        step["calibration"] = {
            **_about(device),
            "op_s": parts[0]["op_s"],
            "kernels": [kernel for part in parts for kernel in part["kernels"]],
            "seconds": [seconds for part in parts for seconds in part["seconds"]],
        }
