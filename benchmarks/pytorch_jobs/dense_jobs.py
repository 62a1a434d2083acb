"""Jobs on a residual MLP, a transformer and a convolutional network."""

import contextlib
import gc
import gzip
import io
import time

import torch
import torch.distributed as dist
from loops import backward, ddp, loader, pipeline_step, plain, sgd, train, update
from planted_faults import Fault, Step, job
from torch import Tensor, nn


class Residual(nn.Module):  # type: ignore[misc]
    def __init__(self, width: int) -> None:
        super().__init__()
        self.norm = nn.LayerNorm(width)
        self.up, self.down = nn.Linear(width, width), nn.Linear(width, width)

    def forward(self, x: Tensor) -> Tensor:
        return x + self.down(self.up(self.norm(x)).relu())


def mlp(width: int = 64, depth: int = 10) -> nn.Module:
    return nn.Sequential(*(Residual(width) for _ in range(depth)))


def transformer(width: int = 40, depth: int = 4) -> nn.Module:
    return nn.Sequential(
        *(
            nn.TransformerEncoderLayer(width, 4, 2 * width, 0, batch_first=True)
            for _ in range(depth)
        )
    )


def convnet(depth: int = 6) -> nn.Module:
    layers = [nn.Conv2d(3, 24, 3, padding=1)]
    for _ in range(depth):
        layers += [nn.GroupNorm(4, 24), nn.ReLU(), nn.Conv2d(24, 24, 3, padding=1)]
    return nn.Sequential(*layers)


def rows(count: int = 2048, width: int = 64) -> Tensor:
    return torch.randn(count, width)


def tokens(sequences: int = 8, width: int = 40) -> Tensor:
    return torch.randn(sequences, 128, width)


def images(count: int = 8) -> Tensor:
    return torch.randn(count, 3, 32, 32)


@job()
def mlp_healthy(_faulty: bool) -> Step:
    """DDP with small buckets, and a batch that is large enough to hide them."""
    return plain(ddp(mlp()), rows(6144))


@job()
def transformer_healthy(_faulty: bool) -> Step:
    """DDP with small buckets, and a batch that is large enough to hide them."""
    return plain(ddp(transformer()), tokens(28))


@job()
def convnet_healthy(_faulty: bool) -> Step:
    """DDP with small buckets, and a batch that is large enough to hide them."""
    return plain(ddp(convnet()), images(28))


@job(Fault("straggler", rank=1, function="feature_statistics"))
def mlp_extra_work(faulty: bool) -> Step:
    """Rank 1 alone computes statistics of its batch."""
    model, batch = ddp(mlp()), rows()
    optimizer = sgd(model)

    def feature_statistics() -> None:
        for _ in range(300):
            batch.T @ batch

    def step(_: int) -> None:
        if faulty and dist.get_rank() == 1:
            feature_statistics()
        train(model, optimizer, batch)

    return step


def reading_slowly(model: nn.Module, batch: Tensor, delay_s: float) -> Step:
    def read_batch() -> Tensor:
        time.sleep(delay_s)
        return batch

    batches, optimizer = loader(read_batch), sgd(model)
    return lambda _: train(model, optimizer, next(batches))


@job(Fault("host_bound", function="read_batch"))
def convnet_slow_loader(faulty: bool) -> Step:
    """Every rank's DataLoader waits 60 ms for a batch."""
    return reading_slowly(ddp(convnet()), images(), 0.06 * faulty)


@job(Fault("straggler", rank=0, function="read_batch"))
def transformer_one_slow_loader(faulty: bool) -> Step:
    """Rank 0's DataLoader waits 50 ms for a batch."""
    slow = faulty and dist.get_rank() == 0
    return reading_slowly(ddp(transformer()), tokens(), 0.05 * slow)


@job(Fault("exposed_communication", reason="one_bucket"))
def mlp_one_bucket(faulty: bool) -> Step:
    """All gradients are in one bucket, which cannot start before the backward pass ends."""
    return plain(ddp(mlp(96, 12), 100 if faulty else 0.1), rows(1536, 96))


@job(Fault("exposed_communication", reason="every_micro_batch"))
def transformer_without_no_sync(faulty: bool) -> Step:
    """Gradients are reduced after each of 4 micro-batches, and not only after the last."""
    model, batch = ddp(transformer(96, 2), 100), tokens(2, 96)
    optimizer = sgd(model)

    def step(_: int) -> None:
        for left in reversed(range(4)):
            with model.no_sync() if left and not faulty else contextlib.nullcontext():
                backward(model, batch)
        update(optimizer)

    return step


@job(Fault("exposed_communication", reason="small_messages", function="log_norms"))
def convnet_norm_by_norm(faulty: bool) -> Step:
    """Each parameter's statistics are reduced one by one, and not together."""
    model, batch = ddp(convnet()), images()
    optimizer = sgd(model)

    def log_norms() -> None:
        norms = [t.norm(order) for p in model.parameters() for t in (p, p.grad) for order in (1, 2)]
        for message in norms if faulty else [torch.stack(norms)]:
            dist.all_reduce(message.detach())

    def step(_: int) -> None:
        backward(model, batch)
        log_norms()
        update(optimizer)

    return step


@job(Fault("exposed_communication", reason="after_backward", function="average_gradients"))
def mlp_reduced_by_hand(faulty: bool) -> Step:
    """Gradients are reduced block by block after the backward pass, and not by DDP."""
    model, batch = mlp(96, 12), rows(1536, 96)
    if not faulty:
        return plain(ddp(model, 0.07), batch)
    optimizer = sgd(model)

    def average_gradients() -> None:
        for block in model:
            dist.all_reduce(torch.cat([p.grad.flatten() for p in block.parameters()]))

    def step(_: int) -> None:
        backward(model, batch)
        average_gradients()
        update(optimizer)

    return step


@job(Fault("host_bound", reason="garbage_collection", function="free_memory"))
def transformer_collecting_garbage(faulty: bool) -> Step:
    """Every rank calls gc.collect() in every step."""
    model, batch = ddp(transformer()), tokens()
    optimizer = sgd(model)
    index = [[number] for number in range(300_000 * faulty)]

    def free_memory() -> None:
        gc.collect()

    def step(_: int) -> None:
        train(model, optimizer, batch)
        if index:
            free_memory()

    return step


@job(Fault("stage_imbalance", rank=1))
def mlp_heavy_last_stage(faulty: bool) -> Step:
    """A pipeline's 16 blocks are split 2 and 14, and not evenly."""
    stage = mlp(64, (2, 14)[dist.get_rank()] if faulty else 8)
    batch, optimizer = rows(192), sgd(stage)

    def step(_: int) -> None:
        pipeline_step(stage, batch, 6)
        update(optimizer)

    return step


@job(Fault("pause", step=3, function="save_checkpoint"))
def convnet_checkpoint(faulty: bool) -> Step:
    """Rank 0 compresses a checkpoint in one step."""
    model, batch = ddp(convnet()), images()
    optimizer, state = sgd(model), torch.randn(600_000)

    def save_checkpoint() -> None:
        saved = io.BytesIO()
        torch.save(state, saved)
        gzip.compress(saved.getvalue())

    def step(number: int) -> None:
        if faulty and number == 3 and dist.get_rank() == 0:
            save_checkpoint()
        train(model, optimizer, batch)

    return step
