"""What every format hands over: whole screens, 8 bits deep, and what the file says about them."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from datetime import date

import cv2
import numpy as np

from cineloop.sources.skipped import Reason, Skipped, check_size

Frames = Callable[[], Iterator[np.ndarray]]


@dataclass(slots=True)
class Recording:
    """`screens()` streams uint8 (h, w) or RGB (h, w, 3) frames from the start, decoding each as it is asked for."""

    screens: Frames
    frame_count: int = 1
    fps: float | None = None
    spacing_mm: tuple[float, float] | None = None
    pixel_aspect: float = 1  # width over height
    may_be_transposed: bool = False  # the format's writers disagree on which axis comes first
    patient_id: str | None = None
    study_id: str | None = None
    instance_id: str | None = None
    issuer: str | None = None
    accession: str | None = None
    study_date: date | None = None
    tagged_as: Reason | None = None  # Doppler, M-mode or several panes, by the file's own word
    lumas: Frames | None = None  # the same frames in grey, where the format stores brightness apart from colour

    def greys(self) -> Iterator[np.ndarray]:
        return self.lumas() if self.lumas else (to_grey(screen) for screen in self.screens())


def is_square(pixel_aspect: float) -> bool:
    """Encoders that round a size to an even number leave ratios such as 409:408. Past 8:1 it is no pixel's shape."""
    return not 1.02 < max(pixel_aspect, 1 / pixel_aspect) <= 8


def to_grey(screen: np.ndarray) -> np.ndarray:
    return screen if screen.ndim == 2 else cv2.cvtColor(screen, cv2.COLOR_RGB2GRAY)


def to_bytes(frames: Iterator[np.ndarray]) -> Iterator[np.ndarray]:
    """Frames of any number type as uint8. The first that shows anything sets one scale for all of them."""
    scale = None
    for frame in frames:
        if frame.dtype.itemsize == 1:
            yield frame.astype(np.uint8, copy=False) * np.uint8(255) if frame.dtype == bool else frame.view(np.uint8)
            continue
        values = frame.astype(np.float32)
        if frame.dtype.kind == "f":
            values[~np.isfinite(values)] = 0
        if scale is None and values.any():
            scale = _black_and_gain(values)
        black, gain = scale or (0.0, 1.0)
        if (black, gain) != (0, 1):
            values = (values - black) * gain
        if frame.dtype.kind == "f" and gain >= 1:
            values += 0.5  # fractions are rounded; surplus bits are dropped
        yield values.clip(0, 255, out=values).astype(np.uint8)


def _black_and_gain(values: np.ndarray) -> tuple[float, float]:
    """Types say little of the range used: 0-255 is often stored as float or int16, and 12 bits in 16."""
    low, high = float(values.min()), float(values.max())
    if low < -0.1 * high or high > 65535:
        return low, 255 / (high - low or 1)
    if high <= 1:
        return 0, 255
    if high < 300:  # resampling overshoots 255 a little
        return 0, 1
    bits = next(bits for bits in (10, 12, 16) if high < 2**bits)
    return 0, 2.0 ** (8 - bits)


def from_array(pixels: np.ndarray) -> Recording:
    """A recording of (h, w), (h, w, 3), (t, h, w) or (t, h, w, 3) numbers."""
    in_colour = pixels.ndim > 2 and pixels.shape[-1] == 3
    clip = pixels[np.newaxis] if pixels.ndim - in_colour == 2 else pixels
    if clip.ndim - in_colour != 3 or clip.dtype.kind not in "buif":
        raise Skipped(
            Reason.NOT_AN_IMAGE,
            f"The array is {pixels.dtype.name} {pixels.shape}. Pass numbers as (h, w), (h, w, 3), (t, h, w) or "
            "(t, h, w, 3).",
        )
    check_size(clip.shape[1], clip.shape[2], len(clip))
    return Recording(lambda: to_bytes(np.ascontiguousarray(frame) for frame in clip), len(clip))
