"""Making probabilities mean what they say, and measuring how far they do."""

from dataclasses import dataclass

import numpy as np

from cineloop.analysis.intervals import ratio

SCALING_BOUNDS = ((-3, 3), (-8, 8))  # of the temperature's logarithm, and of the shift
RELIABILITY_BINS = 10


def softmax(logits: np.ndarray) -> np.ndarray:
    """Along the last axis. SciPy's would cost `predict` its import."""
    odds = np.exp(logits - logits.max(axis=-1, keepdims=True))
    return odds / odds.sum(axis=-1, keepdims=True)


def fit_scaling(logits: np.ndarray, allowed: np.ndarray, shifted: np.ndarray | None = None) -> tuple[float, float]:
    """The temperature and shift with which softmax(logits / temperature + shift · shifted) best explains the labels.

    As in Platt's scaling, a label is taken to be wrong once in n + 2 times: a few studies, all graded rightly, must
    not teach certainty.

    Args:
        logits: (n, classes).
        allowed: (n, classes) bool: one class for a plain label, several for a super-class.
        shifted: (classes,) bool. Without it the shift is 0, and no prediction changes.
    """
    from scipy.optimize import minimize

    informative = allowed.any(axis=1) & ~allowed.all(axis=1)
    logits, allowed = logits[informative].astype(float), allowed[informative]
    if not len(logits):
        return 1.0, 0.0
    # Labels from one side alone would push the shift as far as it may go.
    if shifted is None or not (allowed[:, shifted].any() and allowed[:, ~shifted].any()):
        shifted = np.zeros(logits.shape[1], bool)
    doubt = 1 / (len(logits) + 2)

    def surprise(scaling: np.ndarray) -> float:
        probabilities = softmax(logits / np.exp(scaling[0]) + scaling[1] * shifted) + np.finfo(float).tiny
        right, wrong = (np.log((probabilities * side).sum(axis=1)).mean() for side in (allowed, ~allowed))
        return -(1 - doubt) * right - doubt * wrong

    log_temperature, shift = minimize(surprise, np.zeros(2), method="L-BFGS-B", bounds=SCALING_BOUNDS).x
    return float(np.exp(log_temperature)), float(shift)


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
