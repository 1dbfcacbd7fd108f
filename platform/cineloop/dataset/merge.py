"""Folding one source's scans and labels into a dataset's records."""

from collections.abc import Iterator, Sequence

import polars as pl

from cineloop.dataset.mask_classes import MASK_COLUMNS
from cineloop.dataset.plan import is_in
from cineloop.dataset.pseudonyms import Pseudonyms
from cineloop.errors import InputError
from cineloop.labels import Label
from cineloop.schemas.tables import Stored, label_type
from cineloop.sources.cells import KEPT
from cineloop.sources.labelling import renamed_together
from cineloop.sources.problems import counted, some

# What holds of a file whatever its picture.
FACTS = ["latest_id", "given_patient", "given_study", "sheet", "origin", "file_hash", "patient_tag", "issuer_tag"]
PICTURE = [column for column in Stored.column_names() if column not in (*FACTS, "other_hashes")]


def merge(
    earlier: pl.DataFrame,
    scans: pl.DataFrame,
    labels: Sequence[Label],
    pseudonyms: Pseudonyms,
    sheet: str | None,
    masks_are_named: bool,
) -> tuple[pl.DataFrame, list[str]]:
    """The records after an ingest, and remarks. `split` is null for patients who have none yet.

    Args:
        scans: One row an image, as `settle` gives it, with the Stored columns and `_exported`, which marks a still
            that came from this dataset and only brings labels back.
        sheet: Keyed hash of the name of the source's sheet.
        masks_are_named: Whether the source says which files have masks. If not, earlier masks stay.
    """
    scans = scans.rename({"patient": "given_patient", "study": "given_study", "split": "given_split"}, strict=False)
    before = scans.select("image").join(earlier, on="image", how="left", maintain_order="left")
    # A blank cell removes a label, and so does a row that has gone from its sheet. Another sheet's silence does not,
    # nor does a row that excludes, nor a row that a moved file has left behind.
    has_row, moved = pl.col("has_row") & ~pl.col("excluded"), pl.col("origin") != before["origin"]
    # Format 1 put a row on all of its patient's studies, wherever they lay.
    left_behind = moved & ~(pl.col("in_doubt").is_not_null() & (before["preprocessing"] == 1))
    row_has_gone = (
        ~pl.col("has_row") & ~pl.col("_exported") & ~left_behind & (before["sheet"] == pl.lit(sheet, pl.String))
    )
    # A row that meant a patient's only study keeps meaning it when they come back.
    studies = earlier.filter(pl.col("sheet") == pl.lit(sheet, pl.String)).select("patient", "study").unique()
    had_one = before["patient"].is_in(studies.filter(pl.col("patient").is_unique())["patient"].implode())
    row_has_gone &= ~(pl.col("in_doubt").fill_null(False) & had_one & before["given_study"].is_not_null())
    scans = scans.with_columns(
        _clears=has_row | row_has_gone.fill_null(False),
        sheet=pl.when(has_row).then(pl.lit(sheet, pl.String)).when(~moved).then(before["sheet"]),
    )
    table, remarks = _with_files(earlier, scans, masks_are_named)
    table, speaking = _with_ids(table, pseudonyms), scans.filter(~pl.col("excluded"))

    for label in labels:
        table = _with_columns(table, [label.name, f"source_{label.name}"], label_type(label))
        if table[label.name].dtype != label_type(label):
            raise InputError(f"A dataset's {label.name} cannot be {label.describe()}. Give this label another name.")
        if label.name in scans.columns:
            table = _relabel(table, speaking, label.name, label.level)
        if label.level != "file":
            values = pl.col(label.name).drop_nulls()
            table = table.with_columns(pl.when(values.n_unique() == 1).then(values.first()).over(label.level))
    if "given_split" in scans.columns:
        table = _relabel(table, speaking.filter(~pl.col("included")), "given_split", "patient")
    for column in (column for column in scans.columns if column.startswith(KEPT)):
        table = _with_columns(table, [column], pl.String())
        said = speaking.filter(pl.col("_clears") | pl.col(column).is_not_null()).select("image", column)
        table = table.update(said, on="image", include_nulls=True)
    return table, [*remarks, *_changes(earlier, table, [label.name for label in labels])]


def with_stored_classes(label: Label, records: pl.DataFrame) -> Label:
    """A spec, or an ingest that ran at the same time, may not know every class that is stored."""
    if label.kind == "number":
        return label
    stored = set(records[label.name].drop_nulls().unique().cast(pl.String))
    strays = sorted(stored - {*label.classes, *label.super_classes})
    if strays and label.kind == "ordered":
        raise InputError(
            f"The dataset has the {label.name} {some(strays)}, and its classes would be {some(label.classes)}. "
            "Give every class its place in --label-spec."
        )
    return label.model_copy(update={"classes": (*label.classes, *strays)})


