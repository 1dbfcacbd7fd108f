"""The grade of one bubble study, from its measurement: by counting bubbles, or by EchoCP's intensity thresholds."""

from dataclasses import dataclass, field
from enum import StrEnum
from typing import Literal, Self

import numpy as np
from pydantic import Field, model_validator

from cineloop.analysis.counter import Counter, count_bubbles
from cineloop.analysis.cycles import cycle_clock
from cineloop.analysis.measurement import FIRST_CONTRAST, Measurement
from cineloop.labels import Grade, Structure

Method = Literal["counter", "intensity"]

FEWEST_BUBBLES = (1, 11, 31)  # of grades 1, 2 and 3
WINDOW_CYCLES = 3
FEWEST_FRAMES = 20
LEAST_FOLLOWED = 0.8  # share of the frames


class Grader(Counter, frozen=True):
    """Settings that travel with a `chambers` model."""

    method: Method = "counter"
    ra_threshold: float = Field(default=0.18, ge=FIRST_CONTRAST, lt=1)
    """The right heart is full once it has risen this share of the way from blood to the brightest tissue."""
    lv_thresholds: tuple[float, float, float] = (40.0, 50.0, 60.0)
    """For `intensity`: the LV's peak mean grey level from which grades 1, 2 and 3 start."""
    cloud_threshold: float = Field(default=0.2, gt=0)
    """An LV that has filled this far, on the scale of `ra_threshold`, holds too many bubbles to count."""
    scored_on_real_grades: bool = False

    @model_validator(mode="after")
    def _thresholds_rise(self) -> Self:
        if list(self.lv_thresholds) != sorted(self.lv_thresholds):
            raise ValueError("lv_thresholds must be in rising order")
        return self


class NonDiagnostic(StrEnum):
    LV_LOST = "the LV cannot be followed"
    NO_CONTRAST = "the right heart is never seen to fill with contrast"
    LEFT_FILLS_FIRST = "the LV fills before the right heart, as in a mirrored picture"
    TOO_FEW_CYCLES = "too few cycles: one is needed before the right heart fills and three after"


@dataclass(frozen=True)
class Finding:
    """`grade` is None when the study is non-diagnostic. The bubbles' fields stay empty under `intensity`."""

    grade: Grade | None
    problem: NonDiagnostic | None = None
    window: slice | None = None  # frames of the three cycles after filling
    bubbles: int | None = None  # the most in one frame, with those that clutter hides
    cloud: bool = False
    arrival_cycle: int | None = None  # from 1, after filling
    busiest_frame: int | None = None
    counts: np.ndarray | None = field(default=None, repr=False)  # (frames,)
    circled: np.ndarray | None = field(default=None, repr=False)  # SPOT rows taken for bubbles
    doubtful: bool = False  # the grade is 0, but `circled` holds specks that could not be told from tissue

    @property
    def delayed(self) -> bool:
        """Bubbles came only after the third cycle, and `grade` tells how many."""
        return self.arrival_cycle is not None and self.arrival_cycle > WINDOW_CYCLES

    @property
    def window_grade(self) -> Grade | None:
        """The grade of the three cycles alone, which is what EchoCP's labels record."""
        return Grade.NONE if self.delayed else self.grade


def grade_study(measurement: Measurement, grader: Grader) -> Finding:
    cycle = cycles_since_filling(measurement, grader)
    if isinstance(cycle, NonDiagnostic):
        return Finding(None, cycle)
    window = slice(*np.searchsorted(cycle, [0, WINDOW_CYCLES]).tolist())
    if grader.method == "intensity":
        return _by_intensity(measurement, grader, window)
    return _by_counting(measurement, grader, window, cycle)


def grade_of(bubbles: int) -> Grade:
    """The clinical table: 0, 1 to 10, 11 to 30, over 30."""
    return Grade(int(np.digitize(bubbles, FEWEST_BUBBLES)))


def cycles_since_filling(measurement: Measurement, grader: Grader) -> np.ndarray | NonDiagnostic:
    """(frames,) time in cycles, 0 where the right heart is first full."""
    full = measurement.right_filling >= grader.ra_threshold
    followed = measurement.lv_followed
    cloud = measurement.lv_filling >= grader.cloud_threshold
    if len(full) < FEWEST_FRAMES:
        return NonDiagnostic.TOO_FEW_CYCLES
    arrived = np.logical_or.accumulate(measurement.right_filling >= FIRST_CONTRAST)
    if (cloud & ~arrived).any() and measurement.lv_filling.max() > 2 * grader.cloud_threshold:
        return NonDiagnostic.LEFT_FILLS_FIRST
    if not full.any():
        return NonDiagnostic.NO_CONTRAST if followed.mean() >= LEAST_FOLLOWED else NonDiagnostic.LV_LOST
    if measurement.onset is None or len(measurement.end_diastoles) < WINDOW_CYCLES:
        return NonDiagnostic.TOO_FEW_CYCLES
    clock = cycle_clock(measurement.end_diastoles, len(full))
    cycle = clock - clock[full.argmax()]
    if cycle[-1] < WINDOW_CYCLES:
        return NonDiagnostic.TOO_FEW_CYCLES
    # A cloud hides the walls, but it is graded without them.
    seen = followed | cloud
    before, during = (cycle >= -1.5) & (cycle < 0), (cycle >= 0) & (cycle < WINDOW_CYCLES)
    return cycle if min(followed[before].mean(), seen[during].mean()) >= LEAST_FOLLOWED else NonDiagnostic.LV_LOST


def _by_intensity(measurement: Measurement, grader: Grader, window: slice) -> Finding:
    intensity = measurement.intensity[Structure.LV][window]
    grade = Grade(np.digitize(intensity.max(), grader.lv_thresholds))
    return Finding(grade, window=window, busiest_frame=window.start + int(intensity.argmax()))


def _by_counting(measurement: Measurement, grader: Grader, window: slice, cycle: np.ndarray) -> Finding:
    circled, counts, specks = count_bubbles(measurement, grader)
    cloud = (measurement.lv_filling >= grader.cloud_threshold) & (cycle >= 0)
    present = (counts > 0) | cloud
    if not present.any():
        clearest = int(specks["frame"][specks["free"].argmax()]) if len(specks) else None
        return Finding(
            Grade.NONE,
            window=window,
            bubbles=0,
            busiest_frame=clearest,
            counts=counts,
            circled=specks,
            doubtful=bool(len(specks)),
        )
    arrival_cycle = max(1, int(cycle[present.argmax()]) + 1)
    span = slice(0, window.stop) if arrival_cycle <= WINDOW_CYCLES else slice(window.stop, None)
    bubbles, clouded = int(counts[span].max()), bool(cloud[span].any())
    busy = measurement.lv_filling if clouded else np.bincount(circled["frame"], minlength=len(cycle))
    return Finding(
        grade=Grade.SEVERE if clouded else grade_of(bubbles),
        window=window,
        bubbles=bubbles,
        cloud=clouded,
        arrival_cycle=arrival_cycle,
        busiest_frame=span.start + int(np.lexsort([counts[span], busy[span]])[-1]),
        counts=counts,
        circled=circled,
    )
