"""Scoring a view model. A super-class label is met by any of its members, and has a recall of its own."""

from collections.abc import Sequence

import polars as pl

from cineloop.analysis.intervals import Scores
from cineloop.analysis.metrics import classification_scores, confusion
from cineloop.errors import InputError
from cineloop.labels import Split
from cineloop.report.page import Gallery
from cineloop.report.saliency import saliency_uris
from cineloop.tasks.evaluation import Details, Evaluation
from cineloop.tasks.image.grad_cam import grad_cam
from cineloop.tasks.image.labels import allowed_classes, labels_in
from cineloop.tasks.image.model import ImageModel
from cineloop.tasks.selection import Selection
from cineloop.tasks.stills import stored_outputs

MISTAKES_SHOWN, RIGHT_OF_EACH_VIEW = 24, 4


def evaluate(model: ImageModel, selection: Selection, splits: Sequence[Split]) -> Evaluation:
    rows = selection.labelled(selection.stills(*splits), "view", splits)
    labels = labels_in(rows["view"].unique())
    allowed = allowed_classes(labels, model.classes)
    unknown = [label for label, classes in zip(labels, allowed, strict=True) if not classes.any()]
    if unknown == labels:
        raise InputError(
            f"The model knows {', '.join(model.classes)}, and these images of {selection.dataset.location} are "
            f"{', '.join(labels)}. Score it on the views that it was trained for."
        )
    probabilities = stored_outputs(model.probabilities, selection.dataset, rows["image"])
    truth, predicted = (
        rows["view"].cast(pl.Enum(map(str, labels))).to_physical().to_numpy().astype(int),
        probabilities.argmax(1),
    )
    rows = rows.with_columns(
        _truth=truth, _predicted=predicted, _correct=allowed[truth, predicted], _confidence=probabilities.max(1)
    )

    def score(some: pl.DataFrame) -> Scores:
        patient, label, correct = (some[name].to_numpy() for name in ("patient", "_truth", "_correct"))
        return classification_scores(patient, label, correct, labels)

    def details() -> Details:
        from cineloop.report.figures import confusion_figure

        counts = confusion(truth, predicted, len(labels), len(model.classes))
        surest = rows.sort("_confidence", descending=True)
        galleries = {
            "The most confident mistakes": gallery(surest.filter(~pl.col("_correct")).head(MISTAKES_SHOWN)),
            "The most confident right answers": gallery(
                surest.filter("_correct").group_by("_predicted", maintain_order=True).head(RIGHT_OF_EACH_VIEW)
            ),
        }
        figures = {"confusion_matrix": confusion_figure(counts, labels, model.classes)}
        return Details(figures, "image/templates/view_scores.html", {"galleries": galleries})

    def gallery(some: pl.DataFrame) -> Gallery:
        stills = selection.dataset.pixels(some["image"])
        pictures = saliency_uris(stills, grad_cam(model.network, stills, some["_predicted"].to_numpy()))
        called = some.select("view", "_predicted", "_confidence", "image").iter_rows()
        captions = [
            f"{label}, called {model.classes[i]} ({sure:.2f}). Image {image}" for label, i, sure, image in called
        ]
        return list(zip(pictures, captions, strict=True))

    notes = [f"The model does not know {label}, so every such image counts as wrong." for label in unknown]
    return Evaluation(rows, "images", score, details, notes)
