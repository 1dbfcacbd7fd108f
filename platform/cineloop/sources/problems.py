"""What a sheet or a layout gets wrong without stopping an ingest."""

from collections.abc import Iterable
from typing import Literal

import polars as pl
from pydantic import BaseModel

SHOWN = 8


class Problem(BaseModel, frozen=True):
    """`message` names the first few rows or files; `rows` and `files` have them all."""

    kind: Literal["row without file", "file without row", "ambiguous row", "conflict", "unknown label", "note"]
    message: str
    rows: list[int] = []
    files: list[str] = []


def some(items: Iterable[object]) -> str:
    items = list(items)
    return ", ".join(map(str, items[:SHOWN])) + (f" and {len(items) - SHOWN:,} more" if len(items) > SHOWN else "")


def counted(count: int, one: str, many: str | None = None) -> str:
    return f"{count:,} {one if count == 1 else many or f'{one}s'}"


def rows_in_words(rows: Iterable[int]) -> str:
    rows = sorted(set(rows))
    return f"row{'s' if len(rows) > 1 else ''} {some(rows)}"


def agree(claims: pl.DataFrame, column: str, unit: str, sheet: str) -> tuple[pl.DataFrame, list[Problem]]:
    """One value of `column` for each `unit`, from rows of a sheet. A unit whose rows disagree gets none."""
    units = (
        claims.drop_nulls(column)
        .group_by(unit, maintain_order=True)
        .agg(pl.col(column).unique(maintain_order=True), pl.col("row").unique().sort())
    )
    agreed = pl.col(column).list.len() == 1
    conflicts = [
        Problem(
            kind="conflict",
            message=f"{sheet}, {rows_in_words(rows)}: one {unit.strip('_')} has {column.removeprefix('kept.')} "
            f"{' and '.join(map(str, values))}, so it gets none. Make the rows agree.",
            rows=rows,
        )
        for values, rows in units.filter(~agreed).unique("row", maintain_order=True).select(column, "row").iter_rows()
    ]
    return units.filter(agreed).select(unit, pl.col(column).list.first()), conflicts


def unmatched(sheet: str, rows: pl.DataFrame, scans: pl.DataFrame, links: pl.DataFrame) -> list[Problem]:
    """The rows and the files that no pair of `row` and `file` in `links` has."""
    problems = []
    if lost := rows.join(links, on="row", how="anti")["row"].sort().to_list():
        message = f"{sheet}, {rows_in_words(lost)}: no file matches."
        problems.append(Problem(kind="row without file", message=message, rows=lost))
    if alone := scans.join(links, on="file", how="anti")["file"].sort().to_list():
        message = f"{sheet} has no row for {counted(len(alone), 'file')}: {some(alone)}."
        problems.append(Problem(kind="file without row", message=message, files=alone))
    return problems
