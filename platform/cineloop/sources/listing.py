"""A file or folder as a list of entries, for ingest and predict alike."""

import os
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

import polars as pl

from cineloop.errors import InputError
from cineloop.labels import Label, find_label
from cineloop.sources import PHANTOM_MARK
from cineloop.sources.cells import WORKBOOKS
from cineloop.sources.layouts import Layout, camus, echocp, echonet, folder, tmed2
from cineloop.sources.matching import LINKS, FileFinder
from cineloop.sources.problems import Problem, agree, rows_in_words, some
from cineloop.sources.sheet import NO_REQUEST, LabelRequest, Sheet, read_sheet
from cineloop.sources.walk import FILES, walk

SHEET_SUFFIXES = (".csv", ".tsv", *WORKBOOKS)
LOOKS_LIKE_A_MASK = r"(?i)(^|/)masks?/|[_-](mask|gt|seg)\.[a-z.]+$|_label\.nii(\.gz)?$"
MASK, SHEET, UNUSED_MASK = "mask", "sheet", "mask of no image"


@dataclass(frozen=True)
class Source:
    """What a folder holds, before any scan is opened.

    Attributes:
        entries: One row a file: `file` (from `root`), `size`, `modified`, `mask` (the `file` of its mask) and
            `reason`. That is null for a file to open as a scan, and otherwise says why not, such as MASK or SHEET.
        links: Pairs of `row` and `file`, where the sheet is keyed by file.
    """

    root: Path
    layout: Layout
    entries: pl.DataFrame
    sheet: Sheet | None = None
    links: pl.DataFrame = field(default_factory=lambda: pl.DataFrame(schema=LINKS))
    problems: list[Problem] = field(default_factory=list)
    real_names: dict[str, str] = field(default_factory=dict)
    must_match: bool = True

    def path(self, file: str) -> Path:
        return self.root / self.real_names.get(file, file)

    @property
    def scans(self) -> pl.DataFrame:
        return self.entries.filter(pl.col("reason").is_null())

    @property
    def synthetic(self) -> bool:
        marked = self.entries["file"].str.contains(rf"(^|/){PHANTOM_MARK}$").any()
        return marked or any((above / PHANTOM_MARK).is_file() for above in (self.root, *self.root.parents[:3]))


def list_source(
    path: str | os.PathLike[str],
    labels: str | os.PathLike[str] | None = None,
    keep_columns: Sequence[str] = (),
    leave_out: Collection[Path] = (),
    request: LabelRequest = NO_REQUEST,
) -> Source:
    """Find the layout and the sheet, and say what each file is. `labelling.identify` then says whose it is."""
    path = Path(os.path.normpath(Path(path).expanduser().absolute()))
    if path.is_file():
        if path.suffix.lower() in SHEET_SUFFIXES:
            raise InputError(f"{path} is a sheet. Give the folder of scans in its place, and the sheet with --labels.")
        name = os.fsencode(path.name).decode(errors="backslashreplace")
        files = pl.DataFrame([(name, path.stat().st_size, path.stat().st_mtime_ns, None)], FILES, orient="row")
        return replace(describe(path.parent, files, labels, keep_columns, request), real_names={name: path.name})
    if not path.is_dir():
        raise InputError(f"{path} is neither a file nor a folder. Check the path, and put one with spaces in quotes.")
    files, real_names = walk(path, leave_out)
    return replace(describe(path, files, labels, keep_columns, request), real_names=real_names)


