"""`cineloop reproduce`."""

import hashlib
import json
from importlib import import_module
from pathlib import Path
from types import ModuleType
from typing import Literal, get_args

from filelock import FileLock

from cineloop.analysis.intervals import Estimate
from cineloop.cluster.placement import Placement, placed
from cineloop.console import say
from cineloop.dataset.leaks import refuse_leaks
from cineloop.dataset.reader import Dataset
from cineloop.dataset.storage import Store, write_file
from cineloop.errors import InputError, no_such
from cineloop.home import home
from cineloop.papers.experiment import HEADINGS, Cell, Finished, Results, work_in_words
from cineloop.report.findings import findings_files
from cineloop.sources.layouts.tmed2_schemes import as_flags
from cineloop.tasks.description import run_store
from cineloop.tasks.job import require_for_training
from cineloop.tasks.selection import Selection
from cineloop.tasks.trainer import Trainer
from cineloop.tracking.run import Run, patiently
from cineloop.workflows.result import Result

Paper = Literal["tmed2", "echocp"]


class Reproduced(Result, frozen=True):
    run_id: str
    comparable: bool
    warnings: list[str]
    results: dict[str, dict[str, Estimate]]  # by column, size and fold, such as paper-479-0
    report: Path
    link: str

    def summary(self) -> str:
        return "\n".join(
            [*self.warnings, f"Report: {self.report}", f"MLflow, while `cineloop up` is running: {self.link}"]
        )


def reproduce(
    paper: Paper, /, *, data: str | Path, quick: bool = False, outside: str | Path | None = None, workers: int = 1
) -> Reproduced:
    """Run a paper's whole experiment, and set its figures beside ours. The same command again goes on where it stopped.

    Args:
        paper: tmed2 (views and stenosis) or echocp (outlines and shunt grades).
        data: A dataset that `cineloop ingest` made.
        quick: Shrink the networks, batches and steps, to try the whole path in a few minutes on a CPU.
        outside: For tmed2, a dataset of A4C images from elsewhere, such as EchoNet-Dynamic.
        workers: How many processes or GPUs share each batch.
    """
    if paper not in get_args(Paper):
        raise no_such("paper", paper, get_args(Paper))
    experiment = import_module(f"cineloop.papers.{paper}")
    dataset, other = Dataset.open(data), Dataset.open(outside) if outside else None
    warnings = _warnings(experiment, dataset, quick)
    with placed(workers) as placement:
        require_for_training(dataset.location)
        cells: list[Cell] = experiment.plan(dataset, other, quick, placement.gpus > 0)
        for scheme in {cell.selection.scheme for cell in cells}:
            refuse_leaks(dataset, scheme)
        key = _key(paper, dataset, cells)
        store = run_store(key)
        _announce([cell for cell in cells if not _kept(store, cell, other)], placement, quick, warnings)
        with FileLock(home("locks") / f"{key}.lock"):  # so that two attempts at once meet in one run
            run = _run(store, paper, dataset, quick)
        with run.resumable():
            finished = [(cell, _results(experiment, cell, other, store, run, placement)) for cell in cells]
            files = _report(experiment, dataset, finished, warnings, run)
            for name, content in files.items():
                write_file(home("reports", key) / name, content)
            patiently(lambda: run.log_files(files))
    return Reproduced(
        run_id=run.id,
        comparable=not warnings,
        warnings=warnings,
        results={cell.name: results.metrics for cell, results in finished},
        report=home("reports", key) / "report.html",
        link=run.link,
    )


def _report(
    experiment: ModuleType, dataset: Dataset, finished: Finished, warnings: list[str], run: Run
) -> dict[str, bytes]:
    results, data = experiment.describe(finished), experiment.describe_data(Selection(dataset))
    return findings_files(
        f"Reproducing {experiment.TITLE}",
        warnings,
        results.findings,
        results.figures,
        [*results.tables, *data.tables],
        {"MLflow": run.link},
        data.galleries | results.galleries,
    )


def _warnings(experiment: ModuleType, dataset: Dataset, quick: bool) -> list[str]:
    warnings = []
    if dataset.synthetic or not experiment.is_the_papers(dataset):
        what = "synthetic" if dataset.synthetic else f"not the {experiment.TITLE} release"
        warnings.append(f"This data is {what}, so our columns cannot be compared with the published one.")
    if quick:
        warnings.append(
            f"The quick setting shrinks both recipes to {experiment.QUICK}. It shows that the experiment runs, and its "
            "columns cannot be compared."
        )
    return warnings


def _key(paper: str, dataset: Dataset, cells: list[Cell]) -> str:
    """Work is taken up again only if the data and every setting are the same."""
    settings = {cell.name: [each.model_dump(mode="json") for each in cell.networks.values()] for cell in cells}
    return f"{paper}-{hashlib.sha256(json.dumps([dataset.fingerprint, settings]).encode()).hexdigest()[:16]}"


def _announce(left: list[Cell], placement: Placement, quick: bool, warnings: list[str]) -> None:
    say(f"Work left, in {placement}:" if left else "Every network is trained and scored already.")
    for column, heading in HEADINGS.items():
        if cells := [cell for cell in left if cell.column == column]:
            say(f"  {heading}: {work_in_words(cells)}.")
    if left and not quick and not placement.gpus:
        say("With no GPU, a step of a published network can take a minute and 17 GiB. Try --quick first.")
    for warning in warnings:
        say(warning)


def _run(store: Store, paper: str, dataset: Dataset, quick: bool) -> Run:
    """The first attempt's, unless the tracking store no longer has it."""
    if earlier := _read(store, "run_id"):
        try:
            return Run.open(earlier.decode())
        except InputError:
            pass
    tags = {"paper": paper, "dataset_fingerprint": dataset.fingerprint}
    run = Run.start(f"reproduce {paper}", tags | {"quick": quick}, tags)
    with store.writing("run_id") as file:
        file.write(run.id.encode())
    return run


def _results(
    experiment: ModuleType, cell: Cell, outside: Dataset | None, store: Store, parent: Run, placement: Placement
) -> Results:
    if kept := _kept(store, cell, outside):
        return kept
    say(f"{HEADINGS[cell.column]}, {as_flags(cell.selection.scheme)}.")
    run = Run.start(cell.name, {}, {}, parent.id)
    for name, settings in cell.networks.items():
        run.log_settings(f"{name}.yaml", settings.model_dump(mode="json"))
    checkpoints = Store(store.path(cell.name))
    checkpoints.make()
    with run.active():
        results: Results = experiment.carry_out(cell, Trainer(placement, checkpoints, run.log_metrics), outside)
        run.log_metrics({f"test/{name}": estimate.value for name, estimate in results.metrics.items()})
    with store.writing(_results_name(cell, outside)) as file:
        file.write(results.model_dump_json().encode())
    return results


def _results_name(cell: Cell, outside: Dataset | None) -> str:
    """Outside data that comes later is scored with the networks that are there."""
    return f"{cell.name}/results{f'-{outside.fingerprint[:16]}' if outside else ''}.json"


def _kept(store: Store, cell: Cell, outside: Dataset | None) -> Results | None:
    content = _read(store, _results_name(cell, outside))
    return Results.model_validate_json(content) if content else None


def _read(store: Store, name: str) -> bytes | None:
    with store.errors():
        return store.fs.cat_file(store.path(name)) if store.fs.exists(store.path(name)) else None
