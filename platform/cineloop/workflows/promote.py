"""`cineloop promote`."""

from os import PathLike
from typing import Annotated, get_args

from pydantic import Field

from cineloop.analysis.gate import Comparison, Lead, Rules
from cineloop.console import say
from cineloop.dataset.reader import Dataset
from cineloop.errors import InputError, no_such
from cineloop.report.table import aligned
from cineloop.sources.layouts.tmed2_schemes import SchemeFlags, chosen_scheme
from cineloop.tasks.loading import ModelLike
from cineloop.tasks.promotion import Trial
from cineloop.tasks.selection import Selection
from cineloop.tracking.decisions import Entry, checked_reason
from cineloop.tracking.history import History
from cineloop.tracking.registry import pin
from cineloop.workflows.result import Result

REFUSED = 3
USUAL = Rules()


class Promoted(Result, frozen=True):
    """`reasons` are the gate's objections, which `forced` overrules. `champion` is the version once it is decided."""

    promoted: bool
    reasons: list[str] = Field(default_factory=list)
    forced: bool = False
    model: str
    champion: int | None
    previous: int | None
    patients: int = 0
    comparisons: dict[str, Comparison] = Field(default_factory=dict)
    notes: list[str]
    link: str

    @property
    def exit_status(self) -> int:
        return 0 if self.promoted else REFUSED

    def summary(self) -> str:
        lines = []
        if self.comparisons:
            rows = [(f"{self.patients:,} patients", "candidate", "champion", "paired difference")]
            rows += [
                (metric, str(each.candidate), str(each.champion or ""), str(each.difference or ""))
                for metric, each in self.comparisons.items()
            ]
            lines.append(aligned([row[: 4 if self.previous else 2] for row in rows]))
        if not self.promoted:
            outcome = f"{self.model} is refused:"
        else:
            outcome = f"{self.model} is the champion{', by force, although:' if self.forced else '.'}"
        lines += [*self.notes, outcome, *(f"- {reason}" for reason in self.reasons), f"History: {self.link}"]
        return "\n".join(lines)


def promote(
    model: ModelLike,
    /,
    *,
    data: str | PathLike[str],
    min_patients: int = USUAL.min_patients,
    beat_constant: Lead = USUAL.beat_constant,
    tolerance: float = USUAL.tolerance,
    class_tolerance: float = USUAL.class_tolerance,
    force: bool = False,
    reason: str = "",
    **scheme: Annotated[int, SchemeFlags],
) -> Promoted:
    """Make a version the champion, if it earns that on validation patients. A refusal exits with status 3.

    Args:
        model: models:/NAME/VERSION or models:/NAME/latest.
        data: The dataset on whose validation split it meets the champion. Neither model may have trained on that.
        min_patients: The fewest labelled validation patients to decide on.
        beat_constant: What must be above zero of its lead over a constant prediction: the whole 95% interval, the
            value alone, or nothing.
        tolerance: How far its score may be worse than the champion's, in that score's unit.
        class_tolerance: How far a class's interval may lie below the champion's.
        force: Promote it whatever the gate says. This needs --reason.
        reason: Why, for the history.
        scheme: `dev_size` and `fold`, for TMED-2.
    """
    if not (reason := checked_reason(reason)) and force:
        raise InputError('--force needs a reason, which is recorded. Add --reason "WHY".')
    if not (min_patients >= 1 and tolerance >= 0 and 0 <= class_tolerance <= 1):
        raise InputError("--min-patients must be 1 or more, --tolerance 0 or more, and --class-tolerance from 0 to 1.")
    if beat_constant not in get_args(Lead):
        raise no_such("--beat-constant", beat_constant, get_args(Lead))
    rules = Rules(
        min_patients=min_patients, beat_constant=beat_constant, tolerance=tolerance, class_tolerance=class_tolerance
    )
    selection = Selection(Dataset.open(data), chosen_scheme(scheme))
    candidate = pin(str(model))
    history = History(candidate.name)
    trial = None
    while (champion := history.champion) != candidate.version:
        trial = trial or Trial(candidate.name, candidate.version, selection, rules)
        verdict = trial.against(champion)
        entry = Entry(
            action="promoted" if not verdict.objections else "forced" if force else "refused",
            version=candidate.version,
            previous=champion,
            reason=reason,
            objections=verdict.objections,
            score=verdict.score,
        )
        if history.append(entry, trial.evidence(verdict)):
            return Promoted(
                promoted=entry.action != "refused",
                reasons=verdict.objections,
                forced=entry.action == "forced",
                model=candidate.model,
                champion=entry.champion,
                previous=champion,
                patients=verdict.patients,
                comparisons=verdict.comparisons,
                notes=verdict.notes,
                link=history.link,
            )
        say("The champion changed meanwhile, so this is deciding again.")
    notes = ["Nothing changed: it already held the alias."]
    return Promoted(
        promoted=True, model=candidate.model, champion=champion, previous=champion, notes=notes, link=history.link
    )
