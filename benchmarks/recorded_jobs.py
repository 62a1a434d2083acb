"""Four unlike training scripts for record.py and advice.py. They know nothing of overlap.

usage: recorded_jobs.py convnet|fsdp|tensor_parallel|trainer STEPS [KEY=VALUE...]

The keys are those of `analyze --what-if`, `micro_batches`, and `link_mbit`: rates, with commas
between, that the shaped link takes in turn for one step each. Rank 0 ends with a line of JSON: each
step's time, and the bytes that it put on the loopback.
"""

import contextlib
import json
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import torch
import torch.distributed as dist
from torch import nn
from torch.distributed.algorithms.ddp_comm_hooks.default_hooks import fp16_compress_hook
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import MixedPrecisionPolicy, fully_shard
from torch.distributed.tensor.parallel import ColwiseParallel, RowwiseParallel, parallelize_module

SETTINGS = dict(word.split("=") for word in sys.argv[3:])
BUCKET_CAP_MB = float(SETTINGS["bucket_cap_mb"]) if "bucket_cap_mb" in SETTINGS else None
MICRO_BATCHES = int(SETTINGS.get("micro_batches", 1))
RATES = [int(rate) for rate in SETTINGS.get("link_mbit", "").split(",") if rate]
starts: list[tuple[float, int]] = []
ends: list[tuple[float, int]] = []


def now() -> tuple[float, int]:
    (loopback,) = (row for row in Path("/proc/net/dev").read_text().splitlines() if " lo:" in row)
    return time.perf_counter(), int(loopback.split()[1])


def mark_step() -> None:
    ends.append(now())
    if RATES:
        rate = RATES[len(starts) % len(RATES)]
        dist.barrier()
        if dist.get_rank() == 0:
            shape = f"tbf rate {rate}mbit burst {max(rate * 125, 10000)} limit 64mb"
            subprocess.run(f"tc qdisc change dev lo root {shape}".split(), check=True)
        dist.barrier()
    starts.append(now() if RATES else ends[-1])


def train(model: nn.Module, batch: torch.Tensor, steps: int) -> None:
    optimizer = torch.optim.AdamW(model.parameters(), lr=1e-4)
    for _ in range(steps):
        for left in reversed(range(MICRO_BATCHES)):
            skips = left > 0 and SETTINGS.get("no_sync") == "true"
            with contextlib.ExitStack() as stack:
                if hasattr(model, "set_requires_gradient_sync"):
                    model.set_requires_gradient_sync(not skips)
                elif skips:
                    stack.enter_context(model.no_sync())
                model(batch).square().mean().backward()
        optimizer.step()
        optimizer.zero_grad()
        mark_step()


def convnet(steps: int) -> None:
    layers = [nn.Conv2d(3, 48, 3, padding=1)]
    for _ in range(8):
        layers += nn.ReLU(), nn.Conv2d(48, 48, 3, padding=1)
    model = nn.parallel.DistributedDataParallel(nn.Sequential(*layers), bucket_cap_mb=BUCKET_CAP_MB)
    if "reduce_dtype" in SETTINGS:
        model.register_comm_hook(None, fp16_compress_hook)
    train(model, torch.randn(6, 3, 32, 32), steps)


def fsdp(steps: int) -> None:
    blocks = [nn.TransformerEncoderLayer(64, 2, 256, batch_first=True) for _ in range(4)]
    model, mesh = nn.Sequential(*blocks), init_device_mesh("cpu", (dist.get_world_size(),))
    policy = MixedPrecisionPolicy(
        reduce_dtype=torch.bfloat16 if "reduce_dtype" in SETTINGS else None
    )
    reshard = SETTINGS.get("reshard_after_forward") != "false"
    for module in (*blocks, model):
        fully_shard(module, mesh=mesh, mp_policy=policy, reshard_after_forward=reshard)
    train(model, torch.randn(12, 64, 64), steps)


def tensor_parallel(steps: int) -> None:
    mesh = init_device_mesh("cpu", (dist.get_world_size(),))
    blocks = [nn.Sequential(nn.Linear(128, 4096), nn.GELU(), nn.Linear(4096, 128)) for _ in "abcd"]
    for block in blocks:
        parallelize_module(block, mesh, {"0": ColwiseParallel(), "2": RowwiseParallel()})
    train(nn.Sequential(*blocks), torch.randn(192, 128), steps)


def trainer(steps: int) -> None:
    import transformers

    config = transformers.LlamaConfig(
        vocab_size=256,
        hidden_size=64,
        intermediate_size=192,
        num_hidden_layers=4,
        num_attention_heads=2,
    )
    texts = [{"input_ids": row, "labels": row} for row in torch.randint(256, (4096, 128))]
    callback = transformers.TrainerCallback()
    callback.on_step_end = lambda *_, **__: mark_step()
    with tempfile.TemporaryDirectory() as scratch:
        arguments = transformers.TrainingArguments(
            scratch,
            use_cpu=True,
            ddp_backend="gloo",
            ddp_bucket_cap_mb=BUCKET_CAP_MB,
            ddp_find_unused_parameters=False,
            max_steps=steps,
            save_strategy="no",
            report_to=[],
            disable_tqdm=True,
        )
        model = transformers.LlamaForCausalLM(config)
        loop = transformers.Trainer(model, arguments, train_dataset=texts, callbacks=[callback])
        if "reduce_dtype" in SETTINGS:
            callback.on_train_begin = lambda *_, **__: loop.model_wrapped.register_comm_hook(
                None, fp16_compress_hook
            )
        loop.train()


def tiny(steps: int) -> None:
    """Its step is so short that what the hooks add to one can be measured."""
    optimizer = torch.optim.SGD([torch.ones(1, requires_grad=True)])
    for _ in range(steps):
        optimizer.step()
        ends.append((time.perf_counter(), 0))
        starts.append(ends[-1])


JOBS: list[Callable[[int], None]] = [convnet, fsdp, tensor_parallel, trainer, tiny]

if __name__ == "__main__":
    torch.manual_seed(0)
    dist.init_process_group("gloo")
    next(job for job in JOBS if job.__name__ == sys.argv[1])(int(sys.argv[2]))
    spans = list(zip(starts, ends[1:]))
    times, sizes = ([end[i] - start[i] for start, end in spans] for i in (0, 1))
    if dist.get_rank() == 0:
        print(json.dumps({"steps_s": times, "bytes": sizes}))
    dist.destroy_process_group()
