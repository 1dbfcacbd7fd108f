"""Whether a candidate's scores earn it the champion's place."""

from dataclasses import dataclass
from typing import Literal

from pydantic import BaseModel

from cineloop.analysis.intervals import Estimate, Scores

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
    decides: bool
    sign: int  # -1 where lower is better

    def merits(self, estimate: Estimate) -> list[float]:
        """The worse end of an interval and the better, such that higher is better. With none, its value twice."""
        ends = (estimate.value if end is None else end for end in (estimate.low, estimate.high))
        return sorted(_rounded(self.sign * end) for end in ends)

    def beats_constant(self, lead: Lead = "interval") -> bool:
        if lead == "no" or not self.lead:
            return True
        return self.merits(self.lead if lead == "interval" else Estimate(self.lead.value))[0] > 0


def compare(candidate: Scores, champion: Scores | None = None) -> dict[str, Comparison]:
    """The gated metrics. Candidate, champion and constant are scored on the same resamples of the patients."""
    theirs, differences = (champion.estimates(), candidate.minus(champion)) if champion else ({}, {})
    constants, leads = candidate.baseline.estimates(), candidate.minus(candidate.baseline)
    found = {}
    for name, estimate in candidate.estimates().items():
        if (metric := candidate.metric(name)).gate:
            decides = metric.gate == "decides"
            constant, lead = (each.get(name) if decides else None for each in (constants, leads))
            found[name] = Comparison(
                estimate, theirs.get(name), differences.get(name), constant, lead, decides, metric.sign
            )
    return found


def objections(comparisons: dict[str, Comparison], patients: int, rules: Rules) -> list[str]:
    found, fallen = [], []
    if patients < rules.min_patients:
        found.append(f"There are {patients} labelled validation patient(s), and {rules.min_patients} are needed.")
    for metric, each in comparisons.items():
        if not each.decides:
            if each.champion and each.merits(each.candidate)[1] < each.merits(each.champion)[0] - rules.class_tolerance:
                fallen.append(f"{metric} is {each.candidate} against {each.champion}")
            continue
        if each.constant and not each.beats_constant(rules.beat_constant):
            found.append(
                f"Its {metric}, {each.candidate.value:.3f}, does not clearly beat a constant prediction's "
                f"{each.constant.value:.3f}: the difference is {each.lead}."
            )
        if each.difference and each.champion and _rounded(each.sign * each.difference.value + rules.tolerance) < 0:
            found.append(
                f"Its {metric}, {each.candidate.value:.3f}, is {'lower' if each.sign > 0 else 'higher'} than the "
                f"champion's {each.champion.value:.3f}: the difference is {each.difference}."
            )
    if fallen:
        found.append(f"A class's interval lies wholly below the champion's: {'; '.join(fallen)}.")
    return found


def _rounded(difference: float) -> float:
    """Equal scores that were summed in another order must tie."""
    return round(difference, 12)
