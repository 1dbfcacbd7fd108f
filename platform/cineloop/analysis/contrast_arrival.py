"""How full of contrast each side of the heart is, on a scale that does not depend on the scanner's gain."""

from dataclasses import dataclass

import cv2
import numpy as np
import scipy  # which loads a part only once it is used

from cineloop.analysis.chamber_track import ChamberTrack
from cineloop.labels import Structure

FURTHEST_DRIFT = 0.25  # lengths of the LV
SAME_PLACE = 0.04  # lengths of the LV that tissue may stray once the drift is taken out
BLOOD_SHARE = 0.8  # of a zone, the darkest first
LEAST_STAY = 1.5  # beats that contrast stays in the right heart
RIGHT_HEART_PART, LV_PART = 0.08, 0.5  # share of that blood which must brighten


@dataclass(frozen=True)
class Filling:
    """Curves are (frames,): 0 is the blood before contrast, and 1 is `white`, the grey of the brightest tissue."""

    right_heart: np.ndarray
    left_ventricle: np.ndarray
    white: float


def find_filling(track: ChamberTrack) -> Filling:
    pictures, beat = track.thumbnails, track.beat
    scanned = pictures.max(axis=0) > 0
    white = max(float(np.percentile(pictures[:beat][:, scanned], 99.8)), 1) if scanned.any() else 1

    heart = _beside_the_lv(track, 0, 0.25, (0.6, 0.85)) | _beside_the_lv(track, -1.1, 0.3, (1, 1))
    gain = scipy.ndimage.uniform_filter1d(pictures[:, scanned & ~heart].sum(axis=1) + 1.0, beat)
    # Only a rise in gain can be mistaken for contrast, so a fall is not made up for.
    gain = np.maximum(gain / gain[beat // 2], 1).astype(np.float32)

    beats = _steady_beats(track, gain)

    across_the_septum = _beside_the_lv(track, across=-1.0, along=0.4, radii=(0.6, 0.65)) & scanned
    right_heart = _brightening(track, beats, across_the_septum, RIGHT_HEART_PART, white)
    if Structure.RA in track.classes:
        # A median over one beat removes the beat's own swing, and leaves a rise where it is.
        steady = scipy.ndimage.median_filter(track.intensity(Structure.RA) / gain, beat, mode="reflect")
        # The RA alone would do, but for a mask that slips onto bright tissue.
        right_heart = np.minimum(right_heart, _share_of_the_way(steady, steady[beat // 2], white))
    right_heart = scipy.ndimage.grey_opening(right_heart, round(LEAST_STAY * beat), mode="nearest")

    # The LV's place in the first beat, not its masks: a cloud may hide the walls from the network.
    presence = track.region(Structure.LV)[: track.nearest[beat - 1] + 1].mean(axis=0)
    core = presence > 0.8 * presence.max()
    return Filling(right_heart, _brightening(track, beats, core, LV_PART, white), white)


def _steady_beats(track: ChamberTrack, gain: np.ndarray) -> np.ndarray:
    """(masks, height, width) the mean picture of the beat around each mask, moved back onto the first beat's."""
    beats = scipy.ndimage.uniform_filter1d(track.thumbnails, track.beat, axis=0, output=np.float32)
    first = beats[track.beat // 2]
    reach = round(FURTHEST_DRIFT * track.lv_shape[2])
    left, top, columns, rows = cv2.boundingRect(_beside_the_lv(track, -0.2, 0.2, (1.2, 0.9)).view(np.uint8))

    def walls(picture: np.ndarray) -> np.ndarray:
        return picture - cv2.blur(picture, (reach + 2,) * 2)

    heart = walls(first)[top : top + rows, left : left + columns]
    steady = []
    # Near either end, the closest whole beat stands in.
    for frame in track.segmented.clip(track.beat // 2, len(beats) - (track.beat + 1) // 2):
        around = np.pad(walls(beats[frame]), reach)[top : top + rows + 2 * reach, left : left + columns + 2 * reach]
        x, y = cv2.minMaxLoc(cv2.matchTemplate(around, heart, cv2.TM_CCORR))[3]
        steady.append(np.pad(beats[frame], reach)[y : y + first.shape[0], x : x + first.shape[1]] / gain[frame])
    return np.stack(steady)


def _brightening(track: ChamberTrack, beats: np.ndarray, zone: np.ndarray, part: float, white: float) -> np.ndarray:
    """(frames,) how far a `part` of the blood in a zone outshines anything near it in the first beat."""
    if not zone.any():
        return np.zeros(len(track.thumbnails))
    near = np.ones((2 * round(SAME_PLACE * track.lv_shape[2]) + 1,) * 2)
    before = cv2.dilate(beats[0], near)
    blood = zone & (before <= np.quantile(before[zone], BLOOD_SHARE))
    return track.spread(np.quantile(_share_of_the_way(beats[:, blood], before[blood], white), 1 - part, axis=1))


def _share_of_the_way(grey: np.ndarray, start: np.ndarray, white: float) -> np.ndarray:
    return (grey - start) / np.maximum(white - start, white / 3)


def _beside_the_lv(track: ChamberTrack, across: float, along: float, radii: tuple[float, float]) -> np.ndarray:
    """An ellipse as (height, width) bool, placed in widths of the LV to the screen's right and lengths to its base."""
    centre, down, length, width = track.lv_shape
    x, y = centre + across * width * np.array([down[1], -down[0]]) + along * length * down
    box = (x, y), (2 * radii[0] * width, 2 * radii[1] * length), np.degrees(np.arctan2(-down[0], down[1]))
    return cv2.ellipse(np.zeros(track.lv_presence.shape, np.uint8), box, 1, cv2.FILLED).view(bool)
