"""A dataset's labelled studies, as pairs of frames to train on and as a model reads them."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
import polars as pl
import torch

from cineloop.analysis.class_scores import allowed_classes
from cineloop.dataset.reader import Dataset
from cineloop.errors import InputError
from cineloop.labels import Label, Split
from cineloop.sources.stills import STILL_SIZE
from cineloop.tasks.model import Row
from cineloop.tasks.selection import Selection
from cineloop.tasks.study.finding.method import Bags
from cineloop.tasks.study.finding.model import FindingModel, FindingSpec, still_pairs, times_of
from cineloop.tasks.study.finding.pairs import cine_pairs, rhythm

FILES_AT_A_TIME = 512


@dataclass(frozen=True)
class Studies:
    dataset: Dataset
    label: Label
    files: pl.DataFrame  # a study after another

    @classmethod
    def of(cls, selection: Selection, label: Label, splits: Sequence[Split]) -> Self:
        """With every file, if any of a study's has the label. One that is there twice counts once, as in `predict`."""
        files, value = selection.stills(*splits), pl.col(label.name).drop_nulls()
        mixed = files.group_by("study").agg(values=value.n_unique()).filter(pl.col("values") > 1)["study"]
        if len(mixed):
            other = (
                "" if label.kind == "number" else f" To learn it of each file: `train supervised --label {label.name}`."
            )
            raise InputError(
                f"{label.name} differs between the files of {len(mixed):,} studies in {selection.place(splits)}, such "
                f"as {mixed.min()!s}, and this model gives a study one answer. If those are several examinations, "
                f"ingest again with a `study` column that tells them apart.{other}"
            )
        files = selection.labelled(files.with_columns(value.first().over("study")), label.name, splits)
        # Two cines may begin alike.
        files = files.filter((pl.col("clip_length") > 1) | pl.struct("study", "pixel_hash").is_first_distinct())
        files = files.join(selection.dataset.images.select("image", "frames", "clip_frames"), "image")
        return cls(selection.dataset, label, files.sort("study", "image"))

    def only(self, studies: pl.Series) -> "Studies":
        return Studies(self.dataset, self.label, self.files.filter(pl.col("study").is_in(studies.implode())))

    @cached_property
    def rows(self) -> pl.DataFrame:
        """One a study, with the first value that it has in each column."""
        return self.files.group_by("study", maintain_order=True).agg(pl.all().drop_nulls().first())

    @property
    def values(self) -> list:
        return self.rows[self.label.name].cast(pl.Float64 if self.label.kind == "number" else pl.String).to_list()

    def readings(self, model: FindingModel) -> Iterator[list[Row]]:
        """Of each study's files, as `predict` would make them."""
        for files, clips in self._with_clips(whole=model.spec.cines != "first"):
            yield [
                model.read_clip(clip, *timing)
                for clip, timing in zip(clips, files["clip_frames", "fps"].rows(), strict=True)
            ]

    def bags(self, spec: FindingSpec, most: int, device: torch.device) -> Bags:
        """At most `most` pairs of a study, spread over its files. Pixels are read only when they are asked for."""
        tables, first = [np.empty((0, 6))], 0
        for study, (files, clips) in enumerate(self._with_clips(whole=False)):
            pairs = _pairs(files, np.concatenate(clips), motion=spec.cines == "motion")
            pairs = pairs[np.sort(np.random.default_rng(study).permutation(len(pairs))[:most])]
            pairs[:, :2] += first
            tables.append(np.column_stack([pairs, np.full(len(pairs), study)]))
            first += len(files)
        table = np.concatenate(tables)
        places, positions, ids = table[:, :2].astype(int), table[:, 2:4].astype(int), self.files["image"]

        timings = self.files["clip_frames", "fps"].rows()

        def read(rows: slice) -> np.ndarray:
            files, planes = places[rows], np.zeros((len(places[rows]), spec.planes, STILL_SIZE, STILL_SIZE), np.uint8)
            for side in range(2):
                planes[:, side] = self.dataset.pixels(ids.gather(files[:, side]), positions[rows, side])
            cines = np.unique(files[table[rows, 4] > 0, 0]) if spec.rhythms else np.zeros(0, int)
            for start in range(0, len(cines), FILES_AT_A_TIME):
                some = cines[start : start + FILES_AT_A_TIME]
                for file, clip in zip(some.tolist(), self._clips(self.files[some], whole=True), strict=True):
                    planes[files[:, 0] == file, 2:] = rhythm(clip, times_of(*timings[file]))
            return planes

        views = self.files["view"].cast(pl.String).fill_null("").to_list()
        allowed = allowed_classes(self.dataset.labels["view"], views, spec.views or ["any"])
        allowed[~allowed.any(1)] = True
        columns = table[:, 5].astype(int), table[:, 4].astype(np.float32), allowed[places[:, 0]]
        return Bags(read, *(torch.from_numpy(each).to(device) for each in (*columns, *spec.scale.truth(self.values))))

    def _with_clips(self, whole: bool) -> Iterator[tuple[pl.DataFrame, list[np.ndarray]]]:
        """Each study's files, and their clips or only their first frames. A part of the dataset is read at a time."""
        part = (pl.int_range(pl.len()) // FILES_AT_A_TIME).alias("part")
        for files in self.files.with_columns(part).with_columns(pl.first("part").over("study")).partition_by("part"):
            clips = iter(self._clips(files, whole))
            for study in files.partition_by("study"):
                yield study, [next(clips) for _ in range(len(study))]

    def _clips(self, files: pl.DataFrame, whole: bool) -> list[np.ndarray]:
        lengths = files["clip_length"].to_numpy() if whole else np.ones(len(files), int)
        positions = np.concatenate([np.arange(length) for length in lengths])
        frames = self.dataset.pixels(files["image"].gather(np.arange(len(files)).repeat(lengths)), positions)
        return np.split(frames, lengths.cumsum()[:-1])


def _pairs(files: pl.DataFrame, stills: np.ndarray, motion: bool) -> np.ndarray:
    """Of one study, (pairs, 5): two of its files, a place in each one's clip, and the seconds between."""
    is_cine, found = (files["clip_length"].to_numpy() > 1) & motion, []
    for file in np.flatnonzero(is_cine).tolist():
        numbers, fps = files["clip_frames", "fps"].row(file)
        places = cine_pairs(len(numbers))
        found.append(np.column_stack([np.full(places.shape, file), places, np.diff(times_of(numbers, fps)[places])]))
    if not is_cine.all():
        places, seconds = still_pairs(stills[~is_cine])
        pairs = np.column_stack([np.flatnonzero(~is_cine)[places], np.zeros(places.shape), seconds])
        found.append(pairs[places.min(1).argsort(kind="stable")])
    return np.concatenate(found)
