"""Raw files to a model's outputs. One bad file never stops the rest."""

import copy
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

import polars as pl
import pyarrow as pa

from cineloop.cluster import cluster_is_configured
from cineloop.dataset.storage import S3, Store
from cineloop.errors import InputError
from cineloop.parallel import map_in_processes
from cineloop.sources.matching import Tags
from cineloop.sources.scan import Reason, Scan, Skipped, open_scan
from cineloop.tasks.catalog import task_of
from cineloop.tasks.model import Model, Row
from cineloop.tasks.readiness import Needs, require

OK, SKIPPED, NON_DIAGNOSTIC = "ok", "skipped", "non-diagnostic"
FILES_A_CHUNK, BYTES_A_CHUNK = 64, 16 * 2**20
CHUNKS_A_PROCESS = 24  # which repay its import of PyTorch
MOST_PROCESSES = 8  # each holds PyTorch, the model and a clip


@dataclass(frozen=True)
class Folder:
    """Where the input lies: all that a worker on another node needs to open it."""

    root: str
    real_names: dict[str, str] = field(default_factory=dict)
    mirror: bool = False

    def open(self, file: str, copies: ExitStack) -> Scan:
        """A file from S3 stays on disk, for its later frames, until `copies` closes."""
        if self.root.startswith(S3):
            scan = open_scan(copies.enter_context(Store(self.root).local_copy(file)))
        else:
            scan = open_scan(f"{self.root}/{self.real_names.get(file, file)}")
        return scan.mirrored() if self.mirror else scan


@dataclass(frozen=True)
class Inferred:
    """One file's output from its task's `infer`, with what its tags say of the patient and study."""

    output: Row
    tags: Tags


Outcomes = dict[str, Inferred | str]  # by file: its output, or why there is none


@dataclass(frozen=True)
class Inputs:
    """The files that gave an output. `files` has `file`, `patient`, `study` and `maneuver`, null where unknown."""

    files: pl.DataFrame
    outputs: dict[str, Row]  # by file
    folder: Folder

    def open(self, file: str) -> Scan:
        """For the first frames of the few pictures in a report, so that outputs need hold no pixels."""
        with ExitStack() as copies:
            try:
                return self.folder.open(file, copies)
            except Skipped as skipped:
                raise InputError(f"{file} changed while it was being read ({skipped}) Run this again.") from None


@dataclass(frozen=True)
class Predictions:
    rows: pl.DataFrame  # `file`, `status`, `reason` and the task's own columns, for each of Inputs.files
    template: str  # included in the report, with `values`
    values: dict[str, Any]
    tables: dict[str, pl.DataFrame] = field(default_factory=dict)  # more CSV files, by name
    summary: str = ""


def in_chunks(scans: pl.DataFrame) -> Iterator[list[str]]:
    """From `file` and `size`. Only one chunk's pixels are held at a time."""
    files: list[str] = []
    held = 0
    for file, size in scans.select("file", "size").iter_rows():
        if files and (len(files) == FILES_A_CHUNK or held + size > BYTES_A_CHUNK):
            yield files
            files, held = [], 0
        files.append(file)
        held += size
    if files:
        yield files


class Predictor:
    """The same in this process, in another and on Ray."""

    def __init__(self, model: Model, folder: Folder) -> None:
        self.model, self.folder = model.ready(), folder

    def __reduce__(self) -> tuple[Any, ...]:
        """Wherever it is sent, it goes onto that machine's best device."""
        return Predictor, (copy.deepcopy(self.model).cpu(), self.folder)

    def __call__(self, files: Sequence[str]) -> Outcomes:
        if not self.folder.root.startswith(S3) and not Path(self.folder.root).is_dir():
            raise InputError(f"A worker cannot see {self.folder.root}. Use a folder that every node has, or s3://.")
        with ExitStack() as copies:
            opened = {file: self._open(file, copies) for file in files}
            scans = {file: scan for file, scan in opened.items() if isinstance(scan, Scan)}
            outputs = dict(zip(scans, self._infer(list(scans.values())), strict=True))
        return {file: outputs.get(file) or str(scan) for file, scan in opened.items()}

    def _open(self, file: str, copies: ExitStack) -> Scan | str:
        try:
            return self.folder.open(file, copies)
        except Skipped as skipped:
            return str(skipped)

    def _infer(self, scans: Sequence[Scan]) -> list[Inferred | str]:
        infer = task_of(self.model).infer
        try:
            outputs = infer(self.model, scans) if scans else []
        except (ValueError, LookupError, ArithmeticError) as error:  # of a scan that the analysis never foresaw
            if len(scans) > 1:
                return [outcome for scan in scans for outcome in self._infer([scan])]
            outputs = [Skipped(Reason.UNSUPPORTED, f"The model could not analyse it ({type(error).__name__}).")]
        return [
            str(output) if isinstance(output, Skipped) else Inferred(output, Tags.of(scan))
            for scan, output in zip(scans, outputs, strict=True)
        ]


def _predict_batch(predictor: Predictor, batch: pa.Table) -> pa.Table:
    """For Ray Data: from lists of `files` to a row for each file."""
    outcomes = predictor([file for files in batch["files"].to_pylist() for file in files])
    read = [each if isinstance(each, Inferred) else None for each in outcomes.values()]
    return pa.table(
        {
            "file": list(outcomes),
            "reason": [each if isinstance(each, str) else "" for each in outcomes.values()],
            "output": [each and each.output for each in read],
            "tags": [each and each.tags._asdict() for each in read],
        }
    )


def predict_chunks(predictor: Predictor, chunks: Sequence[list[str]], ray: bool) -> Iterator[Outcomes]:
    """In any order. A job always uses Ray."""
    if not (chunks and (ray or cluster_is_configured())):
        yield from map_in_processes(predictor, chunks, min(MOST_PROCESSES, len(chunks) // CHUNKS_A_PROCESS))
        return
    from cineloop.cluster.data import map_in_actors

    require(Needs(reads=[predictor.folder.root]))
    for block in map_in_actors(partial(_predict_batch, predictor), pa.table({"files": chunks})):
        yield {row["file"]: row["reason"] or Inferred(row["output"], Tags(**row["tags"])) for row in block.to_pylist()}
