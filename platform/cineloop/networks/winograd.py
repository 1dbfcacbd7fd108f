"""3 x 3 convolution by Winograd's F(4 x 4, 3 x 3), in which 36 products do the work of 144 (Lavin and Gray 2016).

cuDNN has it and PyTorch's CPU library has not. Tiles and kernels are taken to 36 points, where convolving is one matrix
product a point. Arrays here are (images, height, width, channels).
"""

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F

# With fewer channels, or smaller maps, moving the tiles costs more than the products save.
LEAST_CHANNELS, LEAST_ROW = 64, 3_584
VALUES_AT_ONCE = 2**19  # so that a part's tiles stay in the cache


def _both_ways(*rows: list[float]) -> Tensor:
    return torch.kron(*[torch.tensor(rows, dtype=torch.float32)] * 2)


# For the points 0, 1, -1, 2, -2 and infinity. Each is (36 points, values of a tile).
OF_INPUT = _both_ways(
    [4, 0, -5, 0, 1, 0],
    [0, -4, -4, 1, 1, 0],
    [0, 4, -4, -1, 1, 0],
    [0, -2, -1, 2, 1, 0],
    [0, 2, -1, -2, 1, 0],
    [0, 4, 0, -5, 0, 1],
)
OF_KERNEL = _both_ways([6, 0, 0], [-4, -4, -4], [-4, 4, -4], [1, 2, 4], [1, -2, 4], [0, 0, 24]) / 24**2
OF_OUTPUT = _both_ways([1, 0, 0, 0], [1, 1, 1, 1], [1, -1, 1, -1], [1, 2, 4, 8], [1, -2, 4, -8], [0, 0, 0, 1])


class Convolution(nn.Conv2d):
    """3 x 3, padded and without a bias. It differs from PyTorch's by a few parts in a million."""

    def __init__(self, inputs: int, outputs: int, stride: int = 1) -> None:
        super().__init__(inputs, outputs, 3, stride, padding=1, bias=False)

    def forward(self, features: Tensor) -> Tensor:
        channels, width = features.shape[1], features.shape[3]
        if not (self.training and features.is_cpu and self.stride == (1, 1)) or torch.is_autocast_enabled("cpu"):
            return super().forward(features)
        if channels < LEAST_CHANNELS or channels * width < LEAST_ROW:
            return super().forward(features)
        return Winograd.apply(features.permute(0, 2, 3, 1), self.weight).permute(0, 3, 1, 2)


class Winograd(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, features: Tensor, weight: Tensor) -> Tensor:
        context.save_for_backward(features, weight)
        kernels, result = _at_points(weight), features.new_empty(*features.shape[:3], len(weight))
        for part, its_result in _parts(features, result):
            _assemble(_tiles_at_points(part, OF_INPUT, border=1) @ kernels, its_result)
        return result

    @staticmethod
    def backward(context: Any, incoming: Tensor) -> tuple[Tensor, Tensor]:
        """The features' gradient is a convolution by the turned kernels, and the weight's comes from the same tiles."""
        features, weight = context.saved_tensors
        kernels = _at_points(weight.flip(2, 3).transpose(0, 1))
        of_kernels, of_features = torch.zeros_like(kernels), features.new_empty(features.shape)
        for part, its_incoming, its_gradient in _parts(features, incoming, of_features):
            tiles = _tiles_at_points(its_incoming, OF_INPUT, border=1)
            _assemble(tiles @ kernels, its_gradient)
            of_kernels.baddbmm_(tiles.mT, _tiles_at_points(part, OF_OUTPUT, border=0))
        turned = (OF_KERNEL.T @ of_kernels.flatten(1)).view(3, 3, *weight.shape[:2])
        return of_features, turned.flip(0, 1).permute(2, 3, 0, 1)


def _parts(*batches: Tensor) -> list[tuple[Tensor, ...]]:
    images = max(1, VALUES_AT_ONCE // batches[0][0].numel())
    return list(zip(*(batch.split(images) for batch in batches), strict=True))


def _at_points(weight: Tensor) -> Tensor:
    """(outputs, inputs, 3, 3) to (36, inputs, outputs)."""
    return (OF_KERNEL @ weight.permute(2, 3, 1, 0).reshape(9, -1)).view(36, -1, len(weight))


def _tiles(maps: Tensor, side: int) -> Tensor:
    """A view (side, side, images, down, across, channels) of a tile at every fourth pixel."""
    return maps.unfold(1, side, 4).unfold(2, side, 4).permute(4, 5, 0, 1, 2, 3)


def _tiles_at_points(maps: Tensor, transform: Tensor, border: int) -> Tensor:
    """(36, tiles, channels)."""
    _, height, width, channels = maps.shape
    padding = (0, 0, border, border + -width % 4, border, border + -height % 4)
    tiles = _tiles(F.pad(maps, padding) if any(padding) else maps, 4 + 2 * border)
    return (transform @ tiles.reshape(transform.shape[1], -1)).view(36, -1, channels)


def _assemble(products: Tensor, maps: Tensor) -> None:
    """Write (36, tiles, channels) into `maps`."""
    images, height, width, channels = maps.shape
    overhangs = height % 4 or width % 4
    whole = maps.new_empty(images, height + -height % 4, width + -width % 4, channels) if overhangs else maps
    tiles = _tiles(whole, 4)
    tiles.copy_((OF_OUTPUT.T @ products.flatten(1)).view(tiles.shape))
    if overhangs:
        maps.copy_(whole[:, :height, :width])
