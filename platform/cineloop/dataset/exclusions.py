"""An exclusion lasts until it is taken back by name. The record stays, so its labels and split come back with it."""

import polars as pl

from cineloop.dataset.plan import is_in
from cineloop.sources.problems import counted
from cineloop.sources.spelling import INCLUDE

IS_EXCLUDED = pl.col("excluded_by").is_not_null()
# Of the columns that `apply_exclusions` makes: a sheet that is only about excluded patients is meant for them.
CONCERNED = pl.col("_was").any().over("patient")
NAMES_NO_OTHERS = (CONCERNED | pl.col("_excludes").fill_null(True)).all()


def apply_exclusions(
    table: pl.DataFrame, earlier: pl.DataFrame, scans: pl.DataFrame, sheet: str | None, path: str | None
) -> tuple[pl.DataFrame, list[str]]:
    """Set `excluded_by` in the merged `table`. `sheet` and `path` are keyed hashes of the sheet's name and path."""
    if not (scans["excluded"].any() or scans["included"].any() or earlier["excluded_by"].count()):
        return table, []
    this = pl.lit(path, pl.String)
    # With no split column, a sheet's rows say nothing of this.
    rows = scans.filter(pl.col("has_row") & ("split" in scans.columns)).select(
        "image",
        "_exported",
        _excludes="excluded",
        _whole="whole_patient",
        _cell=pl.when("included").then(pl.lit(INCLUDE)).otherwise(pl.coalesce(pl.col("^split$"), pl.lit(None))),
    )
    before = earlier.select("image", _said="source_given_split", _sheet="sheet", _split="split", _was=IS_EXCLUDED)
    marked = table.select("image", "patient", "study", "origin", "file_hash", "given_patient", "excluded_by")
    for known in (rows, before):
        marked = marked.join(known, on="image", how="left", maintain_order="left")

    back = ~pl.col("_excludes") & ((pl.col("excluded_by") == this) | _asks_back(sheet))
    marked = marked.with_columns(pl.when(~_with_patient(back)).then("excluded_by"))
    # A new file follows its study or patient if all of that is excluded, a changed one its old self, and nobody's
    # copy its original.
    is_new = pl.col("_was").is_null()
    of_old = pl.col("excluded_by").filter(~is_new)
    follows = (pl.when(of_old.is_not_null().all()).then(of_old.max()).over(unit) for unit in ("study", "patient"))
    old_selves = earlier.filter(IS_EXCLUDED, pl.col("patient_tag").is_null()).unique("origin")
    old_self = pl.col("origin").replace_strict(old_selves["origin"], old_selves["excluded_by"], default=None)
    original = pl.when(pl.col("given_patient").is_null() & pl.col("file_hash").is_not_null()).then(
        pl.when(of_old.is_not_null().all()).then(of_old.max()).over("file_hash")
    )
    marked = marked.with_columns(
        excluded_by=pl.when(is_new).then(pl.coalesce(*follows, old_self, original)).otherwise("excluded_by")
    )
    is_included = (pl.col("_cell") == INCLUDE) & NAMES_NO_OTHERS
    named = is_new & ~pl.col("_excludes") & ((pl.col("excluded_by") == this) | is_included)
    excludes = _with_patient(pl.col("_excludes"))
    marked = marked.with_columns(
        excluded_by=pl.when(excludes).then(this).when(~named.fill_null(False)).then("excluded_by"), _now=excludes
    )

    stay = len(marked.filter(IS_EXCLUDED, ~pl.col("_now"), is_in(scans["image"], "image")))
    returned = len(marked.filter("_was", ~IS_EXCLUDED))
    remarks = {
        f"{counted(stay, 'image')} stayed excluded, as an earlier sheet said. To take that back, name the patient or "
        f"the file in a sheet, with the split `{INCLUDE}`.": stay,
        f"The sheet took back the exclusion of {counted(returned, 'image')}.": returned,
    }
    # Remembered, so that a standing `include` does not undo a later exclusion.
    includes = (marked["_cell"] == INCLUDE) & ~marked["_exported"]
    said = pl.when(includes).then(pl.lit(INCLUDE)).otherwise("source_given_split")
    table = table.with_columns(marked["excluded_by"], source_given_split=said)
    return table, [remark for remark, count in remarks.items() if count]


def _asks_back(sheet: str | None) -> pl.Expr:
    """Whether a row takes back another sheet's exclusion. One that has said `train` all along does not."""
    cell = pl.col("_cell")
    is_news = cell.is_not_null() & cell.ne_missing(pl.when("_exported").then("_split").otherwise("_said"))
    is_own_sheet = pl.col("_sheet").eq_missing(pl.lit(sheet, pl.String))
    changes_no_others = (CONCERNED | ~is_news | pl.col("_was").is_null()).all()
    return (
        pl.when(pl.col("_exported") | (cell == INCLUDE) & ~NAMES_NO_OTHERS)
        .then(is_news)
        .when(is_own_sheet)
        .then(is_news & changes_no_others)
        .otherwise(cell.is_not_null() & NAMES_NO_OTHERS)
    )


def _with_patient(rows: pl.Expr) -> pl.Expr:
    """A row that names only a patient holds for their images from other sources too."""
    return (rows | (rows & pl.col("_whole")).any().over("patient")).fill_null(False)
