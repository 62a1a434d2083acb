"""Small models with the habits that make a step hard to capture, or to recompute."""

import random

import torch
from torch import nn
from torch.nn import functional


def mlp(width=64, depth=4, dropout=0.0):
    return nn.Sequential(
        *(
            nn.Sequential(nn.Linear(width, width), nn.GELU(), nn.Dropout(dropout))
            for _ in range(depth)
        )
    )


class Residual(nn.Module):
    def __init__(self, width):
        super().__init__()
        self.conv, self.norm = nn.Conv2d(width, width, 3, padding=1), nn.BatchNorm2d(width)

    def forward(self, x):
        y = self.norm(self.conv(x))
        y += x
        return functional.dropout(y.relu_(), 0.2, self.training)


class UNet(nn.Module):
    def __init__(self, width=8):
        super().__init__()
        self.stem = nn.Conv2d(3, width, 1)
        self.down = nn.ModuleList(nn.Sequential(Residual(width), Residual(width)) for _ in range(3))
        self.up = nn.ModuleList(
            nn.Sequential(nn.Conv2d(2 * width, width, 1), Residual(width)) for _ in range(3)
        )

    def forward(self, x):
        x, skips = self.stem(x), []
        for down in self.down:
            skips.append(down(x))
            x = functional.avg_pool2d(skips[-1], 2)
        for up in self.up:
            x = up(torch.cat([functional.interpolate(x, scale_factor=2), skips.pop()], 1))
        return x


class Cache:
    """Grows with each layer, as Hugging Face's does."""

    def __init__(self):
        self.keys = {}

    def update(self, layer, keys):
        self.keys[layer] = torch.cat([*([self.keys[layer]] if layer in self.keys else []), keys], 2)
        return self.keys[layer]


class Decoder(nn.Module):
    def __init__(self, index, width, dropout):
        super().__init__()
        self.index, self.dropout = index, dropout
        self.norm, self.qkv = nn.LayerNorm(width), nn.Linear(width, 3 * width)
        self.mlp = nn.Sequential(
            nn.Linear(width, 4 * width), nn.GELU(), nn.Linear(4 * width, width)
        )

    def forward(self, x, *, mask=None, cache=None):
        q, k, v = self.qkv(self.norm(x)).unflatten(2, (3, 2, -1)).permute(2, 0, 3, 1, 4)
        k = cache.update(self.index, k) if cache else k
        y = functional.scaled_dot_product_attention(q, k, v, mask, self.dropout, mask is None)
        x = x + y.transpose(1, 2).flatten(2)
        return x + self.mlp(x), None


class LanguageModel(nn.Module):
    """Its head is tied to its embedding, and it returns its own loss."""

    def __init__(self, width=32, depth=4, dropout=0.0, caches=False):
        super().__init__()
        self.embed, self.head = nn.Embedding(50, width), nn.Linear(width, 50, bias=False)
        self.layers = nn.ModuleList(Decoder(index, width, dropout) for index in range(depth))
        self.head.weight, self.caches = self.embed.weight, caches

    def forward(self, tokens, padding=None):
        mask = None if padding is None or padding.all() else padding[:, None, None, :]
        x, cache = self.embed(tokens), Cache() if self.caches else None
        for layer in self.layers:
            x = layer(x, mask=mask, cache=cache)[0]
        logits = self.head(x)
        loss = functional.cross_entropy(logits.flatten(0, 1), tokens.flatten())
        return {"loss": loss, "logits": logits}


class Tangle(nn.Module):
    """Modules in a drawn order, some called twice, with skips and changes in place between them."""

    def __init__(self, seed, width=32):
        super().__init__()
        draw = random.Random(seed)
        kinds = [
            lambda: nn.Linear(width, width),
            lambda: nn.Sequential(nn.ReLU(inplace=True), nn.Linear(width, width)),
            lambda: nn.Sequential(nn.Linear(width, width), nn.BatchNorm1d(width, momentum=None)),
            lambda: nn.Sequential(
                nn.utils.spectral_norm(nn.Linear(width, width)),
                nn.GELU(),
                nn.Identity(),
                nn.Linear(width, width),
            ),
            lambda: nn.Sequential(
                nn.Linear(width, 4 * width), nn.SiLU(), nn.Linear(4 * width, width)
            ),
            lambda: nn.Sequential(nn.LayerNorm(width), nn.Dropout(0.3)),
            lambda: nn.Linear(width, width).requires_grad_(False),
        ]
        self.first = nn.Linear(width, width)
        self.parts = nn.ModuleList(draw.choice(kinds)() for _ in range(8))
        self.order = [(draw.randrange(8), draw.choice("---sat")) for _ in range(14)]

    def forward(self, x):
        x = skip = self.first(x)
        skip = skip * 2
        for part, then in self.order:
            x = self.parts[part](x)
            if then == "s":
                x, skip = x + skip, x * 0.5
            elif then == "a":
                x += 1
            elif then == "t":
                x = x.tanh() + 0
        return x
