"""nn.LSTM, nn.GRU and nn.RNN as cuDNN and oneDNN run them: one op, which fake tensors lack."""

from __future__ import annotations

from typing import Any

import torch

from overlap_harness.pytorch import kernels
from overlap_harness.pytorch.recorder import Recorder

GATES = {"lstm": 4, "gru": 3, "rnn_tanh": 1, "rnn_relu": 1}
BACKWARD = ".backward"  # ends the name of such an op's gradient


def recurrent(recorder: Recorder, cell: str, x: torch.Tensor, state: Any, *rest: Any) -> Any:
    states = [*kernels.tensors_in(state)]
    if not recorder.on_gpu and (x.dtype == torch.float64 or states[0].shape != states[1].shape):
        return NotImplemented
    weights, *settings = rest
    tensors = [x, *states, *weights]
    if torch.is_autocast_enabled(x.device.type):
        tensors = [each.to(torch.get_autocast_dtype(x.device.type)) for each in tensors]
    return _Recurrent.apply(recorder, cell, settings, *tensors)


def _arguments(cell: str, settings: list[Any], tensors: Any) -> tuple[Any, ...]:
    if cell == "lstm":
        return (tensors[0], [*tensors[1:3]], [*tensors[3:]], *settings)
    return (tensors[0], tensors[1], [*tensors[2:]], *settings)


def _describe(args: tuple[Any, ...], kept_bytes: int, backward: bool) -> kernels.Kernel:
    """The inputs' products take all time steps at once, and the states' go one by one."""
    x, _, weights, has_biases, layers, _, _, both_ways, batch_first = args
    batch, steps = x.shape[:2] if batch_first else x.shape[1::-1]
    each = len(weights) // (layers * (1 + both_ways))
    products = []
    for place, weight in enumerate(weights):
        if weight.dim() != 2:
            continue
        n, k = weight.shape
        rows, repeats = (batch, steps) if place % each else (batch * steps, 1)
        products.append(kernels.product(1, rows, *((k, n) if backward else (n, k)), repeats))
        if backward:
            products.append(kernels.product(1, n, k, batch * steps))
    return {
        "kind": "matmul",
        "dtype": kernels.type_name(x.dtype),
        "tf32": x.dtype == torch.float32 and kernels.uses_tf32(torch.backends.cudnn),
        "products": products,
        "flops": sum(2 * p["m"] * p["n"] * p["k"] * p["repeats"] for p in products),
        "bytes": 2 * (1 + backward) * kept_bytes,
        "workspace_bytes": batch
        * steps
        * (len(weights[0]) + 2 * backward * weights[1].shape[1])
        * x.element_size(),
        "launches": 2 * steps * layers * (1 + both_ways),
    }


class _Recurrent(torch.autograd.Function):  # type: ignore[misc]
    @staticmethod
    def forward(ctx: Any, recorder: Recorder, cell: str, settings: list[Any], *tensors: Any) -> Any:
        args = _arguments(cell, settings, tensors)
        x, states, layers, ways = args[0], [*kernels.tensors_in(args[1])], args[4], 1 + args[7]
        y = x.new_empty(*x.shape[:2], ways * states[0].shape[-1])
        # For backward, a cell keeps its gates and its states. oneDNN adds room for gradients.
        hidden = states[-1].shape[-1]
        each = [
            (GATES[cell] + len(states)) * hidden
            if recorder.on_gpu
            else 10 * hidden + 6 * max(taken, hidden)
            for taken in [x.shape[-1], *[y.shape[-1]] * (layers - 1)]
        ]
        kept = x.new_empty(ways, *x.shape[:2], sum(each))
        made = [y, *map(torch.empty_like, states)]
        ctx.save_for_backward(kept, y, *tensors)
        ctx.call = (recorder, cell, settings)
        size = kernels.touched_bytes(kept)
        recorder.add_op(f"aten.{cell}.input", args, {}, made, lambda: _describe(args, size, False))
        return tuple(made)

    @staticmethod
    def backward(ctx: Any, *_: Any) -> Any:
        recorder, cell, settings = ctx.call
        kept, _y, *tensors = ctx.saved_tensors
        args, size = _arguments(cell, settings, tensors), kernels.touched_bytes(kept)
        made = [torch.empty_like(each) for each in tensors]
        name = f"aten.{cell}.input{BACKWARD}"
        recorder.add_op(name, args, {}, made, lambda: _describe(args, size, True))
        return None, None, None, *made
