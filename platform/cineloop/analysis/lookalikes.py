"""Finding the same moment of the heartbeat among other frames. Going by looks needs no regular rhythm or outline."""

import cv2
import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

CELLS = 36  # along the LV
REACH = 4  # cells that the heart may have moved
SIDE = 2 * REACH + 1


class Lookalikes:
    """Holds uint8 crops of the LV, at every shift, to match other crops of the same place against."""

    def __init__(self, crops: list[np.ndarray], lv_length: float) -> None:
        self.cell = max(1, round(lv_length / CELLS))
        walls = np.stack([_walls(crop, self.cell) for crop in crops])
        padded = np.pad(walls, ((0, 0), (REACH, REACH), (REACH, REACH)))
        moved = sliding_window_view(padded, walls.shape[1:], (1, 2)).reshape(len(crops) * SIDE * SIDE, -1)
        self.moved, self.lengths = moved, np.sqrt(np.einsum("ij,ij->i", moved, moved)) + 1e-6

    def of(self, crops: list[np.ndarray], count: int) -> np.ndarray:
        """(crops, count, 3), the most alike first: the index of a held crop, and the (y, x) shift onto it."""
        walls = np.stack([_walls(crop, self.cell).ravel() for crop in crops])
        scores = (walls @ self.moved.T / self.lengths).reshape(len(crops), -1, SIDE * SIDE)
        best = np.argsort(-scores.max(axis=2), axis=1)[:, :count, None]
        shifts = (_peak(np.take_along_axis(scores, best, axis=1)) - REACH) * self.cell
        return np.concatenate([best, np.rint(shifts).astype(int)], axis=2)


def _walls(crop: np.ndarray, cell: int) -> np.ndarray:
    """Small, without bubbles (the median) and without haze or gain (the wide blur)."""
    small = cv2.resize(crop, None, fx=1 / cell, fy=1 / cell, interpolation=cv2.INTER_AREA)
    small = cv2.medianBlur(small, 3).astype(np.float32)
    edges = small - cv2.blur(small, (9, 9))
    return edges / np.sqrt(np.abs(edges) + 1)  # so that the strong edge of a new cloud does not outweigh the rest


def _peak(scores: np.ndarray) -> np.ndarray:
    """From (..., SIDE * SIDE) scores to the (y, x) of their peak, between cells."""
    rise = np.maximum(scores - 0.85 * scores.max(axis=-1, keepdims=True), 0) + 1e-9
    return rise @ np.indices((SIDE, SIDE)).reshape(2, -1).T / rise.sum(axis=-1, keepdims=True)
