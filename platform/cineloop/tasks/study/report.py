"""Figures and study cards for a stenosis model."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from cineloop.analysis.calibration import reliability
from cineloop.report.page import Gallery
from cineloop.report.saliency import saliency_uris
from cineloop.tasks.image.grad_cam import grad_cam
from cineloop.tasks.study.model import StudyModel
from cineloop.tasks.study.scores import QUESTIONS, roc_curve, suspicion

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

MOST_CARDS, IMAGES_A_CARD = 300, 4


@dataclass(frozen=True)
class Card:
    title: str
    finding: str
    pictures: Gallery


def deciding(weights: np.ndarray) -> np.ndarray:
    """The places of a study's weightiest images. Where none has weight, its first, to show what it holds instead."""
    heaviest = np.argsort(-weights, kind="stable")[:IMAGES_A_CARD]
    return heaviest[weights[heaviest] > 0] if weights.any() else heaviest


def study_card(
    model: StudyModel, title: str, probabilities: np.ndarray, stills: np.ndarray, captions: Sequence[str]
) -> Card:
    """`probabilities` is (3,), NaN if the study is non-diagnostic. Saliency is for the study's diagnosis."""
    if np.isnan(probabilities).any():
        finding, saliency = "Non-diagnostic: no usable view.", np.zeros(stills.shape)
    else:
        each = ", ".join(f"{name} {value:.2f}" for name, value in zip(model.classes, probabilities, strict=True))
        finding = f"Graded {model.classes[probabilities.argmax()]} ({each})."
        saliency = grad_cam(model.network, stills, np.full(len(stills), probabilities.argmax()))
    return Card(title, finding, list(zip(saliency_uris(stills, saliency), captions, strict=True)))


def roc_figure(probabilities: np.ndarray, truth: np.ndarray) -> "Figure":
    figure, axes = _unit_square("1 – specificity", "Sensitivity")
    for name, least in QUESTIONS.items():
        false, true = roc_curve(suspicion(probabilities, truth, least), truth >= least, np.ones(len(truth)))
        area = np.trapezoid(true, false)
        axes.plot(false, true, label=f"{name}: {'one class only' if np.isnan(area) else f'AUC {area:.2f}'}")
    axes.legend(loc="lower right", title="Stenosis")
    return figure


def calibration_figure(probabilities: np.ndarray, truth: np.ndarray) -> "Figure":
    """Of the graded studies. Each point is a tenth of confidence, marked with its count."""
    figure, axes = _unit_square("Confidence (studies counted at each dot)", "Share graded rightly")
    bins = reliability(probabilities, truth, np.ones(len(truth)))
    counts = bins.counts[used := bins.counts > 0]
    points = bins.confidence[used] / counts, bins.hits[used] / counts
    axes.plot(*points, "o")
    for x, y, count in zip(*points, counts, strict=True):
        axes.annotate(
            f"{count:.0f}", (x, y), (0, -13 if y > 0.5 else 6), textcoords="offset points", ha="center", size=8
        )
    return figure


def _unit_square(across: str, up: str) -> tuple["Figure", "Axes"]:
    from matplotlib.figure import Figure  # `predict` draws cards only, and starts sooner without it

    figure = Figure(figsize=(3.4, 3.35), layout="constrained")
    axes = figure.subplots()
    axes.plot([0, 1], [0, 1], ":", color="grey")
    axes.set(xlabel=across, ylabel=up, xlim=(-0.03, 1.03), ylim=(-0.03, 1.03))
    return figure, axes