def _with_files(earlier: pl.DataFrame, scans: pl.DataFrame, masks_are_named: bool) -> tuple[pl.DataFrame, list[str]]:
    """New images are added. Known ones keep the frames and masks that this ingest does not ask for."""
    fresh = scans.filter(~pl.col("_exported")).with_columns(_unmasks=pl.col("_clears") & masks_are_named)
    # A changed file replaces its old self, but a tagged one under a name that is used again is another scan.
    changed = is_in(fresh["origin"], "origin") & ~is_in(scans["image"], "image") & pl.col("patient_tag").is_null()
    known = earlier.filter(~changed)

    old = known.select("image", pl.col(*PICTURE, "other_hashes").name.prefix("_"))
    hashes = pl.concat_list("other_hashes", "_other_hashes", "_pixel_hash")
    again = fresh.join(old, on="image").with_columns(
        _differs=pl.any_horizontal(pl.col(c) != pl.col(f"_{c}") for c in ("pixel_hash", "frames", "height", "width")),
        _outdated=pl.col("_preprocessing") < pl.col("preprocessing"),
        other_hashes=hashes.list.eval(pl.element().unique().sort()),
    )
    # A mask fits only the picture that it was cut to.
    would_lose_mask = pl.col("_mask_part").is_not_null() & pl.col("mask_part").is_null() & ~pl.col("_unmasks")
    waits = pl.col("_differs") & pl.col("_outdated") & would_lose_mask
    decoded = again.filter(pl.col("still_part").is_not_null() & ~waits)
    known = (
        known.update(again.select("image", *FACTS, "other_hashes"), on="image")
        .update(again.select("image", "sheet"), on="image", include_nulls=True)
        .update(decoded.select("image", *PICTURE), on="image")
        .update(decoded.filter("_differs").select("image", *PICTURE), on="image", include_nulls=True)
        .update(decoded.filter("_unmasks").select("image", *MASK_COLUMNS), on="image", include_nulls=True)
    )
    new = fresh.join(known, on="image", how="anti").select("image", *FACTS, *PICTURE, "other_hashes")
    counts = {
        "changed since they were ingested, and replace their earlier images": len(earlier) - len(known),
        "are now read better, and their new pictures replace the old": len(decoded.filter("_differs", "_outdated")),
        "keep their earlier pictures until they are ingested with the sheet that names their masks": len(
            again.filter(waits, ~pl.col("excluded"))
        ),
    }
    table = pl.concat([known, new], how="diagonal", rechunk=False)
    table = table.with_columns(pl.col("other_hashes").list.set_difference(pl.concat_list("pixel_hash")).list.sort())
    return table, [f"{count:,} file(s) {what}." for what, count in counts.items() if count]


def _with_ids(table: pl.DataFrame, pseudonyms: Pseudonyms) -> pl.DataFrame:
    if table["patient_tag"].is_not_null().any():
        table = table.with_columns(renamed_together("given_patient", "patient_tag"))
    stand_in = pl.format("p{}", pl.coalesce("given_study", "image").str.slice(1))
    table = table.with_columns(patient=pl.coalesce("given_patient", stand_in))
    pairs = table.select("patient", "given_study").unique()
    studies = pairs.with_columns(
        study=pl.Series([pseudonyms.of("study", *pair) for pair in pairs.rows()], dtype=pl.String)
    )
    found = table.select(pairs.columns).join(
        studies, on=pairs.columns, how="left", nulls_equal=True, maintain_order="left"
    )
    return table.with_columns(found["study"])


def _with_columns(table: pl.DataFrame, names: list[str], dtype: pl.DataType) -> pl.DataFrame:
    return table.with_columns(pl.lit(None, dtype).alias(name) for name in names if name not in table.columns)


def _relabel(table: pl.DataFrame, scans: pl.DataFrame, column: str, level: str) -> pl.DataFrame:
    """A label changes only where its sheet has changed, so an unchanged source does not undo a correction."""
    said = scans.filter(pl.col("_clears") | pl.col(column).is_not_null())
    said = said.select("image", "_exported", _new=pl.col(column).cast(table[column].dtype))
    new, exported, source = pl.col("_new"), pl.col("_exported"), f"source_{column}"
    is_split = column == "given_split"
    before = pl.when(exported).then("split" if is_split else column).otherwise(source)
    table = table.join(said, on="image", how="left", maintain_order="left")
    table = table.with_columns(_changed=exported.is_not_null() & new.ne_missing(before))
    value = pl.when("_changed").then(new).otherwise(column)
    if level != "file":
        # A new file that repeats what the source said of the others changes nothing.
        repeats = (~exported & pl.col(source).is_null() & (new == pl.max(source).over(level))).fill_null(False)
        table = table.with_columns(pl.col("_changed") & ~repeats, _repeats=repeats)
        value = pl.when("_repeats").then(pl.max(column).over(level)).otherwise(value)
        # A source may hold only some of a study's or a patient's files; what it changes holds for them all. But only
        # an export moves a patient whom another source has given a split.
        spreads = pl.col("_changed") & (exported | (not is_split))
        value = pl.when(spreads.any().over(level)).then(pl.when(spreads).then(new).max().over(level)).otherwise(value)
    table = table.with_columns(value.alias(column), pl.when(~exported).then(new).otherwise(source).alias(source))
    return table.drop("_exported", "_new", "_changed", "_repeats", strict=False)


def _changes(earlier: pl.DataFrame, table: pl.DataFrame, names: list[str]) -> Iterator[str]:
    names = [name for name in names if name in earlier.columns]
    both = table.select("image", *names).join(earlier.select("image", pl.col(names).name.prefix("_")), on="image")
    for name in names:
        old, new = both[f"_{name}"], both[name]
        for count, what in (((old != new).sum(), "changed"), ((old.is_not_null() & new.is_null()).sum(), "removed")):
            if count:
                yield f"The {name} of {counted(int(count), 'image')} was {what}."
