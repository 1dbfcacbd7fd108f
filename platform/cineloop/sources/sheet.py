"""A label sheet: which of its columns are ids and which are labels, and what each cell says."""

import re
import reprlib
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

import polars as pl

from cineloop.errors import InputError, likely_meant
from cineloop.labels import DIAGNOSIS, GRADE, READY_MADE, Label, letters
from cineloop.schemas.tables import label_type
from cineloop.sources import headers
from cineloop.sources.cells import KEPT, OWN, Cells, Line, read_cells
from cineloop.sources.headers import COLUMNS, IDS, KEYS, Names
from cineloop.sources.label_columns import Column, Wanted, is_another_finding, read_column, wanted_labels
from cineloop.sources.label_spec import read_spec
from cineloop.sources.problems import Problem, rows_in_words
from cineloop.sources.spelling import EXPORTED_FROM, SPLIT, class_reader, plain

UNSURE = "unsure."
SUBJECTS = {DIAGNOSIS.name: "aortic stenosis", GRADE.name: "shunt"}


@dataclass(frozen=True)
class LabelRequest:
    """`--label-columns`, `--label-spec`, and the labels that the dataset has, which need no flag."""

    columns: Sequence[str] = ()
    spec: str | Path | None = None
    known: Sequence[Label] = ()
    must_match: bool = True  # or a sheet that matches no file is passed over


NO_REQUEST = LabelRequest()


@dataclass
class Sheet:
    """`rows` has `row`, numbered as a spreadsheet shows it, the ids, and each label under its name."""

    name: str
    rows: pl.DataFrame
    unread: list[str]  # the headers of the other columns
    read_as: dict[str, str] = field(default_factory=dict)  # by header
    labels: list[Label] = field(default_factory=list)
    new_labels: list[str] = field(default_factory=list)  # those whose level the files must tell
    problems: list[Problem] = field(default_factory=list)

    @property
    def key(self) -> str:
        return next(key for key in KEYS if key in self.rows.columns)

    @property
    def not_ours(self) -> set[str]:
        """The ready-made labels that a header such as `Severity (mitral regurgitation)` resembles, and none gives."""
        stems = {headers.split_remark(header)[0] for header in (*self.unread, *self.read_as)} & set(headers.GENERIC)
        return {name for name in SUBJECTS if stems & set(COLUMNS[name])} - {label.name for label in self.labels}


def read_sheet(
    path: Path, keep: Sequence[str] = (), request: LabelRequest = NO_REQUEST, names: Names = COLUMNS
) -> Sheet:
    """`keep` names the user's own columns, which come back as `kept.NAME`. Other columns are dropped."""
    if identifying := [name for name in keep if headers.IDENTIFYING.search(plain(name))]:
        raise InputError(f"{identifying[0]!r} would identify patients in the dataset. Drop it from --keep-columns.")
    specs = read_spec(Path(request.spec).expanduser()) if request.spec else {}
    wanted = {it.name: it for it in wanted_labels(request.columns, specs, request.known)}
    for name in wanted.keys() & {*IDS, "split", "mask"}:
        raise InputError(f"A sheet's {name} is never stored as a label. Leave it out of the labels.")
    needs = (
        f"two of: {', '.join(names)}. One of them must be {' or '.join(key for key in KEYS if key in names)}. "
        "Rename those columns, or name labels of your own with --label-columns."
    )
    cells = read_cells(path, partial(_places, names=names, keep=keep, wanted=list(wanted.values())), needs)
    _check_columns(path, cells, keep, list(wanted.values()))

    sheet = Sheet(path.name, cells.table, cells.others)
    for column, header in cells.headers.items():
        if column.startswith(UNSURE):
            _leave_unread(sheet, column, header, "names another finding")
        elif column.startswith(OWN):
            _read_label(sheet, column, header, wanted[column.removeprefix(OWN)])
        elif ready := next((label for label in READY_MADE if label.name == column), None):
            asked = wanted.get(column, Wanted(column, None, None, False))
            if not asked.required and (doubt := _doubt(asked, ready, cells, header)):
                _leave_unread(sheet, column, header, doubt)
            else:
                _read_label(sheet, column, header, asked)
        elif column != EXPORTED_FROM:
            sheet.read_as[header] = "kept as written" if column.startswith(KEPT) else column
    if "split" in sheet.rows.columns:
        sheet.rows = sheet.rows.with_columns(read_splits(path.name, sheet.rows, "split"))
    return sheet


def read_splits(name: str, rows: pl.DataFrame, column: str) -> pl.Series:
    """An unknown one is an error: left out, it would put a test patient into training."""
    known = class_reader(SPLIT)
    splits = {text: known(text) for text in _counts(rows[column])}
    for text in (text for text, split in splits.items() if not split):
        where = rows_in_words(rows.filter(pl.col(column) == text)["row"])
        raise InputError(f"{name}, {where}: {text!r} is not a split. Use one of {', '.join(SPLIT.classes)}.")
    return rows[column].replace(splits)


