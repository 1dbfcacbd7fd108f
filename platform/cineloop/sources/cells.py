"""The cells of a CSV or Excel file, as people save them. Every one is read as text."""

import csv
import io
import reprlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from itertools import chain, islice
from pathlib import Path
from typing import NamedTuple

import charset_normalizer
import fastexcel
import polars as pl

from cineloop.errors import InputError
from cineloop.sources.problems import some
from cineloop.sources.spelling import from_text, is_blank, plain

KEPT, OWN = "kept.", "own."  # before the names of a lab's own columns, where "unknown" may be a value
WORKBOOKS = (".xlsx", ".xlsm", ".xls", ".xlsb", ".ods")
MAX_BYTES = 256 * 2**20
MAX_TITLE_ROWS = 30
END = "\uffff"  # put on a line after a CSV's last, where an open quotation mark swallows it

Line = Sequence[str | None]
Lines = Iterator[Line]


class Cells(NamedTuple):
    table: pl.DataFrame  # `row`, numbered as a spreadsheet shows it, and the columns; blank cells are null
    headers: dict[str, str]  # of those columns, as written
    others: list[str]  # the headers of the rest
    title: str  # what stands above the header


def read_cells(path: Path, places_in: Callable[[Line], dict[str, int]], needs: str) -> Cells:
    """`places_in` says where each wanted column lies if a line is the header, and `needs` what a header must have."""
    fullest: list[str] = []
    for lines in _tables(path):
        top = list(islice(lines, MAX_TITLE_ROWS))
        found = [places_in(line) for line in top]
        if len(places := max(found, key=len, default={})) > 1:
            break
        fullest = max([fullest, *([cell for cell in line if cell and cell != END] for line in top)], key=len)
    else:
        has = f"It has: {some(map(reprlib.repr, fullest))}." if fullest else "It is empty."
        raise InputError(f"{path} has no header row that names {needs}\n{has}")
    number = found.index(places)
    header = [(cell or "").strip() for cell in top[number]]
    names = [plain(cell) for cell in header]
    if twice := [header[place] for place in places.values() if names.count(names[place]) > 1]:
        raise InputError(f"{path} has two columns named {twice[0]!r}. Remove or rename one.")

    table = _under(path, top[number], chain(top[number + 1 :], lines), number + 2, places)
    table = table.with_columns(_tidy(table[column]) for column in places)
    return Cells(
        table.filter(pl.any_horizontal(pl.exclude("row").is_not_null())),
        {column: header[place] for column, place in sorted(places.items(), key=lambda pair: pair[1])},
        [cell for place, cell in enumerate(header) if cell and place not in places.values()],
        " ".join(cell for line in top[:number] for cell in line if cell),
    )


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
    is_own = cells.name.startswith((KEPT, OWN))
    return cells.replace({c: None if not c or (not is_own and is_blank(c)) else from_text(c) for c in odd})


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
