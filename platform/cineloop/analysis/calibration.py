"""Making probabilities mean what they say, and measuring how far they do."""

from dataclasses import dataclass

import numpy as np

from cineloop.analysis.intervals import ratio

TEMPERATURES = np.geomspace(1 / 16, 16, 161)
RELIABILITY_BINS = 10


def softmax(logits: np.ndarray) -> np.ndarray:
    """Along the last axis. SciPy's would cost `predict` its import."""
    odds = np.exp(logits - logits.max(axis=-1, keepdims=True))
    return odds / odds.sum(axis=-1, keepdims=True)


def fit_temperature(logits: np.ndarray, allowed: np.ndarray) -> float:
    """The divisor of (n, classes) logits that makes the labels likeliest. It changes no prediction.

    `allowed` is (n, classes) bool: one class for a plain label, several for a super-class. As in Platt's scaling, a
    label is taken to be wrong once in n + 2 times: a few studies, all graded rightly, must not teach certainty.
    """
    informative = allowed.any(axis=1) & ~allowed.all(axis=1)
    logits, allowed = logits[informative].astype(float), allowed[informative]
    if not len(logits):
        return 1.0
    doubt = 1 / (len(logits) + 2)

    def log_likelihood(temperature: float) -> float:
        probabilities = softmax(logits / temperature) + np.finfo(float).tiny
        right, wrong = (np.log((probabilities * side).sum(axis=1)).mean() for side in (allowed, ~allowed))
        return (1 - doubt) * right + doubt * wrong

    return float(max(TEMPERATURES, key=log_likelihood))


@dataclass(frozen=True)
class Reliability:
    """For each tenth of confidence, (..., 10): how many predictions, and their confidences and hits summed."""

    counts: np.ndarray
    confidence: np.ndarray
    hits: np.ndarray

    @property
    def error(self) -> np.ndarray:
        """Expected calibration error."""
        return ratio(np.abs(self.confidence - self.hits).sum(axis=-1), self.counts.sum(axis=-1))


def reliability(probabilities: np.ndarray, truth: np.ndarray, weights: np.ndarray) -> Reliability:
    """Of the likeliest of (n, classes) probabilities. `weights` (..., n) is how often each row counts."""
    confidence, right = probabilities.max(axis=1), probabilities.argmax(axis=1) == truth
    in_bin = np.eye(RELIABILITY_BINS)[np.minimum((confidence * RELIABILITY_BINS).astype(int), RELIABILITY_BINS - 1)]
    return Reliability(weights @ in_bin, (weights * confidence) @ in_bin, (weights * right) @ in_bin)


def brier_score(probabilities: np.ndarray, truth: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Squared error summed over the classes: 0 is perfect, and an even guess among three scores 0.67."""
    errors = np.square(probabilities - np.eye(probabilities.shape[1])[truth]).sum(axis=1)
    return ratio(weights @ errors, weights.sum(axis=-1))
