"""What happens during one synthetic bubble study: the rhythm, the breathing, the injection and the shunt.

Time is counted in heartbeats. Whole numbers fall at end-diastole.
"""

from dataclasses import dataclass
from enum import Enum, auto

import numpy as np

from cineloop.labels import Grade

# Counts are drawn from the whole of each grade's range, so some lie right beside a boundary.
BUBBLES = {Grade.NONE: (0, 0), Grade.MINOR: (1, 10), Grade.MODERATE: (11, 30), Grade.SEVERE: (31, 150)}
CLOUD_FROM_BUBBLES = 80
END_SYSTOLE = 0.38  # share of a beat


class Course(Enum):
    USUAL = auto()
    LATE_SHUNT = auto()
    FAILED_INJECTION = auto()
    NO_INJECTION = auto()


@dataclass(frozen=True)
class Script:
    """Every array has one row a frame."""

    course: Course
    beat: np.ndarray  # heartbeats since the start
    filled_at: float  # the beat at which the right atrium is half full
    right_atrium: np.ndarray  # contrast, 0 to 1
    right_ventricle: np.ndarray
    left_heart: np.ndarray  # a cloud too dense to count, 0 to 1
    bubbles: np.ndarray  # how many are in the LV
    shift: np.ndarray  # (frames, 2) across and down, in depths of the scan
    turn: np.ndarray  # degrees
    scale: np.ndarray
    gain: np.ndarray
    tilt: np.ndarray  # 0 to 1: how far the scan plane has slid onto tissue that was out of it before contrast

    @property
    def first_cycle(self) -> int | None:
        """The cycle after filling in which the first bubble reaches the LV, from 1."""
        return int(self.beat[self.bubbles > 0][0] - self.filled_at) + 1 if self.bubbles.any() else None

    @property
    def grade(self) -> Grade | None:
        """From the three cycles after filling, as EchoCP grades. None when the right heart never fills."""
        if self.course in (Course.FAILED_INJECTION, Course.NO_INJECTION):
            return None
        most = self.bubbles[self.beat < self.filled_at + 3].max()
        return next(grade for grade, (_, limit) in BUBBLES.items() if most <= limit)


def write_script(
    rng: np.random.Generator,
    grade: Grade,
    course: Course = Course.USUAL,
    *,
    valsalva: bool = False,
    frames: int = 240,
    frames_a_beat: float = 20,
) -> Script:
    """Draw one study. A late shunt needs about 12 beats, any other about 8."""
    beat = _uneven_rhythm(rng, frames, frames_a_beat)
    filled_at = rng.uniform(2.3, 3.8) + max(0.0, beat[-1] - 12) * rng.uniform(0.2, 0.5)
    since = beat - filled_at

    density = rng.uniform(0.55, 0.95)
    density *= {Course.FAILED_INJECTION: rng.uniform(0, 0.12), Course.NO_INJECTION: 0}.get(course, 1)
    contrast = density * np.exp(-np.maximum(since - 2, 0) / rng.uniform(6, 15))

    low, high = BUBBLES[grade if course in (Course.USUAL, Course.LATE_SHUNT) else Grade.NONE]
    most = int(np.exp(rng.uniform(np.log(low), np.log(high + 1)))) if high else 0
    crossed = since - (rng.uniform(4, 6) if course is Course.LATE_SHUNT else rng.uniform(0.4, 1.6))
    share = _ramp(crossed / 0.6) * np.exp(-np.maximum(crossed - 1.1, 0) / rng.uniform(1, 3))

    # Straining pulls the heart aside, shrinks it and lets lung in. The deep breath after it leaves the heart elsewhere.
    released = _ramp((since - rng.uniform(-0.2, 0.6)) / 0.7) * valsalva
    strain = _ramp((since + rng.uniform(1, 2)) / 0.8) * valsalva - released
    breath = np.sin(2 * np.pi * (beat / rng.uniform(3.5, 5) + rng.random())) * (1 - strain)

    def wander(spread: float) -> np.ndarray:
        """A value that is new in every beat."""
        knots = np.arange(int(beat[-1]) + 2)
        return np.interp(beat, knots, rng.normal(0, spread, len(knots)))

    shift = np.column_stack([wander(0.003), wander(0.003)])
    for movement, reach in ((breath, 0.015), (strain, 0.04), (released, 0.02)):
        shift += np.outer(movement, rng.uniform(-reach, reach, 2))
    return Script(
        course=course,
        beat=beat,
        filled_at=filled_at,
        right_atrium=contrast * _ramp(since / 0.8 + 0.5),
        right_ventricle=contrast * _ramp(since / 0.8 - 0.1),
        left_heart=density * share * (0.7 if most >= CLOUD_FROM_BUBBLES else 0),
        bubbles=np.rint(most * share).astype(int),
        shift=shift,
        turn=wander(0.7) + breath * rng.uniform(-1.5, 1.5) + strain * rng.uniform(-4, 4),
        scale=1 + wander(0.01) - strain * rng.uniform(0.02, 0.07),
        gain=1 + wander(0.05) + breath * 0.04 - strain * rng.uniform(0.05, 0.2),
        tilt=_ramp(since / 1.5) * (0.65 + 0.15 * breath + 0.2 * valsalva),
    )


def contraction(phase: float) -> float:
    """0 at end-diastole and 1 at end-systole, then rapid filling, a pause and the atrial kick."""
    return float(
        np.interp(phase, [0, 0.06, 0.28, END_SYSTOLE, 0.44, 0.62, 0.84, 1], [0, 0.05, 0.85, 1, 0.97, 0.3, 0.2, 0])
    )


def _uneven_rhythm(rng: np.random.Generator, frames: int, frames_a_beat: float) -> np.ndarray:
    lengths = frames_a_beat * rng.lognormal(0, rng.uniform(0.04, 0.12), int(2 * frames / frames_a_beat) + 3)
    lengths[rng.random(len(lengths)) < 0.06] *= 0.7  # early beats
    starts = np.concatenate([[0], np.cumsum(lengths)]) - rng.uniform(0, 0.5) * lengths[0]
    return np.interp(np.arange(frames), starts, np.arange(len(starts)))


def _ramp(x: np.ndarray) -> np.ndarray:
    x = np.clip(x, 0, 1)
    return x * x * (3 - 2 * x)
