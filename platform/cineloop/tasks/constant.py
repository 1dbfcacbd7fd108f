"""The best that a model could score without looking at the image. It is chosen on the very patients scored."""

import cv2
import numpy as np
import polars as pl

from cineloop.analysis.intervals import Scores, mean_of_defined
from cineloop.dataset.reader import Dataset
from cineloop.labels import View
from cineloop.tasks.chambers.overlap import dice, overlap_scores
from cineloop.tasks.evaluation import Evaluation

OUTLINE_SIDE = 96


def constant_scores(evaluation: Evaluation, dataset: Dataset) -> Scores:
    """Under the names of the evaluation's own deciding metrics, and over its patients."""
    scores = evaluation.scores
    scored = scores.values()
    if "balanced_accuracy" in scored:
        return _one_class(scores)

    def commonest_grade(draws: np.ndarray) -> dict[str, np.ndarray]:
        found = scores.statistic(draws)
        return {"grade_accuracy": found["commonest_grade_accuracy"]} if "grade_accuracy" in found else {}

    grades = Scores(scores.patients, commonest_grade)
    if "dice" not in scored:
        return grades
    structures = [name.removeprefix("dice/") for name in scored if name.startswith("dice/")]
    return grades.joined(_one_outline(evaluation.rows.drop_nulls("frame"), dataset, structures))


def _one_class(scores: Scores) -> Scores:
    """A view can meet two labels: its own, and TMED-2's super-class."""
    labels = [
        name.removeprefix("recall/")
        for name, value in scores.values().items()
        if name.startswith("recall/") and not np.isnan(value)
    ]
    allowed = [View(label).members if label in set(View) else (label,) for label in labels]
    answers = [answer for each in allowed for answer in each]
    best = max(answers, key=answers.count)
    hits = np.array([best in each for each in allowed], float)

    def statistic(draws: np.ndarray) -> dict[str, np.ndarray]:
        found = scores.statistic(draws)
        absent = np.isnan([found[f"recall/{label}"] for label in labels]).T
        return {"balanced_accuracy": mean_of_defined(np.where(absent, np.nan, hits))}

    return Scores(scores.patients, statistic)


def _one_outline(frames: pl.DataFrame, dataset: Dataset, structures: list[str]) -> Scores:
    """For each structure, the pixels that it covers most often: as many of them as give the best pooled Dice."""
    size = (OUTLINE_SIDE, OUTLINE_SIDE)
    masks = np.stack([cv2.resize(mask, size, interpolation=cv2.INTER_NEAREST) for _, mask in dataset.annotated(frames)])
    dices = []
    for structure in structures:
        drawn = masks == dataset.mask_classes.index(structure) + 1
        counts = drawn.sum(axis=0)
        ranked = np.sort(counts, axis=None)[::-1]
        pooled = ranked.cumsum() / (np.arange(1, ranked.size + 1) * drawn.any(axis=(1, 2)).sum() + ranked.sum() + 1)
        outline = counts >= ranked[pooled.argmax()]
        dices.append([dice(outline, truth) for truth in drawn])
    return overlap_scores(frames["patient"].to_numpy(), {"dice": np.transpose(dices)}, structures)
