"""Fitting a grader to training patients."""

from collections.abc import Sequence

import numpy as np

from cineloop.analysis.plateau import plateau_middle
from cineloop.analysis.shunt import Grader, Method, grade_study
from cineloop.analysis.shunt_scores import GradedStudy, given_grades
from cineloop.labels import Structure

GRID_POINTS = 40
FOLDS = 5


def fit_grader(studies: Sequence[GradedStudy], *, real: bool, method: Method | None = None) -> Grader:
    """Fit the baseline's thresholds. With no `method`, count bubbles unless `real` grades favour the baseline."""
    baseline = fit_thresholds(studies, Grader(method="intensity"))
    compared = real and len({study.patient for study in studies}) > 1
    if method is None:
        accuracy = cross_validate(studies) if compared else {"counter": 1, "intensity": 0}
        method = "intensity" if accuracy["intensity"] > accuracy["counter"] else "counter"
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
    first, second, third = np.indices((GRID_POINTS,) * 3)
    right = (below[0] - below[1])[first] + (below[1] - below[2])[second] + (below[2] - below[3])[third]
    # Sorting gives each cell of the cube a meaning, so that a plateau may lie against the diagonal.
    best = plateau_middle(right[tuple(np.sort([first, second, third], axis=0))])
    return grader.model_copy(update={"lv_thresholds": tuple(grid[sorted(best)].tolist())})


def cross_validate(studies: Sequence[GradedStudy]) -> dict[str, float]:
    """Each method's accuracy on patients that it was not fitted to."""
    patients = list(dict.fromkeys(study.patient for study in studies))
    fold = {patient: index % FOLDS for index, patient in enumerate(patients)}
    right = 0
    for held_out in range(min(FOLDS, len(patients))):
        fitted = fit_thresholds(
            [study for study in studies if fold[study.patient] != held_out], Grader(method="intensity")
        )
        right += _count_right([study for study in studies if fold[study.patient] == held_out], fitted)
    return {"counter": _count_right(studies, Grader()) / len(studies), "intensity": right / len(studies)}


def _count_right(studies: Sequence[GradedStudy], grader: Grader) -> int:
    return int(np.sum(given_grades(studies, grader) == [study.grade for study in studies]))
