"""From a video and a segmenter to the measurement that is graded."""

from collections.abc import Iterable, Sequence
from typing import Protocol

import cv2
import numpy as np

from cineloop.analysis.chamber_track import ChamberTrack
from cineloop.analysis.cycles import beat_length
from cineloop.analysis.measurement import Measurement, measure
from cineloop.labels import Structure

THUMBNAIL_SIDE = 128  # pixels, roughly
MASKS_A_BEAT = 10
LONGEST_STRIDE = 8
FRAMES_AT_ONCE = 256


class Segmenter(Protocol):
    @property
    def classes(self) -> Sequence[Structure]: ...

    def segment(self, frames: np.ndarray) -> np.ndarray:
        """(t, height, width) uint8 frames to masks of the whole frame, at any size. Value 1 is the first class."""


def measure_video(frames: Iterable[np.ndarray], segmenter: Segmenter, *, every_frame: bool = False) -> Measurement:
    """`frames` are (height, width) uint8. With `every_frame`, all are segmented, as the paper does."""
    frames = list(frames)
    return measure(frames, follow_chambers(frames, segmenter, every_frame=every_frame))


def follow_chambers(frames: Sequence[np.ndarray], segmenter: Segmenter, *, every_frame: bool = False) -> ChamberTrack:
    """Walls move smoothly, so about ten masks a beat follow them; only bubbles need every frame."""
    thumbnails = _shrink(frames, THUMBNAIL_SIDE)
    beat = beat_length(_shrink(thumbnails, 32)) or len(frames)
    stride = 1 if every_frame else min(max(1, round(beat / MASKS_A_BEAT)), LONGEST_STRIDE)
    segmented = np.arange(0, len(frames), stride)
    masks = [
        cv2.resize(mask, thumbnails.shape[:0:-1], interpolation=cv2.INTER_NEAREST_EXACT)
        for part in np.array_split(segmented, -(-len(segmented) // FRAMES_AT_ONCE))
        for mask in segmenter.segment(np.stack([frames[index] for index in part]))
    ]
    return ChamberTrack(tuple(map(Structure, segmenter.classes)), thumbnails, segmented, np.stack(masks), beat)


def _shrink(frames: Sequence[np.ndarray] | np.ndarray, side: int) -> np.ndarray:
    """By a whole factor, which is OpenCV's fast path."""
    factor = max(1, min(round(max(frames[0].shape) / side), *frames[0].shape))
    height, width = (size // factor for size in frames[0].shape)
    return np.stack(
        [
            cv2.resize(frame[: height * factor, : width * factor], (width, height), interpolation=cv2.INTER_AREA)
            for frame in frames
        ]
    )
