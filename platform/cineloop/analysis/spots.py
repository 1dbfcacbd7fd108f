"""Bright spots in the LV, at the video's own resolution, each with the evidence for its being a bubble.

A bubble is free and brief. Tissue is attached, lasts, and comes back with the next beat. Sizes are in lengths of the
LV, so that no pixel spacing is needed. Heights are shares of the way to white.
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
        ("free", np.float32),  # its height above the brightest point of a ring around it
        ("height", np.float32),  # above three quarters of that ring, which leaves room for a neighbour
        ("before", np.float32),  # the greatest height at this place and phase before contrast
        ("lasting", np.float32),  # the usual height at this place just earlier and just later
        ("returning", np.float32),  # the greatest height at this place a beat earlier or later
        ("depth", np.float32),  # inside the LV's outline; negative outside
    ]
)
SPOT_SIZE, LEAST_PIXELS = 0.007, 0.6  # the standard deviation of a spot
LEAST_HEIGHT = 0.05
LEAST_DEPTH = -0.04
MARGIN = 0.15  # around the LV, to take in its walls
REFERENCE_BEATS = 4
SAME_PLACE = 0.015
ALIKE_SHARE = 0.15  # of the frames before contrast, the most alike first
MOMENTS = np.array([-0.14, -0.07, 0.07, 0.14])  # beats
NEXT_BEATS = np.array([-1.07, -1, -0.93, 0.93, 1, 1.07])
_AROUND = np.linspace(0, 2 * np.pi, 16, endpoint=False)
RING = np.array([3 * np.sin(_AROUND), 4.2 * np.cos(_AROUND)])  # (y, x) in spot sizes: a beam is wider than its pulse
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


def spot_size(frames: Sequence[np.ndarray], track: ChamberTrack) -> float:
    """Greater than SPOT_SIZE where the pixels are too coarse for that."""
    return max(SPOT_SIZE, LEAST_PIXELS / _lv_length(frames, track))


def _lv_length(frames: Sequence[np.ndarray], track: ChamberTrack) -> float:
    """In the video's own pixels."""
    return float(track.lv_shape[2] * np.mean(np.divide(frames[0].shape, track.masks.shape[1:])))


