"""Runs one training step on fake tensors, and returns the contents of its workload file."""

from __future__ import annotations

import contextlib
import copy
import logging
import traceback
import warnings
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import torch
from torch import nn
from torch._subclasses.fake_tensor import UnsupportedOperatorException, unset_fake_temporarily

from overlap_harness.pytorch.dispatch import dispatching_for
from overlap_harness.pytorch.recorder import DependsOnData, Record, Recorder
from overlap_harness.pytorch.stand_ins import StandIns, keeping_random_state, standing_in
from overlap_harness.pytorch.structure import digest, flatten, unwrapped
from overlap_harness.workload import FORMAT, SCHEMA, CaptureError


def capture(model: Any, inputs: Any, loss: Any, optimizer: Any, autocast: Any) -> Record:
    model = unwrapped(model)
    if any(map(nn.parameter.is_lazy, model.parameters())):
        raise CaptureError(
            "the model has lazy modules. Run it once, so that they get their shapes."
        )
    if isinstance(inputs, Mapping):
        args, kwargs = (), dict(inputs)
    else:
        args, kwargs = tuple(inputs) if type(inputs) in (tuple, list) else (inputs,), {}
    given = flatten((args, kwargs))[0]
    devices = {each.device for each in (*model.parameters(), *given)}
    gpus = [device for device in devices if device.type not in ("cpu", "meta")]
    if len(gpus) > 1 or any(device.type != "cuda" for device in gpus):
        found = ", ".join(sorted(map(str, devices)))
        raise CaptureError(f"the model is on {found}. It must be on one GPU, the CPU or `meta`.")
    for key, value in kwargs.items():
        if "mask" in key and getattr(value, "is_meta", False):
            warnings.warn(
                f"{key} is on the meta device, so a model cannot see that it hides nothing, and may"
                " take slower kernels than in training. Give a real one.",
                stacklevel=3,
            )
    autocast = autocast or _enclosing_autocast()
    device = gpus[0] if gpus else torch.device("cpu")
    steps = {}
    for kind in ["gpu"] if gpus else ["gpu", "cpu"]:
        step = Step(model, device, kind == "gpu", loss, autocast)
        with isolated(device), _explaining(model):
            steps[kind] = step.run(args, kwargs, optimizer)
    first = next((each for each in given if each.dim() > 0), None)
    has_tokens = (
        first is not None and first.dim() == 2 and first.dtype in (torch.int32, torch.int64)
    )
    return {
        "format": FORMAT,
        "schema": SCHEMA,
        "name": type(model).__name__,
        "pytorch": str(torch.__version__),
        "structure": digest(model),
        "batch_size": 1 if first is None else max(first.shape[0], 1),
        "seq_len": first.shape[1] if first is not None and has_tokens else None,
        "optimizer": step.optimizer_name,
        "modules": {name: type(module).__name__ for name, module in model.named_modules()},
        "steps": steps,
    }


def _enclosing_autocast() -> torch.dtype | None:
    for device in ("cuda", "cpu"):
        if torch.is_autocast_enabled(device):
            return torch.get_autocast_dtype(device)
    depth = torch.autocast_increment_nesting()
    torch.autocast_decrement_nesting()
    if depth > 1 and not torch.cuda.is_available():
        warnings.warn(
            "the autocast around capture() is off, as it is for 'cuda' where there is no GPU. For"
            " mixed precision, pass autocast=torch.bfloat16.",
            stacklevel=4,
        )
    return None


@contextlib.contextmanager
def isolated(device: torch.device) -> Iterator[None]:
    """Apart from the caller's random numbers, and from any mode that the caller is in."""
    with contextlib.ExitStack() as stack:
        stack.enter_context(unset_fake_temporarily())
        stack.enter_context(torch.inference_mode(False))
        stack.enter_context(torch.enable_grad())
        stack.enter_context(torch.autocast(device.type, enabled=False))
        stack.enter_context(torch.autograd.set_multithreading_enabled(False))
        stack.enter_context(torch.compiler.set_stance("force_eager"))
        if torch.get_default_device().type == "meta":
            stack.enter_context(torch.device("cpu"))
        stack.enter_context(keeping_random_state(device))
        # Fake tensors log an error before they raise it.
        log = logging.getLogger("torch._subclasses.fake_tensor")
        stack.callback(setattr, log, "disabled", log.disabled)
        log.disabled = True
        yield


@contextlib.contextmanager
def _explaining(model: nn.Module) -> Iterator[None]:
    try:
        yield
    except CaptureError:
        raise
    except Exception as error:
        name = getattr(error, "module_name", None)
        where = getattr(error, "part_of_step", "the model")
        if name is not None:
            kind = type(model.get_submodule(name)).__name__
            where = f"the module '{name}' ({kind})" if name else f"the model ({kind})"
        own = (str(Path(torch.__file__).parent), str(Path(__file__).parent), contextlib.__file__)
        frames = [
            f for f in traceback.extract_tb(error.__traceback__) if not f.filename.startswith(own)
        ]
        if frames:
            where += f", at {Path(frames[-1].filename).name}:{frames[-1].lineno},"
        if isinstance(error, DependsOnData):
            raise CaptureError(
                f"{where} {error}. A captured step has shapes and no values, so give that code a"
                " fixed size, or skip it while capturing."
            ) from error
        if isinstance(error, UnsupportedOperatorException):
            raise CaptureError(
                f"{where} calls {error.func}, whose shapes PyTorch cannot work out. Give it a"
                " torch.library.register_fake."
            ) from error
        if isinstance(error, NotImplementedError):
            raise CaptureError(f"{where} cannot be captured: {error}.") from error
        raise CaptureError(f"{where} failed on fake tensors: {error}") from error


