"""From what the networks say of each image to one diagnosis a study: equations 2 and 3 of TMED-2, and attention."""

from dataclasses import dataclass
from typing import Literal

import numpy as np
from numpy.typing import ArrayLike
from pydantic import BaseModel, Field

from cineloop.analysis.calibration import softmax
from cineloop.analysis.metrics import NO_ANSWER

Pooling = Literal["simple", "weighted", "attention"]
ANY_ENTROPY = 100.0  # nats: more than any number of views can reach


class Decision(BaseModel, frozen=True, extra="forbid"):
    """All that lies between the networks and a diagnosis. Changing it needs no network pass."""

    pooling: Pooling = "weighted"
    tau1: float = Field(0.0, ge=0, le=1)  # the least relevance that an image needs to count
    tau2: float = Field(ANY_ENTROPY, ge=0, allow_inf_nan=False)  # the most entropy that its view may have, nats
    view_temperature: float = Field(1.0, gt=0)
    view_shift: float = 0.0  # added to the logits of PLAX and PSAX: negative where the view model sees them too readily
    study_temperature: float = Field(1.0, gt=0)

    def view_probabilities(self, logits: np.ndarray, valve_views: np.ndarray) -> np.ndarray:
        """Calibrated, (images, views)."""
        return softmax(logits.astype(float) / self.view_temperature + self.view_shift * valve_views)

    def in_words(self) -> str:
        if self.pooling == "simple":
            return "the simple average of all images"
        how = "attention over" if self.pooling == "attention" else "the weighted average of"
        entropy = f" and view entropy at most {self.tau2:.2f}" * (self.tau2 < ANY_ENTROPY)
        return f"{how} images with P(PLAX) + P(PSAX) at least {self.tau1:.2f}{entropy}"


@dataclass(frozen=True)
class Evidence:
    """The networks' outputs for the images of some studies."""

    study: np.ndarray  # (images,) numbers from 0, with none left out
    view_logits: np.ndarray  # (images, views)
    valve_views: np.ndarray  # (views,) bool: PLAX and PSAX
    diagnosis_logits: np.ndarray  # (images, severities)
    attention: np.ndarray  # (images,) the logarithm of an image's weight, up to a constant

    @property
    def image_counts(self) -> np.ndarray:
        return np.bincount(self.study)

    def relevance_and_entropy(self, decision: Decision) -> tuple[np.ndarray, np.ndarray]:
        """Each image's P(PLAX) + P(PSAX), and the entropy of its view in nats."""
        views = decision.view_probabilities(self.view_logits, self.valve_views)
        return views[:, self.valve_views].sum(axis=1), -(views * np.log(views + np.finfo(float).tiny)).sum(axis=1)

    def total(self, values: np.ndarray) -> np.ndarray:
        """Sum (..., images) within each study, to (..., studies)."""
        counts = self.image_counts
        return np.add.reduceat(values[..., np.argsort(self.study, kind="stable")], np.cumsum(counts) - counts, axis=-1)


def image_weights(
    evidence: Evidence, decision: Decision, tau1: ArrayLike | None = None, tau2: ArrayLike | None = None
) -> np.ndarray:
    """Each image's share of its study, (images,). A study with no usable image has only zeros.

    Given (candidates,) thresholds in place of the decision's own, the result is (candidates, images).
    """
    least = np.asarray(decision.tau1 if tau1 is None else tau1)[..., None]
    most = np.asarray(decision.tau2 if tau2 is None else tau2)[..., None]
    relevance, entropy = evidence.relevance_and_entropy(decision)
    usable = (relevance >= least) & (entropy <= most)  # equation 3
    match decision.pooling:
        case "simple":
            weights = np.ones(usable.shape)
        case "weighted":
            weights = usable * relevance
        case "attention":
            weights = usable * np.exp(evidence.attention.astype(float).clip(-300, 300))
    totals = evidence.total(weights)[..., evidence.study]
    return weights / np.where(totals > 0, totals, 1)


def study_probabilities(
    evidence: Evidence, decision: Decision, tau1: ArrayLike | None = None, tau2: ArrayLike | None = None
) -> np.ndarray:
    """(studies, severities), or (candidates, studies, severities). NaN for a non-diagnostic study."""
    weights, logits = image_weights(evidence, decision, tau1, tau2), evidence.diagnosis_logits.astype(float)

    def mean(values: np.ndarray) -> np.ndarray:
        return np.stack([evidence.total(weights * column) for column in values.T], axis=-1)

    # The diagnosis head is linear, so pooling its logits is pooling the features under it. Otherwise, equation 2.
    pooled = mean(logits) if decision.pooling == "attention" else np.log(mean(softmax(logits)) + np.finfo(float).tiny)
    return np.where(evidence.total(weights)[..., None] > 0, softmax(pooled / decision.study_temperature), np.nan)


def diagnose(probabilities: np.ndarray) -> np.ndarray:
    """The likeliest severity's number, or NO_ANSWER, along the last axis."""
    return np.where(np.isnan(probabilities[..., 0]), NO_ANSWER, probabilities.argmax(axis=-1))
