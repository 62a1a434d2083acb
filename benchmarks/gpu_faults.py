"""Training jobs for one GPU, each with one fault and the fix that `overlap record` advises for it.

usage: gpu_faults.py NAME TIMES.json

A job first times its steps with and without the fix, in turn, and writes those times. It then goes
on with the fault, which is what gets recorded. Jobs may start together: they take turns on the GPU
through a lock beside TIMES.json. Without a GPU everything is tiny, which tests only the script.
"""

import fcntl
import gc
import json
import sys
import time
from collections.abc import Callable
from pathlib import Path

import torch
from torch import nn
from torch.nn import functional

ON_GPU = torch.cuda.is_available()
DEVICE = "cuda" if ON_GPU else "cpu"
PAIRS, STEPS, WARM_UP = 4, 4, 3
UNRECORDED_STEPS = 2 * (WARM_UP + PAIRS * STEPS) + 1

Step = Callable[[bool], None]  # takes whether to apply the fix


def sized(size: int) -> int:
    return size if ON_GPU else max(size // 64, 2)


def encoder(width: int, layers: int) -> nn.Module:
    layer = nn.TransformerEncoderLayer(
        sized(width), sized(width) // 64 or 1, 4 * sized(width), 0.0, batch_first=True
    )
    return nn.TransformerEncoder(layer, layers, enable_nested_tensor=False).to(DEVICE)


def convnet() -> nn.Module:
    layers: list[nn.Module] = [nn.Conv2d(3, sized(128), 4, 4)]
    for _ in range(8):
        layers += [
            nn.Conv2d(sized(128), sized(128), 3, 1, 1),
            nn.BatchNorm2d(sized(128)),
            nn.ReLU(),
        ]
    return nn.Sequential(*layers).to(DEVICE)


def tokens(batch: int, length: int, width: int) -> torch.Tensor:
    return torch.randn(sized(batch), sized(length), sized(width), device=DEVICE)


def backward(model: Callable[[torch.Tensor], torch.Tensor], batch: torch.Tensor) -> None:
    with torch.autocast(DEVICE, torch.bfloat16, cache_enabled=False):
        loss = model(batch).float().square().mean()
    loss.backward()


def adamw(model: nn.Module) -> torch.optim.Optimizer:
    return torch.optim.AdamW(model.parameters(), lr=1e-5, fused=True)


def update(optimizer: torch.optim.Optimizer) -> None:
    optimizer.step()
    optimizer.zero_grad()


def after_backward(fault: Callable[[nn.Module, bool], object]) -> Step:
    """A transformer that keeps the GPU busy, with one more call in each step."""
    model, batch = encoder(1024, 12), tokens(32, 1024, 1024)
    optimizer = adamw(model)

    def step(fixed: bool) -> None:
        backward(model, batch)
        fault(model, fixed)
        update(optimizer)

    return step


def log_norms(model: nn.Module, fixed: bool) -> object:
    gradients = [parameter.grad for parameter in model.parameters() if parameter.grad is not None]
    norms = [statistic(g) for g in gradients for statistic in (torch.mean, torch.norm)]
    return norms if fixed else [norm.item() for norm in norms]


def collect_garbage(_: nn.Module, fixed: bool) -> object:
    return fixed or gc.collect()


def empty_cache(_: nn.Module, fixed: bool) -> None:
    if not fixed:
        torch.cuda.empty_cache()


class Images:
    def __len__(self) -> int:
        return 10**6

    def __getitem__(self, index: int) -> torch.Tensor:
        crop = torch.rand(1, 3, 64, 64)
        return functional.interpolate(crop, size=sized(256) + 8, mode="bilinear")[0]


def slow_loader() -> Step:
    model = convnet()
    optimizer = adamw(model)
    loaders = [
        iter(torch.utils.data.DataLoader(Images(), sized(64), num_workers=n, pin_memory=n > 0))
        for n in (0, 8 if ON_GPU else 1)
    ]

    def step(fixed: bool) -> None:
        batch = next(loaders[fixed]).to(DEVICE, non_blocking=True)
        for _ in range(4):
            backward(model, batch)
        update(optimizer)

    return step


def pageable_copy() -> Step:
    model = convnet()
    optimizer = adamw(model)
    pageable = torch.randn(sized(256), 3, sized(256), sized(256))
    pinned = pageable.pin_memory() if ON_GPU else pageable

    def step(fixed: bool) -> None:
        backward(model, pinned.to(DEVICE, non_blocking=True) if fixed else pageable.to(DEVICE))
        update(optimizer)

    return step


def small_kernels() -> Step:
    model, batch = encoder(256, 12), tokens(8, 128, 256)
    optimizer = adamw(model)
    graphed = encoder(256, 12)
    for own, shared in zip(graphed.parameters(), model.parameters(), strict=True):
        own.data = shared.data
    optimizer.add_param_group({"params": list(graphed.parameters())})
    if ON_GPU:
        with torch.autocast(DEVICE, torch.bfloat16, cache_enabled=False):
            torch.cuda.make_graphed_callables(graphed, (batch,))

    def step(fixed: bool) -> None:
        backward(graphed if fixed else model, batch)
        update(optimizer)

    return step


def for_loop_optimizer() -> Step:
    model, batch = encoder(512, 24), tokens(32, 512, 512)
    optimizer = adamw(model)

    def step(fixed: bool) -> None:
        backward(model, batch)
        optimizer.param_groups[0].update(fused=fixed, foreach=False)
        for state in optimizer.state.values() if fixed != was_fixed[0] else ():
            state["step"] = state["step"].to(DEVICE if fixed else "cpu")
        was_fixed[0] = fixed
        update(optimizer)

    was_fixed = [False]
    return step


JOBS: dict[str, Callable[[], Step]] = {
    "healthy": lambda: after_backward(lambda _model, _fixed: None),
    "synchronisation": lambda: after_backward(log_norms),
    "garbage_collection": lambda: after_backward(collect_garbage),
    "allocator": lambda: after_backward(empty_cache),
    "input": slow_loader,
    "copies": pageable_copy,
    "launches": small_kernels,
    "optimizer": for_loop_optimizer,
}


def seconds_a_step(step: Step, fixed: bool, steps: int) -> float:
    began = time.perf_counter()
    for _ in range(steps):
        step(fixed)
    torch.get_device_module(DEVICE).synchronize()
    return (time.perf_counter() - began) / steps


def main() -> None:
    times = Path(sys.argv[2])
    torch.set_num_threads(1)
    with times.with_name("gpu.lock").open("w") as lock:
        step = JOBS[sys.argv[1]]()
        fcntl.flock(lock, fcntl.LOCK_EX)
        for fixed in (False, True):
            seconds_a_step(step, fixed, WARM_UP)
        pairs = [
            [seconds_a_step(step, fixed, STEPS) for fixed in (False, True)] for _ in range(PAIRS)
        ]
        times.write_text(json.dumps(pairs))
        seconds_a_step(step, False, 16)
        torch.cuda.empty_cache()


if __name__ == "__main__":
    main()
