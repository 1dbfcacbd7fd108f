"""Intervals by bootstrap over patients, since one patient's images are not independent."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Literal

import numpy as np

RESAMPLES = 2000
TAIL = 0.025  # on each side of a 95% interval
FEWEST_PATIENTS = 3  # resamples of two only repeat their two scores
_CELLS_AT_ONCE = 4_000_000

# From how often each patient was drawn, (resamples, patients), to metrics by name, each (resamples,).
Statistic = Callable[[np.ndarray], dict[str, np.ndarray]]


@dataclass(frozen=True)
class Estimate:
    """`low` and `high` are None where the patients cannot give an interval."""

    value: float
    low: float | None = None
    high: float | None = None

    def __str__(self) -> str:
        interval = "not estimable" if self.low is None else f"{self.low:z.3f} to {self.high:z.3f}"
        return f"{self.value:z.3f} ({interval})"


@dataclass(frozen=True)
class Metric:
    """For promotion, a metric that `decides` must beat the champion, and one that `guards` must not collapse."""

    meaning: str
    sign: Literal[1, -1] = 1  # -1 where lower is better
    gate: Literal["decides", "guards"] | None = None


@dataclass(frozen=True)
class Scores:
    """Metrics of one model as a function of the patients that count.

    Attributes:
        patients: Sorted.
        statistic: Its first metric is the headline.
        metrics: By name. `NAME/PART`, such as one class's, need not be listed if it is like `NAME` and not gated.
        shares: The metrics that run from 0 to 1, each with the number of patients that it rests on.
        trivial: The scores of the best answer that ignores the images, chosen on these very patients.
    """

    patients: np.ndarray
    statistic: Statistic
    metrics: Mapping[str, Metric] = field(default_factory=dict)
    shares: Callable[[], dict[str, int]] = dict
    trivial: Callable[[], "Scores"] | None = None

    @classmethod
    def of_tallies(
        cls, patient: np.ndarray, tallies: np.ndarray, of_sums: Statistic, metrics: Mapping[str, Metric]
    ) -> "Scores":
        """For shares of sums. `tallies` is (rows, ...); `of_sums` gets their sums as (resamples, ...)."""
        patients, row_patient = np.unique(patient, return_inverse=True)
        per_patient = np.zeros((len(patients), *tallies.shape[1:]))
        np.add.at(per_patient, row_patient, tallies)
        return cls(
            patients,
            lambda draws: of_sums(np.tensordot(draws, per_patient, axes=1)),
            metrics,
            lambda: {name: int(np.isfinite(own).sum()) for name, own in of_sums(per_patient).items()},
        )

    def metric(self, name: str) -> Metric:
        return self.metrics.get(name) or replace(self.metrics[name.partition("/")[0]], gate=None)

    def values(self) -> dict[str, float]:
        """A metric that these patients leave undefined (NaN) is left out."""
        found = self.statistic(np.ones((1, len(self.patients))))
        return {name: float(value[0]) for name, value in found.items() if not np.isnan(value[0])}

    def estimates(self) -> dict[str, Estimate]:
        """Percentile intervals.

        Every resample agrees on a share of 0 or 1, which would claim certainty. It gets Clopper and Pearson's bound.
        """
        found = {}
        for name, value in self.values().items():
            if name in self._shares and (share := round(value, 12)) in (0, 1):
                bound = TAIL ** (1 / self._shares[name])
                found[name] = Estimate(share, bound, 1.0) if share else Estimate(share, 0.0, 1 - bound)
            else:
                found[name] = _percentiles(value, self._resampled[name], self._support(name))
        return found

    def minus(self, other: "Scores") -> dict[str, Estimate]:
        """The difference, with both scored on each resample of the patients of either: paired, for the same ones."""
        patients, theirs = np.union1d(self.patients, other.patients), other.values()
        first, second = (each._among(patients)._resampled for each in (self, other))
        return {
            name: _percentiles(
                value - theirs[name], first[name] - second[name], min(self._support(name), other._support(name))
            )
            for name, value in self.values().items()
            if name in theirs
        }

    def joined(self, other: "Scores") -> "Scores":
        """Both sets of metrics, over the patients of either."""
        patients = np.union1d(self.patients, other.patients)
        first, second = self._among(patients), other._among(patients)
        return Scores(
            patients,
            lambda draws: first.statistic(draws) | second.statistic(draws),
            {**self.metrics, **other.metrics},
            lambda: self.shares() | other.shares(),
            lambda: self.baseline.joined(other.baseline),
        )

    @cached_property
    def baseline(self) -> "Scores":
        return self.trivial() if self.trivial else Scores(self.patients, lambda draws: {})

    @cached_property
    def _shares(self) -> dict[str, int]:
        return self.shares()

    def _support(self, name: str) -> int:
        return self._shares.get(name, len(self.patients))

    def _among(self, patients: np.ndarray) -> "Scores":
        if len(patients) == len(self.patients):
            return self
        ours = np.searchsorted(patients, self.patients)
        return Scores(patients, lambda draws: self.statistic(draws[:, ours]))

    @cached_property
    def _resampled(self) -> dict[str, np.ndarray]:
        """The draws follow from the number of patients alone, so two models' resamples pair up."""
        rng, count = np.random.default_rng(0), len(self.patients)
        at_once = max(1, _CELLS_AT_ONCE // count)
        sizes = [min(at_once, RESAMPLES - done) for done in range(0, RESAMPLES, at_once)]
        parts = [self.statistic(rng.multinomial(count, np.full(count, 1 / count), n).astype(float)) for n in sizes]
        return {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}


def _percentiles(value: float, resampled: np.ndarray, patients: int) -> Estimate:
    """An interval of no width only says that these few patients happen to agree."""
    low, high = np.nanquantile(resampled, [TAIL, 1 - TAIL]).tolist()
    return Estimate(value, low, high) if patients >= FEWEST_PATIENTS and high - low > 1e-9 else Estimate(value)


def ratio(numerator: np.ndarray, denominator: np.ndarray) -> np.ndarray:
    """NaN where a resample drew nothing to count."""
    with np.errstate(invalid="ignore", divide="ignore"):
        return np.where(denominator > 0, numerator / denominator, np.nan)


def mean_of_defined(values: np.ndarray, axis: int = -1) -> np.ndarray:
    return ratio(np.nansum(values, axis), np.sum(~np.isnan(values), axis))
