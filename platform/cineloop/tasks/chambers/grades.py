"""A dataset's graded videos, as a model measures them."""

from itertools import chain

import polars as pl

from cineloop.console import progress
from cineloop.dataset.reader import Dataset
from cineloop.tasks.chambers.model import ChambersModel
from cineloop.tasks.chambers.shunt_scores import GradedStudy


def measure_graded(model: ChambersModel, dataset: Dataset, videos: pl.DataFrame) -> list[GradedStudy]:
    """One for each of these rows of `Dataset.videos`, which must have a grade. One video is held at a time."""
    studies: list[GradedStudy] = []
    with progress("Measuring videos", len(videos)) as show:
        for image, grade, patient, maneuver in videos.select("image", "grade", "patient", "maneuver").iter_rows():
            measurement = model.grade(chain.from_iterable(dataset.frames(image))).measurement
            studies.append(GradedStudy(measurement, grade, patient, maneuver))
            show(len(studies))
    return studies
