"""`cineloop sweep`."""

from collections.abc import Sequence
from itertools import pairwise
from pathlib import Path
from typing import Any, Literal, get_args

import polars as pl
from pydantic import BaseModel, ValidationError, create_model

from cineloop.analysis.intervals import Estimate
from cineloop.analysis.learning_curve import Forecast
from cineloop.analysis.trials import Trial
from cineloop.console import say
from cineloop.dataset.leaks import refuse_leaks
from cineloop.dataset.reader import Dataset
from cineloop.errors import InputError, no_such
from cineloop.home import home
from cineloop.report.findings import findings_files
from cineloop.tasks.catalog import RECIPES, read_yaml
from cineloop.tasks.job import publish, require_for_training
from cineloop.tasks.loading import pinned
from cineloop.tasks.search import Name, search
from cineloop.tasks.search.request import Outcome, Request
from cineloop.tasks.search.space import varied
from cineloop.tasks.search.thresholds import SETTINGS
from cineloop.tasks.selection import Selection
from cineloop.tasks.settings import Settings, planned
from cineloop.tracking.registry import check_name, refuse_another_kind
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


def default_settings(flags: list[str]) -> BaseModel:
    if {"view-thresholds", "bubble-thresholds"} & set(flags):
        fields: dict[str, Any] = {n: (f.annotation, f) for n, f in Settings.model_fields.items() if n in SETTINGS}
        return create_model("ThresholdSettings", **fields)()
    named = dict(pairwise(part for word in flags for part in word.split("=", 1))).get("--recipe", "")
    return RECIPES.get(named) or RECIPES["diagnosis" if "gamma" in flags else "fixmatch"]


def sweep(
    search_name: str | None = None,
    /,
    *,
    data: str | Path | None = None,
    model: str | Path | None = None,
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
    **settings: Any,
) -> Swept:
    """Search with Ray Tune and Optuna, and register the result. `cineloop sweep NAME --help` shows its settings.

    Args:
        search_name: labeled-size asks how many more studies to label. gamma tunes the diagnosis recipe.
            view-thresholds tunes a stenosis model, and bubble-thresholds a chambers model.
        data: A dataset that `cineloop ingest` made: a folder or an s3:// URI.
        model: The model whose thresholds to tune: by default the newest of its kind. For gamma, the view model.
        trials: How many trainings, or candidate thresholds. By default 30 for labeled-size, 12 for gamma, else 2048.
        name: The registered model's name. By default that of --model, or stenosis.
        recipe: For labeled-size, fixmatch (views; the default) or diagnosis. Add -paper for the published one.
        vary: For gamma, more settings to search, as NAME=LOW:HIGH, NAME=LOW:HIGH:log or NAME=A,B,C.
        sizes: For labeled-size, the numbers of labelled training studies. By default five, up to all.
        seeds: For labeled-size, one for each curve. By default three, from --seed on.
        folds: For labeled-size, TMED-2's splits to repeat each curve on. By default only --fold.
        targets: For labeled-size, the balanced accuracies to foresee the labelling for.
        split: For labeled-size, where the curves are scored. By default val; keep test for the final figure.
        workers: How many processes or GPUs share each trial's batch. By default one.
        trials_per_gpu: By default four, or one if the network is wide, published or pretrained.
        config: A YAML file of settings, with those to search under `vary`. Flags override it.
        resume: The id of an unfinished sweep, to go on from its finished trials.
    """
    if search_name and search_name not in get_args(Name):
        raise no_such("sweep", search_name, get_args(Name))
    from_file = read_yaml(config) if config else {}
    asked: dict[str, Any] = {
        "sweep": search_name,
        "model": str(model) if model else None,
        "vary": varied(from_file.pop("vary", {}), vary),
        "settings": from_file | settings,
    }
    asked |= {"trials": trials, "name": name, "recipe": recipe, "split": split, "workers": workers}
    asked |= {"sizes": sizes, "seeds": seeds, "folds": folds, "targets": targets, "trials_per_gpu": trials_per_gpu}
    asked = {option: value for option, value in asked.items() if value or value == 0}
    if resume:
        request = _resumed(resume, data, asked)
        require_for_training(request.dataset)
        return _carry_out(request, Run.open(resume))
    if not search_name or data is None:
        raise InputError(f"Write `cineloop sweep NAME --data DATASET`. The names are {', '.join(get_args(Name))}.")

    request = _checked(Dataset.open(data), asked)
    request = search(request.sweep).plan(request, request.selection())
    selection = request.selection()
    refuse_leaks(selection.dataset, selection.scheme)
    require_for_training(request.dataset)
    if request.name:
        check_name(request.name)
        refuse_another_kind(request.name, "chambers" if request.sweep == "bubble-thresholds" else "stenosis")
    return _carry_out(request, _start(request, selection))


def _checked(dataset: Dataset, asked: dict[str, Any]) -> Request:
    common = {name: value for name, value in asked.get("settings", {}).items() if name in SETTINGS}
    settings = asked.get("settings", {}) | Settings().changed(common).model_dump(include=set(common))
    if start := settings.get("start_from"):
        settings["start_from"] = pinned(str(start))
    data = {"dataset": dataset.location, "dataset_version": dataset.version, "fingerprint": dataset.fingerprint}
    try:
        return Request.model_validate(asked | data | {"settings": settings})
    except ValidationError as error:
        problem = error.errors()[0]
        flag = str(problem["loc"][0]).replace("_", "-")
        raise InputError(f"--{flag} is {problem['input']!r}. {problem['msg']}.") from None


def _resumed(run_id: str, data: str | Path | None, asked: dict[str, Any]) -> Request:
    """The first command may be typed again with --resume, but nothing in it may differ, save where it runs."""
    request = Request.read(run_id)
    if data:  # the dataset may have moved
        request = request.changed(dataset=Dataset.open(data).location)
    selection = request.selection()
    here = {option: asked.pop(option) for option in ("workers", "trials_per_gpu") if option in asked}
    if set(asked) - {"sweep"} or asked.get("sweep", request.sweep) != request.sweep:
        again = _checked(selection.dataset, {"sweep": request.sweep} | asked).changed(workers=None, trials_per_gpu=None)
        again = search(again.sweep).plan(again, again.selection())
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
        return _concluded(request, selection, run, search(request.sweep).run(request, selection, run))


def _concluded(request: Request, selection: Selection, run: Run, outcome: Outcome) -> Swept:
    trials, warnings = outcome.study.trials(), []
    if failed := sum(trial.state == "failed" for trial in trials):
        warnings.append(f"{failed:,} of {len(trials):,} trials failed. Each has its reason in the Optuna dashboard.")
    if selection.dataset.synthetic:
        warnings.append("The data is synthetic: these figures say nothing about real patients.")
    uri = publish(outcome.model, selection, planned(request.name), run).uri if outcome.model else None
    links = {"MLflow": run.link, "Optuna": outcome.study.link}
    findings = [*outcome.findings, *([f"The result is {uri}."] if uri else [])]
    files = findings_files(f"Sweep: {request.sweep}", warnings, findings, outcome.figures, outcome.tables, links)
    files = {f"sweep_{name}": content for name, content in files.items()} | {"trials.csv": _csv(trials)}
    for name, content in files.items():
        (home("sweeps", run.id) / name).write_bytes(content)
    run.log_metrics({f"nested/{name}": estimate.value for name, estimate in outcome.metrics.items()})
    run.log_metrics({f"best/{name}": value for name, value in outcome.best.items() if isinstance(value, int | float)})
    patiently(lambda: run.log_files(files))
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
    return pl.DataFrame(rows, infer_schema_length=None).write_csv().encode()
