"""Augmentation of whole batches, (batch, channels, height, width) in 0-1, with each image's own draws.

Shapes never depend on a draw and nothing reaches the host, so a step can be captured as a CUDA graph.
"""

import math
from collections.abc import Callable

import torch
from torch import Tensor
from torch.nn import functional as F

# From a batch of images and the side that the network takes, to a batch of that side.
Augmentation = Callable[[Tensor, int], Tensor]


def uniform(images: Tensor, low: float, high: float) -> Tensor:
    """One draw an image, (batch, 1, 1, 1)."""
    return torch.empty(len(images), 1, 1, 1, device=images.device).uniform_(low, high)


def coordinates(size: int, device: torch.device) -> Tensor:
    """Pixel centres from -1 to 1."""
    return torch.linspace(1 / size - 1, 1 - 1 / size, size, device=device)


def random_affine(
    images: Tensor, *, degrees: float = 0, zoom: float = 1, stretch: float = 1, shift: float = 0
) -> Tensor:
    """Matrices (batch, 2, 3) from output to input coordinates. `shift` is a share of the side."""
    draws = torch.empty(5, len(images), device=images.device).uniform_(-1, 1)
    angle, scale, aspect = draws[0] * math.radians(degrees), zoom ** draws[1], stretch ** draws[2]
    across, down, cos, sin = scale * aspect, scale / aspect, angle.cos(), angle.sin()
    entries = [across * cos, -across * sin, 2 * shift * draws[3], down * sin, down * cos, 2 * shift * draws[4]]
    return torch.stack(entries, dim=1).view(-1, 2, 3)


def warp(images: Tensor, matrices: Tensor, size: int, mode: str = "bilinear") -> Tensor:
    """Resample to (size, size), black outside. Broadcasting builds the grid faster than `affine_grid` does."""
    line = coordinates(size, images.device)
    across, down, offset = matrices[..., None, None].unbind(2)
    grid = across * line + (down * line[:, None] + offset)
    return F.grid_sample(images, grid.permute(0, 2, 3, 1), mode=mode, align_corners=False)


def tone(images: Tensor, *, gamma: float = 1.8, gain: float = 1.5, slope: float = 0.5) -> Tensor:
    """What an operator's dials change: compression, gain, and gain by depth and side. Black stays black."""
    down, across = (coordinates(side, images.device) for side in images.shape[-2:])
    by_depth = gain ** uniform(images, -1, 1) * (uniform(images, -slope, slope) * down[:, None]).exp()
    by_side = (uniform(images, -slope, slope) * across).exp()
    compressed = images.clamp_min(1e-9).log_().mul_(gamma ** uniform(images, -1, 1)).exp_()
    return compressed.mul_(by_depth).mul_(by_side).clamp_(0, 1)


def cutout(images: Tensor, side: float | Tensor, fill: float) -> Tensor:
    """Cover one square, whose `side` is a share of the image's."""
    line = coordinates(images.shape[-1], images.device)
    rows = (line[:, None] - uniform(images, -1, 1)).abs() < side
    columns = (line - uniform(images, -1, 1)).abs() < side
    return images.masked_fill(rows & columns, fill)


def unchanged(images: Tensor, size: int) -> Tensor:
    return images if images.shape[-1] == size else F.adaptive_avg_pool2d(images, size)


def flip(images: Tensor, size: int) -> Tensor:
    images = unchanged(images, size)
    return torch.where(uniform(images, 0, 1) < 0.5, images.flip(-1), images)


def shift(images: Tensor, size: int) -> Tensor:
    return warp(images, random_affine(images, shift=0.05), size)


def strong(images: Tensor, size: int) -> Tensor:
    """Another probe position, depth and gain, and a part lost in shadow."""
    moved = warp(images, random_affine(images, degrees=20, zoom=1.3, stretch=1.15, shift=0.12), size)
    return cutout(tone(moved), uniform(images, 0.1, 0.4), fill=0)


def narrowed(images: Tensor, size: int) -> Tensor:
    """Another probe position, depth and gain, seen through a sector that cuts off part of the heart.

    Real scans often leave out a chamber, so a view must be told from what is left. The cut is the outline of the
    next image in the batch, which has had its own draws.
    """
    moved = tone(warp(images, random_affine(images, degrees=20, zoom=1.3, stretch=1.15, shift=0.12), size))
    return moved * (moved.roll(1, 0) * 50).clamp_(max=1)
