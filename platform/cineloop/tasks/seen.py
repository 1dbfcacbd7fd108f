"""Recognising the patients that a model has met, in whatever dataset it met them."""

from collections.abc import Sequence

import numpy as np
import polars as pl

from cineloop.dataset.pseudonyms import KEY_VARIABLE
from cineloop.labels import Split
from cineloop.tasks.model import Model, Seen, short_hashes
from cineloop.tasks.selection import Selection

KNOWN_BY_ID = (
    " Some are known only by their DICOM patient id. If the ids are shared by chance, as after two anonymisers have "
    f"numbered their patients, ingest this data into a new dataset under another {KEY_VARIABLE}."
)


def traces(selection: Selection, *tables: pl.DataFrame) -> np.ndarray:
    """What a model keeps of these rows: hashes of their pixels, and of their patients' keyed DICOM ids.

    A sheet's or a folder's name for a patient is left out, since every lab has a patient 1.
    """
    rows = pl.concat(table.select("patient", "image") for table in tables)
    return np.union1d(short_hashes(_pixel_hashes(selection, rows)["hash"]), _tag_hashes(_tags(selection, rows)))


def record_seen(
    model: Model,
    selection: Selection,
    *,
    labelled: Sequence[pl.DataFrame],
    pool: pl.DataFrame | None,
    tuned: pl.DataFrame,
) -> None:
    """Notes in the model the rows whose labels it learnt, those that it used without, and those that validated it."""
    model.seen |= Seen(traces(selection, *labelled, *([] if pool is None else [pool])), traces(selection, tuned))
    count_labelled(model, labelled)


def count_labelled(model: Model, labelled: Sequence[pl.DataFrame]) -> None:
    units = {"patients": "patient", "studies": "study", "images": "image"}
    counts = {name: pl.concat(rows[column] for rows in labelled).n_unique() for name, column in units.items()}
    model.origin = model.origin.model_copy(update={"labelled": counts})


def patients_seen(hashes: np.ndarray, selection: Selection, splits: Sequence[Split]) -> set[str]:
    stills = selection.stills(*splits)
    tags = _tags(selection, stills)
    return _by_pixels(hashes, selection, stills) | set(tags["patient"].filter(np.isin(_tag_hashes(tags), hashes)))


def doubt_about(patients: set[str], hashes: np.ndarray, selection: Selection) -> str:
    """The end of a refusal of these patients. Equal pixels leave no doubt, and equal ids do."""
    return KNOWN_BY_ID if patients - _by_pixels(hashes, selection, selection.stills(*Split)) else ""


def _by_pixels(hashes: np.ndarray, selection: Selection, stills: pl.DataFrame) -> set[str]:
    theirs = _pixel_hashes(selection, stills)
    return set(theirs["patient"].filter(np.isin(short_hashes(theirs["hash"]), hashes)))


def _pixel_hashes(selection: Selection, rows: pl.DataFrame) -> pl.DataFrame:
    """`patient` and `hash`: of each stored still, of its file's own pixels, and of what other preprocessing made."""
    images = selection.dataset.images.select("image", "patient", hash=pl.concat_list("pixel_hash", "other_hashes"))
    return images.join(rows, on="image", how="semi").explode("hash")


def _tags(selection: Selection, rows: pl.DataFrame) -> pl.DataFrame:
    tags = selection.dataset.images.select("patient", "patient_tag").drop_nulls().unique()
    # One that a sheet divides among several patients is an anonymiser's stand-in, and names nobody.
    return tags.filter(pl.col("patient_tag").is_unique()).join(rows, on="patient", how="semi")


def _tag_hashes(tags: pl.DataFrame) -> np.ndarray:
    return short_hashes(tags["patient_tag"].str.slice(1))  # after the pseudonym's letter
