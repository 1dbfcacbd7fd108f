"""Another tool's answers, from a sheet, matched to a dataset's files or studies."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from pathlib import Path, PureWindowsPath
from typing import Self

import numpy as np
import polars as pl

from cineloop.dataset.ledger import files_and_ids
from cineloop.dataset.pseudonyms import Pseudonyms
from cineloop.dataset.reader import Dataset
from cineloop.errors import InputError
from cineloop.labels import Label, Split, letters
from cineloop.sources.cells import Line, read_cells
from cineloop.sources.headers import COLUMNS, places_of
from cineloop.sources.matching import FileFinder
from cineloop.sources.numbers import read_numbers
from cineloop.sources.problems import rows_in_words
from cineloop.sources.spelling import class_reader
from cineloop.tasks.answers import UNITS, answer_columns, evaluate_answers
from cineloop.tasks.evaluation import Evaluation
from cineloop.tasks.selection import Selection

KEYS = ("file", "study", "patient")  # a column `image` counts as `file`
MASK = "mask"
UNCHECKED = "Nothing shows whether that tool was trained on these patients. If it was, its scores are too high."


@dataclass(frozen=True)
class Outside:
    """`table` has the cells as text: `row`, ids, `mask`, and a label's columns as `predictions.csv` names them."""

    path: Path
    dataset: Dataset
    table: pl.DataFrame

    @classmethod
    def read(cls, path: Path, dataset: Dataset) -> Self:
        needs = f"a {' or '.join(KEYS)} column, and a label of the dataset or `{MASK}`."
        return cls(path, dataset, read_cells(path, partial(_places, dataset.labels.values()), needs).table)

    def subject(self, asked: str | None) -> str:
        """The label that it answers, or MASK."""
        found = [name for name in (*self.dataset.labels, MASK) if self._columns(name)]
        if asked not in found and (asked or len(found) != 1):
            fix = f"It needs a column {asked}." if asked else "Say which to score with --label."
            raise InputError(f"{self.path} has answers for {', '.join(found) or 'no label of the dataset'}. {fix}")
        return asked or found[0]

    @cached_property
    def by_image(self) -> pl.DataFrame:
        """Its rows, once for each `image` of the dataset that they speak of. A row goes by the first id that it has."""
        images = self.dataset.images.select("image", "patient", "study", "given_patient", "given_study")
        keys, rest, parts = [key for key in KEYS if key in self.table.columns], self.table, []
        for key in keys:
            rows, rest = rest.drop_nulls(key), rest.filter(pl.col(key).is_null())
            if key == "file":
                parts.append(rows.with_columns(image=self._images_named(rows["file"], images["image"])))
                continue
            rows = rows.join(self._spellings(images, key), on=key)
            if key == "study" and "patient" in keys:  # studies may be numbered within each patient
                parts.append(rows.filter(pl.col("patient").is_null()))
                rows = rows.join(self._spellings(images, "patient"), on=["patient", "image"], how="semi")
            parts.append(rows)
        if (found := pl.concat(parts or [rest.with_columns(image=None)]).drop_nulls("image")).is_empty():
            raise InputError(
                f"No {' or '.join(keys or KEYS)} in {self.path} is one of {self.dataset.location}. Use the dataset's "
                "ids, or the source's names under the CINELOOP_HOME that ingested it."
            )
        return found

    def evaluate(self, name: str, selection: Selection, splits: Sequence[Split], unit: str | None) -> Evaluation:
        """By `unit`, `image` or `study`: by default, whatever the sheet answers for."""
        label, stills = selection.label(name), selection.labelled(selection.stills(*splits), name, splits)
        name, given = label.name, self._answers(label)
        said = self.by_image.select("row", "image").join(given, on="row").drop_nulls(name)
        said = said.join(stills.select("image", "study"), on="image")
        distinct = pl.struct(given.columns[1:]).n_unique()
        if not unit:
            by_study = label.level != "file" or "file" not in self.table.columns
            unit = "study" if by_study and said.filter(distinct.over("study") > 1).is_empty() else "image"
        if len(torn := said.filter(distinct.over(unit) > 1).sort(unit)):
            where = rows_in_words(torn.filter(pl.col(unit) == torn[unit][0])["row"].unique().sort())
            raise InputError(f"{self.path}, {where}: one {unit} has several answers. Give it one.")
        rows = stills.group_by(unit, maintain_order=True).agg(pl.all().drop_nulls().first())
        answers = rows.select(unit).join(said.unique(unit), on=unit, how="left", maintain_order="left")
        if (missing := answers[name].null_count()) == len(rows):
            raise InputError(f"{self.path} has no {name} for anything in {selection.place(splits)}. Check --split.")
        evaluation = evaluate_answers(label, rows, answers.drop("row", "image", "study"), unit)
        evaluation.notes.append(UNCHECKED)
        if missing:
            evaluation.notes.append(f"It has no answer for {missing:,} {UNITS[unit]}, which counts against it.")
        return evaluation

    def _columns(self, name: str) -> list[str]:
        return [column for column in self.table.columns if column.partition(" ")[0] == name]

    def _answers(self, label: Label) -> pl.DataFrame:
        """`row`, and the columns of `answer_columns`."""
        name, table = label.name, self.table
        if label.kind == "number":
            numbers = [self._numbers(f"{name}{end}") for end in ("", " low", " high")]
            return table.select("row").hstack(answer_columns(label, (), np.transpose(numbers)))
        answers, present = (
            table.select("row"),
            label.classes_of(self.dataset.images[name].drop_nulls().cast(str).unique()),
        )
        if classes := label.in_order(column.removeprefix(f"{name} ") for column in self._columns(name)):
            chances = np.transpose([self._numbers(f"{name} {each}") for each in classes])
            if len(classes) == 1 and len({*classes, *present}) == 2:
                classes, chances = (*classes, *set(present) - set(classes)), np.c_[chances, 1 - chances]
            said = ~np.isnan(chances).all(1) | (name in table.columns and table[name].is_not_null().to_numpy())
            if (wrong := said & ~((chances >= 0).all(1) & (abs(chances.sum(1) - 1) <= 0.05))).any():
                where = rows_in_words(table["row"].filter(wrong))
                raise InputError(f"{self.path}, {where}: the p_CLASS cells must be probabilities that sum to 1.")
            answers = answers.hstack(answer_columns(label, classes, chances))
        if name in table.columns:
            class_of = class_reader(label)
            read = {text: class_of(text) for text in table[name].drop_nulls().unique(maintain_order=True)}
            for text in (text for text, found in read.items() if not found or found in label.super_classes):
                where = rows_in_words(table["row"].filter(table[name] == text))
                raise InputError(f"{self.path}, {where}: {text!r} is no {name}. Use {', '.join(label.classes)}.")
            answers = answers.with_columns(table[name].replace(read))
        return answers

    def _numbers(self, column: str) -> np.ndarray:
        cells = self.table.get_column(column, default=pl.Series([None] * len(self.table), dtype=pl.String))
        numbers = cells.cast(pl.Float64, strict=False)
        if numbers.count() < cells.count() or numbers.is_infinite().any():  # as a spreadsheet writes them, such as 55,5
            read, faults = read_numbers(Counter(cells.drop_nulls()))
            for text, fault in faults.items():
                where = rows_in_words(self.table["row"].filter(cells == text))
                raise InputError(f"{self.path}, {where}: {text!r} {fault}. Mend it, or leave it blank.")
            numbers = cells.replace_strict(read, default=None, return_dtype=pl.Float64)
        return numbers.to_numpy()

    def _images_named(self, names: pl.Series, ids: pl.Series) -> pl.Series:
        """By its id, by its name in an export, or by its name or whole path in the source."""
        known, ledger = set(ids), dict(files_and_ids(self.dataset.location).select("file", "id").rows())
        finder = FileFinder(list(ledger), "")

        def image(written: str) -> str | None:
            if (stem := Path(written).stem) in known:
                return stem
            steps = PureWindowsPath(written)  # which takes either slash
            tails = ("/".join(steps.parts[n:]) for n in range(len(steps.parts)) if steps.root)
            written = next((tail for tail in tails if tail in ledger), written)
            if len(found := {ledger[file] for file in finder.find(written)}) > 1:
                raise InputError(f"{self.path}: several files are named {written}. Give its folder too.")
            return next(iter(found), None)

        return pl.Series([image(written) for written in names], dtype=pl.String)

    def _spellings(self, images: pl.DataFrame, key: str) -> pl.DataFrame:
        """Pairs of `image` and a cell of that column, which is the dataset's id or the source's."""
        pseudonyms, cells = Pseudonyms.load(), self.table[key].drop_nulls().unique()
        pairs = [(cell, pseudonyms.of_id(key, cell, realm)) for cell in cells for realm in ("", *self.dataset.layouts)]
        ids = pl.DataFrame([*pairs, *zip(cells, cells, strict=True)], {key: pl.String, "id": pl.String}, orient="row")
        held = pl.concat(images.select("image", id=column) for column in (key, f"given_{key}"))
        return ids.join(held, on="id").select(key, "image").unique()


def _places(labels: Iterable[Label], line: Line) -> dict[str, int]:
    """A label's columns come back as `NAME`, `NAME low`, `NAME high` and `NAME CLASS`."""
    if not (places := places_of(line, {column: COLUMNS[column] for column in (*KEYS, MASK)})):
        return {}
    labels = sorted(labels, key=lambda label: letters(label.name) not in {letters(cell or "") for cell in line})
    for place, cell in enumerate(cell or "" for cell in line):
        for label in labels:  # one that has a column of its own is first to claim a class's
            ends = {letters(f"{label.name}{end}"): end for end in ("", " low", " high")}
            if letters(cell) in ends:
                places.setdefault(label.name + ends[letters(cell)], place)
            elif cell.lower().startswith("p_") and (found := class_reader(label)(cell[2:])):
                places.setdefault(f"{label.name} {found}", place)
                break
    return places
