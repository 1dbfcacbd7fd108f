"""The power law acc(n) = 1 - α n^-β, and how many labelled studies it says that a target needs."""

import math
from dataclasses import dataclass
from typing import Self

import numpy as np

from cineloop.analysis.intervals import TAIL, Estimate

BETAS = np.linspace(-0.5, 2.5, 601)  # from below 0, so that the data may show that labels do not help
FEWEST_SIZES = 3
FURTHEST = 10  # times the largest size tried: the law is trusted no further
TAILS = [TAIL, 1 - TAIL]


@dataclass(frozen=True)
class Forecast:
    """`more_studies` is None where the fit cannot tell."""

    target: float
    more_studies: Estimate | None
    in_words: str


@dataclass(frozen=True)
class PowerLaw:
    """Element 0 of each array is the least-squares fit, and the others are fits to resamples."""

    alphas: np.ndarray
    betas: np.ndarray
    largest: int

    @classmethod
    def fit(cls, sizes: np.ndarray, scores: np.ndarray, resampled: np.ndarray) -> Self | None:
        """None with too few sizes. `resampled` is (resamples, runs): the scores on patients drawn with replacement.

        The intervals take in both which patients were scored and, by a wild bootstrap, how runs scatter.
        """
        if len(set(sizes)) < FEWEST_SIZES:
            return None
        alpha, beta = _least_squares(sizes, scores[None])
        fitted = 1 - alpha * sizes**-beta
        scatter = (scores - fitted) * math.sqrt(len(sizes) / (len(sizes) - 2))
        imagined = fitted + resampled - scores + scatter * np.random.default_rng(0).normal(size=resampled.shape)
        return cls(*_least_squares(sizes, np.vstack([scores, imagined.clip(0, 1)])), int(sizes.max()))

    @property
    def alpha(self) -> Estimate:
        return _estimate(self.alphas)

    @property
    def beta(self) -> Estimate:
        return _estimate(self.betas)

    def at(self, size: float) -> Estimate:
        return _estimate(1 - self.alphas * size**-self.betas)

    def forecast(self, target: float, labelled: int) -> Forecast:
        """From the `labelled` training studies that there are now."""
        if self.at(min(labelled, self.largest)).low >= target:
            return Forecast(target, Estimate(0, 0, 0), "reached already")
        if self.beta.low <= 0:
            return Forecast(target, None, "cannot tell: these runs do not show that more labels help")
        with np.errstate(over="ignore", divide="ignore"):
            needed = np.where(self.betas > 0, (self.alphas / (1 - target)) ** (1 / self.betas), np.inf)
        furthest = FURTHEST * self.largest
        more = _estimate(np.ceil(needed.clip(max=furthest + 1) - labelled).clip(min=0))
        if _estimate(needed).high > furthest:
            least = f"at least {more.low:,.0f} more, and " if more.low else ""
            return Forecast(target, None, f"cannot tell: {least}perhaps over {furthest:,} in all, too far to foresee")
        if not more.value:
            doubt = f", or at most {more.high:,.0f} more" if more.high else ""
            return Forecast(target, more, f"probably reached with the {labelled:,} that have labels{doubt}")
        return Forecast(target, more, f"about {more.value:,.0f} more ({more.low:,.0f} to {more.high:,.0f})")


def _least_squares(sizes: np.ndarray, scores: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """α and β for each row of (fits, runs) scores. Given β, α is linear, so only β needs a grid."""
    shapes = sizes ** -BETAS[:, None]
    overlap, length = (1 - scores) @ shapes.T, np.square(shapes).sum(axis=1)
    best = (np.square(overlap) / length).argmax(axis=1)
    return overlap[np.arange(len(scores)), best] / length[best], BETAS[best]


def _estimate(values: np.ndarray) -> Estimate:
    return Estimate(float(values[0]), *np.quantile(values[1:], TAILS, method="inverted_cdf").tolist())
