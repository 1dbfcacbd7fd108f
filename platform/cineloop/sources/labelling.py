"""Whose each scan is, and its labels: the one rule that weighs a sheet, a layout and the files' own tags."""

from collections.abc import Mapping

import polars as pl

from cineloop.errors import InputError
from cineloop.sources.listing import Source
from cineloop.sources.matching import Alias, aliased, link_by_id
from cineloop.sources.problems import Problem, agree, rows_in_words, some, unmatched
from cineloop.sources.sheet import KEPT, Sheet
from cineloop.sources.spelling import EXCLUDE, is_no_id, plain_id

IDS = ("patient", "study")
TAGS = dict.fromkeys(("file", "image", "patient_tag", "study_tag", "earlier_patient", "earlier_study"), pl.String)

# Where nobody says whose a file is, its study stands for a patient, and failing that the file itself.
PATIENT = pl.coalesce("patient", "study", "image").alias("_patient")
STUDY = pl.concat_str(PATIENT, pl.col("study").fill_null(""), separator="\0").alias("_study")
UNITS = {"view": "image", "grade": "image", "maneuver": "image", "diagnosis": "_study", "split": "_patient"}


def identify(source: Source, tags: Mapping[str, tuple[str | None, str | None]]) -> pl.DataFrame:
    """`file`, `patient`, `study` and `maneuver` of each file in `tags`, which has its Scan's patient and study ids.

    Each is null where nothing gives it. A study id may be unique only within its patient.
    """
    spellings: dict[tuple[str, str], str] = {}

    def first_spelling(kind: str, text: str) -> str | None:
        return None if is_no_id(text) else spellings.setdefault((kind, plain_id(text)), text.strip())

    table = pl.DataFrame([(file, file, *ids, None, None) for file, ids in tags.items()], TAGS, orient="row")
    table = table.with_columns(aliased(table[f"{kind}_tag"], kind, first_spelling) for kind in IDS)
    scans, _ = settle(source, table, first_spelling)
    return scans.select("file", *IDS, maneuver="maneuver" if "maneuver" in scans.columns else pl.lit(None, pl.String))


def settle(source: Source, tags: pl.DataFrame, alias: Alias) -> tuple[pl.DataFrame, list[Problem]]:
    """The sheet comes first, then the layout, then what an earlier ingest was told, then the file's tags.

    Args:
        tags: A table of TAGS, in aliases, with one row a scan. Copies of one scan share an `image`, and a file
            that gave no image has none.

    Returns:
        `file`, `image`, `patient`, `study`, `excluded`, `has_row`, and the label columns that layout or sheet has.
    """
    given = source.layout.scans.drop("mask", strict=False)
    given = given.with_columns(aliased(given[kind], kind, alias) for kind in IDS if kind in given.columns)
    scans = tags.join(given, on="file", how="left", maintain_order="left").with_columns(
        *(pl.coalesce(pl.col(f"^{kind}$"), f"earlier_{kind}", f"{kind}_tag").alias(kind) for kind in IDS),
        image=pl.coalesce("image", "file"),
        opened=pl.col("image").is_not_null(),
        excluded=False,
        has_row=False,
    )
    problems: list[Problem] = []
    scans = _with_patient_of_study(scans)
    if source.sheet:
        scans, problems = _apply_sheet(source, source.sheet, scans, alias)
    return scans.drop("opened", *list(TAGS)[2:]), problems


def renamed_together(patient: str, tag: str) -> pl.Expr:
    """Where a sheet renames some files of one tagged patient, the others follow, or one person would be two."""
    renamed = pl.col(patient).filter(pl.col(patient) != pl.col(tag))
    follows = (pl.col(patient) == pl.col(tag)) & (renamed.n_unique().over(tag) == 1)
    return pl.when(follows).then(renamed.first().over(tag)).otherwise(patient).alias(patient)


