"""`cineloop predict`."""

from pathlib import Path

import polars as pl

from cineloop.console import progress
from cineloop.errors import InputError
from cineloop.inference.model import Model
from cineloop.report.page import write_page
from cineloop.sources.labelling import identify
from cineloop.sources.listing import Source, list_source
from cineloop.sources.scan import Skipped
from cineloop.sources.spelling import as_text
from cineloop.tasks import task
from cineloop.tasks.loading import load_model
from cineloop.tasks.prediction import SKIPPED, Inferred, Inputs, Predictions, infer_files
from cineloop.workflows.result import Result

FILES_AT_A_TIME = 64


class Predicted(Result, frozen=True):
    predictions: Path
    report: Path
    counts: dict[str, int]
    findings: str

    def summary(self) -> str:
        counts = ", ".join(f"{count:,} {status}" for status, count in self.counts.items())
        return f"Files: {counts}.\n{self.findings}\nPredictions: {self.predictions}\nReport: {self.report}"


def predict(
    model: str | Path, input: str | Path, /, *, out: str | Path, labels: str | Path | None = None, mirror: bool = False
) -> Predicted:
    """Run a model on raw files, prepared exactly as ingest prepares them.

    Args:
        model: models:/NAME/VERSION, models:/NAME@ALIAS or a packaged folder.
        input: A file or folder of anything that ingest reads.
        out: The folder for predictions.csv and the report.
        labels: A sheet that gives the files' patients, studies or maneuvers, where their tags do not.
        mirror: Exchange left and right, for a lab that shows the right heart on the picture's right.
    """
    out = Path(out).expanduser().absolute()
    source = list_source(input, labels, leave_out=[out])
    loaded = load_model(model)
    out.mkdir(parents=True, exist_ok=True)
    paths = {file: source.path(file) for file in source.scans["file"]}
    outcomes = dict(zip(paths, _infer(loaded, list(paths.values()), mirror), strict=True))
    inferred = {file: outcome for file, outcome in outcomes.items() if isinstance(outcome, Inferred)}
    skipped = _skipped_rows(source, outcomes)
    if not inferred:
        _write_table(skipped, out / "predictions.csv")
        first = "It is empty" if skipped.is_empty() else f"{skipped['file'][0]}: {skipped['reason'][0].rstrip('.')}"
        raise InputError(f"Nothing in {input} could be used. {first}.")

    files = identify(source, {file: each.tags for file, each in inferred.items()})
    inputs = Inputs(files, {file: each.output for file, each in inferred.items()}, paths, mirror)
    predictions: Predictions = task(loaded.kind, "predict").conclude(loaded, inputs, out)
    rows = pl.concat([predictions.rows, skipped], how="diagonal_relaxed").sort("file")
    for name, table in ({"predictions.csv": rows} | predictions.tables).items():
        _write_table(table, out / name)
    report = write_page(
        out / "report.html",
        "predictions.html",
        title=f"Predictions of {model}",
        subject=f"{len(inferred):,} of {len(rows):,} file(s) were read. predictions.csv has a row for each.",
        notes=["The model was trained on synthetic data. Do not trust it on real scans."] * loaded.origin.synthetic,
        skipped=skipped.group_by("reason", maintain_order=True).agg(pl.len(), pl.col("file").first()).rows(),
        details_template=predictions.template,
        **predictions.values,
    )
    counts = dict(rows["status"].value_counts(sort=True).iter_rows())
    return Predicted(predictions=out / "predictions.csv", report=report, counts=counts, findings=predictions.summary)


def _infer(model: Model, paths: list[Path], mirror: bool) -> list[Inferred | Skipped]:
    outcomes: list[Inferred | Skipped] = []
    with progress("Predicting", len(paths)) as show:
        for start in range(0, len(paths), FILES_AT_A_TIME):
            outcomes += infer_files(model, paths[start : start + FILES_AT_A_TIME], mirror)
            show(len(outcomes))
    return outcomes


def _skipped_rows(source: Source, outcomes: dict[str, Inferred | Skipped]) -> pl.DataFrame:
    reasons = dict(source.entries.select("file", "reason").drop_nulls().iter_rows())
    reasons |= {file: str(outcome) for file, outcome in outcomes.items() if isinstance(outcome, Skipped)}
    rows = [(file, SKIPPED, reason) for file, reason in reasons.items()]
    return pl.DataFrame(rows, dict.fromkeys(("file", "status", "reason"), pl.String), orient="row")


def _write_table(table: pl.DataFrame, path: Path) -> None:
    text = pl.col(pl.String).replace("", None).map_elements(as_text, pl.String)
    table.with_columns(text).write_csv(path, float_precision=6)
