"""The same work as `overlap run --loopback` and `overlap step`, in eager PyTorch."""

import gc
import statistics
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass

import torch
import torch.distributed as dist
from torch import nn
from torch.nn import functional


@dataclass(frozen=True)
class Shape:
    model: str
    layers: int
    width: int
    heads: int
    vocab: int
    seq_len: int
    batch: int


def seconds(work: Callable[[], object], device: str) -> float:
    """By events, queued behind a short spin, as overlap's work is behind its gate."""
    if device == "cpu":
        began = time.perf_counter()
        work()
        return time.perf_counter() - began
    start, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))
    torch.cuda.synchronize()
    torch.cuda._sleep(2_000_000)
    start.record()
    work()
    end.record()
    end.synchronize()
    return float(start.elapsed_time(end)) / 1e3


@contextmanager
def memory_returned() -> Iterator[None]:
    """overlap runs next, in another process."""
    try:
        yield
    finally:
        gc.collect()
        torch.cuda.empty_cache()


@memory_returned()
def loopback(rows: int, width: int, numel: int, device: str) -> dict[str, float]:
    def uniform(*size: int, bound: float) -> torch.Tensor:
        return torch.empty(size, dtype=torch.bfloat16, device=device).uniform_(-bound, bound)

    x, sent = uniform(rows, width, bound=3**0.5), uniform(numel, bound=127)
    weights = [uniform(width, width, bound=(3 / width) ** 0.5) for _ in range(3)]
    received = torch.empty_like(sent)
    if device == "cuda" and not dist.is_initialized():
        dist.init_process_group("nccl", store=dist.HashStore(), rank=0, world_size=1)
    side = torch.cuda.Stream() if device == "cuda" else None

    def compute() -> None:
        y = x
        for weight in weights:
            y = functional.linear(y, weight)

    def communicate() -> None:
        if device == "cpu":
            received.copy_(sent)
            return
        calls = [dist.P2POp(dist.isend, sent, 0), dist.P2POp(dist.irecv, received, 0)]
        for request in dist.batch_isend_irecv(calls):
            request.wait()

    def both() -> None:
        if side is None:
            compute()
            communicate()
            return
        # NCCL's stream waits for the current one, which must therefore not be compute's.
        side.wait_stream(torch.cuda.current_stream())
        compute()
        with torch.cuda.stream(side):
            communicate()
        torch.cuda.current_stream().wait_stream(side)

    ways = {"compute_s": compute, "comm_s": communicate, "both_s": both}
    rounds = [{key: seconds(work, device) for key, work in ways.items()} for _ in range(23)]
    return {key: statistics.median(one[key] for one in rounds[3:]) for key in ways}


def gpt2(shape: Shape) -> tuple[nn.Module, Callable[[torch.Tensor], torch.Tensor]]:
    d = shape.width

    def block() -> nn.Module:
        attention = [nn.LayerNorm(d), nn.Linear(d, 3 * d), nn.Linear(d, d)]
        return nn.ModuleList(
            [*attention, nn.LayerNorm(d), nn.Linear(d, 4 * d), nn.Linear(4 * d, d)]
        )

    words, places, last = nn.Embedding(shape.vocab, d), nn.Embedding(1024, d), nn.LayerNorm(d)
    blocks = nn.ModuleList(block() for _ in range(shape.layers))

    def logits(tokens: torch.Tensor) -> torch.Tensor:
        x = words(tokens) + places.weight[: shape.seq_len]
        for ln_1, c_attn, c_proj, ln_2, c_fc, mlp_proj in blocks:
            q, k, v = c_attn(ln_1(x)).unflatten(-1, (3, shape.heads, -1)).permute(2, 0, 3, 1, 4)
            mixed = functional.scaled_dot_product_attention(q, k, v, is_causal=True)
            x = x + c_proj(mixed.transpose(1, 2).flatten(2))
            x = x + mlp_proj(functional.gelu(c_fc(ln_2(x)), approximate="tanh"))
        return functional.linear(last(x), words.weight)

    return nn.ModuleList([words, places, blocks, last]), logits


def llama(shape: Shape) -> tuple[nn.Module, Callable[[torch.Tensor], torch.Tensor]]:
    d, size = shape.width, shape.width // shape.heads

    def linear(inputs: int, outputs: int) -> nn.Module:
        return nn.Linear(inputs, outputs, bias=False)

    def block() -> nn.Module:
        attention = [linear(d, d), linear(d, d // 4), linear(d, d // 4), linear(d, d)]
        mlp = [linear(d, 7 * d // 2), linear(d, 7 * d // 2), linear(7 * d // 2, d)]
        return nn.ModuleList([nn.RMSNorm(d), *attention, nn.RMSNorm(d), *mlp])

    words, last, head = nn.Embedding(shape.vocab, d), nn.RMSNorm(d), linear(d, shape.vocab)
    blocks = nn.ModuleList(block() for _ in range(shape.layers))
    angles = torch.outer(torch.arange(shape.seq_len), 500_000 ** (-torch.arange(0, size, 2) / size))
    cos, sin = angles.cos().bfloat16(), angles.sin().bfloat16()

    def by_head(x: torch.Tensor) -> torch.Tensor:
        return x.unflatten(-1, (-1, size)).transpose(1, 2)

    def rotated(x: torch.Tensor) -> torch.Tensor:
        u, w = by_head(x).chunk(2, -1)
        return torch.cat((u * cos - w * sin, w * cos + u * sin), -1)

    def logits(tokens: torch.Tensor) -> torch.Tensor:
        x = words(tokens)
        for norm_1, q, k, v, out, norm_2, gate, up, down in blocks:
            y = norm_1(x)
            mixed = functional.scaled_dot_product_attention(
                rotated(q(y)), rotated(k(y)), by_head(v(y)), is_causal=True, enable_gqa=True
            )
            x = x + out(mixed.transpose(1, 2).flatten(2))
            y = norm_2(x)
            x = x + down(functional.silu(gate(y)) * up(y))
        return head(last(x))

    return nn.ModuleList([words, blocks, last, head]), logits


@memory_returned()
def step(shape: Shape, device: str) -> dict[str, float]:
    """Mixed precision as PyTorch's users have it: fp32 weights, autocast, fused AdamW."""
    with torch.device(device):
        model, logits = (gpt2 if shape.model == "gpt2" else llama)(shape)
        tokens, targets = torch.randint(shape.vocab, (2, shape.batch, shape.seq_len))
    for parameter in model.parameters():
        if parameter.dim() == 2:
            nn.init.normal_(parameter, std=0.02)
    optimizer = torch.optim.AdamW(model.parameters(), lr=1e-5, fused=True)

    def train() -> None:
        with torch.autocast(device, torch.bfloat16):
            loss = functional.cross_entropy(logits(tokens).flatten(0, 1), targets.flatten())
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()

    times = [seconds(train, device) for _ in range(8)]
    count = sum(parameter.numel() for parameter in model.parameters())
    return {"step_s": statistics.median(times[3:]), "parameters": count}
