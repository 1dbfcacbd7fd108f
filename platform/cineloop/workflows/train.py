"""`cineloop train`."""

import shlex
import time
from os import PathLike
from pathlib import Path
from typing import Annotated, Any

from cineloop.analysis.intervals import Estimate
from cineloop.cluster.placement import Placement, placed
from cineloop.console import say
from cineloop.dataset.leaks import refuse_leaks
from cineloop.dataset.reader import Dataset
from cineloop.errors import InputError
from cineloop.report.table import aligned
from cineloop.tasks.catalog import read_yaml, recipes, settings_for
from cineloop.tasks.description import run_store
from cineloop.tasks.job import MODEL_SETTINGS, Job, plan_settings, publish, require_for_training
from cineloop.tasks.loading import pinned
from cineloop.tasks.scorecard import Scorecard
from cineloop.tasks.selection import Selection
from cineloop.tasks.settings import Settings, as_settings, planned
from cineloop.tasks.trainer import Trainer
from cineloop.tracking.registry import check_name, refuse_another_kind
from cineloop.tracking.run import Run
from cineloop.workflows.result import Result


class Trained(Result, frozen=True):
    run_id: str
    model: str
    metrics: dict[str, Estimate]
    steps: int
    train_seconds: float
    link: str
    headline: list[str]  # the metrics that decide a promotion, and their classes'
    notes: list[str]
    folds: int | None = None  # if there are any, `metrics` are out of fold

    def summary(self) -> str:
        main = [(metric, estimate) for metric, estimate in self.metrics.items() if metric in self.headline]
        notes = "".join(f"{note}\n" for note in self.notes)
        scored = f"Out of fold, over {self.folds} folds" if self.folds else "On validation"
        return (
            f"Registered {self.model} after {self.steps:,} steps ({self.train_seconds:.0f} s). {scored}:\n"
            f"{aligned(main)}\n{notes}The run, while `cineloop up` or your server is running: {self.link}\n"
            f"For the scores to report: cineloop evaluate {shlex.quote(self.model)} --data DATASET"
        )


def default_settings(recipe: str | None, resume: str | None) -> Settings:
    """Whose settings are the command's flags."""
    return Job.read(resume).settings if resume else settings_for(recipe or "fixmatch")


def train(
    recipe: str | None = None,
    /,
    *,
    data: str | PathLike[str] | None = None,
    workers: int | None = None,
    name: str | None = None,
    cross_validate: int | None = None,
    config: str | Path | None = None,
    resume: str | None = None,
    **settings: Annotated[Any, default_settings],
) -> Trained:
    """Train a model, log the run and register the result. `cineloop train RECIPE --help` shows that recipe's settings.

    Args:
        recipe: fixmatch or supervised (views), diagnosis (stenosis) or segmentation (chambers). Add -paper for the
            published recipe.
        data: A dataset that `cineloop ingest` made: a folder or an s3:// URI.
        workers: How many processes or GPUs share each batch. By default one.
        name: The registered model's name. By default view, stenosis or chambers.
        cross_validate: Train on this many folds of the train and validation patients, in parallel. It scores each
            patient out of fold, and registers the folds' ensemble.
        config: A YAML file of settings, such as a run's config.yaml. Flags override it.
        resume: The id of an unfinished run, to go on from its last checkpoint.
    """
    settings = as_settings(settings)
    given = (read_yaml(config) if config else {}) | settings
    if resume:
        job = _resumed(resume, recipe, data, name, cross_validate, given)
        with placed(job.workers if workers is None else workers) as placement:
            require_for_training(job.dataset)
            return _carry_out(job, Run.open(resume), placement)
    if recipe is None:
        raise InputError(f"Write `cineloop train RECIPE --data DATASET`. The recipes are {', '.join(recipes())}.")
    asked = settings_for(recipe, config, settings)
    if data is None:
        raise InputError("Add --data DATASET: a dataset that `cineloop ingest` made.")
    selection = Selection(Dataset.open(data), asked.scheme)
    refuse_leaks(selection.dataset, asked.scheme)
    if name:
        check_name(name)
    if cross_validate is not None and cross_validate < 2:
        raise InputError(f"--cross-validate is {cross_validate}. Give 2 or more folds, such as 5.")
    with placed(1 if workers is None else workers) as placement:
        chosen = plan_settings(recipe, given, selection, placement.gpus > 0)
        if choices := [f"{key} {value}" for key, value in chosen if value != getattr(asked, key)]:
            say(f"Chosen for this data and device: {', '.join(choices)}.")
        check_name(name := name or chosen.kind)
        job = Job.of(recipe, chosen, selection.dataset, name, placement.workers)
        if cross_validate:
            from cineloop.tasks.search.cross_validation import check_folds

            check_folds(job := job.model_copy(update={"folds": cross_validate}), placement.gpus > 0)
        require_for_training(selection.dataset.location)
        refuse_another_kind(name, chosen.kind)
        return _carry_out(job, job.start(), placement)


def _resumed(
    run_id: str,
    recipe: str | None,
    data: str | PathLike[str] | None,
    name: str | None,
    folds: int | None,
    given: dict[str, Any],
) -> Job:
    """The first command may be typed again with --resume, but nothing in it may differ, save the workers."""
    job = Job.read(run_id)
    given = {key: value for key, value in given.items() if value is not None}  # planning has filled those
    given |= {key: pinned(str(given[key])) for key in MODEL_SETTINGS if key in given}
    if "label" in given:
        given["label"] = Selection(Dataset.open(data or job.dataset)).label(given["label"]).name
    asked = job.settings.changed(given)
    differing = [key for key, value in asked if value != getattr(job.settings, key)]
    differing += [
        key
        for key, value in {"recipe": recipe, "name": name, "folds": folds}.items()
        if value not in (None, getattr(job, key))
    ]
    if differing:
        raise InputError(f"Run {run_id} began with another {', '.join(differing)}. Resume it as it was, or train anew.")
    if data:  # the dataset may have moved
        job = job.model_copy(update={"dataset": Dataset.open(data).location})
    job.selection()
    return job


def _carry_out(job: Job, run: Run, placement: Placement) -> Trained:
    say(f"Run {run.id}: {job.recipe} in {f'{job.folds} folds' if job.folds else placement}.")
    with run.resumable("train"):
        started, out_of_fold, remarks = time.perf_counter(), None, []
        if job.folds:
            from cineloop.tasks.search.cross_validation import cross_validate, record

            model, evaluation = cross_validate(job, run, placement.workers)
            remarks = [record(out_of_fold := Scorecard(evaluation), job, run)]
        else:
            model = job.train(Trainer(placement, run_store(run.id), run.log_metrics))
        seconds = time.perf_counter() - started
        published = publish(model, job.selection(), job.name, run, remarks)
    scorecard = out_of_fold or published.scorecard
    return Trained(
        run_id=run.id,
        model=published.uri,
        metrics=scorecard.metrics,
        headline=list(scorecard.gated("decides", "guards")),
        notes=scorecard.evaluation.notes,
        folds=job.folds or None,
        steps=planned(job.settings.steps),
        train_seconds=seconds,
        link=run.link,
    )
