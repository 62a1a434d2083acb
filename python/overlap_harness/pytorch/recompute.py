"""Makes a model follow a checkpoint plan, without changing its modules or its forward.

A block in a recomputed segment hands autograd empty slots in place of the tensors that it saves.
It keeps only those of its inputs that no earlier block of the segment returned. When backward first
opens a slot, the segment's blocks run again and fill them. What the model does between blocks is
never run again. workloads/captured/passes.cpp predicts exactly this.
"""

from __future__ import annotations

import collections
import contextlib
import random
import weakref
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import nn
from torch.autograd.graph import saved_tensors_hooks

from overlap_harness.pytorch.structure import digest, flatten, unwrapped


@dataclass
class _Block:
    """One call of a module."""

    name: str
    copies_inputs: bool
    owners: list[nn.Module] = field(repr=False)  # the modules around it, the nearest first
    segments: list[range] = field(default_factory=list)  # of blocks, the outermost first
    changing_buffers: set[tuple[str, str]] | None = None  # not known until it has run once


class _Slot:
    __slots__ = ("__weakref__", "call", "kind", "tensor")

    def __init__(self, call: _Call, tensor: torch.Tensor) -> None:
        self.call, self.kind = call, (tensor.shape, tensor.dtype)
        self.tensor: torch.Tensor | None = None

    def open(self) -> torch.Tensor:
        while self.tensor is None:
            self.call.run_segment_again()
        return self.tensor


class _Input:
    """A tensor that is held, or that `source` names: an earlier block, and which of its outputs."""

    def __init__(self, tensor: torch.Tensor, source: tuple[int, int] | None, copies: bool) -> None:
        self.source, self.copies, self.requires_grad = source, copies, tensor.requires_grad
        self.held: torch.Tensor | None = None
        if source is None:
            self.hold(tensor)

    def hold(self, tensor: torch.Tensor) -> None:
        self.held = tensor.detach().clone() if self.copies else tensor.detach()
        self.version = 0 if self.held.is_inference() else self.held._version

    def take(self, name: str) -> torch.Tensor:
        assert self.held is not None
        if not self.held.is_inference() and self.held._version != self.version:
            raise RuntimeError(
                f"an input of '{name}' was changed in place, which the captured step did not do."
                " Capture the model as it runs now, and plan again."
            )
        tensor = self.held.detach().requires_grad_(self.requires_grad)
        return tensor.clone() if self.copies else tensor


class _GatheredWeights:
    """A block that lies inside one of FSDP's modules runs again without that module's hooks."""

    def __init__(self) -> None:
        self._owners: list[Any] = []

    def enter(self, module: nn.Module, owners: list[nn.Module]) -> None:
        self.close(but=owners)
        for owner in (each for each in owners if hasattr(each, "unshard")):
            shards = [*map(id, _shards_in(module))]
            if not shards:
                return
            owner.unshard()
            if shards != [*map(id, _shards_in(module))]:
                self._owners.append(owner)

    def close(self, but: Sequence[nn.Module] = ()) -> None:
        for owner in [each for each in self._owners if each not in but]:
            self._owners.remove(owner)
            owner.reshard()


def _shards_in(module: nn.Module) -> Iterator[torch.Tensor]:
    """Those that no hook will gather when `module` is called."""
    if not hasattr(module, "unshard"):
        yield from (each for each in module.parameters(False) if hasattr(each, "to_local"))
        for child in module.children():
            yield from _shards_in(child)


class _AllFilled(Exception):
    """What follows a segment's last saved tensor need not run again."""


def _version_of(tensor: torch.Tensor) -> int:
    return 0 if tensor.is_inference() else int(tensor._version)


