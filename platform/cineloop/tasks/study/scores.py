"""Scores of graded studies. A non-diagnostic study counts as wrong in all of them but calibration."""

import numpy as np

from cineloop.analysis.calibration import brier_score, reliability
from cineloop.analysis.intervals import Scores, ratio
from cineloop.analysis.metrics import NO_ANSWER, classification_scores
from cineloop.labels import Severity
from cineloop.tasks.study.baselines import Baselines
from cineloop.tasks.study.pooling import diagnose

# Each asks whether a study is at least this severe.
QUESTIONS = {"any": 1, "significant": 2}
OF_GUESSES = ("balanced_accuracy", "accuracy")


def stenosis_scores(
    patient: np.ndarray, truth: np.ndarray, probabilities: np.ndarray, image_counts: np.ndarray, baselines: Baselines
) -> Scores:
    """All arrays have one row a study. `probabilities` is (studies, 3), NaN where the study is non-diagnostic."""
    predicted = diagnose(probabilities)
    graded = predicted != NO_ANSWER
    patients, owner = np.unique(patient, return_inverse=True)
    model = classification_scores(patient, truth, predicted == truth, list(Severity))
    guesses = {"commonest_class": baselines.commonest, "image_count": baselines.by_image_count(image_counts)}
    blind = {name: classification_scores(patient, truth, g == truth, list(Severity)) for name, g in guesses.items()}

    def statistic(draws: np.ndarray) -> dict[str, np.ndarray]:
        weights = draws[:, owner]
        metrics = model.statistic(draws) | {"coverage": ratio(weights @ graded, weights.sum(axis=1))}
        for name, least in QUESTIONS.items():
            false, true = roc_curve(suspicion(probabilities, truth, least), truth >= least, weights)
            metrics[f"auc/{name}"] = np.trapezoid(true, false, axis=1)
        answered = probabilities[graded], truth[graded], weights[:, graded]
        metrics |= {"brier": brier_score(*answered), "calibration_error": reliability(*answered).error}
        for name, scores in blind.items():
            guessed = scores.statistic(draws)
            metrics |= {f"{name}_{metric}": guessed[metric] for metric in OF_GUESSES}
        return metrics

    def shares() -> dict[str, int]:
        counts = model.shares() | {"coverage": len(patients)}
        for name, least in QUESTIONS.items():  # so many pairs across the cut-off share no patient
            counts[f"auc/{name}"] = min(len(set(owner[side])) for side in (truth >= least, truth < least))
        return counts | {f"{name}_{metric}": counts[metric] for name in blind for metric in OF_GUESSES}

    return Scores(patients, statistic, shares)


def suspicion(probabilities: np.ndarray, truth: np.ndarray, least: int) -> np.ndarray:
    """P(severity >= `least`), (studies,). A non-diagnostic study is put on the wrong side of every cut-off."""
    chance = probabilities[:, least:].sum(axis=1)
    return np.where(np.isnan(chance), np.where(truth >= least, -1.0, 2.0), chance)


def roc_curve(score: np.ndarray, positive: np.ndarray, weights: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """False and true positive rates, each (..., cut-offs), where `weights` (..., rows) is how often a row counts."""
    order = np.argsort(-score)
    last_of_tie = np.append(np.diff(score[order]) != 0, True)

    def rate(members: np.ndarray) -> np.ndarray:
        counts = np.insert(np.cumsum((weights * members)[..., order], axis=-1)[..., last_of_tie], 0, 0, axis=-1)
        return ratio(counts, counts[..., -1:])

    return rate(~positive), rate(positive)
