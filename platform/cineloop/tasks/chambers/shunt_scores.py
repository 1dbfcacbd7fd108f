"""How well a grader agrees with known grades."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from cineloop.analysis.intervals import Scores, ratio
from cineloop.analysis.measurement import Measurement
from cineloop.analysis.shunt import Grader, grade_study
from cineloop.labels import Grade, Maneuver

NO_GRADE = len(Grade)  # the column of non-diagnostic studies
GROUPS = ("all", *(maneuver.value for maneuver in Maneuver))


@dataclass(frozen=True)
class GradedStudy:
    measurement: Measurement
    grade: int
    patient: str
    maneuver: Maneuver | str | None = None


@dataclass(frozen=True)
class GradeScores:
    """`confusions` are counts, (true grade, given grade or NO_GRADE), for "all" and each manoeuvre that occurs.

    `scores` has `grade_accuracy`, `commonest_grade_accuracy`, `diagnostic_share`, `grade_precision/G` and
    `grade_recall/G`; and the same with `/rest` or `/valsalva` at the end.
    """

    scores: Scores
    confusions: dict[str, np.ndarray]


def given_grades(studies: Sequence[GradedStudy], grader: Grader) -> np.ndarray:
    """(studies,) the grade of the three cycles after filling, as labels record it, or NO_GRADE."""
    grades = (grade_study(study.measurement, grader).window_grade for study in studies)
    return np.array([NO_GRADE if grade is None else grade for grade in grades], int)


def score_given(studies: Sequence[GradedStudy], given: np.ndarray) -> GradeScores:
    """Every study counts: a non-diagnostic one is wrong."""
    tallies = np.zeros((len(studies), len(GROUPS), len(Grade), NO_GRADE + 1))
    for row, study in enumerate(studies):
        tallies[row, [0, GROUPS.index(study.maneuver or "all")], study.grade, given[row]] = 1
    totals = tallies.sum(axis=0)
    commonest = totals.sum(axis=2).argmax(axis=1)

    def metrics(sums: np.ndarray) -> dict[str, np.ndarray]:
        found = {}
        for index, group in enumerate(GROUPS):
            table, suffix = sums[:, index], f"/{group}" if index else ""
            right, true, said = np.diagonal(table, axis1=1, axis2=2), table.sum(axis=2), table.sum(axis=1)
            count = true.sum(axis=1)
            found[f"grade_accuracy{suffix}"] = ratio(right.sum(axis=1), count)
            found[f"commonest_grade_accuracy{suffix}"] = ratio(true[:, commonest[index]], count)
            found[f"diagnostic_share{suffix}"] = ratio(count - said[:, NO_GRADE], count)
            for grade in range(len(Grade)):
                found[f"grade_precision/{grade}{suffix}"] = ratio(right[:, grade], said[:, grade])
                found[f"grade_recall/{grade}{suffix}"] = ratio(right[:, grade], true[:, grade])
        return found

    return GradeScores(
        Scores.of_tallies(np.array([study.patient for study in studies]), tallies, metrics),
        {group: table.astype(int) for group, table in zip(GROUPS, totals, strict=True) if table.any()},
    )
