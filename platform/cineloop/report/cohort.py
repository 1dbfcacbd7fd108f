"""Pictures for the page that `inspect` writes."""

from collections.abc import Sequence
from itertools import cycle
from typing import NamedTuple

import numpy as np
from PIL import Image, ImageColor

COLOURS = ("#e69f00", "#56b4e9", "#009e73", "#cc79a7", "#f0e442", "#d55e00")
LONG_SIDE = 200


class Picture(NamedTuple):
    uri: str
    caption: str


def legend(mask_classes: Sequence[str]) -> list[tuple[str, str]]:
    return list(zip(mask_classes, cycle(COLOURS)))


def outlined(frame: np.ndarray, mask: np.ndarray) -> np.ndarray:
    """A uint8 (h, w) frame as a small RGB picture, with the inner edge of each mask value in its colour."""
    scale = LONG_SIDE / max(frame.shape)
    size = max(1, round(frame.shape[1] * scale)), max(1, round(frame.shape[0] * scale))
    picture = np.array(Image.fromarray(frame).resize(size, Image.Resampling.BILINEAR).convert("RGB"))
    small = np.asarray(Image.fromarray(mask).resize(size, Image.Resampling.NEAREST))
    neighbours = [np.roll(small, step, axis) for step in (-2, 2) for axis in (0, 1)]
    edge = (small > 0) & (small != neighbours).any(axis=0)
    picture[edge] = np.array([ImageColor.getrgb(colour) for colour in COLOURS])[(small[edge] - 1) % len(COLOURS)]
    return picture
