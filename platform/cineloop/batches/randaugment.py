"""The strong view of TMED-2's FixMatch: two of fourteen operations an image, then a cutout."""

import math

import torch
from torch import Tensor
from torch.nn import functional as F

from cineloop.batches.augment import cutout, unchanged, uniform, warp

# Colour does nothing to a grey image, but keeps its chance of being drawn.
OPERATIONS = (
    *("brightness", "contrast", "sharpness", "colour", "posterize", "solarize", "autocontrast", "equalize"),
    *("rotate", "shear_x", "shear_y", "translate_x", "translate_y", "identity"),
)
CUTOUT_SIDE = 16 / 112
GREY = 0.5


def randaugment(images: Tensor, size: int) -> Tensor:
    for _ in range(2):
        operation = uniform(images, 0, len(OPERATIONS)).long()
        operation = operation.masked_fill(uniform(images, 0, 1) < 0.5, OPERATIONS.index("identity"))
        sign = torch.where(uniform(images, 0, 1) < 0.5, -1.0, 1.0)
        images = apply_operations(images, operation, uniform(images, 1, 10).floor() / 10, sign)
    return unchanged(cutout(images, CUTOUT_SIDE, GREY), size)


def apply_operations(images: Tensor, operation: Tensor, level: Tensor, sign: Tensor) -> Tensor:
    """Each image's own operation (an index), level (0.1-0.9) and sign, all (batch, 1, 1, 1).

    Every image passes through every stage, which is the identity unless it was drawn.
    """

    def when(name: str, value: Tensor, otherwise: Tensor | float) -> Tensor:
        return torch.where(operation == OPERATIONS.index(name), value, otherwise)

    pixels = (images * 255).round_().long().flatten(1)
    counts = torch.zeros(len(images), 256, device=images.device).scatter_add_(
        1, pixels, torch.ones_like(images).flatten(1)
    )
    counts = counts.view(-1, 1, 1, 256)
    grey = torch.arange(256.0, device=images.device).expand_as(counts)
    factor = 0.05 + 0.9 * level
    mean = ((counts * grey).sum(-1, keepdim=True) / pixels.shape[1]).round()
    darkest, brightest = (end.view_as(level).float() for end in pixels.aminmax(dim=1))
    quantum = 2 ** (4 - (level * 4).floor())

    table = when("brightness", grey * factor, grey)
    table = when("contrast", mean + (grey - mean) * factor, table)
    table = when("posterize", (grey / quantum).floor() * quantum, table)
    table = when("solarize", torch.where(grey < 256 - (level * 256).floor(), grey, 255 - grey), table)
    stretched = (grey - darkest) * 255 / (brightest - darkest).clamp_min(1)
    table = when("autocontrast", torch.where(brightest > darkest, stretched, grey), table)
    table = when("equalize", _equalized(counts, grey, brightest), table)
    images = (table.flatten(1).clamp(0, 255) / 255).gather(1, pixels).view_as(images)

    smooth = (F.avg_pool2d(images, 3, 1, 1) * 9 + images * 4) / 13
    images = torch.lerp(smooth, images, when("sharpness", factor, 1.0))

    angle, slide = when("rotate", sign * level * math.radians(30), 0.0), sign * level * 0.3
    top = [angle.cos(), when("shear_x", slide, -angle.sin()), when("translate_x", 2 * slide, 0.0)]
    bottom = [when("shear_y", slide, angle.sin()), angle.cos(), when("translate_y", 2 * slide, 0.0)]
    return warp(images, torch.cat([*top, *bottom], dim=1).view(-1, 2, 3), images.shape[-1], mode="nearest")


def _equalized(counts: Tensor, grey: Tensor, brightest: Tensor) -> Tensor:
    """A look-up table that flattens the histogram, by Pillow's rule."""
    step = ((counts.sum(-1, keepdim=True) - counts.gather(-1, brightest.long())) / 255).floor()
    darker = counts.cumsum(-1) - counts
    return torch.where(step > 0, ((darker + (step / 2).floor()) / step.clamp_min(1)).floor(), grey)
