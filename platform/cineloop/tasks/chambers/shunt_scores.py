"""How well a grader agrees with known grades."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from cineloop.analysis.intervals import Metric, Scores, ratio
from cineloop.analysis.measurement import Measurement
from cineloop.analysis.shunt import Grader, grade_study
from cineloop.labels import Grade, Maneuver

NO_GRADE = len(Grade)  # the column of non-diagnostic studies
GROUPS = ("all", *(maneuver.value for maneuver in Maneuver))
RECALL = Metric("of the videos labelled with a grade, the share given it")
METRICS = {
    "grade_accuracy": Metric(
        "the share of videos given their shunt grade; a non-diagnostic one is wrong", gate="decides"
    ),
    "commonest_grade_accuracy": Metric("that of always giving these videos' commonest grade"),
    "diagnostic_share": Metric("the share of videos that got a grade"),
    "grade_precision": Metric("of the videos given a grade, the share labelled with it"),
    "grade_recall": RECALL,
    **{f"grade_recall/{grade:d}": replace(RECALL, gate="guards") for grade in Grade},
}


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
    return score_grades([(s.patient, s.maneuver, s.grade, grade) for s, grade in zip(studies, given, strict=True)])


def score_grades(videos: Sequence[tuple[str, str | None, int, int]]) -> GradeScores:
    """From each video's patient, manoeuvre, labelled grade and given grade. A non-diagnostic one is wrong."""
    tallies = np.zeros((len(videos), len(GROUPS), len(Grade), NO_GRADE + 1))
    for row, (_, maneuver, labelled, given) in enumerate(videos):
        tallies[row, [0, GROUPS.index(maneuver or "all")], labelled, given] = 1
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

    def trivial() -> Scores:
        return score_grades([(*video[:3], commonest[0]) for video in videos]).scores

    return GradeScores(
        replace(
            Scores.of_tallies(np.array([video[0] for video in videos]), tallies, metrics, METRICS), trivial=trivial
        ),
        {group: table.astype(int) for group, table in zip(GROUPS, totals, strict=True) if table.any()},
    )
