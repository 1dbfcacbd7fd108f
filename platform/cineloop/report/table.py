"""A table, for a terminal, a page (`tables.html`) or a spreadsheet."""

import io
from collections.abc import Mapping, Sequence
from dataclasses import dataclass


@dataclass(frozen=True)
class Table:
    title: str
    columns: Sequence[str]
    rows: Sequence[Sequence[object]]
    note: str = ""

    def __str__(self) -> str:
        return "\n".join(filter(None, [self.title and f"{self.title}:", aligned([self.columns, *self.rows])]))


def aligned(rows: Sequence[Sequence[object]]) -> str:
    """Indented lines, in columns."""
    cells = [[str(cell) for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    return "\n".join("  " + "  ".join(map(str.ljust, row, widths)).rstrip() for row in cells)


def workbook(sheets: Mapping[str, Sequence[Table]]) -> bytes:
    """An Excel file, each sheet's tables one under another. Numbers stay numbers, and no text becomes a formula."""
    from xlsxwriter import Workbook

    with Workbook(buffer := io.BytesIO(), {"in_memory": True}) as book:
        bold = book.add_format({"bold": True})
        for name, tables in sheets.items():
            sheet = book.add_worksheet(name)
            sheet.set_column(0, max(len(table.columns) for table in tables) - 1, 26)
            lines: list[tuple[Sequence[object], object]] = []
            for table in tables:
                lines += [([table.title], bold)] * bool(table.title) + [(table.columns, bold)]
                lines += [(row, None) for row in [*table.rows, *[[table.note]] * bool(table.note), []]]
            for row, (cells, style) in enumerate(lines):
                for column, cell in enumerate(cells):
                    if isinstance(cell, int | float):
                        sheet.write_number(row, column, cell, style)
                    elif cell:
                        sheet.write_string(row, column, str(cell), style)
    return buffer.getvalue()
