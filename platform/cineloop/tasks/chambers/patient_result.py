"""The decision table: one result for a patient, from their rest and Valsalva studies."""

from collections.abc import Sequence
from dataclasses import dataclass
from enum import StrEnum

from cineloop.analysis.shunt import Finding
from cineloop.labels import Grade, Maneuver


class Outcome(StrEnum):
    SHUNT = "shunt"
    DELAYED_SHUNT = "delayed shunt"
    NO_SHUNT = "no shunt"
    NON_DIAGNOSTIC = "non-diagnostic"


@dataclass(frozen=True)
class PatientResult:
    outcome: Outcome
    grade: Grade | None
    reason: str = ""


def outcome_of(finding: Finding) -> Outcome:
    """Of one study alone."""
    if finding.grade is None:
        return Outcome.NON_DIAGNOSTIC
    if finding.delayed:
        return Outcome.DELAYED_SHUNT
    return Outcome.NO_SHUNT if finding.grade is Grade.NONE else Outcome.SHUNT


def decide(studies: Sequence[tuple[Maneuver | None, Finding]]) -> PatientResult:
    """The first row of the table that fits. A manoeuvre may be unknown, missing or repeated."""
    grades = {
        outcome: [finding.grade for _, finding in studies if finding.grade and outcome_of(finding) is outcome]
        for outcome in (Outcome.SHUNT, Outcome.DELAYED_SHUNT)
    }
    strained = any(maneuver == Maneuver.VALSALVA and finding.grade is not None for maneuver, finding in studies)
    caveat = "" if strained else "no diagnostic Valsalva study, so the shunt may be larger"
    if grades[Outcome.SHUNT]:
        return PatientResult(Outcome.SHUNT, max(grades[Outcome.SHUNT]), caveat)
    if grades[Outcome.DELAYED_SHUNT]:
        return PatientResult(Outcome.DELAYED_SHUNT, max(grades[Outcome.DELAYED_SHUNT]), caveat)
    if strained:
        return PatientResult(Outcome.NO_SHUNT, Grade.NONE)
    return PatientResult(Outcome.NON_DIAGNOSTIC, None, "only a diagnostic Valsalva study can rule a shunt out")
