"""Masks drawn over their frames."""

from collections.abc import Sequence

import cv2
import numpy as np
from PIL.ImageColor import getrgb

from cineloop.labels import Structure

COLOURS: dict[str, str] = {
    Structure.LV: "#e4572e",
    Structure.MYO: "#7bc96f",
    Structure.LA: "#f0a35e",
    Structure.RA: "#3a86d4",
    Structure.RV: "#6cc3d5",
}
UNNAMED = "#c58af9"


def colour_of(structure: str) -> str:
    return COLOURS.get(structure, UNNAMED)


def outlined(frame: np.ndarray, mask: np.ndarray, classes: Sequence[str], height: int) -> np.ndarray:
    """RGB uint8 of that height and an even width, as H.264 needs. `mask` covers the whole frame, at any size."""
    size = 2 * max(1, round(frame.shape[1] * height / len(frame) / 2)), height
    picture = cv2.cvtColor(cv2.resize(frame, size), cv2.COLOR_GRAY2RGB)
    for value, name in reversed(list(enumerate(classes, 1))):  # the first on top
        found = cv2.findContours((mask == value).view(np.uint8), cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_TC89_KCOS)[0]
        lines = [((line + 0.5) * np.divide(size, mask.shape[::-1])).astype(np.int32) for line in found]
        cv2.polylines(picture, lines, True, getrgb(colour_of(name)), 1, cv2.LINE_AA)
    return picture
