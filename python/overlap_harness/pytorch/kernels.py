"""Describes one PyTorch op: its arguments, its arithmetic and its traffic."""

from __future__ import annotations

import math
import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import torch
from torch.utils.flop_counter import flop_registry

Kernel = dict[str, Any]

_ALLOCATES = re.compile(r"(new_)?empty(_like|_strided|_permuted)?|resize")
_READS_NOTHING = re.compile(r"new_\w+|\w+_like")
_OVERWRITES = re.compile(r"copy|fill|zero|normal|uniform|bernoulli|random|exponential")
# These read no more of their first argument than they write.
_GATHERS = re.compile(r"embedding|index|_unsafe_index|index_select|gather|take|nll_loss\w*forward")
_SCATTERS = re.compile(r"_?index_(put|add|copy|fill)(_impl)?|scatter\w*")
# Ops that take about as long as their traffic, beside those that PyTorch tags as pointwise.
_MEMORY_BOUND = re.compile(
    r"_foreach_\w+|_fused_(adam|adamw|sgd|adagrad|rms_norm\w*)|_amp_\w+|\w*(batch|layer|group)_norm\w*"
    r"|\w*softmax\w*|\w*dropout\w*|\w*pool\dd\w*|_?upsample_\w+|\w+_pad\w+|\w+_loss\w*|\w+_scatter"
    r"|binary_cross_entropy\w*|embedding_dense_backward|_weight_norm\w+|_thnn_fused_\w+|_prelu\w+"
    r"|(select|slice|diagonal|unfold|as_strided|threshold|softplus|log_sigmoid)_\w*(back|for)ward"
    r"|(gelu|silu|mish|elu|glu|leaky_relu|hardtanh|hardswish|hardsigmoid|relu)(_backward)?"
    r"|_to_copy|clone|cat|stack|repeat|roll|flip|tril|triu|where|masked_fill|im2col|col2im|\w+_copy"
    r"|pixel_(un)?shuffle|sum|mean|prod|var|std|(var|std)_mean|a?(max|min)|arg(max|min)|all|any"
    r"|norm|linalg_vector_norm|logsumexp|cumsum|cumprod|zeros|ones|full|arange|linspace|eye|v?dot|mv|histc"
    r"|scalar_tensor|rand[n]?|randint|floor_divide|threshold|softplus|rsub|lerp|complex|polar|isin"
)
# Their statistics take a pass over the input before the pass that uses them.
_TWO_PASSES = re.compile(
    r"\w*(batch|group)_norm\w*|native_layer_norm_backward|_fused_rms_norm_b\w+"
)
_NEEDS_DENSE = re.compile(r"\w*(layer_norm|batch_norm|softmax)\w*|embedding_dense_backward")


def tensors_in(value: object) -> Iterator[torch.Tensor]:
    if isinstance(value, torch.Tensor):
        yield value
    elif isinstance(value, (list, tuple)):
        for item in value:
            yield from tensors_in(item)


def type_name(dtype: object) -> str:
    return str(dtype).removeprefix("torch.")


def encode(value: object) -> Any:
    """An argument as JSON. Of a tensor, only its shape, type and strides are kept."""
    if isinstance(value, torch.Tensor):
        described = {"shape": [*value.shape], "dtype": type_name(value.dtype)}
        return described if value.is_contiguous() else {**described, "strides": [*value.stride()]}
    if isinstance(value, (list, tuple)):
        return [encode(item) for item in value]
    if isinstance(value, (torch.dtype, torch.layout, torch.memory_format)):
        return {"torch": type_name(value)}
    if isinstance(value, torch.device):
        return {"device": True}
    if isinstance(value, complex) or (isinstance(value, float) and not math.isfinite(value)):
        return {"number": str(value)}
    return value if isinstance(value, (bool, int, float, str)) else None


def touched_bytes(tensor: torch.Tensor) -> int:
    """A dimension that is broadcast is read once."""
    sizes = (
        size if stride or not size else 1 for size, stride in zip(tensor.shape, tensor.stride())
    )
    return int(math.prod(sizes) * tensor.element_size())


def _dense_bytes(tensor: torch.Tensor) -> int:
    return int(tensor.numel() * tensor.element_size())


def _copied_bytes(name: str, inputs: list[torch.Tensor], on_gpu: bool) -> int:
    """What a kernel allocates for itself, mostly dense copies of inputs that it cannot take."""
    if name.endswith("mm"):
        return sum(
            _dense_bytes(t) for t in inputs[-2:] if 1 not in t.stride()[-2:] or 0 in t.stride()[-2:]
        )
    if name in ("roll", "_safe_softmax"):  # a dimension at a time, and a mask of a byte each
        return _dense_bytes(inputs[0]) if name == "roll" else int(inputs[0].numel())
    if not (_NEEDS_DENSE.fullmatch(name) or (name == "gelu_backward" and not on_gpu)):
        return 0
    copied = [t for t in inputs if not t.is_contiguous() and not (t.dim() > 3 and t.stride(1) == 1)]
    if name == "native_batch_norm_backward" and not on_gpu:
        copied.append(inputs[0])
    return sum(map(_dense_bytes, copied))


