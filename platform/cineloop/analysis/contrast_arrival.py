"""How full of contrast each side of the heart is, on a scale that does not depend on the scanner's gain."""

from dataclasses import dataclass

import cv2
import numpy as np
from scipy.ndimage import median_filter, uniform_filter1d

from cineloop.analysis.chamber_track import ChamberTrack
from cineloop.labels import Structure

SAME_PLACE = 0.04  # lengths of the LV that tissue may stray once the LV's own drift is taken out
FILLED_PART = 0.15  # share of the blood beside the LV that must brighten


@dataclass(frozen=True)
class Filling:
    """Curves are (frames,): 0 is the blood before contrast, and 1 is `white`, the grey of the brightest tissue."""

    right_heart: np.ndarray
    left_ventricle: np.ndarray
    white: float


def find_filling(track: ChamberTrack) -> Filling:
    pictures, beat = track.thumbnails, track.beat
    scanned = pictures.max(axis=0) > 0
    white = max(float(np.percentile(pictures[:beat][:, scanned], 99.8)), 1)

    heart = _beside_the_lv(track, 0, 0.25, (0.6, 0.85)) | _beside_the_lv(track, -1.1, 0.3, (1, 1))
    gain = uniform_filter1d(pictures[:, scanned & ~heart].sum(axis=1) + 1.0, beat)
    # Only a rise in gain can be mistaken for contrast, so a fall is not made up for.
    gain = np.maximum(gain / gain[beat // 2], 1)

    def filling(intensity: np.ndarray) -> np.ndarray:
        # A median over one beat removes the beat's own swing, and leaves a rise where it is.
        steady = median_filter(intensity / gain, beat, mode="reflect")
        return _share_of_the_way(steady, steady[beat // 2], white)

    if Structure.RA in track.classes:
        right_heart = filling(track.intensity(Structure.RA))
    else:
        right_heart = _filling_across_the_septum(track, scanned, gain, white)
    core = track.lv_presence >= 0.8 * track.lv_presence.max()
    return Filling(right_heart, filling(np.median(pictures[:, core], axis=1)), white)


def _filling_across_the_septum(track: ChamberTrack, scanned: np.ndarray, gain: np.ndarray, white: float) -> np.ndarray:
    """For a model that knows only the left heart: dark blood beside the LV, turning brighter than anything near it was."""
    zone = _beside_the_lv(track, across=-1.05, along=0.4, radii=(0.65, 0.65)) & scanned
    if not zone.any():
        return np.zeros(len(gain))
    left, top, columns, rows = cv2.boundingRect(zone.view(np.uint8))
    middle = track.lv_drift + np.array([left + (columns - 1) / 2, top + (rows - 1) / 2])
    patches = [
        cv2.getRectSubPix(picture, (columns, rows), at)
        for picture, at in zip(track.thumbnails, middle.tolist(), strict=True)
    ]
    beats = uniform_filter1d(np.stack(patches) / gain[:, None, None].astype(np.float32), track.beat, axis=0)
    before = cv2.dilate(beats[track.beat // 2], np.ones((2 * round(SAME_PLACE * track.lv_shape[2]) + 1,) * 2))
    zone = zone[top : top + rows, left : left + columns]
    blood = zone & (before <= np.quantile(before[zone], 0.7))
    return np.quantile(_share_of_the_way(beats[:, blood], before[blood], white), 1 - FILLED_PART, axis=1)


def _share_of_the_way(grey: np.ndarray, start: np.ndarray, white: float) -> np.ndarray:
    return (grey - start) / np.maximum(white - start, white / 3)


def _beside_the_lv(track: ChamberTrack, across: float, along: float, radii: tuple[float, float]) -> np.ndarray:
    """An ellipse as (height, width) bool, placed in widths of the LV to the screen's right and lengths to its base."""
    centre, down, length, width = track.lv_shape
    x, y = centre + across * width * np.array([down[1], -down[0]]) + along * length * down
    box = (x, y), (2 * radii[0] * width, 2 * radii[1] * length), np.degrees(np.arctan2(-down[0], down[1]))
    return cv2.ellipse(np.zeros(track.lv_presence.shape, np.uint8), box, 1, cv2.FILLED).view(bool)
