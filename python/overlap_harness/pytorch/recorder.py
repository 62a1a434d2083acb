"""Runs PyTorch's ops on fake tensors, and notes each op, module call and tensor's lifetime."""

from __future__ import annotations

import bisect
import contextlib
import functools
import weakref
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch._subclasses import fake_tensor
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_map_only

from overlap_harness.pytorch import kernels
from overlap_harness.pytorch.structure import flatten

aten = torch.ops.aten
Record = dict[str, Any]

# Masks, positions and counters are really computed, up to these sizes, since models branch on them.
_MOST_KNOWN_INTEGERS, _MOST_KNOWN_FLOATS = 2**24, 2**12
_NEEDS_VALUES = (fake_tensor.DataDependentOutputException, fake_tensor.DynamicOutputShapeException)


class DependsOnData(Exception):
    """The step needs a tensor's values. The argument says what for."""


@dataclass
class Storage:
    """A tensor's memory, which all its views share."""

    index: int
    record: Record
    known: bool  # its values are real and up to date
    ours: bool  # so they may be changed
    from_inputs: bool = False


@dataclass
class _Saved:
    """What autograd holds in place of a tensor, so that its hold and Python's end separately."""

    tensor: torch.Tensor
    record: Record
    release: Callable[[Record], None]

    def __del__(self) -> None:
        self.release(self.record)


def has_values(tensor: torch.Tensor) -> bool:
    return not (isinstance(tensor, fake_tensor.FakeTensor) or tensor.is_meta)


def is_worth_knowing(tensor: torch.Tensor) -> bool:
    inexact = tensor.is_floating_point() or tensor.is_complex()
    is_square = tensor.dim() == 2 and tensor.shape[0] == tensor.shape[1]  # as a causal mask is
    most = _MOST_KNOWN_FLOATS if inexact and not is_square else _MOST_KNOWN_INTEGERS
    return bool(tensor.numel() <= most)


def _grouped_product(a: Any, b: Any, offsets: Any = None, *_: Any, **__: Any) -> torch.Tensor:
    """PyTorch's own rule for its shape takes only bf16, though the op takes any type."""
    groups = [len(a if offsets is None else offsets)] if a.dim() == b.dim() else []
    return a.new_empty(*groups, a.shape[-2], b.shape[-1])


def _ctc_loss(scores: Any, targets: Any, *_: Any) -> tuple[torch.Tensor, torch.Tensor]:
    """With room for the longest target that there may be."""
    steps, batch, _classes = scores.shape
    longest = min(targets.shape[-1], steps)
    return scores.new_empty(batch), scores.new_empty(batch, steps, 2 * longest + 1)


_OWN_SHAPES: dict[str, Callable[..., Any]] = {
    "aten::_grouped_mm": _grouped_product,
    "aten::_ctc_loss": _ctc_loss,
    "aten::_ctc_loss_backward": lambda _, scores, *__: torch.empty_like(scores),
}


@functools.cache
def _written_arguments(func: Any) -> list[tuple[int, str]]:
    return [
        (place, argument.name)
        for place, argument in enumerate(func._schema.arguments)
        if argument.alias_info is not None and argument.alias_info.is_write
    ]


