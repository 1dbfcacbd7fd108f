"""Bright spots in the LV, at the video's own resolution, each with the evidence for its being a bubble.

Sizes are in lengths of the LV, so that no pixel spacing is needed.
"""

from collections.abc import Sequence

import cv2
import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from cineloop.analysis.chamber_track import ChamberTrack
from cineloop.labels import Structure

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
LEAST_HEIGHT = 0.06
LEAST_DEPTH = -0.04
REFERENCE_BEATS = 4
# For each comparison, how far around a spot it looks, and in what share of the reference frames, the most alike first.
COMPARISONS = {"before": (0.015, 0.15), "nearby": (0.045, 0.4)}
CELLS = 36  # along the LV, when frames are matched
REACH = 4  # cells that the heart may have moved


def find_spots(frames: Sequence[np.ndarray], track: ChamberTrack, onset: int, white: float) -> np.ndarray:
    """SPOT rows in order of frame. Frames before `onset` hold no contrast, and the last few beats of them are searched too."""
    zoom = np.array(frames[0].shape) / track.masks.shape[1:]
    length = track.lv_shape[2] * zoom.mean()
    rows, columns = np.nonzero(track.lv_presence > 0.02)
    corners = np.array([[rows.min(), columns.min()], [rows.max() + 1, columns.max() + 1]]) * zoom
    (top, left), (bottom, right) = np.maximum(corners + [[-0.15 * length], [0.15 * length]], 0).astype(int)
    first = max(0, onset - REFERENCE_BEATS * track.beat)
    crops = [frame[top:bottom, left:right] for frame in frames[first:]]

    sigma = max(0.6, SPOT_SIZE * length)
    alike, shifts = _match_to_references(crops, onset - first, length, track.beat)
    heights_before = [_heights(crop, sigma, white) for crop in crops[: onset - first]]
    references = {
        name: (_greatest_within(heights_before, round(reach * length)), max(1, round(share * len(heights_before))))
        for name, (reach, share) in COMPARISONS.items()
    }
    depths = np.stack([_signed_depth(lv) for lv in track.region(Structure.LV)]) / track.lv_shape[2]
    between = track.spread(np.arange(len(depths)))

    found = []
    window = np.ones((2 * round(sigma) + 1,) * 2, np.uint8)
    for index, crop in enumerate(crops):
        frame = first + index
        height = _heights(crop, sigma, white)
        peaks = (height == cv2.dilate(height, window)) & (height > LEAST_HEIGHT)
        y, x = np.divmod(np.flatnonzero(peaks), peaks.shape[1])
        at = ((y + top) / zoom[0]).astype(int), ((x + left) / zoom[1]).astype(int)
        earlier, weight = int(between[frame]), between[frame] % 1
        depth = (1 - weight) * depths[earlier][at] + weight * depths[earlier + (weight > 0)][at]
        inside = depth > LEAST_DEPTH
        y, x = y[inside], x[inside]

        spots = np.empty(len(y), SPOT)
        spots["frame"], spots["x"], spots["y"], spots["depth"] = frame, x + left, y + top, depth[inside]
        spots["height"] = height[y, x]
        then_y = (y + shifts[index, :, :1]).clip(0, crop.shape[0] - 1)
        then_x = (x + shifts[index, :, 1:]).clip(0, crop.shape[1] - 1)
        for name, (greatest, count) in references.items():
            spots[name] = greatest[alike[index, :count, None], then_y[:count], then_x[:count]].max(axis=0)
        found.append(spots)
    return np.concatenate(found)


def _heights(crop: np.ndarray, sigma: float, white: float) -> np.ndarray:
    """A difference of Gaussians as a share of the grey levels left to rise into."""
    fine = cv2.GaussianBlur(crop.astype(np.float32), (2 * round(2.5 * sigma) + 1,) * 2, sigma)
    around = cv2.GaussianBlur(fine, (2 * round(7 * sigma) + 1,) * 2, 3 * sigma)
    return (fine - around) / np.maximum(white - around, np.float32(white / 2))


def _greatest_within(heights: list[np.ndarray], reach: int) -> np.ndarray:
    return np.stack([cv2.dilate(height, np.ones((2 * reach + 1,) * 2, np.uint8)) for height in heights])


def _signed_depth(region: np.ndarray) -> np.ndarray:
    inside, outside = (cv2.distanceTransform(side.view(np.uint8), cv2.DIST_L2, 3) for side in (region, ~region))
    return np.where(region, inside - 0.5, 0.5 - np.minimum(outside, max(region.shape)))


def _match_to_references(
    crops: list[np.ndarray], references: int, length: float, beat: int
) -> tuple[np.ndarray, np.ndarray]:
    """For each crop, the k of the first `references` that look most like it, and the (y, x) shift onto each.

    Returns (crops, k) and (crops, k, 2). Matching by looks needs no regular rhythm and no exact outline.
    """
    cell = max(1, round(length / CELLS))
    height, width = np.array(crops[0].shape) // cell

    def walls(crop: np.ndarray) -> np.ndarray:
        small = cv2.resize(crop[: height * cell, : width * cell], (width, height), interpolation=cv2.INTER_AREA)
        small = cv2.medianBlur(small, 3).astype(np.float32)
        return small - cv2.blur(small, (9, 9))

    pictures = np.stack([walls(crop) for crop in crops])
    side = 2 * REACH + 1
    padded = np.pad(pictures[:references], ((0, 0), (REACH, REACH), (REACH, REACH)))
    moved = sliding_window_view(padded, (height, width), (1, 2)).reshape(references * side * side, -1)
    moved /= np.linalg.norm(moved, axis=1, keepdims=True) + 1e-6

    count = max(1, round(max(share for _, share in COMPARISONS.values()) * references))
    alike, shifts = np.empty((len(crops), count), int), np.empty((len(crops), count, 2), int)
    for start in range(0, len(crops), 128):
        index = np.arange(start, min(start + 128, len(crops)))
        scores = (pictures[index].reshape(len(index), -1) @ moved.T).reshape(len(index), references, side * side)
        best = scores.max(axis=2)
        # A reference frame is held against other beats, as the frames after contrast are.
        best[(index[:, None] < references) & (np.abs(index[:, None] - np.arange(references)) < beat / 2)] = -np.inf
        alike[index] = np.argsort(-best, axis=1)[:, :count]
        chosen = np.take_along_axis(scores, alike[index, :, None], axis=1)
        shifts[index] = np.rint((_peak(chosen.reshape(-1, side, side)) - REACH) * cell).reshape(len(index), count, 2)
    return alike, shifts


def _peak(maps: np.ndarray) -> np.ndarray:
    """(n, 2) where each of (n, side, side) maps peaks, between cells, as (y, x)."""
    rise = np.maximum(maps - 0.85 * maps.max(axis=(1, 2), keepdims=True), 0) + 1e-9
    return np.einsum("nyx,ayx->na", rise, np.indices(maps.shape[1:])) / rise.sum(axis=(1, 2))[:, None]
