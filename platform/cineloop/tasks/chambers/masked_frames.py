"""Frames with their masks, at a network's size.

A mask is held as its *coverage*, (structures, side, side): the share of each pixel that each structure covers.
That keeps an edge's place within a coarse pixel, and can be warped like a picture. The rest is background.
"""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Self

import cv2
import numpy as np
import torch
from torch import Tensor

from cineloop.batches.pool import to_images

# Few enough on a CPU that a layer's output stays in its cache.
PIXELS_AT_ONCE = {"cpu": 300_000, "cuda": 5_000_000}


def frames_at_once(side: int, device: torch.device) -> int:
    return max(1, PIXELS_AT_ONCE[device.type] // side**2)


def squared(picture: np.ndarray, side: int) -> np.ndarray:
    """The whole picture stretched to (side, side). Training and prediction both see frames through this."""
    shrinks = min(picture.shape) >= side
    return cv2.resize(picture, (side, side), interpolation=cv2.INTER_AREA if shrinks else cv2.INTER_LINEAR)


def with_background(coverage: Tensor) -> Tensor:
    """(batch, structures, ...) to (batch, 1 + structures, ...)."""
    return torch.cat([1 - coverage.sum(1, keepdim=True), coverage], dim=1)


@dataclass(frozen=True)
class MaskedFrames:
    pixels: Tensor  # uint8 (frames, side, side)
    coverage: Tensor  # uint8 (frames, structures, mask side, mask side), 255 for a whole pixel

    @classmethod
    def of(
        cls,
        pairs: Iterable[tuple[np.ndarray, np.ndarray]],
        structures: int,
        side: int,
        mask_side: int,
        device: torch.device,
    ) -> Self:
        """From frames and masks of any size, in which 1 is the first structure."""
        frames, masks = [], []
        for frame, mask in pairs:
            frames.append(squared(frame, side))
            masks.append([squared((mask == index + 1) * np.uint8(255), mask_side) for index in range(structures)])
        pixels = np.array(frames, np.uint8).reshape(-1, side, side)
        coverage = np.array(masks, np.uint8).reshape(-1, structures, mask_side, mask_side)
        return cls(torch.from_numpy(pixels).to(device), torch.from_numpy(coverage).to(device))

    def __len__(self) -> int:
        return len(self.pixels)

    def take(self, rows: Tensor) -> tuple[Tensor, Tensor]:
        """Images (rows, 1, side, side) and their coverage, both in 0-1."""
        return to_images(self.pixels.index_select(0, rows)), self.coverage.index_select(0, rows) / 255
