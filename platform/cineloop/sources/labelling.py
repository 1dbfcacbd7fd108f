"""Whose each scan is, and its labels: the one rule that weighs a sheet, a layout and the files' own tags."""

from collections.abc import Mapping
from dataclasses import dataclass

import polars as pl

from cineloop.errors import InputError
from cineloop.labels import Label
from cineloop.sources.cells import KEPT
from cineloop.sources.label_columns import is_full_name
from cineloop.sources.listing import Source
from cineloop.sources.matching import (
    ELSEWHERE,
    LINKS,
    TWO_PEOPLE,
    VISIT_TAGS,
    Alias,
    Matcher,
    Tags,
    aliased,
    visit_tags,
    with_aliases,
)
from cineloop.sources.problems import Problem, agree, counted, rows_in_words, some, unmatched
from cineloop.sources.sheet import Sheet
from cineloop.sources.spelling import EXCLUDE, INCLUDE, is_no_id, plain_id

IDS = ("patient", "study")
TAGS = dict.fromkeys(("file", "image", "patient_tag", "study_tag", "earlier_patient", "earlier_study"), pl.String)

# Where nobody says whose a file is, its study stands for a patient, and failing that the file itself.
PATIENT = pl.coalesce("patient", "study", "image").alias("_patient")
STUDY = pl.concat_str(PATIENT, pl.col("study").fill_null(""), separator="\0").alias("_study")
UNITS = {"file": "image", "study": "_study", "patient": "_patient"}


@dataclass(frozen=True)
class Settled:
    """`scans` has `file`, `image`, `patient`, `study`, the columns that layout or sheet has, and what a row says:

    - `has_row`: one speaks of the file, so that a null is a blank cell.
    - `in_doubt`: one may mean it, or another study. It is false if one names another study of its patient.
    - `excluded`, `included`: its split is `exclude`, or `include`.
    - `whole_patient`: that row names only a patient.
    """

    scans: pl.DataFrame
    problems: list[Problem]
    labels: tuple[Label, ...]
    excluded_elsewhere: list[str]  # patients of the dataset who have no file in this source


def identify(source: Source, tags: Mapping[str, Tags]) -> pl.DataFrame:
    """`file`, `patient`, `study` and `maneuver` of each file in `tags`.

    Each is null where nothing gives it. A study id may be unique only within its patient.
    """
    spellings: dict[tuple[str, str], str] = {}

    def first_spelling(kind: str, text: str) -> str | None:
        return None if is_no_id(text) else spellings.setdefault((kind, plain_id(text)), text.strip())

    rows = [
        {"file": file, "image": file, "study_tag": it.study_id, "_issuer": it.issuer} | visit_tags(it, first_spelling)
        for file, it in tags.items()
    ]
    table = pl.DataFrame(rows, TAGS | VISIT_TAGS | {"_issuer": pl.String})
    issuer = pl.col("_issuer").str.to_uppercase()
    person = pl.when(issuer.drop_nulls().n_unique().over("id_tag") > 1).then(pl.format("{} ({})", "id_tag", issuer))
    table = table.with_columns(
        aliased(table["study_tag"], "study", first_spelling), patient_tag=pl.coalesce(person, "id_tag")
    )
    scans = settle(source, table.drop("_issuer"), first_spelling).scans
    return scans.select("file", *IDS, maneuver="maneuver" if "maneuver" in scans.columns else pl.lit(None, pl.String))


