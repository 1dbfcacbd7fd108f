"""Cross-validation by patient: a trial for each fold, their out-of-fold scores, and their ensemble."""

import io
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory

import polars as pl

from cineloop.analysis.trials import Trial
from cineloop.cluster.session import connect
from cineloop.cluster.study import Study
from cineloop.cluster.tune import Progress, Report
from cineloop.dataset.storage import Store
from cineloop.errors import CineloopError, InputError
from cineloop.labels import Split
from cineloop.tasks.catalog import task_of
from cineloop.tasks.description import run_store
from cineloop.tasks.evaluation import Details, Evaluation, described, evaluate_model, evaluate_unguarded
from cineloop.tasks.folds import draw_folds
from cineloop.tasks.job import MODEL_SETTINGS, Job
from cineloop.tasks.loading import is_registered, load_model
from cineloop.tasks.model import DESCRIPTION, SEEN, WEIGHTS, Model, read_model
from cineloop.tasks.scorecard import Scorecard
from cineloop.tasks.search.training import Trainings, room_for
from cineloop.tasks.seen import count_labelled, patients_seen
from cineloop.tasks.selection import Selection
from cineloop.tasks.trainer import Trainer
from cineloop.tracking.run import Run, patiently

ROWS, FILES = "held_out.parquet", (WEIGHTS, SEEN, DESCRIPTION)
SPLITS = (Split.TRAIN, Split.VAL)


def fold_jobs(job: Job) -> list[Job]:
    """Each has a seed of its own, so that the ensemble's members differ more."""
    settings, selection = job.settings, job.selection()
    labelled = _labelled(job, selection)
    label = selection.label(job.planned["label"]) if "label" in job.planned else None
    folds = draw_folds(selection.stills(*SPLITS), labelled, label, job.folds, settings.seed)
    return [
        job.model_copy(update={"folds": 0, "held_out": tuple(patients), "planned": job.planned | {"seed": seed}})
        for seed, patients in enumerate(folds, settings.seed)
    ]


def check_folds(job: Job, gpu: bool) -> None:
    """Before anything trains."""
    jobs, selection = fold_jobs(job), job.selection()
    held_out = {patient for each in jobs for patient in each.held_out}
    for setting in MODEL_SETTINGS:
        if (name := job.planned.get(setting)) and (is_registered(name) or Path(name, DESCRIPTION).is_file()):
            seen = load_model(name).seen
            if met := held_out & set().union(*(patients_seen(each, selection, SPLITS) for each in vars(seen).values())):
                raise InputError(
                    f"{name} was trained or tuned on {len(met):,} of the patients that the folds hold out, so their "
                    f"scores would be too high. Leave out --{setting.replace('_', '-')}, or give a model of other data."
                )
    for number, each in enumerate(jobs):
        try:
            task_of(each.settings).plan(each.settings, each.selection(), gpu)
        except InputError as error:
            raise InputError(f"Without the patients of fold {number}: {error}") from None


def cross_validate(job: Job, run: Run, workers: int) -> tuple[Model, Evaluation]:
    """The ensemble, and the out-of-fold evaluation. Folds that have finished are not trained again."""
    jobs, selection = fold_jobs(job), job.selection()
    study = Study(f"cross-validation {run.id}", {"held_out_fold": list(range(job.folds))})
    fixed = [{"held_out_fold": number} for number in range(job.folds)]
    with connect(dashboard=workers > 1):
        count = job.folds + study.retry_failed()
        trainings = Trainings(study, run, lambda params: jobs[params["held_out_fold"]], count, fixed)
        trainings.run(_train, *room_for(job.folds, workers, None, job.settings))
    last = {trial.params["held_out_fold"]: trial for trial in study.trials()}
    if failed := [trial for trial in last.values() if trial.state != "complete"]:
        raise CineloopError(f"Fold {failed[0].params['held_out_fold']} failed: {failed[0].reason}")

    stores = [run_store(last[number].notes["run_id"]) for number in range(job.folds)]
    members, task = [_saved_in(store) for store in stores], task_of(job.settings)
    model = task.refit(task.model.ensemble(members).ready(), job.settings, selection)
    rows = pl.concat((pl.read_parquet(store.read(ROWS)) for store in stores), how="diagonal_relaxed")
    notes = []
    if kept := set(_labelled(job, selection)["patient"]).difference(*(each.held_out for each in jobs)):
        notes = [f"{len(kept)} patient(s) were never held out, since training or validation had no other like them."]
    # Any evaluation of this task knows how to score such rows.
    like = evaluate_unguarded(members[0], jobs[0].selection(), [Split.TEST])
    out_of_fold = replace(like, rows=rows, details=Details, notes=notes)
    if not job.settings.labeled_studies:  # each of them has trained some member
        count_labelled(model, [task.labelled(job.settings, selection, Split.TRAIN)])
    return job.with_origin(model, selection), described(out_of_fold, selection)


def record(out_of_fold: Scorecard, job: Job, run: Run) -> str:
    """Logs the scores and their report. Returns a sentence for the model card."""
    files = out_of_fold.files(f"{job.recipe}, out of fold over {job.folds} folds")
    run.log_metrics({f"out_of_fold/{name}": estimate.value for name, estimate in out_of_fold.metrics.items()})
    patiently(lambda: run.log_files({f"out_of_fold_{name}": content for name, content in files.items()}))
    scores = ", ".join(f"{name} {estimate}" for name, estimate in out_of_fold.gated("decides").items())
    patients = len(out_of_fold.evaluation.scores.patients)
    return f"It is an ensemble of {job.folds} folds, which scored {scores} out of fold, on {patients:,} patients."


def _labelled(job: Job, selection: Selection) -> pl.DataFrame:
    return pl.concat(task_of(job.settings).labelled(job.settings, selection, split) for split in SPLITS)


def _train(job: Job, trainer: Trainer, trial: Trial, report: Report) -> Progress:
    model = job.train(trainer)
    evaluation = evaluate_model(model, job.selection(), [Split.TEST])
    evaluation.rows.write_parquet(rows := io.BytesIO())
    trainer.store.write(ROWS, rows.getvalue())
    with TemporaryDirectory() as folder:
        model.save(Path(folder))
        for name in FILES:
            trainer.store.write(f"model/{name}", Path(folder, name).read_bytes())
    scores = evaluation.scores.values()
    headline = next(iter(scores))
    held_out = {f"held_out/{name}": value for name, value in scores.items()}
    return Progress(evaluation.scores.metric(headline).sign * scores[headline], metrics=held_out)


def _saved_in(store: Store) -> Model:
    with TemporaryDirectory() as folder:
        for name in FILES:
            Path(folder, name).write_bytes(store.read(f"model/{name}"))
        return read_model(Path(folder))
