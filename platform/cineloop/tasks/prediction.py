"""Raw files to a model's outputs. One bad file never stops the rest."""

import copy
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

import polars as pl
import torch

from cineloop.cluster.mapping import map_here_at_first, map_on_ray
from cineloop.cores import map_on_cores
from cineloop.dataset.storage import S3, Store
from cineloop.errors import InputError
from cineloop.sources.scan import Reason, Scan, Skipped, open_scan
from cineloop.tasks import task
from cineloop.tasks.model import Model
from cineloop.tasks.readiness import Needs, require

OK, SKIPPED, NON_DIAGNOSTIC = "ok", "skipped", "non-diagnostic"
FILES_A_CHUNK, BYTES_A_CHUNK = 64, 16 * 2**20
SECONDS_TO_START_HELPERS, SECONDS_TO_START_RAY = 3, 10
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
    """One file's output from its task's `infer`, with the patient and study ids in its tags."""

    output: Any
    tags: tuple[str | None, str | None]


Outcomes = dict[str, Inferred | str]  # by file: its output, or why there is none


@dataclass(frozen=True)
class Inputs:
    """The files that gave an output. `files` has `file`, `patient`, `study` and `maneuver`, null where unknown."""

    files: pl.DataFrame
    outputs: dict[str, Any]  # by file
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
        infer = task(self.model.kind, "predict").infer
        try:
            outputs = infer(self.model, scans) if scans else []
        except (ValueError, LookupError, ArithmeticError) as error:  # of a scan that the analysis never foresaw
            if len(scans) > 1:
                return [outcome for scan in scans for outcome in self._infer([scan])]
            outputs = [Skipped(Reason.UNSUPPORTED, f"The model could not analyse it ({type(error).__name__}).")]
        return [
            str(output) if isinstance(output, Skipped) else Inferred(output, (scan.patient_id, scan.study_id))
            for scan, output in zip(scans, outputs, strict=True)
        ]


def predict_chunks(predictor: Predictor, chunks: Sequence[list[str]], ray: bool) -> Iterator[Outcomes]:
    """In any order."""
    if ray:
        return map_here_at_first(predictor, chunks, partial(_on_ray, predictor.folder), SECONDS_TO_START_RAY)
    return map_here_at_first(predictor, chunks, _on_cores, SECONDS_TO_START_HELPERS)


def _on_cores(predictor: Callable[[list[str]], Outcomes], chunks: Sequence[list[str]]) -> Iterator[Outcomes]:
    threads = torch.get_num_threads()
    processes = min(threads, MOST_PROCESSES, len(chunks))
    torch.set_num_threads(threads - processes + 1)  # each helper has one
    try:
        yield from map_on_cores(predictor, chunks, processes)
    finally:
        torch.set_num_threads(threads)


def _on_ray(
    folder: Folder, predictor: Callable[[list[str]], Outcomes], chunks: Sequence[list[str]]
) -> Iterator[Outcomes]:
    require(Needs(reads=[folder.root]))
    return map_on_ray(predictor, chunks, use_gpus=True)
