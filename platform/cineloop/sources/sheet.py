"""Label sheets, CSV or Excel, as people save them. Every cell is read as text."""

import csv
import io
import re
import reprlib
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import chain, islice
from pathlib import Path

import charset_normalizer
import fastexcel
import polars as pl

from cineloop.errors import InputError
from cineloop.sources.problems import Problem, rows_in_words, some
from cineloop.sources.spelling import COLUMNS, EXPORTED_FROM, IDENTIFYING, LABELS, from_text, is_blank, label, plain

KEYS = ("file", "study", "patient")
KEPT = "kept."
WORKBOOKS = (".xlsx", ".xlsm", ".xls", ".xlsb", ".ods")
MAX_BYTES = 256 * 2**20
MAX_TITLE_ROWS = 30
END = "\uffff"  # put on a line after a CSV's last, where an open quotation mark swallows it

Names = Mapping[str, Sequence[str]]
Line = Sequence[str | None]
Lines = Iterator[Line]


@dataclass(frozen=True)
class Sheet:
    """`rows` has `row`, numbered as a spreadsheet shows it, and the columns that were found, with labels parsed."""

    name: str
    rows: pl.DataFrame
    problems: list[Problem]
    unread: list[str]  # the headers of the other columns

    @property
    def key(self) -> str:
        return next(key for key in KEYS if key in self.rows.columns)


def read_sheet(path: Path, keep: Sequence[str] = (), names: Names = COLUMNS) -> Sheet:
    """`keep` names the user's own columns, which come back as `kept.NAME`. Other columns are dropped."""
    if identifying := [name for name in keep if IDENTIFYING.search(plain(name))]:
        raise InputError(f"{identifying[0]!r} would identify patients in the dataset. Drop it from --keep-columns.")
    cells, unread = read_cells(path, names, keep)
    problems: list[Problem] = []
    for column in (column for column in cells.columns if column in LABELS):
        parsed = {text: label(column, text) for text in cells[column].drop_nulls().unique(maintain_order=True)}
        for text in (text for text, value in parsed.items() if value is None):
            problems.append(_unknown(path.name, column, text, cells.filter(pl.col(column) == text)["row"].to_list()))
        dtype = pl.Int8 if column == "grade" else pl.String
        cells = cells.with_columns(pl.col(column).replace_strict(parsed, default=None, return_dtype=dtype))
    for column in {"patient", "study"} & set(cells.columns):
        if len(rounded := cells.filter(pl.col(column).str.contains(r"^\d([.,]\d+)?[eE]\+\d+$"))):
            raise InputError(
                f"{path.name}, {rows_in_words(rounded['row'])}: the {column} id {rounded[column][0]} has lost digits "
                "to a spreadsheet's rounding. Format that column as text, and fill it in again."
            )
    return Sheet(path.name, cells, problems, unread)


def _unknown(name: str, column: str, text: str, rows: list[int]) -> Problem:
    known = ", ".join(map(str, dict.fromkeys(LABELS[column].values())))
    cause = f"{name}, {rows_in_words(rows)}: {text!r} is not a {column}"
    if column == "split":  # left out, it would put a test patient into training
        raise InputError(f"{cause}. Use one of {known}.")
    return Problem(kind="unknown label", message=f"{cause}, so it is left out. Use one of {known}.", rows=rows)


def read_cells(path: Path, names: Names, keep: Sequence[str] = ()) -> tuple[pl.DataFrame, list[str]]:
    """The named columns as text, with blank cells null and blank rows left out, and the headers of the others."""
    fullest: list[str] = []
    for lines in _tables(path):
        top = list(islice(lines, MAX_TITLE_ROWS))
        headers = [_places(line, names) for line in top]
        number = max(range(len(top)), key=lambda n: len(headers[n]), default=None)
        if number is not None and (len(headers[number]) > 1 or (headers[number] and _names_any(top[number], keep))):
            break
        fullest = max([fullest, *([cell for cell in line if cell and cell != END] for line in top)], key=len)
    else:
        has = f"It has: {some(map(reprlib.repr, fullest))}. Rename those columns." if fullest else "It is empty."
        raise InputError(
            f"{path} has no header row that names two of: {', '.join(names)}. "
            f"One of them must be {' or '.join(key for key in KEYS if key in names)}.\n{has}"
        )
    header = [plain(cell or "") for cell in top[number]]
    places = headers[number] | {KEPT + name: _kept_place(path, top[number], name) for name in keep}
    if EXPORTED_FROM in top[number]:
        places[EXPORTED_FROM] = top[number].index(EXPORTED_FROM)
    if twice := [top[number][place] for place in places.values() if header.count(header[place]) > 1]:
        raise InputError(f"{path} has two columns named {twice[0]!r}. Remove or rename one.")
    if kept_ids := [name for name in keep if list(places.values()).count(places[KEPT + name]) > 1]:
        raise InputError(f"{path}: {kept_ids[0]!r} is read as an id or a label already. Drop it from --keep-columns.")

    table = _under(path, top[number], chain(top[number + 1 :], lines), number + 2, places)
    table = table.with_columns(_tidy(table[column]) for column in places)
    unread = [cell for place, cell in enumerate(top[number]) if cell and place not in places.values()]
    return table.filter(pl.any_horizontal(pl.exclude("row").is_not_null())), unread


