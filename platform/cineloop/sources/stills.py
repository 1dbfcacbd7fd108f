"""Stills as models see them: small, square and grey."""

import cv2
import numpy as np
from PIL import Image
from pydantic import BaseModel

STILL_SIZE = 112


class Preprocessing(BaseModel, frozen=True):
    """How files became pixels. Datasets and models store it, so that training and use cannot differ unnoticed."""

    version: int = 2
    still_size: int = STILL_SIZE


def to_still(frame: np.ndarray, size: int = STILL_SIZE) -> np.ndarray:
    """A uint8 (h, w) frame as a (size, size) still, as in TMED-2: long side scaled, bottom or right padded black."""
    height, width = frame.shape
    if height == width == size:
        return frame
    scale = size / max(height, width)
    height, width = max(1, round(height * scale)), max(1, round(width * scale))
    still = np.zeros((size, size), np.uint8)
    still[:height, :width] = np.asarray(Image.fromarray(frame).resize((width, height), Image.Resampling.BILINEAR))
    return still


def as_png(still: np.ndarray) -> bytes:
    return cv2.imencode(".png", still)[1].tobytes()
