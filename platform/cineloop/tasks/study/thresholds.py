"""Choosing a `Decision` from saved predictions on validation studies."""

import math
from collections.abc import Mapping, Sequence
from itertools import product
from typing import Literal

import numpy as np

from cineloop.analysis.calibration import brier_score, fit_scaling
from cineloop.analysis.candidates import Landscape
from cineloop.analysis.metrics import NO_ANSWER, balanced_accuracy
from cineloop.analysis.trials import Range
from cineloop.tasks.study.pooling import ANY_ENTROPY, Decision, Evidence, diagnose, study_probabilities

Grid = Literal["wide", "paper", "none"]

# τ1 by τ2. The wide grid starts at a half: an image that is more likely another view than PLAX or PSAX is never usable.
GRIDS: dict[Grid, tuple[np.ndarray, np.ndarray]] = {
    "wide": (np.arange(50, 99, 3) / 100, np.arange(1, 17) / 10),
    "paper": (np.arange(80, 100) / 100, np.arange(17) / 10),
    "none": (np.array([0.0]), np.array([ANY_ENTROPY])),
}
_CELLS_AT_ONCE = 4_000_000


def space_for(views: int) -> dict[str, Range]:
    """The wide grid's span. Its τ2 reaches the entropy of five equally likely views, and more views can have more."""
    tau1, tau2 = GRIDS["wide"]
    return {"tau1": Range(float(tau1.min()), 0.99), "tau2": Range(0.0, float(tau2.max()) * _wider(views))}


def _wider(views: int) -> float:
    return max(1, math.log(views) / math.log(5))


def threshold_hits(
    evidence: Evidence, truth: np.ndarray, decision: Decision, candidates: Sequence[Mapping[str, float]]
) -> np.ndarray:
    """(candidates, studies) bool: whether each pair of thresholds grades each study rightly. No grade is a miss."""
    tau1, tau2 = (np.array([candidate[name] for candidate in candidates]) for name in ("tau1", "tau2"))
    parts = np.array_split(np.arange(len(tau1)), min(len(tau1), 1 + len(tau1) * len(evidence.study) // _CELLS_AT_ONCE))
    return np.concatenate([diagnose(study_probabilities(evidence, decision, tau1[p], tau2[p])) == truth for p in parts])


def hit_scores(hits: np.ndarray, truth: np.ndarray) -> np.ndarray:
    """Balanced accuracy, (...,), from (..., studies) hits."""
    has_label = np.eye(truth.max() + 1)[truth]
    return balanced_accuracy(hits @ has_label, has_label.sum(axis=0))


def search_grid(evidence: Evidence, truth: np.ndarray, decision: Decision, grid: Grid) -> Decision:
    """`decision` with the thresholds at the middle of the best plateau."""
    points = np.array(list(product(*GRIDS[grid])))
    points[:, 1] *= _wider(len(evidence.valve_views)) if grid == "wide" else 1
    candidates = [{"tau1": tau1, "tau2": tau2} for tau1, tau2 in points.tolist()]
    scores = hit_scores(threshold_hits(evidence, truth, decision, candidates), truth)
    return decision.model_copy(update=candidates[Landscape(points).middle(scores)])


def calibrate_studies(evidence: Evidence, truth: np.ndarray, decision: Decision) -> Decision:
    """`decision` with its study temperature fitted. Call it again whenever the pooling or thresholds change."""
    probabilities = study_probabilities(evidence, decision.model_copy(update={"study_temperature": 1.0}))
    graded = diagnose(probabilities) != NO_ANSWER
    allowed = np.eye(probabilities.shape[1], dtype=bool)[truth[graded]]
    temperature, _ = fit_scaling(np.log(probabilities[graded] + np.finfo(float).tiny), allowed)
    return decision.model_copy(update={"study_temperature": temperature})


def best_decision(evidence: Evidence, truth: np.ndarray, decisions: Sequence[Decision]) -> Decision:
    """By balanced accuracy. Few studies often tie on that, and then the better probabilities win."""

    def merit(decision: Decision) -> tuple[float, float]:
        probabilities = study_probabilities(evidence, decision)
        guessed = np.nan_to_num(probabilities, nan=1 / probabilities.shape[1])
        score = float(hit_scores(diagnose(probabilities) == truth, truth))
        return round(score, 9), -float(brier_score(guessed, truth, np.ones(len(truth))))

    return max(decisions, key=merit)