def _under(path: Path, header: Line, lines: Lines, first_row: int, places: Mapping[str, int]) -> pl.DataFrame:
    """`row` and the cells at those places. Only they are held: a sheet may have a hundred other columns."""
    columns: dict[str, list[str | None]] = {name: [] for name in places}
    appends = [(columns[name].append, place) for name, place in places.items()]
    width, count, line = max(places.values()) + 1, 0, header
    blank = [None] * width
    for count, line in enumerate(lines, 1):  # noqa: B007
        # The header comes again where sheets were pasted together.
        cells = blank if line in (header, [END]) else line if len(line) >= width else [*line, *blank]
        for append, place in appends:
            append(cells[place])
    if line and (line[-1] or "").endswith(f"\n{END}"):
        raise InputError(f"{path}, row {first_row + count - 1}: a quotation mark is never closed. Close or remove it.")
    return pl.DataFrame(columns, dict.fromkeys(places, pl.String)).select(
        pl.int_range(first_row, first_row + count).alias("row"), pl.all()
    )


def _tidy(cells: pl.Series) -> pl.Series:
    cells = cells.str.strip_chars().str.strip_chars_end("\0 ")  # databases pad with either
    odd = cells.filter(cells.str.contains(r"^([^0-9]*$|['#])")).unique()
    is_kept = cells.name.startswith(KEPT)
    return cells.replace({c: None if not c or (not is_kept and is_blank(c)) else from_text(c) for c in odd})


def _places(line: Line, names: Names) -> dict[str, int]:
    """Where each column lies, if the line is a header. A remark in brackets is no part of a name."""
    cells = [plain(re.sub(r"\(.*|[:*]\s*$", "", cell or "", flags=re.DOTALL)) for cell in line]
    found = {column: [cells.index(word) for word in words if word in cells] for column, words in names.items()}
    places = {column: indices[0] for column, indices in found.items() if indices}
    return places if places.keys() & KEYS else {}


def _names_any(line: Line, keep: Sequence[str]) -> bool:
    return bool({plain(cell or "") for cell in line} & set(map(plain, keep)))


def _kept_place(path: Path, header: Line, name: str) -> int:
    for place, cell in enumerate(header):
        if cell and plain(cell) == plain(name):
            return place
    raise InputError(f"{path} has no column {name!r} to keep. It has: {', '.join(filter(None, header))}.")


def _tables(path: Path) -> Iterator[Lines]:
    """Each way to see the file as a table: a workbook's worksheets, or a text split at each usual separator."""
    try:
        if path.stat().st_size > MAX_BYTES:
            raise InputError(f"{path} is over {MAX_BYTES // 2**20} MB. Remove the columns that are not labels.")
        content = path.read_bytes()
        if path.suffix.lower() in WORKBOOKS:
            book = fastexcel.read_excel(content)
            for name in book.sheet_names:
                yield book.load_sheet(name, header_row=None, skip_rows=0, dtypes="string").to_polars().iter_rows()
            return
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}.") from None
    except fastexcel.FastExcelError:
        raise InputError(f"{path} is damaged, locked or not a workbook. Save it again as .xlsx or CSV.") from None
    text = charset_normalizer.from_bytes(content, cp_isolation=["utf_8", "utf_16", "cp1252"], threshold=9).best()
    for separator in ",;\t|":
        yield _split(path, str(text or ""), separator)


def _split(path: Path, text: str, separator: str) -> Lines:
    lines = csv.reader(io.StringIO(f"{text}\n{END}", newline=""), delimiter=separator, skipinitialspace=True)
    try:
        yield from lines
    except csv.Error as error:
        raise InputError(f"{path}, line {lines.line_num}: {error}. Save it again as .xlsx or CSV.") from None
