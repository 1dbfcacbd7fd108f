"""Intervals by bootstrap over patients, since one patient's images are not independent."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

RESAMPLES = 2000
CONFIDENCE = 0.95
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
    """Metrics of one model as a function of the patients that count. `patients` is sorted."""

    patients: np.ndarray
    statistic: Statistic

    @classmethod
    def of_tallies(cls, patient: np.ndarray, tallies: np.ndarray, metrics: Statistic) -> "Scores":
        """For metrics of sums. `tallies` is (rows, ...); `metrics` gets their sums as (resamples, ...)."""
        patients, row_patient = np.unique(patient, return_inverse=True)
        per_patient = np.zeros((len(patients), *tallies.shape[1:]))
        np.add.at(per_patient, row_patient, tallies)
        return cls(patients, lambda draws: metrics(np.tensordot(draws, per_patient, axes=1)))

    def values(self) -> dict[str, float]:
        once = np.ones((1, len(self.patients)))
        return {name: float(value[0]) for name, value in self.statistic(once).items()}

    def estimates(self, seed: int = 0) -> dict[str, Estimate]:
        """Percentile intervals. A metric that these patients leave undefined (NaN) is left out."""
        rng, count = np.random.default_rng(seed), len(self.patients)
        rounds = min(RESAMPLES, -(-RESAMPLES * count // _CELLS_AT_ONCE))
        parts = [
            self.statistic(rng.multinomial(count, np.full(count, 1 / count), RESAMPLES // rounds).astype(float))
            for _ in range(rounds)
        ]
        tails = [(1 - CONFIDENCE) / 2, (1 + CONFIDENCE) / 2]
        return {
            name: Estimate(value, *np.nanquantile(np.concatenate([part[name] for part in parts]), tails).tolist())
            for name, value in self.values().items()
            if not np.isnan(value)
        }

    def minus(self, other: "Scores") -> "Scores":
        """The paired difference: each resample holds the same patients for both."""
        if not np.array_equal(self.patients, other.patients):
            raise ValueError("A paired comparison needs the same patients on both sides")

        def difference(draws: np.ndarray) -> dict[str, np.ndarray]:
            ours, theirs = self.statistic(draws), other.statistic(draws)
            return {name: ours[name] - theirs[name] for name in ours if name in theirs}

        return Scores(self.patients, difference)

    def joined(self, other: "Scores") -> "Scores":
        """Both sets of metrics, over the patients of either."""
        patients = np.union1d(self.patients, other.patients)
        ours, theirs = np.searchsorted(patients, self.patients), np.searchsorted(patients, other.patients)
        return Scores(patients, lambda draws: self.statistic(draws[:, ours]) | other.statistic(draws[:, theirs]))


def ratio(numerator: np.ndarray, denominator: np.ndarray) -> np.ndarray:
    """NaN where a resample drew nothing to count."""
    with np.errstate(invalid="ignore", divide="ignore"):
        return np.where(denominator > 0, numerator / denominator, np.nan)


def mean_of_defined(values: np.ndarray, axis: int = -1) -> np.ndarray:
    return ratio(np.nansum(values, axis), np.sum(~np.isnan(values), axis))