def describe(
    root: Path,
    files: pl.DataFrame,
    labels: str | os.PathLike[str] | None,
    keep: Sequence[str],
    request: LabelRequest = NO_REQUEST,
) -> Source:
    """From a table of `walk.FILES`. Of those, only the sheets are opened."""
    readable = files.filter(pl.col("reason").is_null())
    layouts = (kind.read(root, readable) for kind in (tmed2, echocp, camus, echonet, folder))
    layout = _as_known(next(filter(None, layouts)), request.known)
    is_sheet = pl.col("file").str.to_lowercase().str.contains(rf"({'|'.join(SHEET_SUFFIXES).replace('.', '[.]')})$")
    sheets = readable.filter(is_sheet)["file"].to_list()
    sheet_path = Path(labels).expanduser() if labels else _own_sheet(root, sheets)
    columns = [column for column in request.columns if not find_label(layout.labels, column)]
    for flag, given in {"--keep-columns": keep, "--label-columns": columns, "--label-spec": request.spec}.items():
        if given and not sheet_path:
            raise InputError(f"{flag} names columns of a sheet, and there is none. Name it with --labels.")
    request = replace(request, columns=columns, known=(*request.known, *layout.labels))
    sheet = read_sheet(sheet_path, keep, request) if sheet_path else None
    if sheet and sheet.rows.is_empty() and request.must_match:
        raise InputError(f"{sheet_path} has a header but no rows. Fill it in, or take it away.")
    problems = [*layout.problems, *(sheet.problems if sheet else [])]
    if sheets and not sheet and layout.name == "folder":
        problems.append(Problem(kind="note", message=f"To take labels from {some(sheets)}, name it with --labels."))

    entries = files.join(
        layout.scans.select("file", mask="mask" if "mask" in layout.scans.columns else pl.lit(None, pl.String)),
        on="file",
        how="left",
        maintain_order="left",
    )
    links = pl.DataFrame(schema=LINKS)
    if sheet and sheet.key == "file":
        entries, links, found = _link_files(sheet, entries, readable.filter(~is_sheet)["file"], root.name)
        problems += found
        if links.is_empty() and request.must_match:
            example = "".join(f", such as {file!r}," for file in sheet.rows["file"].drop_nulls().head(1))
            causes = [problem.message for problem in found if problem.kind == "ambiguous row"]
            fix = (
                f"A file cell{example} must be a path within {root.name}, or its end. Is this the sheet of that folder?"
            )
            raise InputError(
                "\n".join([f"No row of {sheet.name} matches a file, so nothing was stored. {fix}", *causes])
            )
    elif sheet and "mask" in sheet.rows.columns:
        raise InputError(f"{sheet_path} has a mask column but no file column to say whose masks they are. Add one.")

    file = pl.col("file")
    reason = (
        pl.when(is_sheet)
        .then(pl.lit(SHEET))
        .when(file.is_in(entries["mask"].drop_nulls().implode()))
        .then(pl.lit(MASK))
        .when(file.str.contains(LOOKS_LIKE_A_MASK) & ~file.is_in(links["file"].implode()))
        .then(pl.lit(UNUSED_MASK))
        .when(~file.is_in(layout.scans["file"].implode()))
        .then(pl.lit("stray file"))
    )
    entries = entries.with_columns(reason=pl.coalesce("reason", reason))
    return Source(root, layout, entries, sheet, links, problems, must_match=request.must_match)


def _as_known(layout: Layout, known: Sequence[Label]) -> Layout:
    """A layout adds to the dataset's label of the same name, and never redefines it."""
    scans, labels = layout.scans, []
    for label in layout.labels:
        same = find_label(known, label.name) or label
        values = set() if label.kind == "number" else set(scans[label.name].drop_nulls().cast(pl.String))
        new = values - {*same.classes, *same.super_classes}
        if (same.kind == "number") != (label.kind == "number") or (new and (same.closed or label.closed)):
            raise InputError(
                f"The dataset's {same.name} is {same.describe()}, but in {layout.name} it is {label.describe()}. "
                "Ingest this source into another dataset."
            )
        scans = scans.rename({label.name: same.name})
        labels.append(same)
    return replace(layout, scans=scans, labels=tuple(labels))


def _own_sheet(root: Path, sheets: list[str]) -> Path | None:
    own = [sheet for sheet in sheets if sheet.lower().rpartition(".")[0] == "labels"]
    if len(own) > 1:
        raise InputError(f"{root} has both {own[0]} and {own[1]}. Say which to read with --labels.")
    return root / own[0] if own else None


def _link_files(
    sheet: Sheet, entries: pl.DataFrame, files: pl.Series, top: str
) -> tuple[pl.DataFrame, pl.DataFrame, list[Problem]]:
    """The entries with the sheet's masks, and which row speaks of which file."""
    finder, problems = FileFinder(files.to_list(), top), []
    masks = {}
    if "mask" in sheet.rows.columns:
        masks = {row: finder.find(mask) for row, mask in sheet.rows.select("row", "mask").drop_nulls().iter_rows()}
    if lost := [row for row, found in masks.items() if len(found) != 1]:
        message = f"{sheet.name}, {rows_in_words(lost)}: the mask is not one file in the source, so it is left out."
        problems.append(Problem(kind="row without file", message=message, rows=lost))
    masks = {row: found for row, found in masks.items() if len(found) == 1}
    mask_files = {found[0] for found in masks.values()}

    pairs, unclear = [], []
    for row, written in sheet.rows.select("row", "file").drop_nulls().iter_rows():
        found = [file for file in finder.find(written) if file not in mask_files]
        if len(found) == 1:
            pairs.append((row, found[0], masks.get(row, [None])[0]))
        elif found:
            unclear.append(row)
    if unclear:
        message = f"{sheet.name}, {rows_in_words(unclear)}: several files have that name. Give its folder too."
        problems.append(Problem(kind="ambiguous row", message=message, rows=unclear))
    links = pl.DataFrame(pairs, LINKS | {"mask": pl.String}, orient="row")
    agreed, conflicts = agree(links, "mask", "file", sheet.name)
    return entries.update(agreed, on="file"), links.drop("mask"), problems + conflicts
