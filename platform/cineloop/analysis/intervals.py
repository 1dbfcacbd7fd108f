"""Intervals by bootstrap over patients, since one patient's images are not independent."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np

RESAMPLES = 2000
TAIL = 0.025  # on each side of a 95% interval
_CELLS_AT_ONCE = 4_000_000

# From how often each patient was drawn, (resamples, patients), to metrics by name, each (resamples,).
Statistic = Callable[[np.ndarray], dict[str, np.ndarray]]


@dataclass(frozen=True)
class Estimate:
    value: float
    low: float
    high: float

    def __str__(self) -> str:
        return f"{self.value:.3f} ({self.low:.3f} to {self.high:.3f})"


@dataclass(frozen=True)
class Scores:
    """Metrics of one model as a function of the patients that count. `patients` is sorted.

    `shares` names the metrics that run from 0 to 1, each with the number of patients that it rests on.
    """

    patients: np.ndarray
    statistic: Statistic
    shares: Callable[[], dict[str, int]] = dict

    @classmethod
    def of_tallies(cls, patient: np.ndarray, tallies: np.ndarray, metrics: Statistic) -> "Scores":
        """For shares of sums. `tallies` is (rows, ...); `metrics` gets their sums as (resamples, ...)."""
        patients, row_patient = np.unique(patient, return_inverse=True)
        per_patient = np.zeros((len(patients), *tallies.shape[1:]))
        np.add.at(per_patient, row_patient, tallies)
        return cls(
            patients,
            lambda draws: metrics(np.tensordot(draws, per_patient, axes=1)),
            lambda: {name: int(np.isfinite(own).sum()) for name, own in metrics(per_patient).items()},
        )

    def values(self) -> dict[str, float]:
        once = np.ones((1, len(self.patients)))
        return {name: float(value[0]) for name, value in self.statistic(once).items()}

    def estimates(self) -> dict[str, Estimate]:
        """Percentile intervals. A metric that these patients leave undefined (NaN) is left out.

        Every resample agrees on a share of 0 or 1, which would claim certainty. It gets Clopper and Pearson's bound.
        """
        found = _percentiles(self.values(), self._resampled)
        for name, count in self.shares().items():
            if name in found and (value := round(found[name].value, 12)) in (0, 1):
                bound = TAIL ** (1 / count)
                found[name] = Estimate(value, bound, 1.0) if value else Estimate(value, 0.0, 1 - bound)
        return found

    def minus(self, other: "Scores") -> dict[str, Estimate]:
        """The paired difference: each resample holds the same patients for both."""
        if not np.array_equal(self.patients, other.patients):
            raise ValueError("A paired comparison needs the same patients on both sides")
        theirs = other.values()
        values = {name: value - theirs[name] for name, value in self.values().items() if name in theirs}
        return _percentiles(values, {name: self._resampled[name] - other._resampled[name] for name in values})

    def joined(self, other: "Scores") -> "Scores":
        """Both sets of metrics, over the patients of either."""
        patients = np.union1d(self.patients, other.patients)
        ours, theirs = np.searchsorted(patients, self.patients), np.searchsorted(patients, other.patients)
        return Scores(
            patients,
            lambda draws: self.statistic(draws[:, ours]) | other.statistic(draws[:, theirs]),
            lambda: self.shares() | other.shares(),
        )

    @cached_property
    def _resampled(self) -> dict[str, np.ndarray]:
        """The draws follow from the number of patients alone, so two models' resamples pair up."""
        rng, count = np.random.default_rng(0), len(self.patients)
        at_once = max(1, _CELLS_AT_ONCE // count)
        sizes = [min(at_once, RESAMPLES - done) for done in range(0, RESAMPLES, at_once)]
        parts = [self.statistic(rng.multinomial(count, np.full(count, 1 / count), n).astype(float)) for n in sizes]
        return {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}


def _percentiles(values: dict[str, float], resampled: dict[str, np.ndarray]) -> dict[str, Estimate]:
    return {
        name: Estimate(value, *np.nanquantile(resampled[name], [TAIL, 1 - TAIL]).tolist())
        for name, value in values.items()
        if not np.isnan(value)
    }


def ratio(numerator: np.ndarray, denominator: np.ndarray) -> np.ndarray:
    """NaN where a resample drew nothing to count."""
    with np.errstate(invalid="ignore", divide="ignore"):
        return np.where(denominator > 0, numerator / denominator, np.nan)


def mean_of_defined(values: np.ndarray, axis: int = -1) -> np.ndarray:
    return ratio(np.nansum(values, axis), np.sum(~np.isnan(values), axis))