class _Search:
    """Works on a box around the LV. Places are (2, n) arrays of (y, x) in that box."""

    def __init__(self, frames: Sequence[np.ndarray], track: ChamberTrack, onset: int, white: float) -> None:
        self.track, self.white = track, white
        self.zoom = (np.array(frames[0].shape) / track.masks.shape[1:])[:, None]
        length = _lv_length(frames, track)
        inside = np.array(np.nonzero(track.lv_presence > 0.02))
        self.corner = np.maximum(inside.min(axis=1, keepdims=True) * self.zoom - MARGIN * length, 0).astype(int)
        far_corner = ((inside.max(axis=1, keepdims=True) + 1) * self.zoom + MARGIN * length).astype(int)
        box = tuple(map(slice, self.corner.flat, far_corner.flat))
        self.crops = [frame[box] for frame in frames]

        self.sigma = spot_size(frames, track) * length
        self.ring = np.rint(RING * self.sigma).astype(int)
        self.same_place = np.ones((2 * max(1, round(SAME_PLACE * length)) + 1,) * 2, np.uint8)
        self.first = max(0, onset - REFERENCE_BEATS * track.beat)
        # The greatest height around each place, in 255ths, since every frame's is held.
        self.greatest = np.zeros((len(frames), *self.crops[0].shape), np.uint8)
        self.other_times = _other_times(self.first, len(frames) - 1, track.beat)
        self.onset = onset
        self.peaks = map_in_threads(self._survey, range(self.first, len(frames)))

        clear = self.crops[self.first : onset]
        self.lookalikes, self.alike_count = Lookalikes(clear, length), max(1, round(ALIKE_SHARE * len(clear)))
        step = max(1, round(CLUTTER_SPACING * length))
        self.grid = np.indices(clear[0].shape)[:, ::step, ::step].reshape(2, -1)

    def in_frames(self, frames: range) -> list[tuple[np.ndarray, np.ndarray]]:
        lookalikes = self.lookalikes.of([self.crops[frame] for frame in frames], self.alike_count)

        def in_frame(frame: int) -> tuple[np.ndarray, np.ndarray]:
            depths, alike = self.track.lv_depth(frame), lookalikes[frame - frames.start]
            return self._spots(frame, depths, alike), self._clutter(depths, alike)

        return map_in_threads(in_frame, frames)

    def _survey(self, frame: int) -> tuple[np.ndarray, np.ndarray]:
        """Fills in `greatest`, and gives the places of the peaks with (2, n) their `free` and `height`."""
        crop = self.crops[frame].astype(np.float32)
        fine = cv2.GaussianBlur(crop, (2 * round(2.5 * self.sigma) + 1,) * 2, self.sigma)
        around = cv2.GaussianBlur(fine, (2 * round(7 * self.sigma) + 1,) * 2, 3 * self.sigma)
        headroom = np.maximum(self.white - around, np.float32(self.white / 2))
        height = (fine - around) / headroom  # a difference of Gaussians
        self.greatest[frame] = cv2.dilate(cv2.addWeighted(height, 255, height, 0, 0, dtype=cv2.CV_8U), self.same_place)
        if frame < self.onset:
            return np.empty((2, 0)), np.empty((2, 0))

        highest = cv2.dilate(height, np.ones((2 * round(self.sigma) + 1,) * 2, np.uint8))
        places = np.array(np.divmod(np.flatnonzero((height == highest) & (height > LEAST_HEIGHT)), height.shape[1]))
        places = places[:, self._depth(places, self.track.lv_depth(frame)) > LEAST_DEPTH]
        ring = np.ravel_multi_index(tuple(places[:, None] + self.ring[..., None]), fine.shape, "clip")
        ring = np.sort(fine.take(ring), axis=0)
        rises = (fine[*places] - ring[[-1, len(ring) * 3 // 4 - 1]]) / headroom[*places]
        return places[:, rises[1] > LEAST_HEIGHT], rises[:, rises[1] > LEAST_HEIGHT]

    def _spots(self, frame: int, depths: np.ndarray, alike: np.ndarray) -> np.ndarray:
        places, rises = self.peaks[frame - self.first]
        spots = np.empty(places.shape[1], SPOT)
        spots["y"], spots["x"] = places + self.corner
        spots["free"], spots["height"] = rises
        spots["frame"], spots["depth"] = frame, self._depth(places, depths)
        spots["before"] = self._before(places, alike)
        others = self.greatest[self.other_times[frame - self.first], *places]
        spots["lasting"] = np.sort(others[: len(MOMENTS)], axis=0)[1:-1].sum(axis=0) / (2 * 255)  # the median of four
        spots["returning"] = others[len(MOMENTS) :].max(axis=0) / 255
        return spots

    def _clutter(self, depths: np.ndarray, alike: np.ndarray) -> np.ndarray:
        heights = np.sort(self._before(self.grid[:, self._depth(self.grid, depths) > CLUTTER_DEPTH], alike))
        if not len(heights):
            return np.zeros(CLUTTER_LEVELS, np.float32)
        return heights[((np.arange(CLUTTER_LEVELS) + 0.5) / CLUTTER_LEVELS * len(heights)).astype(int)]

    def _depth(self, places: np.ndarray, depths: np.ndarray) -> np.ndarray:
        return depths[*((places + self.corner) / self.zoom).astype(int)]

    def _before(self, places: np.ndarray, alike: np.ndarray) -> np.ndarray:
        index, down, across = alike.T[..., None]
        moved = self.first + index, places[0] + down, places[1] + across
        return self.greatest.take(np.ravel_multi_index(moved, self.greatest.shape, "clip")).max(axis=0) / 255


def _other_times(first: int, last: int, beat: int) -> np.ndarray:
    """(frames, times, 1) each frame's MOMENTS and NEXT_BEATS. Past either end, the other side stands in."""
    beats, frames = np.concatenate([MOMENTS, NEXT_BEATS]), np.arange(first, last + 1)[:, None]
    steps = (np.sign(beats) * np.maximum(1, np.rint(np.abs(beats) * beat))).astype(int)
    beyond = (frames + steps < first) | (frames + steps > last)
    return np.where(beyond, frames - steps, frames + steps).clip(first, last)[..., None]