def settle(source: Source, tags: pl.DataFrame, alias: Alias, elsewhere: pl.DataFrame = ELSEWHERE) -> Settled:
    """The sheet comes first, then the layout, then what an earlier ingest was told, then the file's tags.

    Args:
        tags: A table of TAGS and any of VISIT_TAGS, in aliases, with one row a scan. Copies of one scan share an
            `image`, and a file that gave no image has none. `is_stored` may mark those that the dataset has.
    """
    given = source.layout.scans.drop("mask", strict=False)
    given = given.with_columns(aliased(given[kind], kind, alias) for kind in IDS if kind in given.columns)
    tags = tags.with_columns(pl.lit(None, pl.String).alias(tag) for tag in VISIT_TAGS if tag not in tags.columns)
    scans = tags.join(given, on="file", how="left", maintain_order="left").with_columns(
        *(pl.coalesce(pl.col(f"^{kind}$"), f"earlier_{kind}", f"{kind}_tag").alias(kind) for kind in IDS),
        image=pl.coalesce("image", "file"),
        id_tag=pl.coalesce("id_tag", "patient_tag"),
        is_stored=pl.coalesce(pl.col("^is_stored$"), False),
        opened=pl.col("image").is_not_null(),
        **dict.fromkeys(("excluded", "included", "whole_patient", "has_row"), False),
        in_doubt=pl.lit(None, pl.Boolean),
    )
    scans, problems, absent = _with_patient_of_study(scans), list[Problem](), list[str]()
    labels = {label.name: label for label in source.layout.labels}
    if sheet := source.sheet:
        claims, problems, absent = _claims(source, sheet, scans, alias, elsewhere)
        scans, claims = _with_exclusions(_with_ids(sheet, scans, claims), claims)
        claims = claims.join(scans.select("file", "id_tag", "_patient", "_study"), on="file", maintain_order="left")
        for label in sheet.labels:
            if label.name in sheet.new_labels and not label.closed:
                _refuse_ids(sheet, label, claims, alias)
        labels |= {label.name: _with_level(sheet, label, claims) for label in sheet.labels}
        scans, found = _with_labels(sheet, [labels[label.name] for label in sheet.labels], scans, claims)
        problems += found
    scans = scans.drop("opened", "is_stored", *list(TAGS)[2:], *VISIT_TAGS)
    return Settled(scans, problems, tuple(labels.values()), absent)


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


def _claims(
    source: Source, sheet: Sheet, scans: pl.DataFrame, alias: Alias, elsewhere: pl.DataFrame
) -> tuple[pl.DataFrame, list[Problem], list[str]]:
    """Each row beside each file that it speaks of, with `_by` and `_doubt` as `Matcher.links` gives them.

    A row also stands beside its patient's other files, for what holds for a whole patient. There `_by` is null.
    Last come the patients whom a row excludes, and whose files all lie elsewhere.
    """
    rows, problems = with_aliases(sheet, alias), _spelled_two_ways(sheet)
    links = source.links.with_columns(_by=pl.lit("file"), _doubt=pl.lit(None, pl.String))
    others, absent = links.select(list(LINKS)).clear(), rows.clear()
    if sheet.key != "file":
        matcher = Matcher(sheet, rows, scans, alias, elsewhere)
        links = matcher.links()
        problems += matcher.problems
        if "split" in rows.columns:
            absent = rows.filter(pl.all_horizontal(pl.col("study", "accession", "date").is_null()), split=EXCLUDE)
            absent = absent.join(links, on="row", how="anti").join(elsewhere, on="patient", how="semi")
        if links.is_empty() and absent.is_empty() and source.must_match and scans["opened"].any():
            raise InputError("\n".join([_matches_nothing(sheet), *(it.message for it in matcher.problems if it.rows)]))
        others = matcher.others(links)
    unclear = [row for it in (*source.problems, *problems) if it.kind == "ambiguous row" for row in it.rows]
    open_rows = rows.filter(~pl.col("row").is_in([*unclear, *absent["row"]]))
    problems += unmatched(sheet.name, open_rows, scans.filter("opened"), links)
    if "split" in rows.columns and len(idle := open_rows.filter(split=EXCLUDE).join(links, on="row", how="anti")):
        message = (
            f"{sheet.name}, {rows_in_words(idle['row'])}: `exclude` matches nothing in this source. If the dataset has "
            "those files from another, ingest that one with this sheet."
        )
        problems.append(Problem(kind="note", message=message))
    claims = pl.concat([links, others], how="diagonal").join(rows, on="row")
    claims = claims.join(scans.select("file", "image"), on="file").sort("row", "file")
    return claims, problems, absent["patient"].to_list()


def _matches_nothing(sheet: Sheet) -> str:
    columns = sheet.rows.columns
    tags = {
        "study": "its study is a file's StudyInstanceUID or AccessionNumber",
        "accession": "its accession number is a file's AccessionNumber",
        "patient": "its patient is a file's PatientID" + " and its date that file's StudyDate" * ("date" in columns),
    }
    ways = ", or if ".join(way for column, way in tags.items() if column in columns)
    visits = [column for column in ("study", "accession", "date") if column in columns and "patient" in columns]
    fix = f" To match by patient, remove the {' and '.join(visits)} column." if visits else ""
    return (
        f"No row of {sheet.name} matches a file, so nothing was stored. A row matches if {ways}. A folder's name may "
        f"stand for each. Use those ids, or add a file column.{fix}"
    )