class Recorder(TorchDispatchMode):  # type: ignore[misc]
    """Its lists are those of a step in the workload file. A time is the number of ops so far."""

    def __init__(self, device: torch.device, on_gpu: bool) -> None:
        super().__init__()
        self.device, self.on_gpu = device, on_gpu
        self.kernels: list[Record] = []
        self.tensors: list[Record] = []
        self.ops: list[Record] = []
        self.calls: list[Record] = []
        self.saved: list[Record] = []
        self.phase: str | None = None  # nothing is noted while it is None
        self.in_optimizer = False
        self.branches_on_inputs: set[int] = set()  # calls
        self.outside_gradients: dict[int, tuple[torch.Tensor, torch.Tensor | None]] = {}
        self._fake_mode = fake_tensor.FakeTensorMode()
        self._storages: dict[int, tuple[Storage, object]] = {}
        self._kernel_indexes: dict[str, int] = {}
        self._values: dict[int, tuple[object, int, int]] = {}
        self._value_count = self._host_calls = 0
        self._open_calls: list[int] = []
        self._node_numbers: list[int] = []  # autograd's, where the innermost call changes
        self._node_calls: list[int] = []

    def fake_like(
        self,
        tensor: torch.Tensor,
        memory: torch.Tensor | None = None,
        device: torch.device | None = None,
    ) -> torch.Tensor:
        """With the same layout, in `memory` or in a fake storage of its own."""
        if tensor.layout != torch.strided:
            raise NotImplementedError("it has a sparse tensor")
        with torch._C._DisableTorchDispatch(), torch.no_grad():
            if memory is None:
                memory = torch.empty(
                    tensor.untyped_storage().nbytes(), dtype=torch.uint8, device="meta"
                )
            meta = torch.empty(0, dtype=tensor.dtype, device="meta")
            meta.set_(
                memory.untyped_storage(), tensor.storage_offset(), tensor.shape, tensor.stride()
            )
        return fake_tensor.FakeTensor(self._fake_mode, meta, self.place_of(device or tensor.device))

    def place_of(self, device: torch.device) -> torch.device:
        return self.device if device.type == "meta" else device

    def track(self, tensor: torch.Tensor, role: str, ours: bool = True) -> Storage:
        """The tensor's storage. `role` is for one that has not been seen before."""
        if tensor.layout != torch.strided:
            raise NotImplementedError("it has a sparse tensor")
        memory = tensor.untyped_storage()
        if memory._cdata in self._storages:
            return self._storages[memory._cdata][0]
        on_device = self.place_of(tensor.device).type == self.device.type
        record = {"role": role, "bytes": memory.nbytes() * on_device}
        known = has_values(tensor) and is_worth_knowing(tensor) and not tensor.requires_grad
        if not ours and tensor.is_floating_point():
            known = known and tensor.numel() == 1
        self.tensors.append(record)
        return self._watch(tensor, Storage(len(self.tensors) - 1, record, known, ours), True)

    def count_as(self, original: torch.Tensor, storage: Storage) -> None:
        """The loss may use an input or a weight itself, and not its stand-in."""
        if original.untyped_storage()._cdata not in self._storages:
            known = storage.known and has_values(original)
            self._watch(original, replace(storage, known=known, ours=False), False)

    def _watch(self, tensor: torch.Tensor, storage: Storage, notes_end: bool) -> Storage:
        memory = tensor.untyped_storage()
        key = memory._cdata

        def end(_: object) -> None:
            del self._storages[key]
            if notes_end:
                storage.record["freed"] = len(self.ops)

        self._storages[key] = (storage, weakref.ref(memory, end))
        return storage

    def _storage_of(self, tensor: torch.Tensor) -> Storage:
        """One that no op has made belongs to someone else, such as a network inside the loss."""
        gets_gradient = tensor.requires_grad and tensor.is_leaf and not self._is_own_fake(tensor)
        if gets_gradient and id(tensor) not in self.outside_gradients:
            self.outside_gradients[id(tensor)] = (tensor, tensor.grad)
            tensor.grad = None
        return self.track(tensor, "data", ours=False)

    def _is_own_fake(self, tensor: torch.Tensor) -> bool:
        return getattr(tensor, "fake_mode", None) is self._fake_mode

    def require_values(self, tensors: Sequence[torch.Tensor], what: str, is_branch: bool) -> None:
        """A step may branch on its example inputs, but no size or number may come from them."""
        storages = [self._storage_of(tensor) for tensor in tensors]
        from_inputs = any(storage.from_inputs for storage in storages)
        if not all(storage.known for storage in storages) or (from_inputs and not is_branch):
            raise DependsOnData(what)
        if from_inputs:
            self.branches_on_inputs.add(self._current_call())

    def __torch_dispatch__(self, func: Any, _: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = dict(kwargs or {})
        if func is torch.ops.prim.device.default:
            return args[0].fake_device
        if func.namespace in ("profiler", "prim"):
            return func(*args, **kwargs)
        if func is aten.lift_fresh.default:
            made = self.fake_like(args[0]) if args[0].is_meta else args[0]
            self.track(made, "activation")
            return made
        if func.namespace.startswith(("c10d", "_c10d")):
            raise NotImplementedError(f"{func} talks to other ranks")
        if kwargs.get("device") is not None:
            kwargs["device"] = self.place_of(torch.device(kwargs["device"]))
        inputs = [*kernels.tensors_in([*args, *kwargs.values()])]
        storages = [self._storage_of(tensor) for tensor in inputs]
        changed = [
            tensor
            for place, name in _written_arguments(func)
            for tensor in kernels.tensors_in(args[place] if place < len(args) else kwargs.get(name))
        ]
        is_view = func.is_view or func is aten._unsafe_view.default
        if torch.Tag.inplace_view in func.tags and func is not aten.resize_.default:
            is_view, changed = True, []
        if is_view and not self._is_own_fake(inputs[0]):
            result, known = func(*args, **kwargs), False
        else:
            result, known = self._run(func, args, kwargs, inputs, changed)
        from_inputs = any(storage.from_inputs for storage in storages)
        made = [
            tensor
            for tensor in kernels.tensors_in(result)
            if tensor.layout != torch.strided
            or tensor.untyped_storage()._cdata not in self._storages
        ]
        for tensor in changed + made:
            storage = self.track(tensor, "activation")
            storage.known, storage.from_inputs = known, from_inputs
            if func is aten.resize_.default:
                storage.record["bytes"] = tensor.untyped_storage().nbytes()
        if self.phase is None:
            return result
        if changed + made and not self._is_on_host(inputs + made, known):
            self.add_op(
                str(func),
                args,
                kwargs,
                changed + made,
                lambda: kernels.describe(func, args, kwargs, result, changed, made, self.on_gpu),
            )
        elif func is not aten.detach.default:
            self._host_calls += 1
        return result

    def _is_on_host(self, tensors: list[torch.Tensor], known: bool) -> bool:
        """An optimizer counts its steps on the CPU, wherever the model is."""
        if self.device.type != "cpu":
            return all(tensor.device.type == "cpu" for tensor in tensors)
        return self.on_gpu and known and self.phase == "optimizer"

    def _run(
        self,
        func: Any,
        args: Any,
        kwargs: dict[str, Any],
        inputs: list[torch.Tensor],
        changed: list[torch.Tensor],
    ) -> tuple[Any, bool]:
        """The op's result, and whether its values are real."""
        can_run = (
            all(has_values(tensor) and self._storage_of(tensor).known for tensor in inputs)
            and all(self._storage_of(tensor).ours for tensor in changed)
            and not any(isinstance(each, torch.Generator) for each in (*args, *kwargs.values()))
        )
        if can_run and changed:
            return func(*args, **kwargs), True
        twins = {id(t): (self.fake_like(t), t) for t in inputs if not self._is_own_fake(t)}
        fake_args, fake_kwargs = args, kwargs
        if twins:
            fake_args, fake_kwargs = tree_map_only(
                torch.Tensor, lambda t: twins.get(id(t), (t,))[0], (args, kwargs)
            )
        try:
            with self._fake_mode:
                result = _OWN_SHAPES.get(func._schema.name, func)(*fake_args, **fake_kwargs)
        except _NEEDS_VALUES:
            return self._run_on_values(func, args, kwargs, inputs, can_run), can_run
        if can_run and all(map(is_worth_knowing, kernels.tensors_in(result))):
            return func(*args, **kwargs), True
        if twins:  # an op that works in place returns its argument
            originals = {id(twin): original for twin, original in twins.values()}
            result = tree_map_only(torch.Tensor, lambda t: originals.get(id(t), t), result)
        return result, False

    def _run_on_values(
        self, func: Any, args: Any, kwargs: Any, inputs: list[torch.Tensor], can_run: bool
    ) -> Any:
        if func is aten.index.Tensor and not can_run:
            masks = [*kernels.tensors_in(args[1])]
            self.require_values(masks, "has a shape that depends on data (a boolean index)", False)
            places = [
                place
                for index in args[1]
                for place in (
                    index.nonzero().unbind(1)
                    if index is not None and index.dtype == torch.bool
                    else [index]
                )
            ]
            fake_args = tree_map_only(torch.Tensor, self.fake_like, (args[0], places))
            with self._fake_mode:
                return func(*fake_args)
        is_item = func is aten._local_scalar_dense.default
        is_branch = func is aten.equal.default or (is_item and inputs[0].dtype == torch.bool)
        if is_item and self.in_optimizer and not can_run:
            return False if is_branch else 1  # such as a norm, which scales the step
        self.require_values(
            inputs,
            "reads a value that depends on data (.item(), or an `if` on a tensor)"
            if is_item or is_branch
            else f"has a shape that depends on data ({func.overloadpacket})",
            is_branch,
        )
        return func(*args, **kwargs)

    def add_op(
        self,
        name: str,
        args: Any,
        kwargs: dict[str, Any],
        written: Sequence[torch.Tensor],
        describe: Callable[[], Record],
    ) -> None:
        call = {
            "op": name,
            "args": kernels.encode(args),
            "kwargs": {key: kernels.encode(value) for key, value in kwargs.items()},
        }
        key = repr(call)
        if key not in self._kernel_indexes:
            self._kernel_indexes[key] = len(self.kernels)
            self.kernels.append({**call, **describe()})
        in_engine = self.phase == "backward" and torch._C._current_autograd_node() is not None
        recomputes = in_engine and torch.is_grad_enabled()
        read = kernels.tensors_in([*args, *kwargs.values()])
        self.ops.append(
            {
                "kernel": self._kernel_indexes[key],
                "pass": "recompute" if recomputes else self.phase,
                "call": self._current_call(),
                "reads": [self._storage_of(tensor).index for tensor in read],
                "writes": [self.track(tensor, "activation").index for tensor in written],
                "host_calls": self._host_calls,
            }
        )
        self._host_calls = 0

    def _current_call(self) -> int:
        """In backward, the call that made autograd's node. -1 outside the model."""
        if self.phase != "backward":
            return self._open_calls[-1] if self._open_calls and self.phase == "forward" else -1
        node = torch._C._current_autograd_node()
        # A node that stores a gradient has a later number, as do a reentrant checkpoint's.
        if node is None or node._sequence_nr() >= self._node_numbers[-1]:
            return int(self.ops[-1]["call"])
        return self._node_calls[bisect.bisect_right(self._node_numbers, node._sequence_nr()) - 1]

    def mark_nodes(self) -> None:
        """Autograd's nodes from here on belong to the call that is open now."""
        self._node_numbers.append(torch.autograd._get_sequence_nr())
        self._node_calls.append(self._open_calls[-1] if self._open_calls else -1)

    def _values_in(self, value: object) -> list[list[int]]:
        """For each tensor its storage, and a number for that very object with these contents."""
        found = {}
        for tensor in flatten(value)[0]:
            seen = self._values.get(id(tensor))
            if seen is None or seen[0]() is not tensor or seen[1] != tensor._version:  # type: ignore[operator]
                seen = (weakref.ref(tensor), tensor._version, self._value_count)
                self._values[id(tensor)] = seen
                self._value_count += 1
            found[id(tensor)] = [self._storage_of(tensor).index, seen[2]]
        return [*found.values()]

    def call_module(
        self, name: str, forward: Callable[..., Any], /, *args: Any, **kwargs: Any
    ) -> Any:
        if self.phase != "forward":
            return forward(*args, **kwargs)
        call = {
            "module": name,
            "parent": self._current_call(),
            "first_op": len(self.ops),
            "has_grad": torch.is_grad_enabled(),
            "inputs": self._values_in((args, kwargs)),
        }
        self._open_calls.append(len(self.calls))
        self.calls.append(call)
        self.mark_nodes()
        try:
            output = forward(*args, **kwargs)
            call["outputs"] = self._values_in(output)
            return output
        except Exception as error:
            vars(error).setdefault("module_name", name)
            raise
        finally:
            call["end_op"] = len(self.ops)
            self._open_calls.pop()
            self.mark_nodes()

    def _pack(self, tensor: torch.Tensor) -> _Saved:
        storage = self._storage_of(tensor)
        record = {"tensor": storage.index, "call": self._current_call(), "saved": len(self.ops)}
        if self.phase == "forward":
            self.saved.append(record)
        if self.phase != "forward" or storage.known or storage.record["role"] != "activation":
            return _Saved(tensor.detach(), record, self._release)
        stand_in = self.fake_like(tensor)
        self._watch(stand_in, storage, False)
        return _Saved(stand_in, record, self._release)

    def _unpack(self, saved: _Saved) -> torch.Tensor:
        saved.record.setdefault("needed", len(self.ops))
        return saved.tensor

    def _release(self, record: Record) -> None:
        record["freed"] = len(self.ops)

    @contextlib.contextmanager
    def recording(self) -> Iterator[None]:
        with self, torch.autograd.graph.saved_tensors_hooks(self._pack, self._unpack):
            yield
