"""Pre-activation residual networks for stills, from a tiny one to TMED-2's wide network."""

from itertools import pairwise

from torch import Tensor, nn
from torch.nn import functional as F

from cineloop.networks.contrast import LocalContrast
from cineloop.networks.layers import BatchNorm
from cineloop.networks.shapes import ResNetShape

PIXEL_MEAN, PIXEL_STD = 0.059, 0.138  # of TMED-2
LEAK = 0.1


class ResNet(nn.Module):
    """An encoder: grey images (batch, 1, size, size) in 0-1 to feature maps (batch, channels, height, width)."""

    def __init__(self, shape: ResNetShape) -> None:
        super().__init__()
        self.input_size, self.channels = shape.input_size, shape.widths[-1]
        self.contrast = LocalContrast(shape.input_size) if shape.local_contrast else None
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
        inputs = self.contrast(images) if self.contrast else (images - PIXEL_MEAN) / PIXEL_STD
        return self.last(self.blocks(self.stem(inputs)))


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
    return nn.Sequential(BatchNorm(channels, momentum=shape.norm_momentum), nn.LeakyReLU(LEAK, inplace=True))
