"""Scoring a view model. A super-class label is met by any of its members, and has a recall of its own."""

from collections.abc import Sequence

import numpy as np
import polars as pl

from cineloop.analysis.intervals import Scores
from cineloop.analysis.metrics import classification_scores, confusion
from cineloop.errors import InputError
from cineloop.inference.view import ViewModel
from cineloop.labels import Split
from cineloop.tasks.evaluation import Details, Evaluation
from cineloop.tasks.selection import Selection
from cineloop.tasks.view.labels import allowed_classes, labels_in

STILLS_AT_A_TIME = 16_384
MISTAKES_SHOWN = 24


def evaluate(model: ViewModel, selection: Selection, splits: Sequence[Split]) -> Evaluation:
    rows = selection.labelled(selection.stills(*splits), "view", splits)
    labels = labels_in(rows["view"].unique())
    allowed = allowed_classes(labels, model.classes)
    unknown = [label for label, classes in zip(labels, allowed, strict=True) if not classes.any()]
    if unknown == labels:
        raise InputError(
            f"The model knows {', '.join(model.classes)}, and these images of {selection.dataset.location} are "
            f"{', '.join(labels)}. Score it on the views that it was trained for."
        )
    probabilities = stored_probabilities(model, selection, rows["image"])
    truth, predicted = (
        rows["view"].cast(pl.Enum(map(str, labels))).to_physical().to_numpy().astype(int),
        probabilities.argmax(1),
    )
    rows = rows.with_columns(
        _truth=truth, _predicted=predicted, _correct=allowed[truth, predicted], _confidence=probabilities.max(1)
    )

    def score(some: pl.DataFrame) -> Scores:
        return classification_scores(*(some[name].to_numpy() for name in ("patient", "_truth", "_correct")), labels)

    def details() -> Details:
        from cineloop.report.figures import confusion_figure
        from cineloop.report.page import picture_uri

        counts = confusion(truth, predicted, len(labels), len(model.classes))
        worst = rows.filter(~pl.col("_correct")).sort("_confidence", descending=True).head(MISTAKES_SHOWN)
        mistakes = [
            (picture_uri(still), f"{row['view']}, called {model.classes[row['_predicted']]} ({row['_confidence']:.2f})")
            for row, still in zip(worst.iter_rows(named=True), selection.dataset.pixels(worst["image"]), strict=True)
        ]
        figures = {"confusion_matrix": confusion_figure(counts, labels, model.classes)}
        return Details(figures, "galleries.html", {"galleries": {"The most confident mistakes": mistakes}})

    notes = [f"The model does not know {label}, so every such image counts as wrong." for label in unknown]
    return Evaluation(rows, "images", score, details, notes)


def stored_probabilities(model: ViewModel, selection: Selection, images: pl.Series) -> np.ndarray:
    """(images, classes), reading a part of the dataset at a time."""
    starts = range(0, len(images), STILLS_AT_A_TIME)
    parts = (selection.dataset.pixels(images.slice(start, STILLS_AT_A_TIME)) for start in starts)
    return np.concatenate([model.probabilities(part) for part in parts])
