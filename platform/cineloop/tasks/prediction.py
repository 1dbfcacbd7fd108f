"""Raw files to a model's outputs. One bad file never stops the rest."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import polars as pl

from cineloop.inference.model import Model
from cineloop.sources.scan import Scan, Skipped, open_scan
from cineloop.tasks import task

OK, SKIPPED, NON_DIAGNOSTIC = "ok", "skipped", "non-diagnostic"


@dataclass(frozen=True)
class Inferred:
    """One file's output from its task's `infer`, with the patient and study ids in its tags."""

    output: Any
    tags: tuple[str | None, str | None]


@dataclass(frozen=True)
class Inputs:
    """The files that gave an output. `files` has `file`, `patient`, `study` and `maneuver`, null where unknown."""

    files: pl.DataFrame
    outputs: dict[str, Any]  # by file
    paths: dict[str, Path]
    mirror: bool = False

    def open(self, file: str) -> Scan:
        """For the few pictures in a report, so that outputs need hold no pixels."""
        return _open(self.paths[file], self.mirror)


@dataclass(frozen=True)
class Predictions:
    rows: pl.DataFrame  # `file`, `status`, `reason` and the task's own columns, for each of Inputs.files
    template: str  # included in the report, with `values`
    values: dict[str, Any]
    tables: dict[str, pl.DataFrame] = field(default_factory=dict)  # more CSV files, by name
    summary: str = ""


def infer_files(model: Model, paths: Sequence[Path], mirror: bool = False) -> list[Inferred | Skipped]:
    opened: list[Scan | Skipped] = []
    for path in paths:
        try:
            opened.append(_open(path, mirror))
        except Skipped as skipped:
            opened.append(Skipped(skipped.reason, skipped.detail))  # without the frames that its traceback holds
    scans = [scan for scan in opened if isinstance(scan, Scan)]
    outputs = iter(task(model.kind, "predict").infer(model, scans) if scans else [])

    def outcome(scan: Scan) -> Inferred | Skipped:
        output = next(outputs)
        return output if isinstance(output, Skipped) else Inferred(output, (scan.patient_id, scan.study_id))

    return [outcome(each) if isinstance(each, Scan) else each for each in opened]


def _open(path: Path, mirror: bool) -> Scan:
    return open_scan(path).mirrored() if mirror else open_scan(path)
