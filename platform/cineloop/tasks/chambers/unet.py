"""Networks that outline chambers: grey frames (batch, 1, size, size) in 0-1 to logits, the background's first."""

from itertools import pairwise
from typing import Literal

import torch
from pydantic import BaseModel
from torch import Tensor, nn
from torch.nn import functional as F

from cineloop.networks.own import OwnEncoder, OwnShape

UNetName = Literal["small", "large", "published"]


class UNetShape(BaseModel, frozen=True):
    input_size: int
    widths: tuple[int, ...]  # each at half the resolution of the one before
    published: bool = False

    @property
    def output_size(self) -> int:
        return self.input_size if self.published else self.input_size // 2


UNETS = {
    "small": UNetShape(input_size=96, widths=(16, 32, 48, 64, 96)),
    "large": UNetShape(input_size=256, widths=(32, 64, 128, 192, 256, 320)),
    "published": UNetShape(input_size=384, widths=(32, 64, 128, 256, 512, 512, 512), published=True),
}


def build_unet(shape: UNetShape | OwnShape, structures: int) -> nn.Module:
    if isinstance(shape, OwnShape):
        return OwnUNet(shape, structures + 1)
    if not shape.published:
        return UNet(shape.widths, structures + 1)
    from monai.networks.nets import DynUNet  # slow to import

    strides = [1] + [2] * (len(shape.widths) - 1)
    network = DynUNet(2, 1, structures + 1, [3] * len(strides), strides, strides[1:], filters=shape.widths)
    # Its whole forward pass. It also lists each block under a second name, which safetensors refuses.
    return nn.Sequential(network.skip_layers, network.output_block)


class UNet(nn.Module):
    """Outlines are smooth, so nearly all the work is done at a quarter of the input's side or less.

    The logits have half the input's side. Enlarging them places an edge to a fraction of their pixel.
    """

    def __init__(self, widths: tuple[int, ...], classes: int) -> None:
        super().__init__()
        self.stem = _convolution(1, widths[0], kernel=4, stride=2)
        self.down = nn.ModuleList(
            nn.Sequential(_convolution(fine, coarse, stride=2), _Residual(coarse)) for fine, coarse in pairwise(widths)
        )
        self.up = nn.ModuleList(_Up(coarse, fine) for coarse, fine in pairwise(widths[:0:-1]))
        self.head = nn.Conv2d(widths[1], classes * 4, 3, padding=1)

    def forward(self, frames: Tensor) -> Tensor:
        # Makers' grey levels differ severalfold, and a frame's own level takes most of that out.
        features = self.stem(frames * torch.rsqrt(frames.square().mean((2, 3), keepdim=True) + 1e-5))
        skips = []
        for down in self.down:
            skips.append(features := down(features))
        for up, skip in zip(self.up, skips[-2::-1], strict=True):
            features = up(features, skip)
        return F.pixel_shuffle(self.head(features), 2)


class OwnUNet(nn.Module):
    def __init__(self, shape: OwnShape, classes: int) -> None:
        super().__init__()
        self.encoder = OwnEncoder(shape)
        self.head = nn.Conv2d(self.encoder.channels, classes, 1)

    def forward(self, frames: Tensor) -> Tensor:
        return F.interpolate(self.head(self.encoder(frames)), frames.shape[-2:], mode="bilinear")


class _Residual(nn.Module):
    def __init__(self, channels: int) -> None:
        super().__init__()
        self.branch = _convolution(channels, channels)

    def forward(self, features: Tensor) -> Tensor:
        return features + self.branch(features)


class _Up(nn.Module):
    def __init__(self, coarse: int, fine: int) -> None:
        super().__init__()
        self.narrow, self.merge = nn.Conv2d(coarse, fine, 1, bias=False), _Residual(fine)

    def forward(self, features: Tensor, skip: Tensor) -> Tensor:
        return self.merge(skip + F.interpolate(self.narrow(features), skip.shape[-2:], mode="bilinear"))


def _convolution(inputs: int, outputs: int, kernel: int = 3, stride: int = 1) -> nn.Sequential:
    return nn.Sequential(
        nn.Conv2d(inputs, outputs, kernel, stride, padding=1, bias=False),
        nn.BatchNorm2d(outputs),
        nn.ReLU(inplace=True),
    )
