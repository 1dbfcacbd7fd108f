"""A model's results on some patients, and the guard that keeps them honest."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
import polars as pl

from cineloop.analysis.gate import DECIDING, is_gated
from cineloop.analysis.intervals import Scores
from cineloop.errors import InputError
from cineloop.labels import Split
from cineloop.tasks import task
from cineloop.tasks.model import Model
from cineloop.tasks.seen import doubt_about, patients_seen
from cineloop.tasks.selection import Selection

if TYPE_CHECKING:
    from matplotlib.figure import Figure

FEW_PATIENTS = 10


@dataclass(frozen=True)
class Details:
    """A task's own part of a report."""

    figures: dict[str, "Figure"] = field(default_factory=dict)  # by file stem, such as "confusion_matrix"
    template: str | None = None  # included below them, with `values`
    values: dict[str, Any] = field(default_factory=dict)


@dataclass(frozen=True)
class Evaluation:
    """`rows` are what was scored (images, studies or frames), with `patient` and the dataset's kept columns."""

    rows: pl.DataFrame
    unit: str  # what a row is, in the plural
    score: Callable[[pl.DataFrame], Scores]  # of any subset of the rows
    details: Callable[[], Details]  # drawn only if a report is wanted
    notes: list[str] = field(default_factory=list)
    subject: str = ""  # what was scored, in a sentence
    training: dict[str, str | int] = field(default_factory=dict)

    @cached_property
    def scores(self) -> Scores:
        return self.score(self.rows)

    @property
    def class_patients(self) -> dict[str, int]:
        """How many patients each class's metric rests on, such as `recall/PLAX` or `dice/LV`."""
        return {name: n for name, n in self.scores.shares().items() if n and is_gated(name) and name not in DECIDING}


def refuse_trained_on(model: Model, selection: Selection, splits: Sequence[Split], name: str = "The model") -> None:
    stills = selection.stills(*splits)
    if trained_on := patients_seen(model.seen.trained, selection, splits):
        raise InputError(
            f"{name} was trained on {len(trained_on):,} of the {stills['patient'].n_unique():,} patients in "
            f"{selection.place(splits)}, so its score there would be too high. Choose others: another --split or "
            "dataset, or the --dev-size and --fold that it trained with."
            + doubt_about(trained_on, model.seen.trained, selection)
        )


def evaluate_model(model: Model, selection: Selection, splits: Sequence[Split]) -> Evaluation:
    refuse_trained_on(model, selection, splits)
    evaluation = evaluate_unguarded(model, selection, splits)
    dataset, notes = selection.dataset, evaluation.notes
    if tuned_on := patients_seen(model.seen.tuned, selection, splits) & set(evaluation.rows["patient"]):
        notes.append(
            f"{len(tuned_on):,} of these patients chose the model's checkpoint or thresholds, so the scores are "
            "somewhat too high. Report the test split."
        )
    if few := [metric for metric, count in evaluation.class_patients.items() if count < FEW_PATIENTS]:
        notes.append(
            f"Fewer than {FEW_PATIENTS} patients stand behind {', '.join(few)}, so intervals may be too narrow."
        )
    if dataset.synthetic or model.origin.synthetic:
        which = "data is" if dataset.synthetic else "model's training data was"
        notes.append(f"The {which} synthetic: these figures say nothing about real patients.")
    scheme = f", {selection.scheme}" if len(dataset.schemes) > 1 else ""
    subject = (
        f"{len(evaluation.rows):,} {evaluation.unit} of {evaluation.rows['patient'].n_unique():,} patients, from "
        f"version {dataset.version} of the dataset (fingerprint {dataset.fingerprint[:12]}{scheme})."
    )
    return replace(evaluation, subject=subject, training=model.origin.in_brief())


def evaluate_unguarded(model: Model, selection: Selection, splits: Sequence[Split]) -> Evaluation:
    """Whomever the model trained on."""
    evaluation: Evaluation = task(model.kind, "evaluate").evaluate(model, selection, splits)
    if np.isnan([value for name, value in evaluation.scores.values().items() if name in DECIDING]).all():
        raise InputError(
            f"No label in {selection.place(splits)} shows any of {', '.join(model.classes)}, so there is nothing to "
            "score. `cineloop inspect` shows what it has."
        )
    return evaluation
