"""Scoring a stenosis model on all the images of each diagnosed study."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import polars as pl

from cineloop.analysis.intervals import Scores
from cineloop.labels import Split
from cineloop.tasks.answers import answer_columns, class_answers, evaluate_answers
from cineloop.tasks.evaluation import Details, Evaluation
from cineloop.tasks.selection import Selection
from cineloop.tasks.study.model import StudyModel
from cineloop.tasks.study.pooling import diagnose, image_weights, study_probabilities
from cineloop.tasks.study.report import MOST_CARDS, Card, deciding, study_card
from cineloop.tasks.study.scores import cut_offs, stenosis_scores
from cineloop.tasks.study.studies import Diagnosed

AGAINST = {"This model": "", "Always the commonest grade": "commonest_class_", "The image count alone": "image_count_"}


def evaluate(model: StudyModel, selection: Selection, splits: Sequence[Split]) -> Evaluation:
    diagnosed, decision = Diagnosed.of(selection, splits), model.spec.decision
    evidence, truth = diagnosed.evidence(model), diagnosed.truth
    probabilities = study_probabilities(evidence, decision)
    predicted = diagnose(probabilities)
    label, answers = model.spec.label, answer_columns(model.spec.label, model.classes, probabilities)
    evaluation = evaluate_answers(label, diagnosed.studies, answers.with_columns(images=evidence.image_counts), "study")
    rows = evaluation.rows

    def score(some: pl.DataFrame) -> Scores:
        return stenosis_scores(class_answers(label, some), some["_images"].to_numpy(), model.spec.baselines)

    def cards() -> list[Card]:
        weights = image_weights(evidence, decision)
        views = decision.view_probabilities(evidence.view_logits, evidence.valve_views).argmax(1)
        of_label = np.nan_to_num(probabilities[np.arange(len(truth)), truth])
        shown = np.lexsort((of_label, predicted == truth))[:MOST_CARDS].tolist()
        members = [np.flatnonzero(evidence.study == study) for study in shown]
        chosen = [images[deciding(weights[images])] for images in members]
        pixels = selection.dataset.pixels(diagnosed.stills["image"][np.concatenate(chosen)])
        stills = np.split(pixels, np.cumsum([len(images) for images in chosen[:-1]], dtype=int))
        return [
            study_card(
                model,
                f"Study {rows['study'][study]}: labelled {rows['diagnosis'][study]}, {rows['_images'][study]} images",
                probabilities[study],
                pictures,
                [f"{model.spec.view.classes[views[image]]}, weight {weights[image]:.2f}" for image in images],
            )
            for study, images, pictures in zip(shown, chosen, stills, strict=True)
        ]

    def details() -> Details:
        from cineloop.report.figures import roc_figure

        figures = evaluation.details().figures | {"roc": roc_figure(cut_offs(class_answers(label, rows)))}
        values = {"cards": cards(), "study_count": len(rows), "order": "Mistakes come first."}
        return Details(figures, "study/templates/stenosis.html", values | {"decision": decision, "against": AGAINST})

    return replace(evaluation, score=score, details=details)
