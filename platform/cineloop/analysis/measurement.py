"""All that grading needs to know of one bubble study. It costs seconds to make and milliseconds to grade."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from cineloop.analysis.chamber_track import ChamberTrack
from cineloop.analysis.contrast_arrival import find_filling
from cineloop.analysis.cycles import end_diastoles
from cineloop.analysis.spots import CLUTTER_LEVELS, SPOT, SPOT_SIZE, find_spots, spot_size
from cineloop.labels import Structure

FIRST_CONTRAST = 0.12  # filling of the right heart, below which frames count as free of contrast
LEAD = 0.3  # beats by which the first bubbles may run ahead of that
EARLIEST = 0.65  # beats; averaging over a beat brings contrast that arrives after one this far forward


@dataclass(frozen=True)
class Measurement:
    """Curves have one value a frame."""

    area: dict[Structure, np.ndarray]  # share of the frame
    intensity: dict[Structure, np.ndarray]  # mean grey level
    lv_followed: np.ndarray  # bool
    end_diastoles: np.ndarray  # frames
    right_filling: np.ndarray  # 0 before contrast, 1 as bright as the brightest tissue
    lv_filling: np.ndarray
    onset: int | None  # the first frame that may hold contrast; None unless a whole beat comes before it
    spots: np.ndarray  # SPOT rows, from the onset on
    clutter: np.ndarray  # (frames, levels): the heights that the LV held before contrast, at each frame's phase
    spot_size: float  # lengths of the LV


def measure(frames: Sequence[np.ndarray], track: ChamberTrack) -> Measurement:
    """`frames` are (height, width) uint8, apex up, with the right heart on the screen's left."""
    chambers: list[Structure] = [structure for structure in track.classes if structure is not Structure.MYO]
    area = {chamber: track.area(chamber) for chamber in chambers}
    right = left = np.zeros(len(frames))
    onset, spots, clutter = None, np.empty(0, SPOT), np.zeros((len(frames), CLUTTER_LEVELS), np.float32)
    if track.lv_followed.any():
        filling = find_filling(track)
        right, left = filling.right_heart, filling.left_ventricle
        first = int(np.argmax(right >= FIRST_CONTRAST))
        if first >= EARLIEST * track.beat and track.beat < len(frames):
            onset = max(first - round(LEAD * track.beat), track.beat)
            spots, clutter = find_spots(frames, track, onset, filling.white)
    return Measurement(
        area=area,
        intensity={chamber: track.intensity(chamber) for chamber in chambers},
        lv_followed=track.lv_followed[track.nearest],
        end_diastoles=end_diastoles(area[Structure.LV], track.beat),
        right_filling=right,
        lv_filling=left,
        onset=onset,
        spots=spots,
        clutter=clutter,
        spot_size=SPOT_SIZE if onset is None else spot_size(frames, track),
    )