class _Call:
    """What it takes to run one block again. Autograd's slots keep it alive, and it those before."""

    def __init__(self, index: int, block: _Block, module: nn.Module, before: _Call | None) -> None:
        self.index, self.block, self.module, self.before = index, block, module, before
        self.depth = 0  # how many of the segments around it have run again
        self.slots: list[weakref.ref[_Slot]] = []

    def run(self, args: Any, kwargs: Any, sources: dict[int, Any]) -> Any:
        tensors, self.rebuild = flatten((args, kwargs))
        inputs = {}
        for tensor in tensors:  # a module may ask whether two of its arguments are one
            same, version, source = sources.get(id(tensor), (lambda: None, 0, None))
            if id(tensor) not in inputs:
                unchanged = same() is tensor and version == _version_of(tensor)
                inputs[id(tensor)] = _Input(
                    tensor, source if unchanged else None, self.block.copies_inputs
                )
        self.inputs = [inputs[id(tensor)] for tensor in tensors]
        devices = {
            t.device for t in (*tensors, next(self.module.parameters(), None)) if t is not None
        }
        self.random_state = _random_state([d for d in devices if d.type not in ("cpu", "meta")])
        self.autocasts = [
            (kind, torch.get_autocast_dtype(kind), torch.is_autocast_enabled(kind))
            for kind in {"cpu", *(device.type for device in devices)} - {"meta"}
        ]
        with self._noting_buffers(), saved_tensors_hooks(self._new_slot, _Slot.open):
            output = type(self.module)._call_impl(self.module, *args, **kwargs)
        for place, tensor in enumerate(flatten(output)[0]):
            sources[id(tensor)] = (weakref.ref(tensor), _version_of(tensor), (self.index, place))
        return output

    def _new_slot(self, tensor: torch.Tensor) -> _Slot:
        slot = _Slot(self, tensor)
        self.slots.append(weakref.ref(slot))
        return slot

    def _buffers(self) -> Iterator[tuple[tuple[str, str], nn.Module, torch.Tensor]]:
        for path, module in self.module.named_modules():
            for name, buffer in module._buffers.items():
                if buffer is not None:
                    yield (path, name), module, buffer

    @contextlib.contextmanager
    def _noting_buffers(self) -> Iterator[None]:
        """Keeps the earlier value of each buffer that the block changes, as spectral norm does."""
        changing = self.block.changing_buffers
        watched = {
            key: (module, buffer, _version_of(buffer))
            for key, module, buffer in self._buffers()
            if not _only_writes_buffers(module)
        }
        earlier = {
            key: watched[key][1].clone() for key in watched if changing is None or key in changing
        }
        yield
        changed = {
            key
            for key, (module, buffer, version) in watched.items()
            if module._buffers.get(key[1]) is not buffer
            or _version_of(buffer) != version
            # A change through `.data` leaves the version as it was.
            or (changing is None and _differs(buffer, earlier[key]))
        }
        self.block.changing_buffers = changed | (changing or set())
        self.earlier_buffers = {
            key: earlier.get(key, watched[key][1])
            for key in self.block.changing_buffers & {*watched}
        }

    @contextlib.contextmanager
    def _as_before(self) -> Iterator[None]:
        """With the first run's random numbers and precision, and spare buffers to change."""
        with contextlib.ExitStack() as stack:
            stack.callback(_set_random_state, _random_state([*self.random_state[2]]))
            _set_random_state(self.random_state)
            for kind, dtype, enabled in self.autocasts:
                stack.enter_context(torch.autocast(kind, dtype, enabled))
            # What a module stores on itself, such as an auxiliary loss, stays that of forward.
            for own in (module.__dict__ for module in self.module.modules()):
                tensors = {key: each for key, each in own.items() if type(each) is torch.Tensor}
                if tensors:
                    stack.callback(own.update, tensors)
            for key, module, buffer in [*self._buffers()]:
                if key in self.earlier_buffers:
                    spare = self.earlier_buffers[key].clone()
                elif _only_writes_buffers(module):
                    spare = (
                        torch.empty_like(buffer) if buffer.is_floating_point() else buffer.clone()
                    )
                else:
                    continue
                stack.callback(module._buffers.__setitem__, key[1], buffer)
                module._buffers[key[1]] = spare
            yield

    def run_segment_again(self) -> None:
        """The blocks up to this one, of the outermost segment around it that has not run again."""
        depth = self.depth
        calls = [self]
        while calls[-1].before and calls[-1].before.index in self.block.segments[depth]:
            calls.append(calls[-1].before)
        uses = collections.Counter(each.source for call in calls for each in {*call.inputs})
        outputs: dict[tuple[int, int] | None, torch.Tensor] = {}
        with torch.enable_grad(), contextlib.closing(_GatheredWeights()) as gathered:
            for call in reversed(calls):
                gathered.enter(call.module, call.block.owners)
                call._run_again(depth, outputs, uses, is_last=call is self)

    def _run_again(self, depth: int, outputs: Any, uses: Any, is_last: bool) -> None:
        inner = self.block.segments[depth + 1 :]
        taken = {}
        for each in {*self.inputs}:
            if each.source not in outputs:
                taken[each] = each.take(self.block.name)
                continue
            uses[each.source] -= 1
            taken[each] = outputs[each.source] if uses[each.source] else outputs.pop(each.source)
            if inner and each.source and each.source[0] not in inner[0]:
                each.hold(taken[each])
        self.depth = max(self.depth, depth + bool(inner))
        if inner and is_last:
            return
        args, kwargs = self.rebuild(iter([taken[each] for each in self.inputs]))
        slots = collections.deque(self.slots)

        def fill(tensor: torch.Tensor) -> None:
            slot = slots.popleft()() if slots else self._refuse()
            if slot is not None and slot.kind != (tensor.shape, tensor.dtype):
                self._refuse()
            if slot is not None and not inner:
                slot.tensor = tensor.detach()
            if is_last and not slots:
                raise _AllFilled

        with self._as_before(), saved_tensors_hooks(fill, lambda _: self._refuse()):
            # Past a context manager, the exception would keep the block's tensors in a cycle.
            try:
                output = type(self.module)._call_impl(self.module, *args, **kwargs)
            except _AllFilled:
                return
        if slots:
            self._refuse()
        for place, tensor in enumerate(flatten(output)[0]):
            if uses[self.index, place]:
                outputs[self.index, place] = tensor

    def _refuse(self) -> Any:
        raise RuntimeError(
            f"'{self.block.name}' ran other ops when it was recomputed than in forward, so its"
            " gradients would be wrong. Its ops may depend only on its arguments and on random"
            " numbers."
        )


