"""A study's card: its answer, and the images that decided it."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from cineloop.report.page import Gallery
from cineloop.report.saliency import saliency_uris
from cineloop.tasks.grad_cam import grad_cam
from cineloop.tasks.study.model import StudyModel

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
