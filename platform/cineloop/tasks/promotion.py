"""A candidate's trial against the champion, on one dataset's validation patients."""

import textwrap
from dataclasses import dataclass, field
from typing import Any

from pydantic import TypeAdapter

from cineloop.analysis.gate import Comparison, Rules, compare, objections
from cineloop.analysis.intervals import Estimate
from cineloop.errors import InputError
from cineloop.labels import Split, letters
from cineloop.report.markdown import render_markdown
from cineloop.sources.layouts.tmed2_schemes import SchemeFlags
from cineloop.sources.spelling import class_key
from cineloop.tasks.evaluation import Evaluation, evaluate_unguarded
from cineloop.tasks.model import Model
from cineloop.tasks.registration import fetch_model
from cineloop.tasks.seen import doubt_about, patients_seen
from cineloop.tasks.selection import Selection
from cineloop.tracking.decisions import Evidence

DEMO = "demo-"
LONGEST_OBJECTION = 400


@dataclass
class Verdict:
    """The gate passes if there is no objection."""

    patients: int = 0
    comparisons: dict[str, Comparison] = field(default_factory=dict)
    objections: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)

    @property
    def score(self) -> str:
        deciding = [f"{metric} {each.candidate}" for metric, each in self.comparisons.items() if each.decides]
        return f"On {self.patients:,} patients: {', '.join(deciding)}." if deciding else ""


class Trial:
    """The candidate is scored once, however often the champion changes meanwhile."""

    def __init__(self, name: str, version: int, selection: Selection, rules: Rules) -> None:
        self.name, self.selection, self.rules = name, selection, rules
        self.candidate = fetch_model(f"models:/{name}/{version}")
        self._alone = Verdict()
        if not name.startswith(DEMO):
            if self.candidate.origin.synthetic:
                self._alone.objections.append(f"It was trained on phantom data, and its name does not start {DEMO}.")
            elif selection.dataset.synthetic:
                self._alone.objections.append("The dataset is a phantom, which says nothing about real patients.")
        self._evaluation = self._evaluate(self.candidate, "candidate", self._alone)

    def against(self, champion: int | None) -> Verdict:
        verdict = Verdict(objections=[*self._alone.objections], notes=[*self._alone.notes])
        theirs = self._champion(champion, verdict) if champion else None
        if ours := self._evaluation:
            verdict.patients = len(ours.scores.patients)
            verdict.comparisons = compare(ours.scores, theirs.scores if theirs else None)
            verdict.objections += objections(verdict.comparisons, verdict.patients, self.rules)
            verdict.notes += ours.notes
        for metric, each in verdict.comparisons.items():
            if not each.decides and each.difference and each.merits(each.difference)[1] < 0:
                verdict.notes.append(f"Patient for patient, {metric} is below the champion's: {each.difference}.")
        verdict.objections = [textwrap.shorten(text, LONGEST_OBJECTION) for text in verdict.objections]
        return verdict

    def evidence(self, verdict: Verdict) -> Evidence:
        """Data is named by its fingerprint alone: its place may name a person."""
        selection = self.selection
        data: dict[str, Any] = {
            "fingerprint": selection.dataset.fingerprint,
            "split": Split.VAL.value,
            **SchemeFlags.of(selection.scheme).model_dump(),
        }
        record = {"data": data, "rules": self.rules.model_dump()}
        metrics = {
            f"{side}/{metric}": estimate.value
            for metric, each in verdict.comparisons.items()
            for side, estimate in vars(each).items()
            if isinstance(estimate, Estimate) and each.decides
        }
        return Evidence(
            metrics=metrics,
            markdown=render_markdown("decision.md", verdict=verdict, **record),
            record=record | TypeAdapter(Verdict).dump_python(verdict, mode="json"),
        )

    def _champion(self, version: int, verdict: Verdict) -> Evaluation | None:
        try:
            champion = fetch_model(f"models:/{self.name}/{version}")
        except InputError:
            verdict.objections.append(f"The champion, version {version}, cannot be read as a cineloop model.")
            return None
        if letters(champion.kind) == letters(self.candidate.kind) and champion.task != self.candidate.task:
            verdict.objections.append(
                f"Its scores do not compare with the champion's: {champion.why_incomparable(self.candidate)}. Train "
                "it under another --name."
            )
            return None
        if (
            len({(letters(each.kind), frozenset(map(class_key, each.classes))) for each in (champion, self.candidate)})
            > 1
        ):
            verdict.objections.append(
                f"Its classes, {', '.join(self.candidate.classes)} ({self.candidate.kind}), differ from the "
                f"champion's, {', '.join(champion.classes)} ({champion.kind})."
            )
            return None
        return self._evaluate(champion, "champion", verdict) if self._evaluation else None

    def _evaluate(self, model: Model, role: str, verdict: Verdict) -> Evaluation | None:
        """It goes on past an objection, so that the verdict gives them all."""
        if trained_on := patients_seen(model.seen.trained, self.selection, [Split.VAL]):
            verdict.objections.append(
                f"The {role} was trained on {len(trained_on):,} of these validation patients, so its score is too "
                "high. Give a dataset that neither model trained on."
                + doubt_about(trained_on, model.seen.trained, self.selection)
            )
        try:
            evaluation = evaluate_unguarded(model, self.selection, [Split.VAL])
        except InputError as error:
            why = str(error).replace(self.selection.dataset.location, "the dataset")
            verdict.objections.append(f"The {role} cannot be scored: {why}")
            return None
        if tuned_on := patients_seen(model.seen.tuned, self.selection, [Split.VAL]) & set(evaluation.rows["patient"]):
            verdict.notes.append(
                f"{len(tuned_on):,} of these patients also chose the {role}'s checkpoint or thresholds, so its score "
                "is somewhat too high."
            )
        return evaluation