def _with_patient_of_study(scans: pl.DataFrame) -> pl.DataFrame:
    """A file with no patient id belongs to the patient of the other files with its DICOM study id."""
    if scans["study_tag"].is_null().all():
        return scans
    others = pl.col("patient").drop_nulls()
    theirs = pl.when(others.n_unique() == 1).then(others.first()).over("study_tag")
    return scans.with_columns(pl.col("patient").fill_null(pl.when(pl.col("study_tag").is_not_null()).then(theirs)))


def _apply_sheet(source: Source, sheet: Sheet, scans: pl.DataFrame, alias: Alias) -> tuple[pl.DataFrame, list[Problem]]:
    rows = sheet.rows.drop("file", "mask", strict=False)
    problems = _spelled_two_ways(sheet)
    rows = rows.with_columns(aliased(rows[kind], kind, alias) for kind in IDS if kind in rows.columns)
    links = source.links
    if sheet.key != "file":
        links, by_folder = link_by_id(rows, scans, sheet.key, alias)
        if by_folder:
            problems.append(Problem(kind="note", message=f"{sheet.name}: each {sheet.key} was found by folder name."))
        if links.is_empty():
            tag = "StudyInstanceUID" if sheet.key == "study" else "PatientID"
            fix = "Add a file column, or use those ids."
            if sheet.key == "study" and "patient" in rows.columns:
                fix = "To match by patient, remove the study column."
            message = f"{sheet.name}: no {sheet.key} is a file's {tag} or a folder's name. {fix}"
            problems.append(Problem(kind="note", message=message))
    unclear = [row for problem in source.problems if problem.kind == "ambiguous row" for row in problem.rows]
    problems += unmatched(sheet.name, rows.filter(~pl.col("row").is_in(unclear)), scans.filter("opened"), links)

    claims = links.join(rows, on="row").join(scans.select("file", "image"), on="file").sort("row")
    scans = scans.with_columns(has_row=pl.col("image").is_in(claims["image"].implode()))
    if "split" in claims.columns:
        excluded = claims.filter(split=EXCLUDE)["file"].implode()
        scans = scans.with_columns(excluded=pl.col("file").is_in(excluded))
        claims = claims.filter(~pl.col("file").is_in(excluded))
    for kind in (kind for kind in IDS if kind in claims.columns):
        ids, conflicts = agree(claims, kind, "image", sheet.name)
        if conflicts:
            where = f"{sheet.name}, {rows_in_words(conflicts[0].rows)}"
            raise InputError(f"{where}: one file is given to more than one {kind}. Make the rows agree.")
        scans = scans.update(ids, on="image")

    scans = _with_patient_of_study(scans.with_columns(renamed_together("patient", "patient_tag")))
    scans = scans.with_columns(PATIENT, STUDY)
    claims = claims.join(scans.select("file", "_patient", "_study"), on="file", maintain_order="left")
    for column in (column for column in claims.columns if column in UNITS or column.startswith(KEPT)):
        unit = UNITS.get(column, "image")
        values, conflicts = agree(claims, column, unit, sheet.name)
        if conflicts and column == "split":
            raise InputError(
                f"{sheet.name}, {rows_in_words(conflicts[0].rows)}: one patient is in two splits ({len(conflicts):,} "
                "such patient(s) in all). Give all of a patient's rows one split."
            )
        problems += conflicts
        if column in scans.columns:
            scans = scans.update(values, on=unit)
        else:
            scans = scans.join(values, on=unit, how="left", maintain_order="left")
    return scans.drop("_patient", "_study"), problems


def _spelled_two_ways(sheet: Sheet) -> list[Problem]:
    if "patient" not in sheet.rows.columns:
        return []
    spellings: dict[str, list[str]] = {}
    for text in sheet.rows["patient"].drop_nulls().unique(maintain_order=True):
        spellings.setdefault(plain_id(text), []).append(text)
    merged = [" and ".join(texts) for texts in spellings.values() if len(texts) > 1]
    return [Problem(kind="note", message=f"{sheet.name}: taken as one patient: {some(merged)}.")] if merged else []
