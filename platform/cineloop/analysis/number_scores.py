"""Every score of a number. A row with no answer counts as if the model had guessed the median."""

from dataclasses import dataclass, replace

import numpy as np

from cineloop.analysis.class_scores import COVERAGE
from cineloop.analysis.intervals import Metric, Scores, ratio

METRICS = {
    "mae": Metric("the mean absolute error, in the label's own unit", sign=-1, gate="decides"),
    "rmse": Metric("the root of the mean squared error", sign=-1),
    "r2": Metric("R², the share of the label's variance that is explained: 0 for always guessing the mean"),
    "correlation": Metric("Pearson's r"),
    "bias": Metric("the mean of the prediction less the label, which is best at 0"),
    "coverage": COVERAGE,
    "interval_coverage": Metric("the share of labels that lie within the model's interval"),
    "interval_width": Metric("that interval's mean width", sign=-1),
}


@dataclass(frozen=True)
class NumberAnswers:
    """The arrays have one row a file or study, and are NaN where there is no answer or no interval."""

    patient: np.ndarray
    truth: np.ndarray
    predicted: np.ndarray
    low: np.ndarray
    high: np.ndarray

    def scores(self) -> Scores:
        answered, has_interval = ~np.isnan(self.predicted), ~np.isnan(self.low + self.high)
        # About the median, so that the squares of large numbers lose no digits.
        truth, predicted = (np.nan_to_num(each - np.median(self.truth)) for each in (self.truth, self.predicted))
        error, covered = predicted - truth, (self.low <= self.truth) & (self.truth <= self.high)
        tallies = [
            np.ones(len(truth)),
            abs(error),
            error**2,
            truth,
            predicted,
            truth**2,
            predicted**2,
            truth * predicted,
        ]
        tallies += [answered, has_interval, covered, np.nan_to_num(self.high - self.low)]
        scores = Scores.of_tallies(self.patient, np.stack(tallies, 1), _of_sums, METRICS)
        shares = {name: count for name, count in scores.shares().items() if name.endswith("coverage")}
        return replace(scores, shares=lambda: shares, trivial=self._constant)

    def _constant(self) -> Scores:
        """The median is best for the absolute error, and the mean for the rest."""
        none = np.full(len(self.truth), np.nan)
        median, mean = (
            NumberAnswers(self.patient, self.truth, np.full(len(none), guess), none, none).scores()
            for guess in (np.median(self.truth), self.truth.mean())
        )
        return Scores(mean.patients, lambda draws: mean.statistic(draws) | {"mae": median.statistic(draws)["mae"]})


def _of_sums(sums: np.ndarray) -> dict[str, np.ndarray]:
    absolute, squared, x, y, xx, yy, xy, answered, has_interval, covered, width = ratio(sums.T[1:], sums.T[0])
    spread_x, spread_y = (
        np.where(spread > 1e-9 * size, spread, 0) for spread, size in ((xx - x * x, xx), (yy - y * y, yy))
    )
    return {
        "mae": absolute,
        "rmse": np.sqrt(squared),
        "r2": 1 - ratio(squared, spread_x),
        "correlation": ratio(xy - x * y, np.sqrt(spread_x * spread_y)),
        "bias": y - x,
        "coverage": answered,
        "interval_coverage": ratio(covered, has_interval),
        "interval_width": ratio(width, has_interval),
    }
