"""The frames that stand for a cine, for ingest and predict alike."""

from contextlib import suppress
from typing import NamedTuple

import numpy as np

from cineloop.sources.scan import Scan, Skipped
from cineloop.sources.stills import to_still

CLIP_FRAMES = 16
CLIP_SECONDS = 1.2  # a whole beat, down to 50 a minute
USUAL_FPS = 30


class Clip(NamedTuple):
    stills: np.ndarray  # uint8 (up to CLIP_FRAMES, 112, 112); the first is the scan's still
    numbers: list[int]  # their places among the scan's frames


def clip_of(scan: Scan) -> Clip:
    """Frames spread evenly over the first CLIP_SECONDS, or over all of a shorter cine. Later ones are not decoded."""
    first = scan.first_index
    steps = max(CLIP_FRAMES - 1, round(CLIP_SECONDS * (scan.fps or USUAL_FPS)))
    last = min(first + steps, scan.frame_count - 1)
    numbers = np.unique(np.linspace(first, last, CLIP_FRAMES).round().astype(int)).tolist()
    stills = [to_still(scan.first_frame)]
    with suppress(Skipped):  # a cine that breaks off gives the frames before the break
        for frame in scan.frames(numbers[1:]) if last > first else ():
            stills.append(to_still(frame))
    return Clip(np.stack(stills), numbers[: len(stills)])
