"""`cineloop sweep`."""

from collections.abc import Sequence
from os import PathLike
from pathlib import Path
from typing import Annotated, Any, Literal

import polars as pl
from pydantic import BaseModel, ValidationError

from cineloop.analysis.intervals import Estimate
from cineloop.analysis.learning_curve import Forecast
from cineloop.analysis.trials import Trial
from cineloop.console import say
from cineloop.dataset.leaks import refuse_leaks
from cineloop.dataset.reader import Dataset
from cineloop.dataset.spreadsheet import csv_bytes
from cineloop.dataset.storage import write_file
from cineloop.errors import InputError, no_such
from cineloop.home import home
from cineloop.report.findings import findings_files
from cineloop.tasks.catalog import read_yaml, recipes, task_of, tasks
from cineloop.tasks.job import publish, require_for_training
from cineloop.tasks.loading import ModelLike, pinned
from cineloop.tasks.search.labeled_size import LabeledSize
from cineloop.tasks.search.request import DEFAULT_RECIPE, Outcome, Request, Search
from cineloop.tasks.search.settings import SettingsSearch
from cineloop.tasks.search.space import varied
from cineloop.tasks.search.thresholds import SETTINGS
from cineloop.tasks.selection import Selection
from cineloop.tasks.settings import Settings, as_settings, planned
from cineloop.tracking.run import Run, patiently
from cineloop.workflows.result import Result


class Swept(Result, frozen=True):
    run_id: str
    best: dict[str, Any]
    trials: int
    failed: int
    search_seconds: float
    metrics: dict[str, Estimate]  # nested estimates
    forecasts: dict[str, list[Forecast]]
    findings: list[str]
    model: str | None
    report: Path
    links: dict[str, str]

    def summary(self) -> str:
        lines = [f"{self.trials:,} trials in {self.search_seconds:.0f} s.", *self.findings]
        lines += [f"Registered {self.model}."] if self.model else []
        links = [f"{name}, while `cineloop up` is running: {link}" for name, link in self.links.items()]
        return "\n".join([*lines, f"Report: {self.report}", *links])


def searches(recipe: str | None = None) -> dict[str, Search]:
    """By name. The recipe's own task has the last word on what a name means."""
    every = {name: search for task in tasks().values() for name, search in task.searches().items()}
    general: dict[str, Search] = {"labeled-size": LabeledSize(), "settings": SettingsSearch()}
    own = task_of(recipes().get(recipe or "") or recipes()[DEFAULT_RECIPE]).searches()
    return {**general, **every, **general, **own}  # the general ones are listed first


def default_settings(search_name: str | None, recipe: str | None, resume: str | None) -> BaseModel:
    if resume:
        request = Request.read(resume)
        search_name, recipe = request.sweep, request.recipe
    known = searches(recipe)
    return known.get(search_name or "", known["settings"]).flags(recipe)


def sweep(
    search_name: str | None = None,
    /,
    *,
    data: str | PathLike[str] | None = None,
    model: ModelLike | None = None,
    trials: int | None = None,
    name: str | None = None,
    recipe: str | None = None,
    vary: Sequence[str] = (),
    sizes: Sequence[int] = (),
    seeds: Sequence[int] = (),
    folds: Sequence[int] = (),
    targets: Sequence[float] = (),
    split: Literal["val", "test"] | None = None,
    workers: int | None = None,
    trials_per_gpu: int | None = None,
    config: str | Path | None = None,
    resume: str | None = None,
    **settings: Annotated[Any, default_settings],
) -> Swept:
    """Search with Ray Tune and Optuna, and register the result. `cineloop sweep NAME --help` shows its settings.

    Args:
        search_name: labeled-size asks how many more studies to label. settings tunes any recipe, and gamma the
            diagnosis recipe's γ. view-thresholds tunes a stenosis model, and bubble-thresholds a chambers model.
        data: A dataset that `cineloop ingest` made: a folder or an s3:// URI.
        model: The model whose thresholds to tune: by default the newest of its kind. For gamma, the view model.
        trials: How many trainings, or candidate thresholds. By default 30 for labeled-size, 12 for settings and
            gamma, and 2048 for thresholds.
        name: The registered model's name. By default that of --model, or the recipe's.
        recipe: What the trials train. By default fixmatch for labeled-size, and diagnosis for gamma.
        vary: For settings and gamma, what to search, as NAME=LOW:HIGH, NAME=LOW:HIGH:log or NAME=A,B,C.
        sizes: For labeled-size, the numbers of labelled training studies. By default five, up to all.
        seeds: For labeled-size, one for each curve. By default three, from --seed on.
        folds: For labeled-size, TMED-2's splits to repeat each curve on. By default only --fold.
        targets: For labeled-size, the scores, or for a number the errors, to foresee the labelling for.
        split: For labeled-size, where the curves are scored. By default val; keep test for the final figure.
        workers: How many processes or GPUs share each trial's batch. By default one.
        trials_per_gpu: By default four, or one if the network is wide, published or pretrained.
        config: A YAML file of settings, with those to search under `vary`. Flags override it.
        resume: The id of an unfinished sweep, to go on from its finished trials.
    """
    if search_name and search_name not in searches():
        raise no_such("sweep", search_name, searches())
    from_file = read_yaml(config) if config else {}
    asked: dict[str, Any] = {
        "sweep": search_name,
        "model": str(model) if model else None,
        "vary": varied(from_file.pop("vary", {}), vary),
        "settings": from_file | as_settings(settings),
    }
    asked |= {"trials": trials, "name": name, "recipe": recipe, "split": split, "workers": workers}
    asked |= {"sizes": sizes, "seeds": seeds, "folds": folds, "targets": targets, "trials_per_gpu": trials_per_gpu}
    asked = {option: value for option, value in asked.items() if value or value == 0}
    if resume:
        request = _resumed(resume, data, asked)
        require_for_training(request.dataset)
        return _carry_out(request, Run.open(resume))
    if not search_name or data is None:
        raise InputError(f"Write `cineloop sweep NAME --data DATASET`. The names are {', '.join(searches())}.")

    request = _checked(Dataset.open(data), asked)
    request = _search(request).plan(request, request.selection())
    selection = request.selection()
    refuse_leaks(selection.dataset, selection.scheme)
    require_for_training(request.dataset)
    return _carry_out(request, _start(request, selection))


