"""`cineloop predict`."""

import os
from pathlib import Path
from tempfile import TemporaryDirectory

import polars as pl

from cineloop.console import progress
from cineloop.dataset.reader import is_dataset
from cineloop.dataset.remote import list_remote_source
from cineloop.dataset.storage import S3, Store, absolute
from cineloop.errors import InputError
from cineloop.report.page import write_page
from cineloop.sources.labelling import identify
from cineloop.sources.listing import Source, list_source
from cineloop.sources.sheet import LabelRequest
from cineloop.tasks.catalog import task_of
from cineloop.tasks.loading import ModelLike, is_registered, load_model, pinned
from cineloop.tasks.model import Model
from cineloop.tasks.outputs import PREDICTIONS, RECORD, REPORT, Outputs, answers_csv
from cineloop.tasks.prediction import (
    SKIPPED,
    Folder,
    Inferred,
    Inputs,
    Predictor,
    in_chunks,
    predict_chunks,
)
from cineloop.workflows.result import Result


class Predicted(Result, frozen=True):
    predictions: Path | str
    report: Path | str
    model: str
    counts: dict[str, int]
    findings: str

    def summary(self) -> str:
        counts = ", ".join(f"{count:,} {status}" for status, count in self.counts.items())
        return f"Files: {counts}.\n{self.findings}\nPredictions: {self.predictions}\nReport: {self.report}"


def predict(
    model: ModelLike,
    input: str | Path,
    /,
    *,
    out: str | Path,
    labels: str | Path | None = None,
    mirror: bool = False,
    ray: bool = False,
) -> Predicted:
    """Run a model on raw files, prepared exactly as ingest prepares them.

    Args:
        model: models:/NAME/VERSION, models:/NAME@ALIAS or a packaged folder.
        input: A file, a folder or an s3:// prefix of anything that ingest reads.
        out: The folder or s3:// prefix for predictions.csv and the report. An earlier run's are replaced.
        labels: A sheet that gives the files' patients, studies or maneuvers, where their tags do not.
        mirror: Exchange left and right, for a lab that shows the right heart on the picture's right.
        ray: Share the files among a Ray cluster's GPUs or cores. A job, or RAY_ADDRESS, does so unasked.
    """
    store = Store(absolute(out))
    outputs = Outputs(store)
    source, folder = _list(input, labels, mirror)
    name = pinned(str(model)) if is_registered(model) else str(model)
    loaded = load_model(model if isinstance(model, Model) else name)
    if store.is_local and Path(store.location).is_file():
        raise InputError(f"--out {out} is a file. Give a folder, which gets {PREDICTIONS} and the report.")
    store.make()
    ours = [os.path.relpath(store.path(name), absolute(folder.root)) for name in (*outputs.earlier(), RECORD)]
    entries = source.entries.filter(~pl.col("file").is_in(ours))

    inferred, reasons = _infer(loaded, folder, list(in_chunks(entries.filter(pl.col("reason").is_null()))), ray)
    skipped = pl.concat([entries.select("file", "reason").drop_nulls(), reasons])
    skipped = skipped.select("file", status=pl.lit(SKIPPED), reason="reason")
    with TemporaryDirectory() as scratch:
        draft = Path(scratch)
        if not inferred:
            (draft / PREDICTIONS).write_bytes(answers_csv(skipped))
            outputs.replace_with(draft)
            first = "It is empty" if skipped.is_empty() else f"{skipped['file'][-1]}: {skipped['reason'][-1]}"
            raise InputError(f"Nothing in {input} could be used. {first.rstrip('.')}.")
        files = identify(source, {file: each.tags for file, each in inferred.items()})
        inputs = Inputs(files, {file: each.output for file, each in inferred.items()}, folder)
        predictions = task_of(loaded).conclude(loaded, inputs, draft)
        rows = pl.concat([predictions.rows, skipped], how="diagonal_relaxed").sort("file")
        for file, table in ({PREDICTIONS: rows} | predictions.tables).items():
            (draft / file).write_bytes(answers_csv(table))
        synthetic = "The model was trained on synthetic data. Do not trust it on real scans."
        write_page(
            draft / REPORT,
            "predictions.html",
            title=f"Predictions of {name}",
            subject=f"{len(inferred):,} of {len(rows):,} file(s) were read. {PREDICTIONS} has a row for each.",
            notes=[synthetic] * loaded.origin.synthetic,
            skipped=skipped.group_by("reason", maintain_order=True).agg(pl.len(), pl.col("file").first()).rows(),
            details_template=predictions.template,
            **predictions.values,
        )
        outputs.replace_with(draft)
    place = Path if store.is_local else str
    return Predicted(
        predictions=place(store.path(PREDICTIONS)),
        report=place(store.path(REPORT)),
        model=name,
        counts=dict(rows["status"].value_counts(sort=True).iter_rows()),
        findings=predictions.summary,
    )


def _list(input: str | Path, labels: str | Path | None, mirror: bool) -> tuple[Source, Folder]:
    request = LabelRequest(must_match=bool(labels))
    if (root := absolute(input)).startswith(S3):
        return list_remote_source(root, labels, (), "", request), Folder(root, mirror=mirror)
    if is_dataset(root):
        raise InputError(f"{input} is a dataset, and predict reads raw files. `cineloop evaluate` scores a dataset.")
    source = list_source(input, labels, request=request)
    return source, Folder(str(source.root), source.real_names, mirror)


def _infer(
    model: Model, folder: Folder, chunks: list[list[str]], ray: bool
) -> tuple[dict[str, Inferred], pl.DataFrame]:
    """The outputs by file, in order of name, and a table of the other files' reasons."""
    outcomes: dict[str, Inferred | str] = dict.fromkeys((file for chunk in chunks for file in chunk), "")
    with progress("Predicting", len(outcomes)) as show:
        done = 0
        for result in predict_chunks(Predictor(model, folder), chunks, ray):
            outcomes |= result
            show(done := done + len(result))
    reasons = [(file, outcome) for file, outcome in outcomes.items() if isinstance(outcome, str)]
    inferred = {file: outcome for file, outcome in outcomes.items() if isinstance(outcome, Inferred)}
    return inferred, pl.DataFrame(reasons, {"file": pl.String, "reason": pl.String}, orient="row")
