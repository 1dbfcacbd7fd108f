"""Pre-activation residual networks for stills, from a tiny one to TMED-2's wide network."""

from itertools import pairwise

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from cineloop.networks.shapes import ResNetShape

PIXEL_MEAN, PIXEL_STD = 0.059, 0.138  # of TMED-2
LEAK = 0.1
BLACK = 4 / 255


class ResNet(nn.Module):
    """An encoder: grey images (batch, 1, size, size) in 0-1 to feature maps (batch, channels, height, width)."""

    def __init__(self, shape: ResNetShape) -> None:
        super().__init__()
        self.input_size, self.channels = shape.input_size, shape.widths[-1]
        self.sees_local_contrast = shape.local_contrast
        kernel = 3 if shape.stem_stride == 1 else shape.stem_stride + 2
        self.stem = nn.Conv2d(1, shape.stem_width, kernel, shape.stem_stride, padding=1, bias=False)
        self.blocks = nn.Sequential()
        for stage, (inputs, outputs) in enumerate(pairwise((shape.stem_width, *shape.widths))):
            self.blocks.append(_Block(inputs, outputs, 2 if stage else 1, shape))
            self.blocks.extend(nn.Sequential(*(_Block(outputs, outputs, 1, shape) for _ in range(shape.blocks - 1))))
        self.last = _norm_and_activation(self.channels, shape)
        for module in self.modules():
            if isinstance(module, nn.Conv2d):
                nn.init.kaiming_normal_(module.weight, a=LEAK, mode="fan_out")

    def forward(self, images: Tensor) -> Tensor:
        if images.shape[-1] != self.input_size:
            images = F.adaptive_avg_pool2d(images, self.input_size)
        inputs = local_contrast(images) if self.sees_local_contrast else (images - PIXEL_MEAN) / PIXEL_STD
        return self.last(self.blocks(self.stem(inputs)))


def local_contrast(images: Tensor) -> Tensor:
    """Each pixel against the mean of the scan around it, scaled to unit variance, and zero outside the scan.

    Haze, gain and the sector's edge dwarf the walls in raw pixels. A small network learns far sooner without them.
    """
    size, lit = images.shape[-1], (images / BLACK).clamp_(max=1)
    to_the_left = lit.cumsum(-1)
    # A black cavity is in the scan too: it has something lit on both sides.
    in_scan = torch.minimum(to_the_left, to_the_left[..., -1:] - to_the_left + lit).clamp_(0, 1)
    around = F.avg_pool2d(F.avg_pool2d(torch.cat([images, in_scan], dim=1), max(1, size // 14)), 3, 1, 1)
    contrast = (images - F.interpolate(around[:, :1] / (around[:, 1:] + 1e-4), size, mode="bilinear")) * in_scan
    variance = contrast.square().sum((2, 3), keepdim=True) / (in_scan.sum((2, 3), keepdim=True) + 1)
    return contrast * (variance + 1e-5).rsqrt()


class _Block(nn.Module):
    def __init__(self, inputs: int, outputs: int, stride: int, shape: ResNetShape) -> None:
        super().__init__()
        self.entry = _norm_and_activation(inputs, shape)
        self.residual = nn.Sequential(
            nn.Conv2d(inputs, outputs, 3, stride, padding=1, bias=False),
            _norm_and_activation(outputs, shape),
            nn.Dropout(shape.dropout),
            nn.Conv2d(outputs, outputs, 3, padding=1, bias=False),
        )
        changes_shape = inputs != outputs or stride > 1
        self.shortcut = nn.Conv2d(inputs, outputs, 1, stride, bias=False) if changes_shape else None

    def forward(self, features: Tensor) -> Tensor:
        activated = self.entry(features)
        return self.residual(activated).add_(features if self.shortcut is None else self.shortcut(activated))


def _norm_and_activation(channels: int, shape: ResNetShape) -> nn.Sequential:
    return nn.Sequential(nn.BatchNorm2d(channels, momentum=shape.norm_momentum), nn.LeakyReLU(LEAK, inplace=True))
