"""Dividing an evaluation's rows by a column of the sheet, such as the maker or the age."""

import polars as pl

from cineloop.sources.spelling import plain

NOT_GIVEN = "(not given)"
MOST_NUMBERS, BINS = 6, 4  # a column of more different numbers is cut at its quartiles


def grouped(rows: pl.DataFrame, column: str) -> dict[str, pl.DataFrame]:
    """By each group's name, in order."""
    cells = rows[column].cast(pl.String)
    numbers = cells.str.strip_chars_end("% ").str.replace(",", ".").cast(pl.Float64, strict=False).fill_nan(None)
    if numbers.drop_nulls().n_unique() > MOST_NUMBERS and numbers.count() >= 0.9 * cells.count():
        rank = _bins(numbers, rows["patient"])
        ends = (pl.format("{}", end).str.strip_suffix(".0").over("rank") for end in (pl.min("cell"), pl.max("cell")))
        low, high = pl.DataFrame({"cell": numbers, "rank": rank}).select(a=next(ends), b=next(ends))
        names = low.zip_with(low == high, low + " to " + high)
    else:  # GE and ge are one, under the commoner spelling
        spellings = cells.drop_nulls().value_counts().sort("count", column, descending=[True, False])[column]
        commonest = {plain(text): text for text in spellings.reverse()}
        rank = names = cells.replace({text: commonest[plain(text)] for text in spellings})
    order = pl.DataFrame({"name": names.fill_null(NOT_GIVEN), "rank": rank}).sort("rank", nulls_last=True)
    return {name: rows.filter(names.fill_null(NOT_GIVEN) == name) for name in order["name"].unique(maintain_order=True)}


def _bins(numbers: pl.Series, patients: pl.Series) -> pl.Series:
    """Of about as many patients each."""
    once = pl.DataFrame({"number": numbers, "patient": patients}).unique()["number"]
    cuts = {once.quantile(part / BINS, "lower") for part in range(1, BINS)}
    return pl.select(pl.when(numbers.is_not_null()).then(pl.sum_horizontal(numbers > cut for cut in cuts))).to_series()
