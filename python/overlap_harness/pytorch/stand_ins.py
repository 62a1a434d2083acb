"""Puts fake tensors in place of a model's and an optimizer's own, and puts everything back."""

from __future__ import annotations

import collections
import contextlib
import copy
import functools
import random
import sys
from collections.abc import Iterator
from typing import Any

import torch
from torch import nn
from torch._subclasses.fake_tensor import FakeTensor

from overlap_harness.pytorch.recorder import Recorder, has_values, is_worth_knowing
from overlap_harness.pytorch.structure import flatten, is_plain_object

_CONTAINERS = (dict, collections.OrderedDict, list, set)


def _steers_the_step(tensor: torch.Tensor, role: str) -> bool:
    """Token ids, counters and masks do. An additive mask holds only 0 and huge negative numbers."""
    if not (tensor.is_floating_point() or tensor.is_complex()):
        return True
    if role != "input" and tensor.numel() == 1:
        return True
    hidden = tensor.real < -1e3
    return bool(hidden.any() and (hidden | (tensor == 0)).all())


class StandIns:
    """Tensors that share memory get stand-ins that do."""

    def __init__(self, recorder: Recorder) -> None:
        self._recorder = recorder
        self._made: dict[int, tuple[torch.Tensor, torch.Tensor]] = {}
        self._memory: dict[int, torch.Tensor] = {}

    def of(self, tensor: torch.Tensor, role: str) -> torch.Tensor:
        if id(tensor) in self._made:
            return self._made[id(tensor)][1]
        if type(tensor).__torch_dispatch__ not in (
            torch.Tensor.__torch_dispatch__,
            FakeTensor.__torch_dispatch__,
        ):
            raise NotImplementedError(
                f"it holds a {type(tensor).__name__}, so capture it before it is sharded or"
                " quantized"
            )
        if (
            has_values(tensor)
            and not (tensor.requires_grad or role == "parameter")
            and is_worth_knowing(tensor)
            and _steers_the_step(tensor, role)
        ):
            made = tensor.clone()
        elif role == "input":  # a batch may be a slice of a whole data set
            layout = torch.empty_like(tensor, device="meta")
            made = self._recorder.fake_like(layout, None, tensor.device).requires_grad_(
                tensor.requires_grad
            )
        else:
            storage = tensor.untyped_storage()
            memory = self._memory.setdefault(
                storage._cdata, torch.empty(storage.nbytes(), dtype=torch.uint8, device="meta")
            )
            made = self._recorder.fake_like(tensor, memory).requires_grad_(tensor.requires_grad)
        if isinstance(tensor, nn.Parameter):
            vars(made).update({**vars(tensor), **vars(made), "_is_param": True})
        tracked = self._recorder.track(made, role)
        tracked.from_inputs = role == "input"
        self._recorder.count_as(tensor, tracked)
        self._made[id(tensor)] = (tensor, made)
        return made

    def within(self, value: object, role: str) -> Any:
        tensors, rebuild = flatten(value)
        return rebuild(iter([self.of(tensor, role) for tensor in tensors])) if tensors else value

    def optimizer_like(self, optimizer: torch.optim.Optimizer, model: nn.Module) -> Any:
        """A copy with the same settings and state, for the stand-ins of the model's parameters."""
        made = object.__new__(type(optimizer))
        memo: dict[int, object] = {id(module): module for module in model.modules()}
        memo[id(optimizer)] = made
        memo.update({key: stand_in for key, (_, stand_in) in self._made.items()})
        parameters = [each for group in optimizer.param_groups for each in group["params"]]
        if not any(id(each) in self._made for each in parameters):
            raise ValueError("the optimizer has none of this model's parameters")
        memo.update({id(each): each for each in parameters if id(each) not in memo})
        for tensor in flatten([*optimizer.state.values()])[0]:
            memo[id(tensor)] = self.of(tensor, "optimizer")
        for key, value in vars(optimizer).items():
            if key.endswith("_hooks"):
                vars(made)[key] = collections.OrderedDict()
            elif key != "step":  # a scheduler's wrapper, which would step the original
                vars(made)[key] = copy.deepcopy(value, memo)
        return made


@contextlib.contextmanager
def standing_in(model: nn.Module, recorder: Recorder, stand_ins: StandIns) -> Iterator[None]:
    """Whatever a module stores on itself meanwhile is undone, also outside the model."""
    before: dict[int, tuple[Any, Any]] = {}

    def remember(owner: object, _: object = None) -> None:
        if id(vars(owner)) in before:
            return
        for held in (vars(owner), *vars(owner).values()):
            if type(held) in _CONTAINERS:
                before.setdefault(id(held), (held, copy.copy(held)))
            elif isinstance(owner, nn.Module) and is_plain_object(held):
                remember(held)

    for module in model.modules():
        if isinstance(module, torch.jit.ScriptModule):
            raise NotImplementedError("it holds TorchScript, so capture it before it is scripted")
        remember(module)
    hook = nn.modules.module.register_module_forward_pre_hook(remember)
    try:
        for parameter in model.parameters():
            stand_ins.of(parameter, "parameter")
        for name, module in [*model.named_modules()]:
            own = vars(module)
            for members in (module._parameters, module._buffers, own):
                for key, value in members.items():
                    if isinstance(value, torch.Tensor):
                        members[key] = stand_ins.of(value, "data")
            own["_compiled_call_impl"] = None
            own["_call_impl"] = functools.partial(recorder.call_module, name, module._call_impl)
            if isinstance(module, nn.RNNBase):
                own["flatten_parameters"] = lambda: None
        yield
    finally:
        hook.remove()
        for held, contents in before.values():
            held.clear()
            (held.extend if isinstance(held, list) else held.update)(contents)
        for tensor, gradient in recorder.outside_gradients.values():
            tensor.grad = gradient


@contextlib.contextmanager
def keeping_random_state(device: torch.device) -> Iterator[None]:
    python, numpy = random.getstate(), sys.modules.get("numpy")
    of_numpy = numpy.random.get_state() if numpy else None
    try:
        with torch.random.fork_rng([device] if device.type == "cuda" else []):
            yield
    finally:
        random.setstate(python)
        if numpy:
            numpy.random.set_state(of_numpy)
