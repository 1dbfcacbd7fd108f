"""Images kept on the device as uint8, and drawn from there with no per-image Python."""

from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor

PASSES = 4  # of a pool that does not fit, so that no part of it is seen only early or only late


def to_images(pixels: Tensor) -> Tensor:
    """uint8 (batch, height, width) to float (batch, 1, height, width) in 0-1."""
    return pixels.unsqueeze(1).float().div_(255)


class Pool:
    """`count` images, of which at most `capacity` are on the device at a time. `read` gives a run of them."""

    def __init__(self, read: Callable[[slice], np.ndarray], count: int, capacity: int, device: torch.device) -> None:
        self._read, self._count = read, count
        self._windows = -(-count // capacity)
        self._window_size = -(-count // self._windows)
        self._window = 0
        self.pixels = self._load(0).to(device)

    def advance(self, step: int, steps: int) -> None:
        """Hold the window that belongs to this step. In place, because a CUDA graph holds the address."""
        passes = max(1, min(PASSES, steps // self._windows))
        window = step * self._windows * passes // steps % self._windows
        if window != self._window:
            self._window = window
            self.pixels.copy_(self._load(window))

    def draw(self, count: int) -> Tensor:
        rows = torch.randint(len(self.pixels), (count,), device=self.pixels.device)
        return to_images(self.pixels.index_select(0, rows))

    def _load(self, window: int) -> Tensor:
        start = min(window * self._window_size, self._count - self._window_size)
        return torch.from_numpy(self._read(slice(start, start + self._window_size)))
