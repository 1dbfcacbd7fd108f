"""Bright spots in the LV, at the video's own resolution, each with the evidence for its being a bubble.

Sizes are in lengths of the LV, so that no pixel spacing is needed.
"""

from collections.abc import Sequence

import cv2
import numpy as np

from cineloop.analysis.chamber_track import ChamberTrack
from cineloop.analysis.lookalikes import Lookalikes
from cineloop.parallel import map_in_threads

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
FRAMES_AT_ONCE = 128
CLUTTER_SPACING, CLUTTER_DEPTH = 0.05, 0.03


def find_spots(
    frames: Sequence[np.ndarray], track: ChamberTrack, onset: int, white: float
) -> tuple[np.ndarray, np.ndarray]:
    """SPOT rows from frame `onset` on, and the clutter. The frames before `onset` hold no contrast.

    The clutter is (frames, CLUTTER_LEVELS): even quantiles of `before` over the whole LV, whether or not it has spots.
    """
    search = _Search(frames, track, onset, white)
    parts = [range(len(frames))[start : start + FRAMES_AT_ONCE] for start in range(onset, len(frames), FRAMES_AT_ONCE)]
    spots, clutter = zip(*(found for part in parts for found in search.in_frames(part)), strict=True)
    return np.concatenate(spots), np.pad(clutter, ((onset, 0), (0, 0)))


class _Search:
    """Works on a box around the LV. Places are (2, n) arrays of (y, x) in that box."""

    def __init__(self, frames: Sequence[np.ndarray], track: ChamberTrack, onset: int, white: float) -> None:
        self.track, self.white = track, white
        self.zoom = (np.array(frames[0].shape) / track.masks.shape[1:])[:, None]
        length = track.lv_shape[2] * self.zoom.mean()
        inside = np.array(np.nonzero(track.lv_presence > 0.02))
        self.corner = np.maximum(inside.min(axis=1, keepdims=True) * self.zoom - MARGIN * length, 0).astype(int)
        far_corner = ((inside.max(axis=1, keepdims=True) + 1) * self.zoom + MARGIN * length).astype(int)
        box = tuple(map(slice, self.corner.flat, far_corner.flat))
        self.crops = [frame[box] for frame in frames]

        self.sigma = max(0.6, SPOT_SIZE * length)
        clear = self.crops[max(0, onset - REFERENCE_BEATS * track.beat) : onset]
        heights = map_in_threads(self._heights, clear)
        self.before, self.nearby = (_Comparison(heights, reach * length, share) for reach, share in (BEFORE, NEARBY))
        self.lookalikes = Lookalikes(clear, length)
        step = max(1, round(CLUTTER_SPACING * length))
        self.grid = np.indices(clear[0].shape)[:, ::step, ::step].reshape(2, -1)

    def in_frames(self, frames: range) -> list[tuple[np.ndarray, np.ndarray]]:
        lookalikes = self.lookalikes.of([self.crops[frame] for frame in frames], self.nearby.count)

        def in_frame(frame: int) -> tuple[np.ndarray, np.ndarray]:
            depths, alike = self.track.lv_depth(frame), lookalikes[frame - frames.start]
            return self._spots(frame, depths, alike), self._clutter(depths, alike)

        return map_in_threads(in_frame, frames)

    def _spots(self, frame: int, depths: np.ndarray, alike: np.ndarray) -> np.ndarray:
        height = self._heights(self.crops[frame])
        greatest = cv2.dilate(height, np.ones((2 * round(self.sigma) + 1,) * 2, np.uint8))
        peaks = np.flatnonzero((height == greatest) & (height > LEAST_HEIGHT))
        places, depth = self._deeper_than(LEAST_DEPTH, np.array(np.divmod(peaks, height.shape[1])), depths)
        spots = np.empty(len(depth), SPOT)
        spots["y"], spots["x"] = places + self.corner
        spots["frame"], spots["height"], spots["depth"] = frame, height[*places], depth
        spots["before"], spots["nearby"] = self.before.at(places, alike), self.nearby.at(places, alike)
        return spots

    def _clutter(self, depths: np.ndarray, alike: np.ndarray) -> np.ndarray:
        heights = np.sort(self.before.at(self._deeper_than(CLUTTER_DEPTH, self.grid, depths)[0], alike))
        if not len(heights):
            return np.zeros(CLUTTER_LEVELS, np.float32)
        return heights[((np.arange(CLUTTER_LEVELS) + 0.5) / CLUTTER_LEVELS * len(heights)).astype(int)]

    def _deeper_than(self, least: float, places: np.ndarray, depths: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        depth = depths[*((places + self.corner) / self.zoom).astype(int)]
        return places[:, depth > least], depth[depth > least]

    def _heights(self, crop: np.ndarray) -> np.ndarray:
        """A difference of Gaussians, as a share of the grey levels left to rise into."""
        fine = cv2.GaussianBlur(crop.astype(np.float32), (2 * round(2.5 * self.sigma) + 1,) * 2, self.sigma)
        around = cv2.GaussianBlur(fine, (2 * round(7 * self.sigma) + 1,) * 2, 3 * self.sigma)
        return (fine - around) / np.maximum(self.white - around, np.float32(self.white / 2))


class _Comparison:
    """The greatest height within `reach` pixels of a place, in a `share` of the frames before contrast."""

    def __init__(self, heights: list[np.ndarray], reach: float, share: float) -> None:
        window = np.ones((2 * round(reach) + 1,) * 2, np.uint8)
        self.greatest = np.stack(map_in_threads(lambda height: cv2.dilate(height, window), heights))
        self.count = max(1, round(share * len(heights)))

    def at(self, places: np.ndarray, alike: np.ndarray) -> np.ndarray:
        """For (2, n) places as (y, x), and one frame's lookalikes."""
        index, down, across = alike[: self.count].T[..., None]
        where = np.ravel_multi_index((index, places[0] + down, places[1] + across), self.greatest.shape, mode="clip")
        return self.greatest.take(where).max(axis=0)
