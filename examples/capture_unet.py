"""Captures a U-Net's training step as unet.json. It needs no GPU, and no memory for the weights."""

import overlap_harness
import torch
from torch import Tensor, nn


def block(inputs: int, outputs: int) -> nn.Module:
    return nn.Sequential(
        nn.Conv2d(inputs, outputs, 3, padding=1), nn.GroupNorm(8, outputs), nn.SiLU()
    )


class UNet(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.down = nn.ModuleList([block(3, 256), block(256, 512)])
        self.middle = block(512, 1024)
        self.up = nn.ModuleList([block(1024 + 512, 512), block(512 + 256, 256)])
        self.head = nn.Conv2d(256, 3, 1)

    def forward(self, x: Tensor) -> Tensor:
        skips = []
        for down in self.down:
            skips.append(down(x))
            x = nn.functional.avg_pool2d(skips[-1], 2)
        x = self.middle(x)
        for up in self.up:
            x = up(torch.cat([nn.functional.interpolate(x, scale_factor=2), skips.pop()], 1))
        return self.head(x)


with torch.device("meta"):
    model, images = UNet(), torch.empty(40, 3, 256, 256)
optimizer = torch.optim.AdamW(model.parameters())
workload = overlap_harness.capture(model, (images,), optimizer=optimizer, autocast=torch.bfloat16)
workload.save("unet.json")
