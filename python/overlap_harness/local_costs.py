"""Hands a workload to the program, for `local` with costs from this process's PyTorch."""

from __future__ import annotations

import importlib.util
import json
import os
import sys
from collections.abc import Mapping
from pathlib import Path

from overlap_harness.program import Flag
from overlap_harness.workload import Workload

# A plan depends only on the ratios of such rates.
_USUAL_CPU = {
    "name": "a usual CPU",
    "is_cpu": True,
    "memory_bytes": 2**40,
    "memory_GBps": 10,
    "dtypes": {dtype: {"gemm_tflops": 0.05} for dtype in ("bf16", "fp16", "fp32", "fp64")},
}


def _is_one_of_many_ranks() -> bool:
    sizes = ("WORLD_SIZE", "OMPI_COMM_WORLD_SIZE", "SLURM_STEP_NUM_TASKS")
    distributed = sys.modules.get("torch.distributed")
    if distributed and distributed.is_available() and distributed.is_initialized():
        return bool(distributed.get_world_size() > 1)
    return any(os.environ.get(name, "1") not in ("", "1") for name in sizes)


def _fixed_hardware(device: str | None, scratch: Path) -> str:
    """Timings would give ranks different plans, with which FSDP would mix up their weights."""
    import torch

    print("overlap: so that all ranks find the same plan, it is not timed here.", file=sys.stderr)
    if device != "cpu" and torch.cuda.is_available():
        return "h100"
    (scratch / "cpu").write_text(json.dumps(_USUAL_CPU), encoding="utf-8")
    return str(scratch / "cpu")


def flags_for(
    workload: Workload, flags: Mapping[str, Flag], plans: bool, scratch: Path
) -> dict[str, Flag]:
    """`flags`, with `model` a file in `scratch`. The workload itself stays as it is."""
    steps = {kind: dict(step) for kind, step in workload.document["steps"].items()}
    own = Workload({**workload.document, "steps": steps})
    given = {**flags, "model": str(scratch / "workload.json")}
    device = None if flags.get("backend") in (None, "auto") else str(flags["backend"])
    again, benchmarks = bool(flags.get("recalibrate")), flags.get("mode") == "benchmark"
    has_times = not again and any(
        ("benchmark" if benchmarks else "calibration") in step for step in steps.values()
    )
    is_local = str(flags.get("hardware") or "local").lower() == "local"
    if is_local and not has_times and importlib.util.find_spec("torch"):
        if (plans or flags.get("budget")) and _is_one_of_many_ranks():
            given.update(hardware=_fixed_hardware(device, scratch), mode=None)
        elif benchmarks:
            own.benchmark(device)
        else:
            own.calibrate(device, again)
    own.save(scratch / "workload.json")
    return given