def _search(request: Request) -> Search:
    return searches(request.recipe)[request.sweep]


def _checked(dataset: Dataset, asked: dict[str, Any]) -> Request:
    common = {name: value for name, value in asked.get("settings", {}).items() if name in SETTINGS}
    settings = asked.get("settings", {}) | Settings().changed(common).model_dump(include=set(common))
    if start := settings.get("start_from"):
        settings["start_from"] = pinned(str(start))
    if label := settings.get("label"):
        settings["label"] = Selection(dataset).label(str(label)).name
    data = {"dataset": dataset.location, "dataset_version": dataset.version, "fingerprint": dataset.fingerprint}
    try:
        return Request.model_validate(asked | data | {"settings": settings})
    except ValidationError as error:
        problem = error.errors()[0]
        flag = str(problem["loc"][0]).replace("_", "-")
        raise InputError(f"--{flag} is {problem['input']!r}. {problem['msg']}.") from None


def _resumed(run_id: str, data: str | PathLike[str] | None, asked: dict[str, Any]) -> Request:
    """The first command may be typed again with --resume, but nothing in it may differ, save where it runs."""
    request = Request.read(run_id)
    if data:  # the dataset may have moved
        request = request.changed(dataset=Dataset.open(data).location)
    selection = request.selection()
    here = {option: asked.pop(option) for option in ("workers", "trials_per_gpu") if option in asked}
    if set(asked) - {"sweep"} or asked.get("sweep", request.sweep) != request.sweep:
        again = _checked(selection.dataset, {"sweep": request.sweep} | asked).changed(workers=None, trials_per_gpu=None)
        again = _search(again).plan(again, again.selection())
        first = request.model_dump(mode="json", exclude={"workers", "trials_per_gpu"})
        if differing := [option for option, value in first.items() if again.model_dump(mode="json")[option] != value]:
            raise InputError(f"Sweep {run_id} began with another {', '.join(differing)}. Give only --resume {run_id}.")
    return request.changed(**here)


def _start(request: Request, selection: Selection) -> Run:
    options = request.model_dump(
        mode="json", exclude={"dataset", "dataset_version", "fingerprint", "settings", "model"}
    )
    options = {option: value for option, value in options.items() if value}
    source = {"source_model": request.model} if request.model else {}
    settings = request.model_dump(mode="json")["settings"]
    tags = {"sweep": request.sweep, "dataset_fingerprint": request.fingerprint}
    run = Run.start(f"sweep {request.sweep}", settings | options | source, tags)
    run.log_dataset(request.fingerprint, selection.cohort())
    run.log_settings("config.yaml", settings | ({"vary": request.vary} if request.vary else {}))
    request.write(run.id)
    return run


def _carry_out(request: Request, run: Run) -> Swept:
    say(f"Sweep {run.id}: {request.sweep}. If it is cut short: cineloop sweep --resume {run.id}")
    with run.resumable("sweep"):
        selection = request.selection()
        return _concluded(request, selection, run, _search(request).run(request, selection, run))


def _concluded(request: Request, selection: Selection, run: Run, outcome: Outcome) -> Swept:
    trials, warnings = outcome.study.trials(), []
    if failed := sum(trial.state == "failed" for trial in trials):
        warnings.append(f"{failed:,} of {len(trials):,} trials failed. Their reasons are in the Optuna dashboard.")
    if selection.dataset.synthetic:
        warnings.append("The data is synthetic: these figures say nothing about real patients.")
    links = {"MLflow": run.link, "Optuna": outcome.study.link}
    title = f"Sweep: {request.sweep}"
    files = findings_files(title, warnings, outcome.findings, outcome.figures, outcome.tables, links)
    files = {f"sweep_{name}": content for name, content in files.items()} | {"trials.csv": _csv(trials)}
    for name, content in files.items():
        write_file(home("sweeps", run.id) / name, content)
    run.log_metrics({f"nested/{name}": estimate.value for name, estimate in outcome.metrics.items()})
    run.log_metrics({f"best/{name}": value for name, value in outcome.best.items() if isinstance(value, int | float)})
    patiently(lambda: run.log_files(files))
    uri = publish(outcome.model, selection, planned(request.name), run).uri if outcome.model else None
    return Swept(
        run_id=run.id,
        best=outcome.best,
        trials=len(trials),
        failed=failed,
        search_seconds=outcome.seconds,
        metrics=outcome.metrics,
        forecasts=outcome.forecasts,
        findings=[*outcome.findings, *warnings],
        model=uri,
        report=home("sweeps", run.id) / "sweep_report.html",
        links=links,
    )


def _csv(trials: list[Trial]) -> bytes:
    rows = [{"trial": trial.number, "state": trial.state, "score": trial.score, **trial.params} for trial in trials]
    return csv_bytes(pl.DataFrame(rows, infer_schema_length=None))
