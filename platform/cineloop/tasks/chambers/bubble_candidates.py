"""Candidate settings of the grader. Worker processes score them, so this imports no PyTorch.

Half count bubbles and half use EchoCP's intensity thresholds, since neither reads the other's settings.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np

from cineloop.analysis.candidates import spread
from cineloop.analysis.measurement import FIRST_CONTRAST
from cineloop.analysis.shunt import Grader, Method, grade_study
from cineloop.analysis.spots import LEAST_DEPTH, LEAST_HEIGHT
from cineloop.analysis.trials import Range, Space
from cineloop.labels import Structure
from cineloop.tasks.chambers.shunt_scores import GradedStudy, given_grades

LV_THRESHOLDS = ("lv_threshold_1", "lv_threshold_2", "lv_threshold_3")
START = {"ra_threshold": Range(FIRST_CONTRAST, 0.4)}
SPACES: dict[Method, dict[str, Range]] = {
    "counter": {
        **START,
        "spot_height": Range(LEAST_HEIGHT, 0.2, log=True),
        "spot_novelty": Range(1.0, 3.0),
        "wall_margin": Range(LEAST_DEPTH, 0.08),
        "least_presence": Range(0.05, 1.0, log=True),
        "cloud_threshold": Range(0.1, 0.4, log=True),
    },
    "intensity": START | dict.fromkeys(LV_THRESHOLDS, Range(0.0, 256.0)),
}
SPACE: Space = {"method": tuple(SPACES), **SPACES["counter"], **SPACES["intensity"]}


def candidates_for(studies: Sequence[GradedStudy], count: int) -> list[dict[str, Any]]:
    """LV thresholds rise, and are spread as the videos' own peaks are, which takes no label."""
    frames = [grade_study(study.measurement, Grader(method="intensity")).busiest_frame for study in studies]
    peaks = [s.measurement.intensity[Structure.LV][f] for s, f in zip(studies, frames, strict=True) if f is not None]
    levels = np.clip([min(peaks, default=0) - 1, *sorted(peaks), max(peaks, default=255) + 1], 0, 256)
    candidates: list[dict[str, Any]] = [
        {"method": "counter"} | each for each in spread(SPACES["counter"], count - count // 2)
    ]
    for each in spread(SPACES["intensity"], count // 2):
        thresholds = np.quantile(levels, sorted(each[name] / 256 for name in LV_THRESHOLDS)).tolist()
        candidates.append({"method": "intensity"} | each | dict(zip(LV_THRESHOLDS, thresholds, strict=True)))
    return candidates


def bubble_hits(studies: Sequence[GradedStudy], grader: Grader, batch: Sequence[dict[str, Any]]) -> np.ndarray:
    truth = [study.grade for study in studies]
    return np.array([given_grades(studies, with_candidate(grader, candidate)) == truth for candidate in batch])


def with_candidate(grader: Grader, candidate: dict[str, Any]) -> Grader:
    changes = {name: value for name, value in candidate.items() if name not in LV_THRESHOLDS}
    if LV_THRESHOLDS[0] in candidate:
        changes["lv_thresholds"] = [candidate[name] for name in LV_THRESHOLDS]
    return Grader.model_validate(grader.model_dump() | changes)
