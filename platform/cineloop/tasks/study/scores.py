"""What a graded study is scored on beside its classes: each cut-off of severity, and two ways of guessing."""

import numpy as np

from cineloop.analysis.class_scores import ClassAnswers
from cineloop.analysis.intervals import Metric, Scores
from cineloop.analysis.metrics import classification_scores
from cineloop.analysis.roc import Roc
from cineloop.tasks.study.baselines import Baselines

# Each asks whether a study is at least this severe.
QUESTIONS = {"any": 1, "significant": 2}
OF_GUESSES = ("balanced_accuracy", "accuracy")
GUESSES = {
    "commonest_class": "always giving the training split's commonest grade",
    "image_count": "answering from a study's number of images alone",
}
METRICS = {"auc": Metric("the area under the ROC curve, for any stenosis and for significant stenosis")} | {
    f"{name}_{metric}": Metric(f"that of {how}") for name, how in GUESSES.items() for metric in OF_GUESSES
}


def cut_offs(answers: ClassAnswers) -> dict[str, Roc]:
    """A non-diagnostic study is on the wrong side of each."""
    assert answers.probabilities is not None
    truth = answers.certain.argmax(1)
    return {
        name: Roc(answers.patient, answers.probabilities[:, least:].sum(1), truth >= least, truth < least)
        for name, least in QUESTIONS.items()
    }


def stenosis_scores(answers: ClassAnswers, image_counts: np.ndarray, baselines: Baselines) -> Scores:
    truth, rocs = answers.certain.argmax(1), {f"auc/{name}": roc for name, roc in cut_offs(answers).items()}
    guesses = zip(GUESSES, (baselines.commonest, baselines.by_image_count(image_counts)), strict=True)
    blind = {name: classification_scores(answers.patient, truth, g == truth, answers.classes) for name, g in guesses}

    def statistic(draws: np.ndarray) -> dict[str, np.ndarray]:
        guessed = {name: scores.statistic(draws) for name, scores in blind.items()}
        return {name: roc.area(draws) for name, roc in rocs.items()} | of_guesses(guessed)

    def shares() -> dict[str, int]:
        guessed = {name: scores.shares() for name, scores in blind.items()}
        return {name: roc.patients for name, roc in rocs.items()} | of_guesses(guessed)

    def of_guesses(found: dict[str, dict]) -> dict:
        return {f"{name}_{metric}": each[metric] for name, each in found.items() for metric in OF_GUESSES}

    return answers.scores().joined(Scores(np.unique(answers.patient), statistic, METRICS, shares))