def _usual_loss(output: Any) -> torch.Tensor:
    """The model's own, or else the sum of its outputs."""
    own = output.get("loss") if isinstance(output, Mapping) else getattr(output, "loss", None)
    if isinstance(output, Mapping):  # a KV cache is no output to train on
        output = [value for key, value in output.items() if key != "past_key_values"]
    tensors = {id(t): t for t in flatten(output if own is None else own)[0] if t.requires_grad}
    if not tensors:
        raise CaptureError(
            "no output of the model needs a gradient. Unfreeze some parameters, or pass `loss`."
        )
    first, *others = (each.sum() if each.dim() else each for each in tensors.values())
    return sum(others, first)


class Step:
    """With fake tensors on `device`, that take a GPU's ops if `on_gpu`."""

    def __init__(
        self,
        model: nn.Module,
        device: torch.device,
        on_gpu: bool,
        loss: Any = None,
        autocast: Any = None,
    ) -> None:
        self.model, self.recorder = model, Recorder(device, on_gpu)
        self.stand_ins = StandIns(self.recorder)
        self.loss, self.autocast = loss or _usual_loss, autocast
        self.optimizer_name = "none"
        self.facts: Record = {}

    @contextlib.contextmanager
    def _part(self, phase: str | None, words: str) -> Iterator[None]:
        self.recorder.phase = phase
        try:
            yield
        except Exception as error:
            vars(error).setdefault("part_of_step", words)
            raise

    def _forward(self, args: Any, kwargs: Any) -> torch.Tensor:
        recorder = self.recorder
        recorder.mark_nodes()
        enabled = self.autocast is not None
        with torch.autocast(recorder.device.type, self.autocast, enabled=enabled):
            output = self.model(*args, **kwargs)
            cache = output.get("past_key_values") if isinstance(output, Mapping) else None
            self.facts["fills_kv_cache"] = bool(flatten(cache)[0])
            loss = self.loss(output)
        recorder.mark_nodes()
        if not isinstance(loss, torch.Tensor) or loss.numel() != 1 or not loss.requires_grad:
            raise CaptureError("`loss` must return a tensor of one element that needs a gradient.")
        return loss

    def _optimizer(self, given: Any) -> Any:
        if not isinstance(given, torch.optim.Optimizer):
            if not callable(given):
                raise TypeError("it must be a torch.optim.Optimizer, or make one from parameters")
            with self.recorder:
                made = given([each for each in self.model.parameters() if each.requires_grad])
        else:
            made = self.stand_ins.optimizer_like(given, self.model)
        for group in made.param_groups:
            if group.get("foreach", False) is None and not group.get("fused"):
                group["foreach"] = self.recorder.on_gpu
        self.optimizer_name = type(made).__name__.lower()
        return made

    def run(self, args: Any, kwargs: Any, optimizer: Any) -> Record:
        with standing_in(self.model, self.recorder, self.stand_ins):
            return self._run(args, kwargs, optimizer)

    def _run(self, args: Any, kwargs: Any, optimizer: Any) -> Record:
        recorder = self.recorder
        args, kwargs = self.stand_ins.within((args, kwargs), "input")
        with dispatching_for(recorder):
            with recorder.recording():
                with self._part("forward", "the loss"):
                    loss = self._forward(args, kwargs)
                with self._part("backward", "the backward pass"):
                    loss.backward()
            if optimizer is not None:
                self._update(optimizer)
        parameters = []
        for name, parameter in self.model.named_parameters():
            if parameter.requires_grad and parameter.grad is None:
                self.facts.setdefault("unused_parameters", []).append(name)
            tensor = recorder.track(parameter, "parameter").index
            parameters.append({"name": name, "count": parameter.numel(), "tensor": tensor})
            if parameter.grad is not None:
                gradient = recorder.track(parameter.grad, "gradient")
                gradient.record["role"] = "gradient"
                parameters[-1].update(
                    gradient=gradient.index, element_bytes=parameter.element_size()
                )
        # Copied, since the tensors that are still alive would note their ends in it.
        lasting = copy.deepcopy({"tensors": recorder.tensors, "saved": recorder.saved})
        return {
            **self.facts,
            "in_eval_mode": not self.model.training,
            "branches_on_inputs": sorted(recorder.branches_on_inputs - {-1}),
            "parameters": parameters,
            "kernels": recorder.kernels,
            "calls": recorder.calls,
            "ops": recorder.ops,
            **lasting,
        }

    def _update(self, given: Any) -> None:
        """An optimizer makes its state in its first step, so it is the second that is noted."""
        recorder = self.recorder
        recorder.in_optimizer = True
        with self._part(None, "the optimizer"):
            first = len(recorder.tensors)
            optimizer = self._optimizer(given)
            with recorder:
                optimizer.step()
        for record in recorder.tensors[first:]:
            if "freed" not in record:
                record["role"] = "optimizer"
        with self._part("optimizer", "the optimizer"), recorder:
            optimizer.step()
