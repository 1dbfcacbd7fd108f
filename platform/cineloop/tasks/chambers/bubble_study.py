"""From a video and a segmenter to a graded bubble study."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any, Protocol

import cv2
import numpy as np

from cineloop.analysis.chamber_track import ChamberTrack
from cineloop.analysis.cycles import beat_length
from cineloop.analysis.measurement import Measurement, measure
from cineloop.analysis.shunt import WINDOW_CYCLES, Finding, Grader, grade_study
from cineloop.labels import Structure
from cineloop.parallel import map_in_threads
from cineloop.tasks.chambers.patient_result import outcome_of

THUMBNAIL_SIDE = 128  # pixels, roughly
MASKS_A_BEAT = 10
LONGEST_STRIDE = 8
FRAMES_AT_ONCE = 256
NEVER_SCORED = "this model has never been scored on real grades"


class Segmenter(Protocol):
    @property
    def classes(self) -> Sequence[str]: ...

    def segment(self, frames: np.ndarray) -> np.ndarray:
        """(t, height, width) uint8 frames to masks of the whole frame, at any size. Value 1 is the first class."""


@dataclass(frozen=True)
class BubbleStudy:
    """One graded video with the evidence, which holds all of its frames."""

    frames: Sequence[np.ndarray]
    track: ChamberTrack
    measurement: Measurement
    grader: Grader
    finding: Finding

    def row(self) -> dict[str, Any]:
        """Plain values for `predictions.csv`."""
        finding = self.finding
        return {
            "status": "non-diagnostic" if finding.grade is None else "ok",
            "reason": _reason(finding),
            "grade": None if finding.grade is None else int(finding.grade),
            "bubbles": finding.bubbles,
            "result": outcome_of(finding).value,
            "arrival_cycle": finding.arrival_cycle,
            "method": self.grader.method,
            "note": "" if self.grader.scored_on_real_grades else NEVER_SCORED,
        }


def grade_video(
    frames: Iterable[np.ndarray], segmenter: Segmenter, grader: Grader, *, every_frame: bool = False
) -> BubbleStudy:
    frames = list(frames)
    track = follow_chambers(frames, segmenter, every_frame=every_frame)
    measurement = measure(frames, track)
    return BubbleStudy(frames, track, measurement, grader, grade_study(measurement, grader))


def follow_chambers(frames: Sequence[np.ndarray], segmenter: Segmenter, *, every_frame: bool = False) -> ChamberTrack:
    """Walls move smoothly, so about ten masks a beat follow them; only bubbles need every frame."""
    thumbnails = _shrink(frames, THUMBNAIL_SIDE)
    beat = beat_length(_shrink(thumbnails, 32)) or len(frames)
    stride = 1 if every_frame else min(max(1, round(beat / MASKS_A_BEAT)), LONGEST_STRIDE)
    segmented = np.arange(0, len(frames), stride)
    masks = [
        cv2.resize(mask, thumbnails.shape[:0:-1], interpolation=cv2.INTER_NEAREST_EXACT)
        for part in np.array_split(segmented, -(-len(segmented) // FRAMES_AT_ONCE))
        for mask in segmenter.segment(np.stack([frames[index] for index in part]))
    ]
    return ChamberTrack(tuple(map(Structure, segmenter.classes)), thumbnails, segmented, np.stack(masks), beat)


def _reason(finding: Finding) -> str:
    if finding.problem:
        return finding.problem.value
    remarks = []
    if finding.delayed:
        remarks.append(
            f"delayed shunt: no bubbles in {WINDOW_CYCLES} cycles, the first in cycle {finding.arrival_cycle}"
        )
    if finding.doubtful:
        remarks.append(f"specks that cannot be told from tissue were not counted: see frame {finding.busiest_frame}")
    if finding.cloud:
        remarks.append("a cloud too dense to count")
    if finding.counts is not None and finding.counts.max() > (finding.bubbles or 0):
        remarks.append(f"up to {finding.counts.max()} bubbles after cycle {WINDOW_CYCLES}")
    return "; ".join(remarks)


def _shrink(frames: Sequence[np.ndarray] | np.ndarray, side: int) -> np.ndarray:
    """By a whole factor, which is OpenCV's fast path."""
    factor = max(1, min(round(max(frames[0].shape) / side), *frames[0].shape))
    height, width = (size // factor for size in frames[0].shape)

    def shrunk(frame: np.ndarray) -> np.ndarray:
        return cv2.resize(frame[: height * factor, : width * factor], (width, height), interpolation=cv2.INTER_AREA)

    return np.stack(map_in_threads(shrunk, list(frames)))
