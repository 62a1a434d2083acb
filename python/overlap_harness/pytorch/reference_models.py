"""Small models whose ops, between them, span the kinds and sizes that a cost model is fitted to."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional


class Convolutions(nn.Module):  # type: ignore[misc]
    def __init__(self, width: int) -> None:
        super().__init__()
        self.stem = nn.Sequential(
            nn.Conv2d(3, width, 5, 1, 2), nn.BatchNorm2d(width), nn.ReLU(True)
        )
        self.inner = nn.Sequential(
            nn.MaxPool2d(2),
            nn.Conv2d(width, 3 * width, 1, bias=False),
            nn.BatchNorm2d(3 * width),
            nn.ReLU(),
            nn.Conv2d(3 * width, 3 * width, 3, 1, 1, groups=3 * width),
            nn.GroupNorm(4, 3 * width),
            nn.SiLU(),
            nn.Conv2d(3 * width, 2 * width, 3, 2, 1, bias=False),
            nn.Conv2d(2 * width, 2 * width, 3, 1, 1, bias=False),
            nn.Conv2d(2 * width, 6 * width, 1, bias=False),
            nn.ConvTranspose2d(6 * width, width, 2, 2),
            nn.Upsample(scale_factor=2),
        )
        self.last = nn.Conv2d(2 * width, width, 3, 1, 1, bias=False)

    def forward(self, x: Tensor) -> Tensor:
        x = self.stem(x)
        return (x + self.last(torch.cat([x, self.inner(x)], 1))).mean()


class Transformer(nn.Module):  # type: ignore[misc]
    def __init__(self, width: int, heads: int, vocabulary: int) -> None:
        super().__init__()
        self.heads = heads
        self.embed, self.norm = nn.Embedding(vocabulary, width), nn.LayerNorm(width)
        self.qkv, self.out = nn.Linear(width, 3 * width), nn.Linear(width, width, bias=False)
        self.up, self.down = nn.Linear(width, 5 * width), nn.Linear(5 * width, width, bias=False)
        self.head = nn.Linear(width, vocabulary, bias=False)

    def forward(self, tokens: Tensor) -> Tensor:
        x = functional.dropout(self.embed(tokens), 0.1)
        q, k, v = self.qkv(self.norm(x)).unflatten(2, (3, self.heads, -1)).permute(2, 0, 3, 1, 4)
        q = q * 0.5 + torch.cat([-q[..., 4:], q[..., :4]], -1)
        y = functional.scaled_dot_product_attention(q, k, v, is_causal=True)
        y = functional.scaled_dot_product_attention(y, k, v) + (q @ k.mT / 8).softmax(-1) @ v
        x = x + self.out(y.transpose(1, 2).flatten(2))
        x = x * torch.rsqrt(x.half().float().pow(2).mean(-1, keepdim=True) + 1e-5).to(x.dtype)
        wide = self.up(x)
        x = self.down(functional.gelu(wide) * functional.silu(wide))
        return functional.cross_entropy(self.head(x).flatten(0, 1), tokens.flatten())


class Recurrent(nn.LSTM):  # type: ignore[misc]
    def forward(self, x: Tensor) -> Tensor:
        y = super().forward(x)[0]
        return (y.tanh() * y.sigmoid()).sum()


def tiny() -> tuple[Any, Tensor]:
    """Its ops take next to no time, so a step of it is all Python and autograd."""
    layers = [nn.TransformerEncoderLayer(8, 2, 16, 0.0, batch_first=True) for _ in range(4)]
    return nn.Sequential(*layers), torch.ones(2, 4, 8)


def reference_models(dtype: torch.dtype, on_gpu: bool) -> Iterator[tuple[Any, Tensor]]:
    """Each on the meta device with its input, the smallest first."""
    wider, more = (4, 8) if on_gpu else (1, 1)
    sizes: list[tuple[Any, ...]] = [
        (Convolutions, (8,), (2, 3, 16, 16)),
        (Transformer, (32, 2, 96), (2, 24)),
        (Recurrent, (48 * wider, 80 * wider), (40, 6 * more, 48 * wider)),
        (Convolutions, (48 * wider,), (3 * more, 3, 40, 40)),
        (Transformer, (144 * wider, 3 * wider, 800), (5 * more, 112)),
        (Convolutions, (160 * wider,), (5 * more, 3, 20, 20)),
        (Convolutions, (32 * wider,), (2 * more, 3, 144, 144)),
        (Convolutions, (96 * wider,), (3 * more, 3, 56, 56)),
        (Recurrent, (320 * wider, 384 * wider), (48, 24 * more, 320 * wider)),
        (Transformer, (320 * wider, 5 * wider, 5000), (2 * more, 480)),
        (Transformer, (768 * wider, 6 * wider, 2000), (2 * more, 224)),
    ]
    for kind, arguments, shape in sizes:
        with torch.device("meta"):
            made = kind(*arguments).to(dtype)
            given = torch.empty(shape, dtype=torch.int64 if kind is Transformer else dtype)
        yield made, given
