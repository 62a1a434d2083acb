"""The models that benchmarks/capture.py measures, each with a batch, a loss and an optimizer."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional


@dataclass
class Job:
    model: Any
    inputs: Any
    loss: Callable[[Any], Tensor]
    optimizer: Any
    autocast: Any = None
    sequence: Any = None  # the same modules in a row, for checkpoint_sequential

    def step(self, forward: Any = None) -> None:
        args, kwargs = ((), self.inputs) if isinstance(self.inputs, dict) else (self.inputs, {})
        device = next(self.model.parameters()).device.type
        with torch.autocast(device, self.autocast, enabled=self.autocast is not None):
            loss = self.loss((forward or self.model)(*args, **kwargs))
        loss.backward()
        self.optimizer.step()
        self.optimizer.zero_grad()


def convolution(inputs: int, outputs: int, size: int, stride: int = 1) -> list[Any]:
    layer = nn.Conv2d(inputs, outputs, size, stride, size // 2, bias=False)
    return [layer, nn.BatchNorm2d(outputs), nn.ReLU(inplace=True)]


class Bottleneck(nn.Module):  # type: ignore[misc]
    def __init__(self, inputs: int, width: int, stride: int) -> None:
        super().__init__()
        self.branch = nn.Sequential(
            *convolution(inputs, width, 1),
            *convolution(width, width, 3, stride),
            *convolution(width, 4 * width, 1)[:2],
        )
        self.shortcut = nn.Identity()
        if inputs != 4 * width:
            self.shortcut = nn.Sequential(*convolution(inputs, 4 * width, 1, stride)[:2])

    def forward(self, x: Tensor) -> Tensor:
        y = self.branch(x)
        y += self.shortcut(x)
        return y.relu_()


def classifier(model: Any, batch: int, side: int, optimizer: Any, autocast: Any = None) -> Job:
    labels = torch.randint(1000, (batch,))
    return Job(
        model,
        (torch.randn(batch, 3, side, side),),
        lambda logits: functional.cross_entropy(logits, labels),
        optimizer,
        autocast,
        model,
    )


def resnet(full: bool) -> Job:
    """ResNet-50, in fp32."""
    layers, channels = [nn.Sequential(*convolution(3, 64, 7, 2), nn.MaxPool2d(3, 2, 1))], 64
    for stage, blocks in enumerate((3, 4, 6, 3)):
        for block in range(blocks):
            layers.append(Bottleneck(channels, 64 << stage, 2 if stage and not block else 1))
            channels = 256 << stage
    head = nn.Sequential(nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(channels, 1000))
    model = nn.Sequential(*layers, head)
    optimizer = torch.optim.SGD(model.parameters(), 1e-3, momentum=0.9)
    return classifier(model, *((128, 224) if full else (8, 128)), optimizer)


class Patches(nn.Module):  # type: ignore[misc]
    def __init__(self, width: int, tokens: int) -> None:
        super().__init__()
        self.project = nn.Conv2d(3, width, 16, 16)
        self.first = nn.Parameter(torch.zeros(1, 1, width))
        self.positions = nn.Parameter(torch.zeros(1, tokens + 1, width))

    def forward(self, x: Tensor) -> Tensor:
        x = self.project(x).flatten(2).transpose(1, 2)
        return torch.cat([self.first.expand(len(x), -1, -1), x], 1) + self.positions


class FirstToken(nn.Linear):  # type: ignore[misc]
    def forward(self, x: Tensor) -> Tensor:
        return super().forward(x[:, 0])


def vit(full: bool) -> Job:
    """ViT-B/16 under autocast, or 8 layers of ViT-Ti in fp32."""
    width, depth = (768, 12) if full else (192, 8)
    blocks = [
        nn.TransformerEncoderLayer(
            width, width // 64, 4 * width, 0.0, "gelu", batch_first=True, norm_first=True
        )
        for _ in range(depth)
    ]
    model = nn.Sequential(
        Patches(width, 196), *blocks, nn.LayerNorm(width), FirstToken(width, 1000)
    )
    optimizer = torch.optim.AdamW(model.parameters(), 1e-4)
    return classifier(model, 128 if full else 6, 224, optimizer, torch.bfloat16 if full else None)


class UNet(nn.Module):  # type: ignore[misc]
    def __init__(self, width: int) -> None:
        super().__init__()

        def twice(inputs: int, outputs: int) -> Any:
            return nn.Sequential(
                *convolution(inputs, outputs, 3), *convolution(outputs, outputs, 3)
            )

        widths = [width << level for level in range(5)]
        self.down = nn.ModuleList(map(twice, [3, *widths], widths))
        self.grow = nn.ModuleList(nn.ConvTranspose2d(2 * w, w, 2, 2) for w in widths[-2::-1])
        self.up = nn.ModuleList(twice(2 * w, w) for w in widths[-2::-1])
        self.head = nn.Conv2d(width, 3, 1)

    def forward(self, x: Tensor) -> Tensor:
        skips: list[Tensor] = []
        for down in self.down:
            x = down(functional.max_pool2d(x, 2) if skips else x)
            skips.append(x)
        skips.pop()
        for grow, up in zip(self.grow, self.up):
            x = up(torch.cat([skips.pop(), grow(x)], 1))
        return self.head(x)


def unet(full: bool) -> Job:
    model = UNet(64 if full else 16)
    images, wanted = (
        torch.randn((16, 3, 256, 256) if full else (4, 3, 128, 128)) for _ in range(2)
    )
    optimizer = torch.optim.Adam(model.parameters(), 1e-4)
    autocast = torch.bfloat16 if full else None
    return Job(model, (images,), lambda y: functional.mse_loss(y, wanted), optimizer, autocast)


def llama_of(batch: int, length: int, dtype: Any, **sizes: Any) -> Job:
    import transformers

    config = transformers.LlamaConfig(**sizes, use_cache=False)
    model = transformers.AutoModelForCausalLM.from_config(config, dtype=dtype).train()
    tokens = torch.randint(config.vocab_size, (batch, length))
    optimizer = torch.optim.AdamW(model.parameters(), 1e-4)
    return Job(model, {"input_ids": tokens, "labels": tokens}, lambda y: y.loss, optimizer)


def llama_sizes(
    width: int, ffn: int, layers: int, heads: int, kv: int, vocab: int
) -> dict[str, int]:
    return {
        "hidden_size": width,
        "intermediate_size": ffn,
        "num_hidden_layers": layers,
        "num_attention_heads": heads,
        "num_key_value_heads": kv,
        "vocab_size": vocab,
    }


def llama(full: bool) -> Job:
    """Hugging Face's, with TinyLlama's 1.1 billion parameters in bf16, or 7 million in fp32."""
    if full:
        return llama_of(4, 2048, torch.bfloat16, **llama_sizes(2048, 5632, 22, 32, 4, 32000))
    return llama_of(4, 256, torch.float32, **llama_sizes(256, 704, 8, 4, 2, 2048))


def llama_70b() -> Job:
    return llama_of(1, 8192, torch.bfloat16, **llama_sizes(8192, 28672, 80, 64, 8, 128256))


JOBS = {"resnet": resnet, "vit": vit, "unet": unet, "llama": llama}
