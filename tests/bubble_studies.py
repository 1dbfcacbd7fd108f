"""Bubble studies with planted answers: bare measurements, and videos with a segmenter that knows the truth."""

from dataclasses import dataclass

import numpy as np

from cineloop.analysis.measurement import Measurement
from cineloop.analysis.spots import SPOT
from cineloop.labels import Grade, Structure
from cineloop.phantoms.four_chamber import CHAMBERS, Heart
from cineloop.phantoms.study_script import Course, Script, write_script

BEAT, FILLED = 20, 50  # frames


def planted(bubbles=0, *, cycle=2, beats=12, lv_grey=30.0, filling=0.6, cloud=0.0, clutter=3) -> Measurement:
    """`bubbles` spots in each frame of `cycle` after filling, among `clutter` spots that were there before."""
    time = np.arange(beats * BEAT)
    during = (time - FILLED) // BEAT == cycle - 1
    rows = [(frame, 5, 5, 0.5, 0.5, 0.45, 0.45, 0.5, 0.1) for frame in time[FILLED:] for _ in range(clutter)]
    rows += [(frame, 9, 9, 0.3, 0.3, 0.02, 0.02, 0.03, 0.1) for frame in time[during] for _ in range(bubbles)]
    return Measurement(
        area={Structure.LV: 0.1 + 0.02 * np.cos(2 * np.pi * time / BEAT)},
        intensity={Structure.LV: np.where(during, lv_grey, 10.0)},
        lv_followed=np.ones(len(time), bool),
        end_diastoles=time[BEAT::BEAT],
        right_filling=filling * (time >= FILLED),
        lv_filling=cloud * during,
        onset=FILLED - 5,
        spots=np.array(sorted(rows), SPOT),
        clutter=np.zeros((len(time), 16)),
        spot_size=0,  # so that none hides another
    )


@dataclass
class DrawnVideo:
    """Also its own segmenter. It knows a frame by its pixels."""

    heart: Heart
    script: Script
    frames: list[np.ndarray]
    classes: tuple[Structure, ...] = CHAMBERS
    segmented: int = 0

    def segment(self, frames):
        index = {frame.tobytes(): number for number, frame in enumerate(self.frames)}
        self.segmented += len(frames)
        masks = np.stack([self.heart.mask(self.script, index[frame.tobytes()]) for frame in frames])
        return masks * (masks <= len(self.classes))


def drawn_video(seed, grade=Grade.NONE, course=Course.USUAL, *, beats=8, frames_a_beat=16, valsalva=False):
    rng = np.random.default_rng(seed)
    heart = Heart(rng)
    script = write_script(
        rng, grade, course, valsalva=valsalva, frames=beats * frames_a_beat, frames_a_beat=frames_a_beat
    )
    return DrawnVideo(heart, script, list(heart.frames(rng, script)))
