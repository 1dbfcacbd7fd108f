"""TMED-2: three sets of `{patient}s{study}_{image}.png`, and a pair of sheets for each size and fold."""

import re
from pathlib import Path

import polars as pl

from cineloop.errors import InputError
from cineloop.labels import DIAGNOSIS, VIEW, Split
from cineloop.sources.layouts import Layout
from cineloop.sources.layouts.tmed2_schemes import SchemeFlags
from cineloop.sources.problems import Problem, agree, rows_in_words, unmatched
from cineloop.sources.sheet import LabelRequest, read_sheet, read_splits
from cineloop.sources.spelling import EXCLUDE

POOL = "unlabeled_set"
# Names repeat between labeled/ and unlabeled/, so an image's key is its folder and its name.
FOLDER = rf"(?:^|/)((?:view_and_diagnosis_labeled_set|view_labeled_set)/(?:un)?labeled|{POOL})(?:/|$)"
NAME = r"^[0-9]+s[0-9]+_[0-9]+\.png$"
PART = r"(?:^|/)DEV(\d+)/TMED2_fold(\d)_labeledpart\.csv$"
LABELS = {"file": ("querykey",), "view": ("viewlabel",), "diagnosis": ("diagnosislabel",)}
PLACES = {"file": ("querykey",), "folder": ("sourcefolder",)}
SPLITS = {"view_split": ("viewclassifiersplit",), "diagnosis_split": ("diagnosisclassifiersplit",)}
PATIENT = pl.col("name").str.split("s").list.first().alias("patient")
STUDY = pl.col("name").str.split("_").list.first().alias("study")


def read(root: Path, files: pl.DataFrame) -> Layout | None:
    path = (pl.lit("/".join(root.parts[-3:]) + "/") + pl.col("file")).str.split("/")  # the source may be inside a set
    scans = files.select("file", name=path.list.last(), folder=path.list.slice(0, path.list.len() - 1).list.join("/"))
    scans = scans.with_columns(_set_folder(scans["folder"])).filter(pl.col("name").str.contains(NAME)).drop_nulls()
    if scans.is_empty():
        return None
    scans = pl.concat(
        [
            scans.filter(pl.col("folder") != POOL).unique(["folder", "name"], keep="first", maintain_order=True),
            scans.filter(folder=POOL),
        ]
    )
    scans = scans.with_columns(PATIENT, STUDY)

    sheets = [root / file for file in files["file"].filter(files["file"].str.ends_with(".csv"))]
    if root.name == "approved_users_only":
        sheets += sorted(root.parent.glob("DEV*/*.csv"))
    parts = {(int(m[1]), int(m[2])): sheet for sheet in sheets[::-1] if (m := re.search(PART, sheet.as_posix()))}
    per_image = [sheet for sheet in sheets if sheet.name == "labels_per_image.csv"]
    scans, problems = _with_labels(scans, per_image[:1] or list(parts.values()))

    folds = None
    if parts:
        labelled = scans.filter((pl.col("folder") != POOL).any().over("patient"))
        folds = pl.concat(_fold(labelled, part, *scheme) for scheme, part in sorted(parts.items()))
        scans = scans.with_columns(split=pl.lit(Split.TRAIN.value))
    else:
        message = "No DEV*/TMED2_fold*_labeledpart.csv is in the source, so the splits are not the published ones."
        problems.append(Problem(kind="note", message=message))
    labels = (VIEW, DIAGNOSIS) if "view" in scans.columns else ()
    return Layout("tmed2", scans.drop("name", "folder"), problems, folds=folds, own_ids=True, labels=labels)


def _with_labels(scans: pl.DataFrame, paths: list[Path]) -> tuple[pl.DataFrame, list[Problem]]:
    if not paths:
        return scans, []
    request = LabelRequest(["diagnosis"], known=[VIEW.model_copy(update={"closed": True}), DIAGNOSIS])
    sheets = [read_sheet(path, request=request, names=LABELS) for path in paths]
    name = sheets[0].name
    rows = pl.concat(_require(path, sheet.rows, LABELS) for path, sheet in zip(paths, sheets, strict=True))
    rows = rows.rename({"file": "name"}).with_columns(STUDY)
    labelled = scans.filter(pl.col("folder").str.ends_with("/labeled"))
    claims = rows.join(labelled.select("name", "file"), on="name")
    views, view_conflicts = agree(claims, "view", "file", name)
    diagnoses, conflicts = agree(rows, "diagnosis", "study", name)
    scans = scans.join(views, on="file", how="left").join(diagnoses, on="study", how="left")
    return scans, [*sheets[0].problems, *view_conflicts, *conflicts, *unmatched(name, rows, labelled, claims)]


def _fold(scans: pl.DataFrame, part: Path, dev_size: int, fold: int) -> pl.DataFrame:
    """A patient's split covers all their images, so that no validation or test patient is in the unlabelled pool."""
    rows = _read_part(part, PLACES | SPLITS).with_columns(PATIENT, STUDY)
    rows = rows.with_columns(read_splits(str(part), rows, column).replace(EXCLUDE, None) for column in SPLITS)
    claims = rows.unpivot(list(SPLITS), index=["row", "patient"], value_name="split")
    splits, conflicts = agree(claims, "split", "patient", part.name)
    if conflicts:
        raise InputError(
            f"{part}, {rows_in_words(conflicts[0].rows)}: one patient is in two splits. Download it again."
        )

    unlabelled = part.with_name(part.name.replace("_labeledpart", "_unlabeledpart"))
    pooled = _read_part(unlabelled, PLACES)["key"] if unlabelled.exists() else rows["key"].clear()
    key = pl.format("{}/{}", "folder", "name")
    in_pool = key.is_in(pooled.implode()) | (pl.col("folder") == POOL)
    return scans.join(splits, on="patient", how="left").select(
        "file",
        scheme=pl.lit(SchemeFlags(dev_size=dev_size, fold=fold).scheme),
        dev_size=pl.lit(dev_size, pl.Int16),
        fold=pl.lit(fold, pl.Int8),
        split=pl.coalesce("split", pl.when(in_pool).then(pl.lit(Split.TRAIN.value))),
        hide_view=pl.col("view").is_not_null() & ~key.is_in(rows.drop_nulls("view_split")["key"].implode()),
        hide_diagnosis=pl.col("diagnosis").is_not_null()
        & ~pl.col("study").is_in(rows.drop_nulls("diagnosis_split")["study"].implode()),
    )


def _read_part(path: Path, names: dict[str, tuple[str]]) -> pl.DataFrame:
    rows = _require(path, read_sheet(path, names=names).rows, names).rename({"file": "name"})
    return rows.with_columns(_set_folder(rows["folder"])).with_columns(key=pl.format("{}/{}", "folder", "name"))


def _set_folder(folders: pl.Series) -> pl.Series:
    """Which of TMED-2's five folders each lies in. Few differ, so each is matched once."""
    different = folders.drop_nulls().unique()
    return folders.replace_strict(different, different.str.extract(FOLDER), default=None, return_dtype=pl.String)


def _require(path: Path, rows: pl.DataFrame, names: dict[str, tuple[str]]) -> pl.DataFrame:
    if missing := [words[0] for column, words in names.items() if column not in rows.columns]:
        raise InputError(f"{path} lacks TMED-2's column {missing[0]} (underscores aside). Download it again.")
    return rows