def _places(line: Line, names: Names, keep: Sequence[str], wanted: Sequence[Wanted]) -> dict[str, int]:
    """A column that the user or the dataset names is that label, whatever else its header could mean."""
    if not (usual := headers.places_of(line, names)):
        return {}
    own = {}
    for it in wanted:
        is_usual = it.name in usual and not (it.spec and it.spec.column)
        if not is_usual and (place := headers.place_of(line, it.headers, it.required)) is not None:
            own[OWN + it.name] = place
    ids = {column: place for column, place in usual.items() if column in (*IDS, "split", "mask")}
    rest = headers.places_of([None if place in own.values() else cell for place, cell in enumerate(line)], names)
    places = {column: place for column, place in (rest | ids).items() if OWN + column not in own} | own
    for place, cell in enumerate(line):
        places |= {KEPT + name: place for name in keep if cell and plain(cell) == plain(name)}
        if cell == EXPORTED_FROM:
            places[cell] = place
        elif cell and place not in places.values() and headers.is_generic(cell) and not headers.meaning(cell):
            places[f"{UNSURE}{place}"] = place
    # So that a misspelt flag is blamed, and not the header row.
    if len(places) == 1 and sum(map(bool, line)) > 1 and (keep or any(it.required for it in wanted)):
        places[UNSURE] = next(place for place, cell in enumerate(line) if cell and place not in places.values())
    return places


def _check_columns(path: Path, cells: Cells, keep: Sequence[str], wanted: Sequence[Wanted]) -> None:
    found, written = cells.headers, [*dict.fromkeys(cells.headers.values()), *cells.others]
    missing = [(name, "keep") for name in keep if KEPT + name not in found]
    missing += [
        (it.headers[0], "learn") for it in wanted if it.required and not {it.name, OWN + it.name} & found.keys()
    ]
    for name, use in missing:
        raise InputError(
            f"{path} has no column {name!r} to {use}. {likely_meant(name, written)}It has: {', '.join(written)}."
        )
    for name in (name for name in keep if list(found.values()).count(found[KEPT + name]) > 1):
        raise InputError(f"{path}: {name!r} is read as an id or a label already. Drop it from --keep-columns.")
    for column in {"patient", "study", "accession"} & found.keys():
        if len(rounded := cells.table.filter(pl.col(column).str.contains(r"^\d([.,]\d+)?[eE]\+\d+$"))):
            raise InputError(
                f"{path.name}, {rows_in_words(rounded['row'])}: the {column} id {rounded[column][0]} has lost digits "
                "to a spreadsheet's rounding. Format that column as text, and fill it in again."
            )


def _doubt(asked: Wanted, ready: Label, cells: Cells, header: str) -> str | None:
    """Why a column with one of our headers is not our label."""
    if asked.known and asked.known.classes != ready.classes and ready is DIAGNOSIS:
        return None if letters(header) == ready.name else "is not the dataset's own diagnosis"
    if asked.spec or EXPORTED_FROM in cells.headers or not headers.is_generic(header):
        return None
    if is_another_finding(asked.known or ready, _counts(cells.table[ready.name])):
        return f"holds values that {SUBJECTS[ready.name]} does not have"
    title = headers.words_of(cells.title)
    if re.search(headers.OTHER_FINDINGS, title) and not re.search(headers.SUBJECTS[ready.name], title):
        return "stands under a title that names another finding"
    beside = {letters(other) for other in cells.others} & {"lesion", "valve", "finding", "disease", "pathology"}
    return f"may be of whichever {min(beside)} its row names" if beside and letters(header) != "diagnosis" else None


def _leave_unread(sheet: Sheet, column: str, header: str, cause: str) -> None:
    sheet.rows = sheet.rows.drop(column)
    sheet.unread.append(header)
    ours = "a shunt grade" if headers.split_remark(header)[0] == "grade" else "aortic stenosis"
    rename = "Shunt grade" if "shunt" in ours else "AS severity"
    message = (
        f"{sheet.name}: the column {header!r} {cause}, so it is not read as {ours}. To learn it as a label of your "
        f"own, name it with --label-columns. If it is {ours}, head it {rename!r}."
    )
    sheet.problems.append(Problem(kind="note", message=message))


def _counts(cells: pl.Series) -> dict[str, int]:
    return dict(cells.drop_nulls().to_frame("text").group_by("text", maintain_order=True).len().iter_rows())


def _read_label(sheet: Sheet, column: str, header: str, wanted: Wanted) -> None:
    read = read_column(wanted, header, _counts(sheet.rows[column]), sheet.name)
    label = read.label
    if header in sheet.read_as or any(letters(label.name) == letters(other.name) for other in sheet.labels):
        raise InputError(f"{sheet.name}: the column {header!r} is read already, as {label.name}. Name each label once.")
    sheet.problems += _unknown(sheet, column, read)
    dtype = pl.Float64 if label.kind == "number" else pl.String
    values = sheet.rows[column].replace_strict(read.values, default=None, return_dtype=dtype)
    values = values.cast(label_type(label))
    sheet.rows = sheet.rows.with_columns(values).rename({column: label.name})
    is_ours = any((label.name, label.classes) == (ready.name, ready.classes) for ready in (DIAGNOSIS, GRADE))
    sheet.read_as[header] = f"{label.name} ({SUBJECTS[label.name]})" if is_ours else label.name
    sheet.labels.append(label)
    sheet.new_labels += [label.name] * read.is_new


def _unknown(sheet: Sheet, column: str, read: Column) -> list[Problem]:
    label = read.label
    if label.kind == "number":
        fix = f"Give one number for {label.name}."
    else:
        more = "" if label.name in SUBJECTS else " If it is a class of its own, list the classes in --label-spec."
        fix = f"Use one of {', '.join(label.classes)}.{more}"
    faulty = sheet.rows.filter(pl.col(column).is_in(list(read.faults))).group_by(column, maintain_order=True).agg("row")
    return [
        Problem(
            kind="unknown label",
            message=f"{sheet.name}, {rows_in_words(rows)}: {reprlib.repr(text)} {read.faults[text]}, so it is left "
            f"out. {fix}",
            rows=rows,
        )
        for text, rows in faulty.iter_rows()
    ]
