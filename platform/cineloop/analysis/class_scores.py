"""Every score of a class or an ordered class. A row with no answer counts as wrong in all but calibration."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property, reduce

import numpy as np

from cineloop.analysis.calibration import brier_score, reliability
from cineloop.analysis.intervals import Metric, Scores, mean_of_defined, ratio
from cineloop.analysis.metrics import NO_ANSWER, classification_scores
from cineloop.analysis.roc import Roc
from cineloop.labels import Label

COVERAGE = Metric("the share that got an answer; the rest count against the model")
METRICS = {
    "coverage": COVERAGE,
    "f1": Metric("the harmonic mean of a class's sensitivity and precision, and its mean over the classes"),
    "sensitivity": Metric("of those in a class, the share given it"),
    "specificity": Metric("of those outside a class, the share given another"),
    "weighted_kappa": Metric("Cohen's agreement beyond chance, with quadratic weights on the classes' order"),
    "auroc": Metric("the area under the ROC curve of a class against the rest, and its mean over the classes"),
    "brier": Metric("the squared error of the probabilities, from 0 (best) to 2", sign=-1),
    "calibration_error": Metric("the mean gap between confidence and accuracy, in ten bins", sign=-1),
}


def allowed_classes(label: Label, values: Sequence[str], classes: Sequence[str]) -> np.ndarray:
    """bool (values, classes): which predictions count as right for each value."""
    allowed = [[name in label.members(value) for name in classes] for value in values]
    return np.array(allowed, bool).reshape(len(values), len(classes))


@dataclass(frozen=True)
class ClassAnswers:
    """The arrays have one row a file or study."""

    label: Label
    values: Sequence[str]  # classes and super-classes
    classes: Sequence[str]  # in order, with every member of those values
    patient: np.ndarray
    truth: np.ndarray  # into `values`
    predicted: np.ndarray  # into `classes`, or NO_ANSWER
    probabilities: np.ndarray | None = None  # (rows, classes), NaN with no answer

    @cached_property
    def allowed(self) -> np.ndarray:
        return allowed_classes(self.label, self.values, self.classes)[self.truth]

    @cached_property
    def certain(self) -> np.ndarray:
        """bool (rows, classes). A super-class rules some classes out, and none in."""
        return self.allowed & (self.allowed.sum(1, keepdims=True) == 1)

    @cached_property
    def given(self) -> np.ndarray:
        return self.predicted[:, None] == np.arange(len(self.classes))

    def rocs(self) -> dict[str, Roc]:
        """Of each class that has rows on both sides."""
        if self.probabilities is None:
            return {}
        sides = zip(self.classes, self.probabilities.T, self.certain.T, ~self.allowed.T, strict=True)
        rocs = {name: Roc(self.patient, *columns) for name, *columns in sides}
        return {name: roc for name, roc in rocs.items() if roc.patients}

    def scores(self) -> Scores:
        correct = (self.allowed & self.given).any(1)
        parts = [classification_scores(self.patient, self.truth, correct, self.values), self._against_the_rest()]
        parts += [self._kappa()] if self.label.kind == "ordered" and {*self.classes} <= {*self.label.classes} else []
        parts += [] if self.probabilities is None else [self._areas(), self._calibration(self.probabilities)]
        return replace(reduce(Scores.joined, parts), trivial=lambda: self._constant().scores())

    def _constant(self) -> "ClassAnswers":
        """The class that meets the most labels, and then the most rows. Its probabilities are the classes' shares."""
        met = allowed_classes(self.label, self.values, self.classes)[np.unique(self.truth)].sum(0)
        shares = (self.allowed / self.allowed.sum(1, keepdims=True)).mean(0)
        best, count = np.lexsort((shares, met))[-1], len(self.truth)
        probabilities = None if self.probabilities is None else np.tile(shares, (count, 1))
        return replace(self, predicted=np.full(count, best), probabilities=probabilities)

    def _against_the_rest(self) -> Scores:
        answered = np.broadcast_to(self.predicted[:, None] != NO_ANSWER, self.given.shape)
        inside, outside, given = self.certain, ~self.allowed, self.given
        tallies = [inside & given, inside, outside & answered & ~given, outside, outside & given, answered, ~answered]

        def of_sums(sums: np.ndarray) -> dict[str, np.ndarray]:
            found, inside, cleared, outside, false, answered, silent = sums.swapaxes(0, 1)
            f1 = ratio(2 * found, (inside > 0) * (inside + found + false))
            by_class = {"sensitivity": ratio(found, inside), "specificity": ratio(cleared, outside), "f1": f1}
            return {"coverage": ratio(answered, answered + silent)[:, 0], "f1": mean_of_defined(f1)} | {
                f"{metric}/{name}": column
                for metric, table in by_class.items()
                for name, column in zip(self.classes, table.T, strict=True)
            }

        return Scores.of_tallies(self.patient, np.stack(tallies, 1), of_sums, METRICS)

    def _kappa(self) -> Scores:
        """No answer counts as the furthest class."""
        places = np.array([self.label.classes.index(name) for name in self.classes])
        costs = np.square(places[:, None] - places)
        said = np.where(self.predicted == NO_ANSWER, (self.certain @ costs).argmax(1), self.predicted)
        given = np.eye(len(places))[said] * self.certain.any(1, keepdims=True)

        def of_sums(sums: np.ndarray) -> dict[str, np.ndarray]:
            labelled, given, cost = sums.swapaxes(0, 1)
            return {"weighted_kappa": 1 - ratio(cost.sum(1) * given.sum(1), (labelled @ costs * given).sum(1))}

        tallies = np.stack([self.certain, given, self.certain @ costs * given], 1)
        return replace(Scores.of_tallies(self.patient, tallies, of_sums, METRICS), shares=dict)

    def _areas(self) -> Scores:
        rocs = {f"auroc/{name}": roc for name, roc in self.rocs().items()}

        def statistic(draws: np.ndarray) -> dict[str, np.ndarray]:
            areas = {name: roc.area(draws) for name, roc in rocs.items()}
            return {"auroc": mean_of_defined(np.array([*areas.values()]), 0)} | areas if areas else {}

        counts = {name: roc.patients for name, roc in rocs.items()}
        counts |= {"auroc": min(counts.values())} if rocs else {}
        return Scores(np.unique(self.patient), statistic, METRICS, lambda: counts)

    def _calibration(self, probabilities: np.ndarray) -> Scores:
        patients, owner = np.unique(self.patient, return_inverse=True)
        used = self.certain.any(1) & (self.predicted != NO_ANSWER)
        rows = probabilities[used], self.certain[used].argmax(1)

        def statistic(draws: np.ndarray) -> dict[str, np.ndarray]:
            parts = np.array_split(draws, 1 + len(draws) * len(owner) // 10**7)  # of a size that fits in memory
            found = [(brier_score(*rows, w), reliability(*rows, w).error) for w in (p[:, owner[used]] for p in parts)]
            return dict(zip(("brier", "calibration_error"), np.hstack(found), strict=True))

        return Scores(patients, statistic, METRICS)
