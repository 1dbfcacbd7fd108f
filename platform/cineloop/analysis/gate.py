"""Whether a candidate's scores earn it the champion's place."""

from dataclasses import dataclass
from typing import Literal

from pydantic import BaseModel

from cineloop.analysis.intervals import Estimate, Scores

# Each deciding metric, and how the names of its classes' metrics start.
DECIDING = {"balanced_accuracy": "recall/", "dice": "dice/", "grade_accuracy": "grade_recall/"}
Lead = Literal["interval", "value", "no"]


class Rules(BaseModel, frozen=True):
    min_patients: int = 10
    beat_constant: Lead = "interval"
    tolerance: float = 0
    class_tolerance: float = 0


@dataclass(frozen=True)
class Comparison:
    """One metric. `difference` and `lead` are paired: the candidate less the champion, and less the constant."""

    candidate: Estimate
    champion: Estimate | None
    difference: Estimate | None
    constant: Estimate | None
    lead: Estimate | None


def is_gated(metric: str) -> bool:
    return metric in DECIDING or (metric.startswith(tuple(DECIDING.values())) and metric.count("/") == 1)


def compare(candidate: Scores, champion: Scores | None, constant: Scores) -> dict[str, Comparison]:
    """The deciding metrics and their classes'. All three are scored on the same resamples of the same patients."""
    theirs = [champion.estimates(), candidate.minus(champion)] if champion else [{}, {}]
    theirs += [constant.estimates(), candidate.minus(constant)]
    return {
        metric: Comparison(estimate, *(each.get(metric) for each in theirs))
        for metric, estimate in candidate.estimates().items()
        if is_gated(metric)
    }


def objections(comparisons: dict[str, Comparison], patients: int, rules: Rules) -> list[str]:
    found, fallen = [], []
    if patients < rules.min_patients:
        found.append(f"There are {patients} labelled validation patient(s), and {rules.min_patients} are needed.")
    for metric, each in comparisons.items():
        if metric not in DECIDING:
            if each.champion and each.candidate.high < each.champion.low - rules.class_tolerance:
                fallen.append(f"{metric} is {each.candidate} against {each.champion}")
            continue
        if each.lead and each.constant and not _beats_constant(each.lead, rules):
            found.append(
                f"Its {metric}, {each.candidate.value:.3f}, does not clearly beat a constant prediction's "
                f"{each.constant.value:.3f}: the lead is {each.lead}."
            )
        if each.difference and each.champion and _rounded(each.difference.value + rules.tolerance) < 0:
            found.append(
                f"Its {metric}, {each.candidate.value:.3f}, is lower than the champion's {each.champion.value:.3f}: "
                f"the difference is {each.difference}."
            )
    if fallen:
        found.append(f"A class's interval lies wholly below the champion's: {'; '.join(fallen)}.")
    return found


def _beats_constant(lead: Estimate, rules: Rules) -> bool:
    return rules.beat_constant == "no" or _rounded(lead.low if rules.beat_constant == "interval" else lead.value) > 0


def _rounded(difference: float) -> float:
    """Equal scores that were summed in another order must tie."""
    return round(difference, 12)
