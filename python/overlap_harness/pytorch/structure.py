"""Finds the model inside its wrappers, and the tensors inside a call's arguments."""

from __future__ import annotations

import collections
import enum
import hashlib
from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch import nn

Rebuild = Callable[[Iterator[torch.Tensor]], Any]
_DEEPEST = 8


def unwrapped(model: nn.Module) -> nn.Module:
    """The user's own module, without DDP or `torch.compile` around it."""
    if not isinstance(model, nn.Module):
        raise TypeError(f"the model must be a torch.nn.Module, not {type(model).__name__}")
    if isinstance(model, (nn.parallel.DistributedDataParallel, nn.DataParallel)):
        return unwrapped(model.module)
    return unwrapped(model._orig_mod) if "_orig_mod" in model._modules else model


def digest(model: nn.Module) -> str:
    """The same for two models with the same modules and the same shapes of parameters."""
    parts: list[object] = [name for name, _ in model.named_modules(remove_duplicate=False)]
    parts += [
        (name, tuple(parameter.shape))
        for name, parameter in model.named_parameters(remove_duplicate=False)
    ]
    return hashlib.sha256(repr(sorted(map(repr, parts))).encode()).hexdigest()[:16]


def flatten(value: object) -> tuple[list[torch.Tensor], Rebuild]:
    """The tensors in `value`, and a function that makes it anew, as it is now, around others.

    It looks into plain objects too, since a module may change one, as attention does a KV cache.
    """
    tensors: list[torch.Tensor] = []
    return tensors, _template(value, tensors, 0, set())


def is_plain_object(value: object) -> bool:
    kind = type(value)
    return (
        kind.__new__ is object.__new__
        and hasattr(value, "__dict__")
        and not (callable(value) or isinstance(value, enum.Enum))
        and not (hasattr(kind, "__del__") or getattr(kind, "__slots__", None))
    )


def _template(value: Any, tensors: list[torch.Tensor], depth: int, seen: set[int]) -> Rebuild:
    if isinstance(value, torch.Tensor):
        tensors.append(value)
        return next
    if isinstance(value, torch.Generator):
        device, state = value.device, value.get_state()
        return lambda _: torch.Generator(device).set_state(state)
    kind: Any = type(value)
    is_sequence = kind in (list, tuple) or (isinstance(value, tuple) and hasattr(value, "_fields"))
    is_object = id(value) not in seen and is_plain_object(value)
    if depth == _DEEPEST or not (is_sequence or is_object or isinstance(value, dict)):
        return lambda _: value
    seen.add(id(value))
    if is_sequence:
        parts = [_template(item, tensors, depth + 1, seen) for item in value]
        if kind is list:
            return lambda given: [part(given) for part in parts]
        return lambda given: tuple.__new__(kind, [part(given) for part in parts])

    items, attributes = (
        {key: _template(item, tensors, depth + 1, seen) for key, item in members.items()}
        for members in (value if isinstance(value, dict) else {}, getattr(value, "__dict__", {}))
    )
    base: Any = collections.OrderedDict if isinstance(value, collections.OrderedDict) else dict
    factory = value.default_factory if isinstance(value, collections.defaultdict) else None

    def rebuild(given: Iterator[torch.Tensor]) -> Any:
        made = kind.__new__(kind)
        for key, part in items.items():
            base.__setitem__(made, key, part(given))
        for key, part in attributes.items():
            vars(made)[key] = part(given)
        if factory is not None:
            made.default_factory = factory
        return made

    return rebuild
