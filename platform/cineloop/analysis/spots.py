"""Bright spots in the LV, at the video's own resolution, each with the evidence for its being a bubble.

Sizes are in lengths of the LV, so that no pixel spacing is needed.
"""

from collections.abc import Sequence

import cv2
import numpy as np

from cineloop.analysis.chamber_track import ChamberTrack
from cineloop.analysis.lookalikes import find_lookalikes

SPOT = np.dtype(
    [
        ("frame", np.int32),
        ("x", np.int16),
        ("y", np.int16),
        ("height", np.float32),  # above its surroundings, as a share of the way to white
        ("before", np.float32),  # the greatest height at this place and phase before contrast
        ("nearby", np.float32),  # the same, over more places and phases
        ("depth", np.float32),  # inside the LV's outline; negative outside
    ]
)
SPOT_SIZE = 0.007
LEAST_HEIGHT = 0.05
LEAST_DEPTH = -0.04
MARGIN = 0.15  # around the LV, to take in its walls
REFERENCE_BEATS = 4
# How far around a spot each comparison looks, and in what share of the frames before contrast, the most alike first.
BEFORE, NEARBY = (0.015, 0.15), (0.045, 0.4)
CLUTTER_LEVELS = 16
CLUTTER_SPACING, CLUTTER_DEPTH = 0.05, 0.03


def find_spots(
    frames: Sequence[np.ndarray], track: ChamberTrack, onset: int, white: float
) -> tuple[np.ndarray, np.ndarray]:
    """SPOT rows from frame `onset` on, and the clutter. The frames before `onset` hold no contrast.

    The clutter is (frames, CLUTTER_LEVELS): even quantiles of `before` over the whole LV, whether or not it has spots.
    """
    zoom = np.array(frames[0].shape) / track.masks.shape[1:]
    length = track.lv_shape[2] * zoom.mean()
    inside = np.argwhere(track.lv_presence > 0.02)
    top, left = np.maximum(inside.min(axis=0) * zoom - MARGIN * length, 0).astype(int)
    bottom, right = ((inside.max(axis=0) + 1) * zoom + MARGIN * length).astype(int)
    clear = [frame[top:bottom, left:right] for frame in frames[max(0, onset - REFERENCE_BEATS * track.beat) : onset]]
    crops = [frame[top:bottom, left:right] for frame in frames[onset:]]

    sigma = max(0.6, SPOT_SIZE * length)
    clear_heights = [_heights(crop, sigma, white) for crop in clear]
    before, nearby = (_Comparison(clear_heights, reach * length, share) for reach, share in (BEFORE, NEARBY))
    step = max(1, round(CLUTTER_SPACING * length))
    grid = np.indices(clear[0].shape)[:, ::step, ::step].reshape(2, -1)
    levels = (np.arange(CLUTTER_LEVELS) + 0.5) / CLUTTER_LEVELS
    window = np.ones((2 * round(sigma) + 1,) * 2, np.uint8)

    def deeper_than(least: float, places: np.ndarray, depths: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        depth = depths[((places[0] + top) / zoom[0]).astype(int), ((places[1] + left) / zoom[1]).astype(int)]
        return places[:, depth > least], depth[depth > least]

    found, clutter = [], np.zeros((len(frames), CLUTTER_LEVELS), np.float32)
    for frame, (crop, alike) in enumerate(
        zip(crops, find_lookalikes(crops, clear, length, nearby.count), strict=True), onset
    ):
        height, depths = _heights(crop, sigma, white), track.lv_depth(frame)
        peaks = np.flatnonzero((height == cv2.dilate(height, window)) & (height > LEAST_HEIGHT))
        places, depth = deeper_than(LEAST_DEPTH, np.array(np.divmod(peaks, crop.shape[1])), depths)
        spots = np.empty(len(depth), SPOT)
        spots["frame"], spots["y"], spots["x"] = frame, places[0] + top, places[1] + left
        spots["height"], spots["depth"] = height[*places], depth
        spots["before"], spots["nearby"] = before.at(places, alike), nearby.at(places, alike)
        found.append(spots)
        if len(everywhere := np.sort(before.at(deeper_than(CLUTTER_DEPTH, grid, depths)[0], alike))):
            clutter[frame] = everywhere[(levels * len(everywhere)).astype(int)]
    return np.concatenate(found), clutter


class _Comparison:
    """The greatest height within `reach` pixels of a place, in a `share` of the frames before contrast."""

    def __init__(self, heights: list[np.ndarray], reach: float, share: float) -> None:
        window = np.ones((2 * round(reach) + 1,) * 2, np.uint8)
        self.greatest = np.stack([cv2.dilate(height, window) for height in heights])
        self.count = max(1, round(share * len(heights)))

    def at(self, places: np.ndarray, alike: np.ndarray) -> np.ndarray:
        """For (2, n) places as (y, x), and one frame's lookalikes."""
        index, down, across = alike[: self.count].T[..., None]
        where = np.ravel_multi_index((index, places[0] + down, places[1] + across), self.greatest.shape, mode="clip")
        return self.greatest.take(where).max(axis=0)


def _heights(crop: np.ndarray, sigma: float, white: float) -> np.ndarray:
    """A difference of Gaussians, as a share of the grey levels left to rise into."""
    fine = cv2.GaussianBlur(crop.astype(np.float32), (2 * round(2.5 * sigma) + 1,) * 2, sigma)
    around = cv2.GaussianBlur(fine, (2 * round(7 * sigma) + 1,) * 2, 3 * sigma)
    return (fine - around) / np.maximum(white - around, np.float32(white / 2))
