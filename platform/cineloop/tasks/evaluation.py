"""A model's results on some patients, and the guard that keeps them honest."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any

import polars as pl

from cineloop.analysis.gate import compare
from cineloop.analysis.intervals import Scores
from cineloop.errors import InputError
from cineloop.labels import Split
from cineloop.tasks.catalog import task_of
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
    """`rows` are what was scored (images, studies or frames), with the dataset's columns and all that `score` reads."""

    rows: pl.DataFrame
    unit: str  # what a row is, in the plural
    score: Callable[[pl.DataFrame], Scores]  # of any rows like these
    headers: Mapping[str, str]  # the columns of `rows` that a user gets, each with its name in the file
    details: Callable[[], Details] = Details  # drawn only if a report is wanted
    notes: list[str] = field(default_factory=list)
    label: str | None = None  # that was scored, unless masks were
    subject: str = ""  # what was scored, in a sentence
    training: dict[str, str | int] = field(default_factory=dict)

    @cached_property
    def scores(self) -> Scores:
        return self.score(self.rows)

    @property
    def class_patients(self) -> dict[str, int]:
        """How many patients each class's metric rests on, such as `recall/PLAX` or `dice/LV`."""
        return {name: n for name, n in self.scores.shares().items() if n and self.scores.metric(name).gate == "guards"}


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
    evaluation = described(evaluate_unguarded(model, selection, splits), selection)
    notes = evaluation.notes
    if tuned_on := patients_seen(model.seen.tuned, selection, splits) & set(evaluation.rows["patient"]):
        notes.append(
            f"{len(tuned_on):,} of these patients chose the model's checkpoint or thresholds, so the scores are "
            "somewhat too high. Report the test split."
        )
    if model.origin.synthetic and not selection.dataset.synthetic:
        notes.append("The model's training data was synthetic: these figures say nothing about real patients.")
    evaluation.training.update(model.origin.in_brief())
    return evaluation


def described(evaluation: Evaluation, selection: Selection) -> Evaluation:
    """With its subject, and the warnings that follow from the scores and the data."""
    dataset, notes = selection.dataset, evaluation.notes
    if few := [metric for metric, count in evaluation.class_patients.items() if count < FEW_PATIENTS]:
        notes.append(
            f"Fewer than {FEW_PATIENTS} patients stand behind {', '.join(few)}, so intervals may be too narrow."
        )
    if dataset.synthetic:
        notes.append("The data is synthetic: these figures say nothing about real patients.")
    scheme = f", {selection.scheme}" if len(dataset.schemes) > 1 else ""
    subject = (
        f"{len(evaluation.rows):,} {evaluation.unit} of {evaluation.rows['patient'].n_unique():,} patients, from "
        f"version {dataset.version} of the dataset (fingerprint {dataset.fingerprint[:12]}{scheme})."
    )
    evaluation = replace(evaluation, subject=subject)
    for metric, each in compare(evaluation.scores).items():
        if each.constant and not each.beats_constant():
            notes.insert(
                0,
                f"The model has learnt nothing that these patients can show: its {metric}, {each.candidate}, is not "
                f"clearly better than the {each.constant.value:.3f} of ignoring the images.",
            )
    return evaluation


def evaluate_unguarded(model: Model, selection: Selection, splits: Sequence[Split]) -> Evaluation:
    """Whomever the model trained on."""
    evaluation = task_of(model).evaluate(model, selection, splits)
    if not any(evaluation.scores.metric(name).gate == "decides" for name in evaluation.scores.values()):
        raise InputError(
            f"No label in {selection.place(splits)} shows any of {', '.join(model.classes)}, so there is nothing to "
            "score. `cineloop inspect` shows what it has."
        )
    return evaluation
