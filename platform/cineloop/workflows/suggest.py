"""`cineloop suggest`."""

import shlex
from os import PathLike
from pathlib import Path
from typing import Annotated

import numpy as np
import polars as pl

from cineloop.console import progress
from cineloop.dataset.export import export_stills
from cineloop.dataset.reader import Dataset
from cineloop.dataset.storage import filling, local_folder
from cineloop.errors import InputError
from cineloop.labels import Split
from cineloop.sources.layouts.tmed2_schemes import SchemeFlags, chosen_scheme
from cineloop.tasks.image.model import ImageModel
from cineloop.tasks.loading import ModelLike, load_model
from cineloop.tasks.selection import Selection
from cineloop.tasks.stills import stored_outputs
from cineloop.workflows.result import Result


class Suggested(Result, frozen=True):
    images: int
    patients: int
    unlabelled: int
    label: str
    sheet: Path
    dataset: str

    def summary(self) -> str:
        return (
            f"Chose {self.images:,} of {self.unlabelled:,} unlabelled images, from {self.patients:,} patient(s). "
            f"Fill in the {self.label} column of {self.sheet}, then run\n"
            f"  {shlex.join(['cineloop', 'ingest', str(self.sheet.parent), self.dataset])}"
        )


def suggest(
    model: ModelLike,
    /,
    *,
    data: str | PathLike[str],
    out: str | Path,
    count: int = 50,
    **scheme: Annotated[int, SchemeFlags],
) -> Suggested:
    """Write the unlabelled training images that a model is least sure of, spread over patients, for labelling.

    Args:
        model: Of views or another class of files: models:/NAME/VERSION, models:/NAME@ALIAS or a packaged folder.
        data: A dataset that `cineloop ingest` made.
        out: A new or empty folder, for the pictures and a labels.csv that `ingest` reads back.
        count: How many images.
        scheme: `dev_size` and `fold`, for TMED-2.
    """
    if count < 1:
        raise InputError(f"--count is {count}. Give 1 or more.")
    out, dataset = local_folder(out), Dataset.open(data)
    loaded = load_model(model)
    if not isinstance(loaded, ImageModel) or not loaded.classes:
        raise InputError(
            f"{model} is a {loaded.kind} model, and this needs a view model, or one of another class of files."
        )
    label = Selection(dataset).label_like(loaded.spec.label).name
    labelled = dataset.images.drop_nulls(label)["pixel_hash"]  # in any scheme, and in any copy
    pool = (
        Selection(dataset, chosen_scheme(scheme))
        .stills(Split.TRAIN)
        .filter(~pl.col("pixel_hash").is_in(labelled.implode()))
    )
    pool = pool.unique("pixel_hash", keep="first", maintain_order=True).select("image", "patient")
    if pool.is_empty():
        raise InputError(f"Every training image of {dataset.location} has a {label} label. Ingest more files first.")
    with filling(out):  # refused now, rather than after the whole pool
        probabilities = _probabilities(loaded, dataset, pool["image"])
    chosen = most_useful(probabilities, pool["patient"], count)
    notes: dict[str, list[object]] = {
        f"predicted_{label}": [loaded.classes[index] for index in probabilities[chosen].argmax(1)],
        "probability": [round(float(highest), 3) for highest in probabilities[chosen].max(1)],
    }
    return Suggested(
        images=len(chosen),
        patients=pool["patient"][chosen].n_unique(),
        unlabelled=len(pool),
        label=label,
        sheet=export_stills(dataset, pool["image"][chosen], out, notes),
        dataset=dataset.location,
    )


def _probabilities(model: ImageModel, dataset: Dataset, images: pl.Series) -> np.ndarray:
    done = 0
    with progress("Reading the pool", len(images)) as show:

        def run(stills: np.ndarray) -> np.ndarray:
            nonlocal done
            probabilities = model.probabilities(stills)
            show(done := done + len(stills))
            return probabilities

        return stored_outputs(run, dataset, images)


def most_useful(probabilities: np.ndarray, patients: pl.Series, count: int) -> np.ndarray:
    """Rows by the margin between their two likeliest classes, least first. No patient gives two until each gave one."""
    second, first = np.sort(probabilities, axis=1)[:, -2:].T
    rows = pl.DataFrame({"patient": patients, "margin": first - second}).with_row_index()
    ranked = rows.sort(pl.col("margin").rank("ordinal").over("patient"), "margin", maintain_order=True)
    return ranked["index"].to_numpy()[:count]
