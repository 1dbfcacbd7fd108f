"""The power law error(n) = α n^-β, and how many labelled studies it says that a target needs."""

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
    """Element 0 of each array is the least-squares fit, and the others are fits to resamples.

    A score's error is what it lacks of 1. Where lower is better, the score is the error.
    """

    alphas: np.ndarray
    betas: np.ndarray
    largest: int
    sign: int = 1

    @classmethod
    def fit(cls, sizes: np.ndarray, scores: np.ndarray, resampled: np.ndarray, sign: int = 1) -> Self | None:
        """None with too few sizes. `resampled` is (resamples, runs): the scores on patients drawn with replacement.

        The intervals take in both which patients were scored and, by a wild bootstrap, how runs scatter.
        """
        if len(set(sizes)) < FEWEST_SIZES:
            return None
        errors = _error(scores, sign)
        alpha, beta = _least_squares(sizes, errors[None])
        fitted = alpha * sizes**-beta
        scatter = (fitted - errors) * math.sqrt(len(sizes) / (len(sizes) - 2))
        noise = scatter * np.random.default_rng(0).normal(size=resampled.shape)
        imagined = fitted + _error(resampled, sign) - errors - noise
        return cls(*_least_squares(sizes, np.vstack([errors, imagined.clip(min=0)])), int(sizes.max()), sign)

    @property
    def alpha(self) -> Estimate:
        return _estimate(self.alphas)

    @property
    def beta(self) -> Estimate:
        return _estimate(self.betas)

    def at(self, size: float) -> Estimate:
        return _estimate(_error(self.alphas * size**-self.betas, self.sign))

    def forecast(self, target: float, labelled: int) -> Forecast:
        """From the `labelled` training studies that there are now."""
        allowed = _error(np.array(target), self.sign)
        if _ends(self.alphas * min(labelled, self.largest) ** -self.betas)[1] <= allowed:
            return Forecast(target, Estimate(0, 0, 0), "reached already")
        if _ends(self.betas)[0] <= 0:
            return Forecast(target, None, "cannot tell: these runs do not show that more labels help")
        with np.errstate(over="ignore", divide="ignore"):
            needed = np.where(self.betas > 0, (self.alphas / allowed) ** (1 / self.betas), np.inf)
        furthest = FURTHEST * self.largest
        more = _estimate(np.ceil(needed.clip(max=furthest + 1) - labelled).clip(min=0))
        if _ends(needed)[1] > furthest:
            least = f"at least {more.low:,.0f} more, and " if more.low else ""
            return Forecast(target, None, f"cannot tell: {least}perhaps over {furthest:,} in all, too far to foresee")
        if not more.value:
            doubt = f", or at most {more.high:,.0f} more" if more.high else ""
            return Forecast(target, more, f"probably reached with the {labelled:,} that have labels{doubt}")
        return Forecast(target, more, f"about {more.value:,.0f} more ({more.low:,.0f} to {more.high:,.0f})")


def _least_squares(sizes: np.ndarray, errors: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """α and β for each row of (fits, runs) errors. Given β, α is linear, so only β needs a grid."""
    shapes = sizes ** -BETAS[:, None]
    overlap, length = errors @ shapes.T, np.square(shapes).sum(axis=1)
    best = (np.square(overlap) / length).argmax(axis=1)
    return overlap[np.arange(len(errors)), best] / length[best], BETAS[best]


def _error(scores: np.ndarray, sign: int) -> np.ndarray:
    """It also turns errors back into scores."""
    return 1 - scores if sign > 0 else scores


def _ends(values: np.ndarray) -> list[float]:
    return np.quantile(values[1:], TAILS, method="inverted_cdf").tolist()


def _estimate(values: np.ndarray) -> Estimate:
    return Estimate(float(values[0]), *_ends(values))
