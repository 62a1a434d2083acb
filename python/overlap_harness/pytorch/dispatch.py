"""Makes fake tensors take the ops that real ones would, on a GPU even where there is none.

PyTorch chooses by device how to run attention, dropout, RMSNorm and autocast. While a step is
captured, these stand in its dispatcher. Any thread that is not capturing gets the usual kernels.
"""

from __future__ import annotations

import contextlib
import functools
import re
import warnings
from collections.abc import Callable, Iterator
from typing import Any
from unittest import mock

import torch
from torch._C import DispatchKey
from torch._subclasses.fake_tensor import FakeTensor
from torch.utils._python_dispatch import _get_current_dispatch_mode_stack
from torch.utils._pytree import tree_map_only

from overlap_harness.pytorch.recorder import Recorder
from overlap_harness.pytorch.recurrent import GATES, recurrent

aten = torch.ops.aten
_HALF = (torch.float16, torch.bfloat16)

# CUDA's autocast runs these in fp32, and the CPU's leaves them alone.
_WIDENED = re.compile(
    r"acos|asin|cosh|erfinv|exp|expm1|log|log10|log2|log1p|reciprocal|rsqrt|sinh|tan|pow|softplus"
    r"|(native_layer|layer|group|rms|linalg_vector)_norm|norm|renorm|cosine_similarity|logsumexp"
    r"|(log_)?softmax|cumsum|cumprod|_?upsample_\w+\dd(_aa)?"
)
# And the other way round.
_NOT_WIDENED = re.compile(r"(adaptive_)?(avg|max)_pool3d|(reflection|replication)_pad\dd")


def _attention(
    query: torch.Tensor,
    key: torch.Tensor,
    value: torch.Tensor,
    mask: torch.Tensor | None = None,
    dropout: float = 0.0,
    causal: bool = False,
    *,
    scale: float | None = None,
    enable_gqa: bool = False,
) -> Any:
    half, width, cuda = query.dtype in _HALF, query.shape[-1], torch.backends.cuda
    if query.dtype == torch.float64 or any(
        each.dim() != 4 or each.shape[0] != query.shape[0] or each.stride(-1) != 1
        for each in (query, key, value)
    ):
        return NotImplemented
    if cuda.flash_sdp_enabled() and half and mask is None and value.shape[-1] == width <= 256:
        return aten._scaled_dot_product_flash_attention(
            query, key, value, dropout, causal, scale=scale
        )[0]
    sharing = query.shape[1] // key.shape[1]
    if (
        not cuda.mem_efficient_sdp_enabled()
        or width % (8 if half else 4)
        or (sharing > 1 and not half)
    ):
        return NotImplemented
    if sharing > 1:
        key, value = (each.repeat_interleave(sharing, 1) for each in (key, value))
    if mask is not None:
        if mask.dtype == torch.bool:
            mask = torch.where(mask, query.new_zeros(()), query.new_full((), float("-inf")))
        mask = mask.expand(*query.shape[:3], key.shape[2])
    return aten._scaled_dot_product_efficient_attention(
        query, key, value, mask, True, dropout, causal, scale=scale
    )[0]


def _dropout(x: torch.Tensor, p: float, train: bool) -> Any:
    return aten.native_dropout(x, p, train)[0] if train and 0 < p < 1 else NotImplemented


class _FusedRmsNorm(torch.autograd.Function):  # type: ignore[misc]
    @staticmethod
    def forward(ctx: Any, recorder: Recorder, x: torch.Tensor, dims: int, weight: Any) -> Any:
        y = torch.empty_like(x)
        deviations = x.new_empty(x.shape[:-dims], dtype=torch.float32)
        ctx.save_for_backward(x, deviations, weight)
        ctx.recorder = recorder
        args = (x, [*x.shape[-dims:]], weight, None)
        traffic = {"kind": "memory", "bytes": 2 * x.numel() * x.element_size()}
        recorder.add_op("aten._fused_rms_norm.default", args, {}, [y], lambda: traffic)
        ctx.shape = args[1]
        return y

    @staticmethod
    def backward(ctx: Any, gradient: torch.Tensor) -> Any:
        x, deviations, weight = ctx.saved_tensors
        wanted = [ctx.needs_input_grad[1], ctx.needs_input_grad[3]]
        made = [torch.empty_like(each) if want else None for each, want in zip((x, weight), wanted)]
        passes = 3 * wanted[0] + 2 * wanted[1]
        ctx.recorder.add_op(
            "aten._fused_rms_norm_backward.default",
            (gradient, x, ctx.shape, deviations, weight, wanted),
            {},
            [each for each in made if each is not None],
            lambda: {"kind": "memory", "bytes": passes * x.numel() * x.element_size()},
        )
        return None, made[0], None, made[1]


