"""Writing the next version of a dataset: its tables, and last its manifest."""

import hashlib
import json
import uuid
from typing import Any

import polars as pl

from cineloop.dataset.reader import Dataset, manifest_name
from cineloop.dataset.splits import signature
from cineloop.dataset.storage import Store
from cineloop.errors import InputError
from cineloop.schemas.manifest import Manifest
from cineloop.schemas.tables import Folds, Images
from cineloop.sources.sheet import KEPT

LABELS = ("split", "view", "diagnosis", "grade", "maneuver")
CONTENT = ("pixel_hash", "video_hash", "mask_hash", "fps", "spacing_y_mm", "spacing_x_mm")


def write_version(
    store: Store, previous: Dataset | None, images: pl.DataFrame, folds: pl.DataFrame, **facts: Any
) -> Dataset | None:
    """`previous` itself if nothing has changed, and None if another ingest wrote the next version first.

    `facts` are those fields of the Manifest that the tables do not give.
    """
    kept = sorted(column for column in images.columns if column.startswith(KEPT))
    images = images.select(*Images.column_names(), *(pl.nth(images.get_column_index(c)) for c in kept))
    images = images[
        images.select(
            pl.arg_sort_by(
                signature("patient"), "split", "patient", signature("study"), "study", *CONTENT, *LABELS, *kept, "image"
            )
        ).to_series()
    ]
    places = images.select("image").with_row_index("place")
    folds = folds.join(places, on="image").sort("dev_size", "fold", "place")
    content = images.select(pl.col("patient", "study").rle_id(), *CONTENT, *LABELS, *kept)
    settings = {name: facts[name] for name in ("preprocessing", "mask_classes", "drop_leaks")}
    facts |= {
        "fingerprint": _fingerprint(settings, content, folds.drop("image")),
        "kept_columns": tuple(column.removeprefix(KEPT) for column in kept),
        "schemes": tuple(folds.select("dev_size", "fold").unique(maintain_order=True).rows()),
    }
    folds = Folds.validate(folds.select(Folds.column_names()))
    Images.validate(images.select(Images.column_names()))
    _refuse_torn_patients(images, folds)
    if previous and previous.manifest == previous.manifest.model_copy(update=facts) and images.equals(previous.images):
        return previous

    names = {table: f"tables/{table}-{uuid.uuid4().hex}.parquet" for table in ("images", "folds")}
    for name, table in zip(names.values(), (images, folds), strict=True):
        with store.writing(name) as file:
            table.write_parquet(file, row_group_size=2**16)
    manifest = Manifest.model_validate({"version": previous.version + 1 if previous else 1} | facts | names)
    if store.create(manifest_name(manifest.version), manifest.model_dump_json(indent=2).encode()):
        return Dataset(store, manifest)
    return None


def _fingerprint(settings: dict[str, Any], *tables: pl.DataFrame) -> str:
    content = hashlib.sha256(json.dumps(settings, sort_keys=True).encode())
    for table in tables:
        content.update(json.dumps(table.columns).encode())
        for rows in table.iter_slices(2**16):
            content.update(rows.write_csv(include_header=False).encode())
    return content.hexdigest()[:32]


def _refuse_torn_patients(images: pl.DataFrame, folds: pl.DataFrame) -> None:
    """Each scheme is sound as it is read, but a sheet may since have made two of its patients one."""
    patients = images.select("image", "patient")
    for (dev_size, fold), rows in folds.drop_nulls("split").group_by("dev_size", "fold", maintain_order=True):
        torn = rows.join(patients, on="image").filter(pl.col("split").n_unique().over("patient") > 1)
        if len(torn):
            raise InputError(
                f"The patient of image {torn['image'][0]} (see the ledger) would be in two splits of --dev-size "
                f"{dev_size} --fold {fold}. Leave TMED-2's patients as they are."
            )
