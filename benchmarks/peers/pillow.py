"""FixMatch's batches as most code makes them: Pillow, an image at a time, in loader processes."""

import random
from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np
import torch
from PIL import Image, ImageEnhance, ImageOps
from torch import Tensor
from torch.utils.data import IterableDataset

View = Callable[[Image.Image], Image.Image]


def _enhancing(kind: type) -> Callable[[Image.Image, float], Image.Image]:
    return lambda picture, level: kind(picture).enhance(0.05 + 0.9 * abs(level))


def _moved(picture: Image.Image, *matrix: float) -> Image.Image:
    return picture.transform(picture.size, Image.Transform.AFFINE, matrix)


OPERATIONS = [
    *map(_enhancing, (ImageEnhance.Brightness, ImageEnhance.Contrast, ImageEnhance.Sharpness, ImageEnhance.Color)),
    lambda picture, level: ImageOps.posterize(picture, 4 + int(4 * abs(level))),
    lambda picture, level: ImageOps.solarize(picture, 256 - int(256 * abs(level))),
    lambda picture, level: picture.rotate(30 * level),
    lambda picture, level: _moved(picture, 1, 0.3 * level, 0, 0, 1, 0),
    lambda picture, level: _moved(picture, 1, 0, 0, 0.3 * level, 1, 0),
    lambda picture, level: _moved(picture, 1, 0, 0.3 * level * picture.width, 0, 1, 0),
    lambda picture, level: _moved(picture, 1, 0, 0, 0, 1, 0.3 * level * picture.height),
    lambda picture, level: ImageOps.autocontrast(picture),
    lambda picture, level: ImageOps.equalize(picture),
    lambda picture, level: picture,
]


def operated(picture: Image.Image, count: int) -> Image.Image:
    """RandAugment."""
    for operation in random.choices(OPERATIONS, k=count):
        picture = operation(picture, random.choice((-1, 1)) * random.randint(1, 9) / 10)
    return picture


def cut_out(picture: Image.Image, side: int) -> Image.Image:
    left, top = (random.randrange(length) - side // 2 for length in picture.size)
    picture.paste("grey", (left, top, left + side, top + side))
    return picture


@dataclass
class PillowBatches(IterableDataset):
    """Labelled, weak and strong images in one uint8 (batch, channels, side, side) tensor, and the labels.

    The first of `pictures` are those that have `labels`.
    """

    pictures: list[Image.Image]
    labels: np.ndarray
    labelled: int
    unlabelled: int
    of_labelled: View
    weak: View
    strong: View

    def __iter__(self) -> Iterator[tuple[Tensor, Tensor]]:
        while True:
            rows = random.choices(range(len(self.labels)), k=self.labelled)
            others = random.choices(self.pictures, k=self.unlabelled)
            views = [self.of_labelled(self.pictures[row]) for row in rows]
            views += [*map(self.weak, others), *map(self.strong, others)]
            images = torch.from_numpy(np.stack([np.atleast_3d(view) for view in views]))
            yield images.permute(0, 3, 1, 2).contiguous(), torch.from_numpy(self.labels[rows])