def _with_exclusions(scans: pl.DataFrame, claims: pl.DataFrame) -> tuple[pl.DataFrame, pl.DataFrame]:
    """Where a row may mean either of two studies, both are left out: nothing that was withdrawn may stay by doubt."""
    if "split" not in claims.columns:
        return scans, claims
    said = claims.drop_nulls("_by").filter(pl.col("split").is_in([EXCLUDE, INCLUDE]))
    file, names_no_visit = pl.col("file"), pl.col("_visit").is_null() & (pl.col("_by") == "patient")
    excluded = file.is_in(said.filter(split=EXCLUDE)["file"].implode())
    scans = scans.with_columns(
        excluded=excluded,
        has_row=excluded,
        included=file.is_in(said.filter(split=INCLUDE)["file"].implode()) & ~excluded,
        whole_patient=file.is_in(said.filter(names_no_visit)["file"].implode()),
    )
    return scans, claims.filter(~excluded).with_columns(pl.col("split").replace([EXCLUDE, INCLUDE], None))


def _with_ids(sheet: Sheet, scans: pl.DataFrame, claims: pl.DataFrame) -> pl.DataFrame:
    """The scans with the sheet's patients and studies, and with `_patient` and `_study`."""
    by, is_sure = pl.col("_by"), pl.col("_doubt").is_null()
    # A patient's unlabelled studies are still theirs, or a test patient would be in the unlabelled pool.
    theirs, _ = agree(claims.filter(by.is_null() | ~is_sure), "patient", "image", sheet.name)
    scans = scans.update(theirs.join(scans.filter(pl.col("patient").is_null()), on="image", how="semi"), on="image")
    claims = claims.drop_nulls("_by").filter(is_sure | (by == "patient"))
    claims = claims.join(scans.select("file", "id_tag", "patient_tag", "study_tag"), on="file", maintain_order="left")
    claims = claims.with_columns(
        # The file's own id does not make one person of two whom their issuers tell apart.
        patient=pl.when(pl.col("patient") == pl.col("id_tag")).then("patient_tag").otherwise("patient"),
        study=pl.when(by.is_in(["file", "study"]) | pl.col("study_tag").is_null()).then("study"),
        _visit=pl.when((by != "patient") & pl.col("study").is_null() & pl.col("study_tag").is_null()).then("_visit"),
    )
    for kind in IDS:
        ids, conflicts = agree(claims, kind, "image", sheet.name)
        if conflicts:
            where = f"{sheet.name}, {rows_in_words(conflicts[0].rows)}"
            raise InputError(f"{where}: one file is given to more than one {kind}. Make the rows agree.")
        scans = scans.update(ids, on="image")
    visits, _ = agree(claims, "_visit", "image", sheet.name)
    lacks_study = pl.col("study").is_null() | (pl.col("_visit").drop_nulls().n_unique().over(IDS) > 1)
    scans = scans.join(visits, on="image", how="left", maintain_order="left")
    scans = scans.with_columns(study=pl.coalesce(pl.when(lacks_study).then("_visit"), "study")).drop("_visit")
    scans = _with_patient_of_study(scans.with_columns(renamed_together("patient", "patient_tag")))
    return scans.with_columns(PATIENT, STUDY)


def _refuse_ids(sheet: Sheet, label: Label, claims: pl.DataFrame, alias: Alias) -> None:
    """In a small sheet, only the patients show that a column holds their ids or names."""
    claims = claims.drop_nulls(["_by", label.name])
    values, cells = pl.col(label.name), claims[label.name]
    as_id = aliased(cells.cast(pl.String), "patient", alias)
    is_id = cells.n_unique() > 1 and (as_id.eq_missing(claims["patient"]) | as_id.eq_missing(claims["id_tag"])).all()
    fewest = 2 if all(map(is_full_name, label.classes)) else 4
    is_unique = label.kind == "class" and cells.n_unique() >= max(fewest, 0.81 * claims["_patient"].n_unique())
    if is_id or (is_unique and claims.select((values.n_unique().over("_patient") == 1).all()).item()):
        raise InputError(
            f"{sheet.name}: nearly every patient has a {label.name} of their own, as with ids, names or free text, "
            "and those are never stored as labels. Leave it out, or give its classes in --label-spec."
        )


