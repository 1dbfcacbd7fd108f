"""Folding one source's scans and labels into a dataset's images table."""

import polars as pl

from cineloop.dataset.pseudonyms import Pseudonyms
from cineloop.dataset.splits import LABELLED
from cineloop.labels import Split
from cineloop.schemas.tables import Images, Stored
from cineloop.sources.labelling import renamed_together
from cineloop.sources.problems import Problem, counted
from cineloop.sources.sheet import KEPT

LABELS = ("view", "diagnosis", "grade", "maneuver", "given_split")
MASK_COLUMNS = [column for column in Stored.column_names() if column.startswith("mask_")]


def merge(
    earlier: pl.DataFrame, scans: pl.DataFrame, pseudonyms: Pseudonyms, sheet: str | None, masks_are_named: bool
) -> tuple[pl.DataFrame, list[Problem]]:
    """The images table after an ingest. `split` is null for patients who have none yet.

    Args:
        scans: One row an image, as `settle` gives it, with the Stored columns and `exported`, which marks a still
            that came from this dataset and only brings labels back.
        sheet: The name of the source's sheet.
        masks_are_named: Whether the source says which files have masks. If not, earlier masks stay.
    """
    this_sheet = pl.lit(sheet and pseudonyms.of("label sheet", sheet), pl.String)
    # A blank cell removes a label, and so does a row that has gone from its sheet. Another sheet's silence does not.
    row_has_gone = ~pl.col("exported") & pl.col("sheet").eq_missing(this_sheet)
    scans = (
        scans.rename({"patient": "given_patient", "study": "given_study", "split": "given_split"}, strict=False)
        .join(earlier.select("image", "sheet"), on="image", how="left")
        .with_columns(clears=pl.col("has_row") | row_has_gone, sheet=pl.when("has_row").then(this_sheet))
    )
    table, notes = _with_files(_unsettle_pool(earlier), scans, masks_are_named)
    table = _with_ids(table, pseudonyms)

    for column in (column for column in LABELS if column in scans.columns):
        table = _relabel(table, scans.filter(pl.col("clears") | pl.col(column).is_not_null()), column)
    for column in (column for column in scans.columns if column.startswith(KEPT)):
        if column not in table.columns:
            table = table.with_columns(pl.lit(None, pl.String).alias(column))
        table = table.update(scans.filter("clears").select("image", column), on="image", include_nulls=True)
    diagnoses = pl.col("diagnosis").drop_nulls()
    table = table.with_columns(diagnosis=pl.when(diagnoses.n_unique() == 1).then(diagnoses.first()).over("study"))
    return table, [Problem(kind="note", message=note) for note in (*notes, *_changes(earlier, table))]


def spare_later_labels(
    scans: pl.DataFrame, exported: pl.DataFrame, now: pl.DataFrame
) -> tuple[pl.DataFrame, list[Problem]]:
    """A cell that is as it was exported says nothing. Someone else may have changed that label meanwhile."""
    then, now = (
        scans.select("image").join(table, on="image", how="left", maintain_order="left") for table in (exported, now)
    )
    spared = pl.Series([False] * len(scans))
    for column in scans.columns:
        if (column in (*LABELS[:4], "split") or column.startswith(KEPT)) and column in now.columns:
            cell, later = scans[column], now[column].cast(scans[column].dtype)
            untouched = cell.eq_missing(then[column].cast(cell.dtype)) if column in then.columns else cell.is_null()
            is_spared = scans["exported"] & scans["has_row"] & untouched & cell.ne_missing(later)
            scans = scans.with_columns(later.zip_with(is_spared, cell))
            spared |= is_spared
    message = (
        f"The sheet left the labels of {counted(int(spared.sum()), 'image')} alone, since those changed after this "
        "export and their cells did not. To change one back, export again."
    )
    return scans, [Problem(kind="note", message=message)] if spared.any() else []


def _with_files(earlier: pl.DataFrame, scans: pl.DataFrame, masks_are_named: bool) -> tuple[pl.DataFrame, list[str]]:
    """New images are added. Known ones keep the frames and masks that this ingest does not ask for."""
    fresh = scans.filter(~pl.col("exported"))
    # A changed file replaces its old self, but a tagged one under a name that is used again is another scan.
    known = earlier.filter(
        ~pl.col("origin").is_in(fresh["origin"].implode())
        | pl.col("image").is_in(scans["image"].implode())
        | pl.col("patient_tag").is_not_null()
    )
    replaced = len(earlier) - len(known)
    notes = [f"{replaced:,} file(s) changed since they were ingested, and replace their earlier images."]

    facts = ["image", "given_patient", "given_study", "sheet", *Stored.column_names()]
    again = fresh.join(known, on="image", how="semi")
    mirrored = again.join(known, on=["image", "pixel_hash"], how="anti").select("image", *Stored.column_names())
    known = known.update(again.select(facts), on="image").update(mirrored, on="image", include_nulls=True)
    if masks_are_named:
        known = known.update(again.filter("clears").select("image", *MASK_COLUMNS), on="image", include_nulls=True)
    new = fresh.select(facts).join(known, on="image", how="anti")
    return pl.concat([known, new], how="diagonal", rechunk=False), notes if replaced else []


def _unsettle_pool(images: pl.DataFrame) -> pl.DataFrame:
    """Until a dataset holds someone out, its unlabelled patients are in train only for want of a label."""
    if (images["split"] != Split.TRAIN).any():
        return images
    return images.with_columns(split=pl.when(LABELLED.any().over("patient")).then("split"))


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


def _relabel(table: pl.DataFrame, scans: pl.DataFrame, column: str) -> pl.DataFrame:
    """A label changes only where its sheet has changed, so an unchanged source does not undo a correction."""
    said = table.select("image").join(
        scans.select("image", "exported", new=column), on="image", how="left", maintain_order="left"
    )
    new, exported, source = pl.col("new"), pl.col("exported"), pl.col(f"source_{column}")
    as_exported = pl.col("split" if column == "given_split" else column)
    changed = exported.is_not_null() & new.ne_missing(pl.when(exported).then(as_exported).otherwise(source))
    table = table.with_columns(said["exported"], said["new"]).with_columns(changed=changed)
    changed = pl.col("changed")
    value = pl.when(changed).then(new).otherwise(column)
    if column in ("diagnosis", "given_split"):
        # An export may hold only some of a study's or a patient's stills; what it changes holds for them all.
        unit, spreads = ("study", changed) if column == "diagnosis" else ("patient", changed & exported)
        spread = pl.when(spreads).then(new).max().over(unit)
        value = pl.when(spreads.any().over(unit)).then(spread).otherwise(value)
    table = table.with_columns(
        value.alias(column), pl.when(~exported).then(new).otherwise(source).alias(f"source_{column}")
    )
    return table.drop("exported", "new", "changed").cast({column: Images.columns()[column].dtype})


def _changes(earlier: pl.DataFrame, table: pl.DataFrame) -> list[str]:
    both, notes = earlier.select("image", *LABELS[:4]).join(table.select("image", *LABELS[:4]), on="image"), []
    for column in LABELS[:4]:
        old, new = both[column], both[f"{column}_right"]
        for count, what in (((old != new).sum(), "changed"), ((old.is_not_null() & new.is_null()).sum(), "removed")):
            if count:
                notes.append(f"The {column} of {counted(int(count), 'image')} was {what}.")
    return notes
