"""What a worker does with a batch of candidate thresholds. It imports no PyTorch, so that the worker starts fast."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from cineloop.analysis.shunt import Grader
from cineloop.tasks.chambers.shunt_scores import GradedStudy, given_grades
from cineloop.tasks.study.pooling import Decision, Evidence
from cineloop.tasks.study.thresholds import threshold_hits

Candidate = dict[str, Any]
LV_THRESHOLDS = ("lv_threshold_1", "lv_threshold_2", "lv_threshold_3")


def view_hits(evidence: Evidence, truth: np.ndarray, decision: Decision, batch: Sequence[Candidate]) -> np.ndarray:
    tau1, tau2 = (np.array([candidate[name] for candidate in batch]) for name in ("tau1", "tau2"))
    return threshold_hits(evidence, truth, decision, tau1, tau2)


def bubble_hits(studies: Sequence[GradedStudy], grader: Grader, batch: Sequence[Candidate]) -> np.ndarray:
    truth = [study.grade for study in studies]
    return np.array([given_grades(studies, with_candidate(grader, candidate)) == truth for candidate in batch])


def with_candidate(grader: Grader, candidate: Candidate) -> Grader:
    changes = {name: value for name, value in candidate.items() if name not in LV_THRESHOLDS}
    if LV_THRESHOLDS[0] in candidate:
        changes["lv_thresholds"] = [candidate[name] for name in LV_THRESHOLDS]
    return Grader.model_validate(grader.model_dump() | changes)


def score_batch(hits: Callable[[Sequence[Candidate]], np.ndarray], batch: dict[int, Candidate]) -> np.ndarray | str:
    """The hits, or why there are none."""
    try:
        return hits(list(batch.values()))
    except Exception as error:
        return repr(error)