def _with_level(sheet: Sheet, label: Label, claims: pl.DataFrame) -> Label:
    """A new label is a study's, unless a sheet of files shows it to be a file's or gives too little to tell."""
    if label.name not in sheet.new_labels:
        return label
    values = pl.col(label.name)
    claims = claims.drop_nulls(["_by", label.name])
    if sheet.key != "file":
        return label
    studies = claims.group_by("_study").agg(values.n_unique().alias("_values"), _files=pl.col("image").n_unique())
    repeats = (studies["_files"] > 1).sum()
    is_evident = repeats >= min(3, len(studies)) and claims[label.name].n_unique() > 1
    never_differs = (studies["_values"] == 1).all()
    return label if never_differs and is_evident else label.model_copy(update={"level": "file"})


def _with_labels(
    sheet: Sheet, labels: list[Label], scans: pl.DataFrame, claims: pl.DataFrame
) -> tuple[pl.DataFrame, list[Problem]]:
    """A row whose study is in doubt gives only what holds for the whole patient."""
    doubt, problems = pl.col("_doubt"), []
    units = {label.name: UNITS[label.level] for label in labels}
    of_a_study = [name for name, unit in units.items() if unit != "_patient"]
    is_sure = pl.col("_by").is_not_null() & doubt.is_null()
    of_one_patient = doubt.is_null() | ((doubt != TWO_PEOPLE) & (pl.col("_patient").n_unique().over("row") == 1))
    speaks = is_sure if of_a_study else pl.col("_by").is_not_null() & of_one_patient
    scans = scans.with_columns(pl.col("has_row") | pl.col("image").is_in(claims.filter(speaks)["image"].implode()))
    matched = claims.filter(pl.col("_by").is_not_null().any().over("row")).group_by("image")
    scans = scans.update(matched.agg(in_doubt=doubt.is_not_null().any()), on="image")

    is_withheld = pl.any_horizontal(~of_one_patient, *(pl.col(name).is_not_null() for name in of_a_study))
    withheld = claims.filter(doubt.is_not_null() & is_withheld).group_by("_doubt", maintain_order=True)
    for cause, rows in withheld.agg(pl.col("row").unique().sort()).iter_rows():
        what = "label" if cause == TWO_PEOPLE else " or ".join(of_a_study) or "label"
        message = f"{sheet.name}, {rows_in_words(rows)}: ambiguous, so no {what} is stored: {cause}."
        if "several studies." in cause and set(of_a_study) - {"view", "grade", "maneuver"}:
            message += " For a label that holds for all of a patient's studies, set level: patient in --label-spec."
        problems.append(Problem(kind="ambiguous row", message=message, rows=rows))

    units |= {column: "image" for column in claims.columns if column.startswith(KEPT)}
    for column, unit in (units | ({"split": "_patient"} if "split" in claims.columns else {})).items():
        counts = is_sure if column in of_a_study else of_one_patient
        counts &= pl.col("_by").is_not_null() | (unit == "_patient")
        values, conflicts = agree(claims.filter(counts), column, unit, sheet.name)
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
    stay = scans.filter(pl.col("excluded").any().over("_patient") & ~pl.col("excluded"))["_patient"].n_unique()
    if stay and sheet.key != "file" and {"study", "accession", "date"} & set(sheet.rows.columns):
        message = (
            f"{sheet.name} excludes studies of {counted(stay, 'patient')} whose other studies stay. To leave a "
            "patient out, give a row with only the patient and exclude."
        )
        problems.append(Problem(kind="note", message=message))
    return scans.drop("_patient", "_study"), problems


def _spelled_two_ways(sheet: Sheet) -> list[Problem]:
    if "patient" not in sheet.rows.columns:
        return []
    spellings: dict[str, list[str]] = {}
    for text in sheet.rows["patient"].drop_nulls().unique(maintain_order=True):
        spellings.setdefault(plain_id(text), []).append(text)
    merged = [" and ".join(texts) for texts in spellings.values() if len(texts) > 1]
    return [Problem(kind="note", message=f"{sheet.name}: taken as one patient: {some(merged)}.")] if merged else []