def _bytes_of(tensors: Sequence[torch.Tensor]) -> int:
    return sum(map(touched_bytes, {id(tensor): tensor for tensor in tensors}.values()))


def _traffic(
    name: str,
    inputs: list[torch.Tensor],
    changed: list[torch.Tensor],
    made: list[torch.Tensor],
) -> int:
    written = _bytes_of(changed + made)
    if _READS_NOTHING.fullmatch(name):
        return written
    if _GATHERS.fullmatch(name):
        return 2 * written + _bytes_of(inputs[1:])
    if changed and _SCATTERS.fullmatch(name):
        return 3 * _bytes_of(inputs[1:])
    if changed and _OVERWRITES.fullmatch(name):
        return written + _bytes_of(inputs[1:])
    if re.fullmatch(r"nll_loss\w*backward", name):
        return written
    return written + _bytes_of(inputs) * (2 if _TWO_PASSES.fullmatch(name) else 1)


def product(groups: int, m: int, n: int, k: int, repeats: int = 1) -> dict[str, int]:
    return {"groups": groups, "m": m, "n": n, "k": k, "repeats": repeats}


def _matmul(name: str, inputs: list[torch.Tensor]) -> Kernel:
    a, b = inputs[:2] if name in ("_scaled_mm", "_grouped_mm") else inputs[-2:]
    groups, m, n, k = a.shape[0] if a.dim() == 3 else 1, a.shape[-2], b.shape[-1], a.shape[-1]
    flops = 2 * (groups if b.dim() == 3 else 1) * m * n * k
    if name == "_grouped_mm" and min(a.dim(), b.dim()) == 2:  # its groups are taken to be equal
        groups = len(inputs[2])
        m, n, k = (
            -(-size // groups) if is_split else size
            for size, is_split in zip((m, n, k), (b.dim() == 3, a.dim() == 3, a.dim() == b.dim()))
        )
    variant = "".join("N" if operand.stride(-1) == 1 else "T" for operand in (a, b))
    return {
        "kind": "matmul",
        "dtype": type_name(a.dtype),
        "variant": variant,
        "products": [product(groups, m, n, k)],
        "flops": flops,
        "tf32": a.dtype == torch.float32 and uses_tf32(torch.backends.cuda.matmul),
    }


def uses_tf32(backend: Any) -> bool:
    try:
        return bool(backend.allow_tf32)
    except RuntimeError:  # it was set by the newer way, `fp32_precision`
        return bool(getattr(backend, "conv", backend).fp32_precision == "tf32")


def _convolution(name: str, args: Sequence[Any], made: list[torch.Tensor], on_gpu: bool) -> Kernel:
    backward = name == "convolution_backward"
    y, x, weight = args[:3] if backward else (made[0], *args[:2])
    settings = args[3 + backward : 9 + backward]
    strides, _, _, transposed, _, groups = settings
    # A transposed convolution is the gradient of the one from its output to its input.
    narrow = x if transposed else y
    pixels = narrow.numel() // max(narrow.shape[1], 1)
    filters, channels = weight.shape[0] // groups, weight.shape[1]
    taps = math.prod(weight.shape[2:])
    along = product(groups, pixels, filters, channels * taps)
    against = product(groups, pixels, channels * taps, filters)
    products = [against if transposed != backward else along]
    if backward:
        of_input, of_weight, _ = args[10]
        products = (
            products * of_input + [product(groups, filters, channels * taps, pixels)] * of_weight
        )
    depthwise = groups > 1 and channels == 1
    tf32 = x.dtype == torch.float32 and uses_tf32(torch.backends.cudnn)
    channels_last = any(t.stride(1) == 1 and not t.is_contiguous() for t in (x, weight))
    sizes = x_bytes, y_bytes, weight_bytes = [_dense_bytes(each) for each in (x, y, weight)]
    kinds = ["depthwise" if depthwise else "1x1" if taps == 1 else "narrow" * (channels < 8)]
    kinds += ["strided" * (max(strides) > 1), "transposed" * transposed, "nhwc" * channels_last]
    # cuDNN's tensor-core kernels and oneDNN's have layouts of their own, and copy into them.
    copies = not channels_last
    if on_gpu:
        copies = copies and not depthwise and (tf32 or x.element_size() == 2)
        workspace = sum(sizes) * copies
    elif "Slow" in str(torch._C._select_conv_backend(x, weight, None, *settings, None)):
        kinds, copies = [*kinds, "im2col"], False
        unfolds = taps > 1 or max(strides) > 1
        workspace = unfolds * pixels * channels * taps * x.element_size()
    else:
        # oneDNN takes an image of a few channels as it is, and copies its results out last.
        of_x, of_y = x_bytes * copies, y_bytes * copies
        if channels < 8 and groups == 1:
            of_x, of_y = (of_x, 0) if transposed else (0, of_y)
        if not backward:
            workspace = max(of_x + weight_bytes, of_y * (1 + transposed))
        elif channels_last:
            workspace = weight_bytes + (x_bytes + y_bytes) * (depthwise or max(strides) > 1)
        else:
            twice = max(strides) > 1 and not transposed
            workspace = max(of_x * (1 + twice) + of_y, weight_bytes)
    return {
        "kind": "convolution",
        "dtype": type_name(x.dtype),
        "variant": " ".join(filter(None, kinds)),
        "products": products,
        "tf32": tf32,
        "bytes": sum(sizes) * len(products) * (3 if copies else 1),
        "workspace_bytes": workspace,
        "launches": len(products) * (4 if copies and on_gpu else 1),
    }


def _attention(name: str, inputs: list[torch.Tensor], causal: bool, on_gpu: bool) -> Kernel:
    backward = name.endswith("backward")
    query, key, value = inputs[backward : backward + 3]
    heads = math.prod(query.shape[:-2])
    queries, keys = query.shape[-2], key.shape[-2]
    head_dim, value_dim = key.shape[-1], value.shape[-1]
    widths = 3 * head_dim + 2 * value_dim if backward else head_dim + value_dim
    # Backward sums the queries' gradients in fp32, and gives each head its own keys' gradients.
    shared = heads * keys * (head_dim + value_dim) if key.shape[-3] != query.shape[-3] else 0
    return {
        "kind": "attention",
        "dtype": type_name(query.dtype),
        "flops": 2 * heads * queries * keys * widths,
        "workspace_bytes": (4 * query.numel() + shared * key.element_size())
        * (backward and on_gpu),
        "launches": 3 if backward else 1,
        "attention": {
            "heads": heads,
            "queries": queries,
            "keys": keys,
            "head_dim": head_dim,
            "value_dim": value_dim,
            "causal": causal,
            "backward": backward,
        },
    }


def describe(
    func: Any,
    args: Sequence[Any],
    kwargs: Mapping[str, Any],
    result: object,
    changed: list[torch.Tensor],
    made: list[torch.Tensor],
    on_gpu: bool,
) -> Kernel:
    """`changed` are the arguments that the op writes, and `made` its results in new memory."""
    inputs = [*tensors_in([*args, *kwargs.values()])]
    name = func._schema.name.removeprefix("aten::").removesuffix("_")
    largest = max(inputs + made, key=lambda tensor: (tensor.is_floating_point(), tensor.numel()))
    kernel: Kernel = {
        "kind": "unknown",
        "dtype": type_name(largest.dtype),
        "bytes": _traffic(name, inputs, changed, made),
        "workspace_bytes": _copied_bytes(name, inputs, on_gpu),
    }
    if _ALLOCATES.fullmatch(name) or kernel["bytes"] == 0:
        kernel.update(kind="allocation", bytes=0)
    elif name in ("mm", "addmm", "bmm", "baddbmm", "addbmm", "_scaled_mm", "_grouped_mm"):
        kernel.update(_matmul(name, inputs))
    elif name in ("convolution", "_convolution", "convolution_backward"):
        kernel.update(_convolution(name, args, made, on_gpu))
    elif re.fullmatch(r"_scaled_dot_product_(flash|efficient|cudnn)_attention\w*", name):
        named = {**dict(zip((each.name for each in func._schema.arguments), args)), **kwargs}
        kernel.update(_attention(name, inputs, bool(named.get("is_causal")), on_gpu))
    elif torch.Tag.pointwise in func.tags or any(
        known.fullmatch(name)
        for known in (_MEMORY_BOUND, _READS_NOTHING, _OVERWRITES, _GATHERS, _SCATTERS)
    ):
        kernel["kind"] = "memory"
        strided = [
            t for t in inputs if t.numel() == largest.numel() and t.dim() and t.stride(-1) != 1
        ]
        kernel["variant"] = "strided" if strided else ""
        kernel["launches"] = 2 if _TWO_PASSES.fullmatch(name) else 1
    if "flops" not in kernel and func.overloadpacket in flop_registry:
        kernel["flops"] = int(flop_registry[func.overloadpacket](*args, **kwargs, out_val=result))
    return {
        key: value for key, value in kernel.items() if value and (key, value) != ("launches", 1)
    }
