"""Which frame each frame is compared with: a later one of its cine, or the likest still of its study."""

import cv2
import numpy as np

GAPS, STARTS = (1, 2, 4, 8), 4  # in a clip's frames: from a valve's flick to half a beat
UNORDERED, ALONE = 0.0, -1.0  # in place of the seconds between two frames: two stills, and a frame with no partner
HERTZ, RHYTHM_GAIN = (0.8, 1.5, 2.2), 6
LEAST_LIKENESS = 0.2
NEAR_FIELD = 0.3  # of the height: the chest wall, which hardly moves
MOST_STILLS = 256  # matched at once


def cine_pairs(length: int) -> np.ndarray:
    """Places (pairs, 2) in a clip of two or more frames, the earlier first."""
    starts = {gap: np.unique(np.linspace(0, length - 1 - gap, STARTS).round()) for gap in GAPS if gap < length}
    return np.array([(start, start + gap) for gap, some in starts.items() for start in some], int)


def rhythm(clip: np.ndarray, seconds: np.ndarray) -> np.ndarray:
    """How strongly each part of a clip pulses at each of HERTZ, as uint8 pictures (frequencies, height, width).

    Two frames say little of a rate or of a wall's whole excursion, since the phase of either is unknown.
    """
    frames = np.stack([cv2.blur(frame, (3, 3)) for frame in clip]).astype(np.float32)
    turns = 2 * np.pi * np.outer(HERTZ, seconds).astype(np.float32)
    parts = (np.tensordot(wave, frames - frames.mean(0), 1) for wave in (np.cos(turns), np.sin(turns)))
    return (np.hypot(*parts) * RHYTHM_GAIN / len(clip)).clip(max=255).astype(np.uint8)


def extremes(clip: np.ndarray) -> np.ndarray:
    """Places (2, 2) of a clip's two least alike frames, in both orders. Of a beat, those are its two ends."""
    frames = clip.reshape(len(clip), -1).astype(float)
    products = frames @ frames.T
    distances = products.diagonal() + products.diagonal()[:, None] - 2 * products
    first, second = np.unravel_index(distances.argmax(), distances.shape)
    return np.array([[first, second], [second, first]])


def partners(stills: np.ndarray) -> np.ndarray:
    """For each of a study's uint8 stills the place of its partner, or its own if none is like it, in any order.

    Frames of one recording share fine detail: the sector's edge, the near field and whatever lies still. Matching all
    at once is right more often than taking each one's likest.
    """
    from scipy.optimize import linear_sum_assignment

    order = np.array(sorted(range(len(stills)), key=lambda place: stills[place].tobytes()), int)
    found = np.arange(len(stills))
    for start in range(0, len(stills), MOST_STILLS):
        some = order[start : start + MOST_STILLS]
        detail = np.stack([still - cv2.blur(still, (3, 3)) for still in stills[some].astype(np.float32)])
        near_field = detail[:, : round(NEAR_FIELD * detail.shape[1])]
        likeness = ((_cosines(detail) + _cosines(near_field)) / 2).round(4)  # so that no tie turns on the last digit
        np.fill_diagonal(likeness, LEAST_LIKENESS)
        found[some] = some[linear_sum_assignment(likeness, maximize=True)[1]]
    return found


def _cosines(pictures: np.ndarray) -> np.ndarray:
    rows = pictures.reshape(len(pictures), -1)
    rows = rows / (np.linalg.norm(rows, axis=1, keepdims=True) + 1e-6)
    return rows @ rows.T
