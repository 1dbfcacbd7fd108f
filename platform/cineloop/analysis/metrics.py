"""Classification metrics, where a label may allow several classes, as TMED-2's super-class does."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from cineloop.analysis.intervals import Metric, Scores, mean_of_defined, ratio

NO_ANSWER = -1
BALANCED_ACCURACY = Metric("the mean of the labels' recalls", gate="decides")
ACCURACY = Metric("the share called rightly")
RECALL = Metric("that share among those with one label", gate="guards")


def confusion(truth: np.ndarray, predicted: np.ndarray, labels: int, classes: int) -> np.ndarray:
    """Counts, (labels, classes), from indices. Rows with NO_ANSWER are in no column."""
    answered = predicted != NO_ANSWER
    cells = truth[answered] * classes + predicted[answered]
    return np.bincount(cells, minlength=labels * classes).reshape(labels, classes)


def balanced_accuracy(right: np.ndarray, total: np.ndarray) -> np.ndarray:
    """The mean recall of the labels that occur, from counts by label, (..., labels)."""
    return mean_of_defined(ratio(right, total))


def classification_scores(patient: np.ndarray, truth: np.ndarray, correct: np.ndarray, labels: Sequence[str]) -> Scores:
    """`balanced_accuracy`, `accuracy` and `recall/LABEL`. `truth` indexes `labels`; all arrays are (rows,)."""
    has_label = np.eye(len(labels))[truth]

    def metrics(sums: np.ndarray) -> dict[str, np.ndarray]:
        right, total = sums[:, 0], sums[:, 1]
        return {
            "balanced_accuracy": balanced_accuracy(right, total),
            "accuracy": ratio(right.sum(1), total.sum(1)),
            **{f"recall/{label}": ratio(right[:, index], total[:, index]) for index, label in enumerate(labels)},
        }

    known = {"balanced_accuracy": BALANCED_ACCURACY, "accuracy": ACCURACY} | {
        f"recall/{each}": RECALL for each in labels
    }
    scores = Scores.of_tallies(patient, np.stack([has_label * correct[:, None], has_label], axis=1), metrics, known)

    def shares() -> dict[str, int]:
        """Each label weighs the same in the balanced accuracy, so that is only as sure as the rarest allows."""
        counts = scores.shares()
        of_labels = [count for label in labels if (count := counts[f"recall/{label}"])]
        return counts | {"balanced_accuracy": min(counts["accuracy"], len(of_labels) * min(of_labels))}

    return replace(scores, shares=shares)
