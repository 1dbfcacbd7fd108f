"""`cineloop evaluate`."""

import time
import uuid
from collections.abc import Sequence
from pathlib import Path
from typing import Literal

from cineloop.analysis.intervals import Estimate
from cineloop.dataset.reader import DEV_SIZE, FOLD, Dataset
from cineloop.errors import InputError
from cineloop.home import home
from cineloop.labels import Split
from cineloop.tasks.evaluation import evaluate_model
from cineloop.tasks.loading import load_model
from cineloop.tasks.scorecard import Group, Scorecard, metric_lines
from cineloop.tasks.selection import Selection
from cineloop.workflows.result import Result


class Evaluated(Result, frozen=True):
    metrics: dict[str, Estimate]
    by: dict[str, list[Group]]
    patients: int
    notes: list[str]
    report: Path

    def summary(self) -> str:
        heading = f"On {self.patients:,} patients, with 95% intervals:"
        return "\n".join([heading, metric_lines(self.metrics), *self.notes, f"Report: {self.report}"])


def evaluate(
    model: str | Path,
    /,
    *,
    data: str | Path,
    split: Literal["train", "val", "test", "all"] = "test",
    by: Sequence[str] = (),
    dev_size: int = DEV_SIZE,
    fold: int = FOLD,
) -> Evaluated:
    """Score a model on patients that it never trained on, with intervals and a report.

    Args:
        model: models:/NAME/VERSION, models:/NAME@ALIAS or a packaged folder.
        data: A dataset that `cineloop ingest` made.
        split: Which patients. `all` suits a dataset from elsewhere.
        by: Columns kept at ingest, such as site or maker, to give results by.
        dev_size: Which of TMED-2's labelled sets: 56, 165 or 479.
        fold: Which of TMED-2's splits: 0, 1 or 2.
    """
    dataset = Dataset.open(data)
    if missing := [column for column in by if column not in dataset.kept_columns]:
        raise InputError(
            f"{dataset.location} has no column {missing[0]}. Ingest it again with --keep-columns {missing[0]}."
        )
    splits = list(Split) if split == "all" else [Split(split)]
    evaluation = evaluate_model(load_model(model), Selection(dataset, dev_size, fold), splits)
    scorecard = Scorecard(evaluation, by)
    report = home("reports") / f"evaluation-{time.strftime('%Y%m%d-%H%M%S')}-{uuid.uuid4().hex[:4]}.html"
    report.write_bytes(
        scorecard.files(f"{model} on {'all patients' if split == 'all' else f'the {split} split'}")["report.html"]
    )
    return Evaluated(
        metrics=scorecard.metrics,
        by=scorecard.groups,
        patients=evaluation.rows["patient"].n_unique(),
        notes=evaluation.notes,
        report=report,
    )
