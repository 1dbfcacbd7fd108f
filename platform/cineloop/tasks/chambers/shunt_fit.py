"""Fitting a grader to training patients."""

from collections.abc import Sequence
from itertools import combinations_with_replacement, compress

import numpy as np

from cineloop.analysis.candidates import Landscape
from cineloop.analysis.shunt import Grader, Method, grade_study
from cineloop.labels import Structure
from cineloop.tasks.chambers.shunt_scores import GradedStudy, given_grades

GRID_POINTS = 40
FOLDS = 5


def fit_grader(studies: Sequence[GradedStudy], *, real: bool, method: Method | None = None) -> Grader:
    """Fit the baseline's thresholds. With no `method`, count bubbles unless `real` grades favour the baseline."""
    baseline = fit_thresholds(studies, Grader(method="intensity"))
    compared = real and len({study.patient for study in studies}) > 1
    if method is None:
        method = "intensity" if compared and _baseline_wins(studies) else "counter"
    return baseline.model_copy(update={"method": method, "scored_on_real_grades": compared})


def fit_thresholds(studies: Sequence[GradedStudy], grader: Grader) -> Grader:
    """`grader` with the rising LV thresholds that grade most studies right, from a plain grid."""
    baseline = grader.model_copy(update={"method": "intensity"})
    peaks, grades = [], []
    for study in studies:
        if (frame := grade_study(study.measurement, baseline).busiest_frame) is not None:
            peaks.append(study.measurement.intensity[Structure.LV][frame])
            grades.append(study.grade)
    if not peaks:
        return grader
    grid = np.linspace(min(peaks) - 1, max(peaks) + 1, GRID_POINTS)
    below = np.eye(4)[grades].T @ (np.array(peaks)[:, None] < grid)  # (grade, threshold)
    rising = np.array(list(combinations_with_replacement(range(GRID_POINTS), 3)))
    right = sum((below[cut] - below[cut + 1])[rising[:, cut]] for cut in range(3))
    best = rising[Landscape(rising).middle(np.asarray(right))]
    return grader.model_copy(update={"lv_thresholds": tuple(grid[best].tolist())})


def cross_validated_baseline(studies: Sequence[GradedStudy]) -> np.ndarray:
    """(studies,) the baseline's grade for each, with thresholds fitted to other patients."""
    patients = {patient: index for index, patient in enumerate(dict.fromkeys(study.patient for study in studies))}
    folds = np.array([patients[study.patient] % FOLDS for study in studies])
    grades = np.empty(len(studies), int)
    for fold in np.unique(folds):
        fitted = fit_thresholds(list(compress(studies, folds != fold)), Grader(method="intensity"))
        grades[folds == fold] = given_grades(list(compress(studies, folds == fold)), fitted)
    return grades


def _baseline_wins(studies: Sequence[GradedStudy]) -> bool:
    """The counter has nothing to fit, so every patient is new to it."""
    truth = [study.grade for study in studies]
    return bool(np.sum(cross_validated_baseline(studies) == truth) > np.sum(given_grades(studies, Grader()) == truth))
