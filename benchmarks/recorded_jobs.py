"""Four unlike training scripts for record.py and advice.py. They know nothing of overlap.

usage: recorded_jobs.py convnet|fsdp|tensor_parallel|trainer STEPS [KEY=VALUE...]

The keys are those of `analyze --what-if`, `micro_batches`, and `silent_steps`, with which every
second step only computes. Rank 0 ends with a line of JSON: each step's time, and the bytes that it
put on the loopback.
"""

import contextlib
import json
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import torch
import torch.distributed as dist
from torch import nn
from torch.distributed.algorithms.ddp_comm_hooks import debugging_hooks, default_hooks
from torch.distributed.device_mesh import DeviceMesh
from torch.distributed.fsdp import MixedPrecisionPolicy, fully_shard
from torch.distributed.tensor.parallel import ColwiseParallel, RowwiseParallel, parallelize_module

SETTINGS = dict(word.split("=") for word in sys.argv[3:])
BUCKET_CAP_MB = float(SETTINGS["bucket_cap_mb"]) if "bucket_cap_mb" in SETTINGS else None
MICRO_BATCHES = int(SETTINGS.get("micro_batches", 1))
SILENT_STEPS = "silent_steps" in SETTINGS
marks: list[tuple[float, int]] = []


def mark_step() -> None:
    if SILENT_STEPS:
        dist.barrier()
    (loopback,) = (row for row in Path("/proc/net/dev").read_text().splitlines() if " lo:" in row)
    marks.append((time.perf_counter(), int(loopback.split()[1])))


def train(models: list[nn.Module], batch: torch.Tensor, steps: int) -> None:
    """The models take turns."""
    optimizers = [torch.optim.AdamW(model.parameters(), lr=1e-4) for model in models]
    for step in range(steps):
        model, optimizer = models[step % len(models)], optimizers[step % len(models)]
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


def meshes() -> list[DeviceMesh]:
    """For silent steps there is a second, of PyTorch's fake process group, which sends nothing."""
    groups = [dist.group.WORLD]
    if SILENT_STEPS:
        import torch.testing._internal.distributed.fake_pg  # noqa: F401 (registers the back end)

        groups.append(dist.new_group(backend="fake"))
    # DTensor takes meshes of the same ranks and names for one.
    return [DeviceMesh.from_group(g, "cpu", mesh_dim_names=(g.name(),)) for g in groups]


def set_hook(model: nn.Module) -> None:
    def every_second_step(
        state: None, bucket: dist.GradBucket
    ) -> torch.futures.Future[torch.Tensor]:
        hook = debugging_hooks.noop_hook if len(marks) % 2 else default_hooks.allreduce_hook
        return hook(state, bucket)

    if SILENT_STEPS:
        model.register_comm_hook(None, every_second_step)
    elif "reduce_dtype" in SETTINGS:
        model.register_comm_hook(None, default_hooks.fp16_compress_hook)


def convnet(steps: int) -> None:
    layers = [nn.Conv2d(3, 48, 3, padding=1)]
    for _ in range(8):
        layers += nn.ReLU(), nn.Conv2d(48, 48, 3, padding=1)
    model = nn.parallel.DistributedDataParallel(nn.Sequential(*layers), bucket_cap_mb=BUCKET_CAP_MB)
    set_hook(model)
    train([model], torch.randn(6, 3, 32, 32), steps)


def fsdp(steps: int) -> None:
    def sharded(mesh: DeviceMesh) -> nn.Module:
        blocks = [nn.TransformerEncoderLayer(64, 2, 256, batch_first=True) for _ in range(4)]
        model = nn.Sequential(*blocks)
        dtype = torch.bfloat16 if "reduce_dtype" in SETTINGS else None
        policy = MixedPrecisionPolicy(reduce_dtype=dtype)
        reshard = SETTINGS.get("reshard_after_forward") != "false"
        for module in (*blocks, model):
            fully_shard(module, mesh=mesh, mp_policy=policy, reshard_after_forward=reshard)
        return model

    train([sharded(mesh) for mesh in meshes()], torch.randn(12, 64, 64), steps)


def tensor_parallel(steps: int) -> None:
    def split(mesh: DeviceMesh) -> nn.Module:
        block = nn.Sequential(nn.Linear(128, 4096), nn.GELU(), nn.Linear(4096, 128))
        plan = {"0": ColwiseParallel(), "2": RowwiseParallel()}
        return parallelize_module(block, mesh, plan, src_data_rank=None)

    models = [nn.Sequential(*(split(mesh) for _ in range(4))) for mesh in meshes()]
    train(models, torch.randn(192, 128), steps)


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
        callback.on_train_begin = lambda *_, **__: set_hook(loop.model_wrapped)
        loop.train()


def tiny(steps: int) -> None:
    """Its step is so short that what the hooks add to one can be measured."""
    optimizer = torch.optim.SGD([torch.ones(1, requires_grad=True)])
    for _ in range(steps):
        optimizer.step()
        marks.append((time.perf_counter(), 0))


JOBS: list[Callable[[int], None]] = [convnet, fsdp, tensor_parallel, trainer, tiny]

if __name__ == "__main__":
    torch.manual_seed(0)
    dist.init_process_group("gloo")
    next(job for job in JOBS if job.__name__ == sys.argv[1])(int(sys.argv[2]))
    spans = list(zip(marks, marks[1:]))
    times, sizes = ([end[i] - start[i] for start, end in spans] for i in (0, 1))
    if dist.get_rank() == 0:
        print(json.dumps({"steps_s": times, "bytes": sizes}))
    dist.destroy_process_group()
