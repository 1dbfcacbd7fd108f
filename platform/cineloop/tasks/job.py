"""A training run from its plan to its registered model. It can be taken up again from its stored description."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Self

from cineloop.dataset.reader import Dataset
from cineloop.labels import Split
from cineloop.report.markdown import render_markdown
from cineloop.tasks.catalog import settings_for, task_of
from cineloop.tasks.description import Description, checkpoints_root
from cineloop.tasks.evaluation import evaluate_model
from cineloop.tasks.folds import FoldDataset
from cineloop.tasks.model import Model, Origin
from cineloop.tasks.readiness import Needs, require
from cineloop.tasks.registration import register
from cineloop.tasks.scorecard import Scorecard
from cineloop.tasks.selection import Selection
from cineloop.tasks.settings import Settings
from cineloop.tasks.trainer import Trainer
from cineloop.tracking.run import Run, patiently, without_paths

MODEL_SETTINGS = ("start_from", "view_model")  # which name another model


def require_for_training(dataset: str) -> None:
    require(Needs(reads=[dataset], writes=[checkpoints_root()], tracking=True))


def plan_settings(recipe: str, given: Mapping[str, Any], selection: Selection, gpu: bool) -> Settings:
    """Planning may lower a recipe's learning rate for a fine-tune, but never one that the user gave."""
    asked = settings_for(recipe, changes=dict(given))
    chosen = task_of(asked).plan(asked, selection, gpu)
    return chosen.changed({"learning_rate": asked.learning_rate}) if "learning_rate" in given else chosen


class Job(Description, frozen=True):
    file = "job.json"
    noun = "training run"

    recipe: str
    planned: dict[str, Any]
    name: str
    workers: int
    folds: int = 0  # of a cross-validation
    held_out: tuple[str, ...] = ()  # the patients of one of its folds

    @classmethod
    def of(cls, recipe: str, planned: Settings, dataset: Dataset, name: str, workers: int = 1) -> Self:
        return cls(
            recipe=recipe,
            planned=planned.model_dump(mode="json"),
            name=name,
            workers=workers,
            dataset=dataset.location,
            dataset_version=dataset.version,
            fingerprint=dataset.fingerprint,
        )

    @property
    def settings(self) -> Settings:
        return settings_for(self.recipe, changes=self.planned)

    def selection(self) -> Selection:
        whole = self.open_dataset()
        dataset = FoldDataset(whole.store, whole.manifest, self.held_out) if self.held_out else whole
        return Selection(dataset, self.settings.scheme)

    def start(self, parent: str | None = None) -> Run:
        tags = {"recipe": self.recipe, "dataset_fingerprint": self.fingerprint}
        run = Run.start(
            self.recipe, self.planned | tags | ({"cross_validate": self.folds} if self.folds else {}), tags, parent
        )
        run.log_dataset(self.fingerprint, self.selection().cohort())
        run.log_settings("config.yaml", self.planned)
        self.write(run.id)
        return run

    def train(self, trainer: Trainer) -> Model:
        selection = self.selection()
        return self.with_origin(task_of(self.settings).train(self.settings, selection, trainer), selection)

    def with_origin(self, model: Model, selection: Selection) -> Model:
        model.origin = Origin(
            recipe=self.recipe,
            settings=without_paths(self.planned) | ({"cross_validate": self.folds} if self.folds else {}),
            dataset_fingerprint=self.fingerprint,
            cohort=selection.cohort(),
            labelled=model.origin.labelled,
            synthetic=selection.dataset.synthetic or model.origin.synthetic,  # it may be built on a phantom's model
            preprocessing=selection.dataset.preprocessing,
        )
        return model.ready()


@dataclass(frozen=True)
class Published:
    uri: str
    scorecard: Scorecard


def publish(model: Model, selection: Selection, name: str, run: Run, remarks: Sequence[str] = ()) -> Published:
    """Score a model on the validation split, log its report and register it with its card."""
    scorecard = Scorecard(evaluate_model(model, selection, [Split.VAL]))
    files = scorecard.files(f"{model.origin.recipe} on the validation split")
    run.log_metrics({name: estimate.value for name, estimate in scorecard.metrics.items()})
    patiently(lambda: run.log_files(files))
    card = render_markdown(
        "model_card.md",
        name=name,
        run_id=run.id,
        model=model,
        origin=model.origin,
        metrics=scorecard.metrics,
        baseline=scorecard.baseline,
        patients=scorecard.evaluation.rows["patient"].n_unique(),
        notes=[*scorecard.evaluation.notes, *remarks],
    )
    return Published(patiently(lambda: register(model, name, run.id, card, scorecard.gated("decides"))), scorecard)