def _only_writes_buffers(module: nn.Module) -> bool:
    """In training, BatchNorm's result does not depend on its running statistics."""
    stock = type(module).forward.__module__.startswith("torch.nn.")
    return stock and isinstance(module, nn.modules.batchnorm._NormBase) and bool(module.training)


def _differs(a: torch.Tensor, b: torch.Tensor) -> bool:
    return type(a) is torch.Tensor and not a.is_meta and not torch.equal(a, b)


def _random_state(devices: Sequence[torch.device]) -> tuple[Any, Any, dict[torch.device, Any]]:
    of_devices = {each: torch.get_device_module(each).get_rng_state(each) for each in devices}
    return random.getstate(), torch.default_generator.clone_state(), of_devices


def _set_random_state(state: tuple[Any, Any, dict[torch.device, Any]]) -> None:
    random.setstate(state[0])
    torch.set_rng_state(state[1].get_state())
    for device, own in state[2].items():
        torch.get_device_module(device).set_rng_state(own, device)


class _Plan:
    """Tells which block a module's call is, by counting its calls within the model's."""

    def __init__(self, blocks: list[_Block]) -> None:
        self.blocks = blocks
        self.places: dict[str, list[int]] = {}
        for index, block in enumerate(blocks):
            self.places.setdefault(block.name, []).append(index)
        self.counts: collections.Counter[str] = collections.Counter()
        self.in_block = False
        self.end_segment()

    def end_segment(self) -> None:
        self.last: _Call | None = None
        self.sources: dict[int, Any] = {}

    def call(self, name: str, module: nn.Module, args: Any, kwargs: Any) -> Any:
        in_backward = torch._C._current_graph_task_id() != -1
        if self.in_block or in_backward or not torch.is_grad_enabled():
            return type(module)._call_impl(module, *args, **kwargs)
        if name not in self.places:  # the model itself
            self.counts.clear()
            try:
                return type(module)._call_impl(module, *args, **kwargs)
            finally:
                self.end_segment()
        index = self.places[name][self.counts[name] % len(self.places[name])]
        self.counts[name] += 1
        block = self.blocks[index]
        outer = block.segments[0] if block.segments else range(0)
        if self.last and not (self.last.index in outer and self.last.index < index):
            self.end_segment()
        self.in_block = True
        try:
            if not outer:
                return type(module)._call_impl(module, *args, **kwargs)
            self.last = _Call(index, block, module, self.last)
            return self.last.run(args, kwargs, self.sources)
        finally:
            self.in_block = False
            if outer and index == outer[-1]:
                self.end_segment()


@dataclass
class _Planned:
    """Stands for a module's `_call_impl`, which is outside its hooks. It follows a deep copy."""

    plan: _Plan
    name: str
    module: nn.Module = field(repr=False)

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        return self.plan.call(self.name, self.module, args, kwargs)


def apply(model: nn.Module, case: Mapping[str, Any]) -> None:
    """Replaces any earlier plan."""
    root, workload = unwrapped(model), case["workload"]
    if digest(root) != workload["structure"]:
        raise ValueError(
            f"this plan is for another model: the {case['model']} that was captured has other"
            f" modules or parameters than this {type(root).__name__}. Capture this one, and plan"
            " again."
        )
    blocks = []
    for each in workload["blocks"]:
        path = each["module"].split(".")
        owners = [root.get_submodule(".".join(path[:end])) for end in reversed(range(len(path)))]
        blocks.append(_Block(each["module"], each["copies_inputs"], owners))
    for segment in sorted(case["plan"], key=lambda each: each["depth"]):
        members = range(segment["first_block"], segment["last_block"] + 1)
        for index in members:
            blocks[index].segments.append(members)
    modules = {name: root.get_submodule(name) for name in ("", *(block.name for block in blocks))}
    for module in root.modules():
        if isinstance(vars(module).get("_call_impl"), _Planned):
            del vars(module)["_call_impl"]
    if case["plan"]:
        plan = _Plan(blocks)
        for name, module in modules.items():
            vars(module)["_call_impl"] = _Planned(plan, name, module)
