"""Scoring a model of files. A super-class label is met by any of its members, and has a recall of its own."""

from collections.abc import Sequence
from dataclasses import replace

import polars as pl

from cineloop.labels import Split
from cineloop.report.page import Gallery
from cineloop.report.saliency import saliency_uris
from cineloop.tasks.answers import class_answers, evaluate_answers
from cineloop.tasks.evaluation import Details, Evaluation
from cineloop.tasks.grad_cam import grad_cam
from cineloop.tasks.image.model import ImageModel
from cineloop.tasks.selection import Selection

MISTAKES_SHOWN, RIGHT_OF_EACH_CLASS = 24, 4


def evaluate(model: ImageModel, selection: Selection, splits: Sequence[Split]) -> Evaluation:
    label = selection.label_like(model.spec.label)
    rows = selection.labelled(selection.stills(*splits), label.name, splits)
    given = model.stored_answers(selection.dataset, rows)
    evaluation = evaluate_answers(label, rows, given, "image")

    def details() -> Details:
        answers, probabilities = class_answers(label, evaluation.rows), given.drop(model.kind).to_numpy()
        surest = rows.select("image", truth=label.name).with_columns(
            predicted=probabilities.argmax(1),
            confidence=probabilities.max(1),
            correct=(answers.allowed & answers.given).any(1),
        )
        surest = surest.sort("confidence", descending=True)
        galleries = {
            "The most confident mistakes": gallery(surest.filter(correct=False).head(MISTAKES_SHOWN)),
            "The most confident right answers": gallery(
                surest.filter("correct").group_by("predicted", maintain_order=True).head(RIGHT_OF_EACH_CLASS)
            ),
        }
        return Details(evaluation.details().figures, "image/templates/scores.html", {"galleries": galleries})

    def gallery(some: pl.DataFrame) -> Gallery:
        stills = selection.dataset.pixels(some["image"])
        pictures = saliency_uris(stills, grad_cam(model.network, stills, some["predicted"].to_numpy()))
        called = some.select("truth", "predicted", "confidence", "image").iter_rows()
        captions = [
            f"{truth}, called {model.classes[i]} ({sure:.2f}). Image {image}" for truth, i, sure, image in called
        ]
        return list(zip(pictures, captions, strict=True))

    return replace(evaluation, details=details) if model.classes else evaluation
