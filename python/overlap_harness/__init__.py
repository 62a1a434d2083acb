"""`overlap` for notebooks: a function per command, whose keyword arguments are its flags.

>>> result = run(ranks=2, collective=["all_reduce", "all_gather"], comms_numel=2**24)
>>> result.to_dataframe()[["collective", "hidden_share"]]
"""

from __future__ import annotations

import json
import sys
import tempfile
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, cast

from overlap_harness.local_costs import flags_for
from overlap_harness.program import Flag, Value, as_words, execute
from overlap_harness.result import OverlapError, Result
from overlap_harness.workload import CaptureError, Workload, workload_at

__all__ = [
    "CaptureError",
    "OverlapError",
    "Result",
    "Workload",
    "analyze",
    "bandwidth",
    "capture",
    "checkpoint",
    "compare",
    "doctor",
    "estimate",
    "list",
    "optimizer",
    "plan",
    "record",
    "report",
    "run",
    "step",
    "tune",
]


def _call(
    command: str, operands: Sequence[Value], flags: Mapping[str, Flag], alone: bool = False
) -> Result:
    done = execute(
        [command, "--json", *as_words(flags), *(["--", *map(str, operands)] if operands else [])],
        alone,
    )
    result = (
        Result(json.loads(done.stdout), done.returncode) if done.stdout.endswith("}\n") else None
    )
    # 1 is a finding, except from `record`, whose status is its job's.
    if result is None or done.returncode not in ((0,) if command == "record" else (0, 1)):
        raise OverlapError(done.stderr, done.returncode, result)
    sys.stderr.write(done.stderr)
    return result


def _predict(command: str, model: Workload | Flag, flags: Mapping[str, Flag]) -> Result:
    workload = model if isinstance(model, Workload) else workload_at(model)
    if workload is None:
        return _call(command, [], {"model": cast("Flag", model), **flags})
    with tempfile.TemporaryDirectory() as scratch:
        given = flags_for(workload, flags, command == "checkpoint", Path(scratch))
        result = _call(command, [], given, alone=True)
    shown = workload.path or "workload.json"
    for case in result.document["cases"]:
        if "flags" in case:
            case["flags"] = [shown if word == given["model"] else word for word in case["flags"]]
    return result


def capture(
    model: Any,
    inputs: Any,
    loss: Callable[[Any], Any] | None = None,
    optimizer: Any = None,
    *,
    autocast: Any = None,
) -> Workload:
    """One training step of a `torch.nn.Module`, run on fake tensors. It changes nothing.

    `inputs` is a tuple of the model's arguments, or a dict of its keyword arguments. `loss` takes
    the model's output; without it, that is the output's own `loss`, or else its sum. `optimizer`
    is a `torch.optim.Optimizer`, or a function that makes one from parameters; without it the step
    ends with backward. `autocast` is a dtype for mixed precision.
    """
    from overlap_harness.pytorch import capturing

    return Workload(capturing.capture(model, inputs, loss, optimizer, autocast))


def run(**flags: Flag) -> Result:
    """How much of a collective hides behind GEMMs."""
    return _call("run", [], flags)


def tune(**flags: Flag) -> Result:
    """The settings with the least time together."""
    return _call("tune", [], flags)


def bandwidth(collective: str, **flags: Flag) -> Result:
    """A collective's sizes, with nccl-tests' flags."""
    return _call("bandwidth", [collective], flags)


def doctor(**flags: Flag) -> Result:
    """Whether this machine can give true answers."""
    return _call("doctor", [], flags)


def analyze(*paths: Value, **flags: Flag) -> Result:
    """The overlap in a training job's traces."""
    return _call("analyze", [*paths], flags)


def record(*command: Value, **flags: Flag) -> Result:
    """The diagnosis of the training job that `command` starts."""
    return _call("record", [*command], flags)


def report(*paths: Value, **flags: Flag) -> Result:
    """Results files or nccl-tests logs, as one document."""
    return _call("report", [*paths], flags)


def compare(baseline: Value, candidate: Value, **flags: Flag) -> Result:
    """A verdict on the candidate. A regression is a result with `status` 1, not an error."""
    return _call("compare", [baseline, candidate], flags)


def step(**flags: Flag) -> Result:
    """A transformer's training step, timed."""
    return _call("step", [], flags)


def estimate(*, model: Workload | Flag = None, **flags: Flag) -> Result:
    """That step, or a captured one, predicted."""
    return _predict("estimate", model, flags)


def plan(*, model: Workload | Flag = None, **flags: Flag) -> Result:
    """The layouts that fit, fastest first."""
    return _predict("plan", model, flags)


def checkpoint(*, model: Workload | Flag = None, **flags: Flag) -> Result:
    """Activation checkpoints for each memory budget."""
    return _predict("checkpoint", model, flags)


def optimizer(**flags: Flag) -> Result:
    """Optimizers as for-loop, foreach and fused."""
    return _call("optimizer", [], flags)


def list(**flags: Flag) -> Result:
    """The collectives, models, hardware and back ends."""
    return _call("list", [], flags)