def _rms_norm(recorder: Recorder, x: Any, shape: Any, weight: Any = None, _: Any = None) -> Any:
    if not hasattr(aten, "_fused_rms_norm_backward") or (
        weight is not None and weight.dtype != x.dtype
    ):
        return NotImplemented
    return _FusedRmsNorm.apply(recorder, x, len(shape), weight)


def _one_hot(labels: torch.Tensor, classes: int = -1) -> Any:
    """Without the CPU's look at the labels' range."""
    if classes < 0:
        return NotImplemented
    return labels.new_zeros((*labels.shape, classes)).scatter_(-1, labels.unsqueeze(-1), 1)


def _is_capturing(recorder: Recorder) -> bool:
    return recorder in _get_current_dispatch_mode_stack()


def _replacing(recorder: Recorder, op: Any, replacement: Callable[..., Any]) -> Callable[..., Any]:
    def kernel(*args: Any, **kwargs: Any) -> Any:
        result = replacement(*args, **kwargs) if _is_capturing(recorder) else NotImplemented
        if result is NotImplemented:
            return op._op_dk(DispatchKey.CompositeImplicitAutograd, *args, **kwargs)
        return result

    return kernel


def _casting(recorder: Recorder, op: Any, widens: bool) -> Callable[..., Any]:
    def kernel(*args: Any, **kwargs: Any) -> Any:
        with torch._C._ExcludeDispatchKeyGuard(torch._C.DispatchKeySet(DispatchKey.AutocastCPU)):
            if widens == _is_capturing(recorder):
                args = tree_map_only(
                    torch.Tensor, lambda t: t.float() if t.dtype in _HALF else t, args
                )
            return op(*args, **kwargs)

    return kernel


def _autocast_as_on_gpu(recorder: Recorder, library: torch.library.Library) -> None:
    on_gpu, on_cpu = (
        set(torch._C._dispatch_get_registrations_for_dispatch_key(key))
        for key in ("AutocastCUDA", "AutocastCPU")
    )
    for full_name in on_gpu ^ on_cpu:
        name, _, overload = full_name.removeprefix("aten::").partition(".")
        widens = full_name in on_gpu
        if (_WIDENED if widens else _NOT_WIDENED).fullmatch(name):
            op = getattr(getattr(aten, name), overload or "default")
            library.impl(op, _casting(recorder, op, widens), "AutocastCPU")


@contextlib.contextmanager
def dispatching_for(recorder: Recorder) -> Iterator[None]:
    emulates = recorder.on_gpu and recorder.device.type == "cpu"
    replacements: dict[Any, Callable[..., Any]] = {aten.one_hot.default: _one_hot}
    # A CPU has one kernel only for an LSTM.
    for cell in GATES if recorder.on_gpu else ["lstm"]:
        replacements[getattr(aten, cell).input] = functools.partial(recurrent, recorder, cell)
    if emulates:
        replacements[aten.scaled_dot_product_attention.default] = _attention
        replacements[aten.dropout.default] = _dropout
        replacements[aten.rms_norm.default] = functools.partial(_rms_norm, recorder)

    def reading(method: Callable[..., Any]) -> Callable[..., Any]:
        def read(tensor: torch.Tensor, *args: Any, **kwargs: Any) -> Any:
            if _is_capturing(recorder):
                what = f"reads values that depend on data (.{method.__name__}())"
                recorder.require_values([tensor], what, False)
            with torch._C._DisableTorchDispatch():
                return method(tensor, *args, **kwargs)

        return read

    def autocast(self: Any, device_type: str, dtype: Any = None, *args: Any, **kwargs: Any) -> None:
        if device_type == "cuda" and emulates and _is_capturing(recorder):
            device_type, dtype = "cpu", dtype or torch.get_autocast_dtype("cuda")
        usual_autocast(self, device_type, dtype, *args, **kwargs)

    usual_autocast = torch.autocast.__init__
    with contextlib.ExitStack() as stack:
        library = stack.enter_context(torch.library._scoped_library("aten", "IMPL"))
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # that a kernel is replaced
            for op, replacement in replacements.items():
                key = f"Autograd{recorder.device.type.upper()}"
                library.impl(op, _replacing(recorder, op, replacement), key)
            if emulates:
                _autocast_as_on_gpu(recorder, library)
        stack.enter_context(mock.patch.object(torch.autocast, "__init__", autocast))
        # These read a tensor's memory without passing the dispatcher.
        for kind, name in (
            (torch.Tensor, "numpy"),
            (torch.Tensor, "tolist"),
            (FakeTensor, "tolist"),
        ):
            stack.enter_context(mock.patch.object(kind, name, reading(getattr(kind, name))))
        yield
