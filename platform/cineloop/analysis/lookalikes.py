"""Finding the same moment of the heartbeat among other frames. Going by looks needs no regular rhythm or outline."""

from collections.abc import Iterator

import cv2
import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

CELLS = 36  # along the LV
REACH = 4  # cells that the heart may have moved
SIDE = 2 * REACH + 1
FRAMES_AT_ONCE = 128


def find_lookalikes(
    crops: list[np.ndarray], others: list[np.ndarray], lv_length: float, count: int
) -> Iterator[np.ndarray]:
    """For each uint8 crop, (count, 3): the index of one like it in `others`, best first, and the (y, x) shift."""
    cell = max(1, round(lv_length / CELLS))
    walls = np.stack([_walls(crop, cell) for crop in others])
    padded = np.pad(walls, ((0, 0), (REACH, REACH), (REACH, REACH)))
    moved = sliding_window_view(padded, walls.shape[1:], (1, 2)).reshape(len(others) * SIDE * SIDE, -1)
    moved = moved / (np.linalg.norm(moved, axis=1, keepdims=True) + 1e-6)
    for start in range(0, len(crops), FRAMES_AT_ONCE):
        part = np.stack([_walls(crop, cell).ravel() for crop in crops[start : start + FRAMES_AT_ONCE]])
        scores = (part @ moved.T).reshape(len(part), len(others), SIDE * SIDE)
        best = np.argsort(-scores.max(axis=2), axis=1)[:, :count, None]
        shifts = (_peak(np.take_along_axis(scores, best, axis=1)) - REACH) * cell
        yield from np.concatenate([best, np.rint(shifts).astype(int)], axis=2)


def _walls(crop: np.ndarray, cell: int) -> np.ndarray:
    """Small, without bubbles (the median) and without haze or gain (the wide blur)."""
    small = cv2.resize(crop, None, fx=1 / cell, fy=1 / cell, interpolation=cv2.INTER_AREA)
    small = cv2.medianBlur(small, 3).astype(np.float32)
    return small - cv2.blur(small, (9, 9))


def _peak(scores: np.ndarray) -> np.ndarray:
    """From (..., SIDE * SIDE) scores to the (y, x) of their peak, between cells."""
    rise = np.maximum(scores - 0.85 * scores.max(axis=-1, keepdims=True), 0) + 1e-9
    return rise @ np.indices((SIDE, SIDE)).reshape(2, -1).T / rise.sum(axis=-1, keepdims=True)
