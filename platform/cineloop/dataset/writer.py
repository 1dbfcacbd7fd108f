"""Writing the next version of a dataset: its tables, and last its manifest."""

import hashlib
import json
import uuid
from contextlib import suppress
from typing import Any

import polars as pl

from cineloop.dataset.exclusions import IS_EXCLUDED
from cineloop.dataset.parts import write_table
from cineloop.dataset.reader import HIDE, Dataset, manifest_name
from cineloop.dataset.splits import signature
from cineloop.dataset.storage import Store
from cineloop.errors import InputError, UnreadableFile
from cineloop.labels import READY_MADE
from cineloop.schemas.manifest import FORMAT_VERSION, Manifest
from cineloop.schemas.tables import Folds, Images
from cineloop.sources.cells import KEPT
from cineloop.sources.layouts.tmed2_schemes import as_flags

CONTENT = ("pixel_hash", "video_hash", "mask_hash", "fps", "spacing_y_mm", "spacing_x_mm", "clip_hash")


def write_version(
    store: Store, previous: Dataset | None, records: pl.DataFrame, folds: pl.DataFrame, **facts: Any
) -> Dataset | None:
    """`previous` itself if nothing has changed, and None if another ingest wrote the next version first.

    `records` are the images, excluded or not. `facts` are those fields of the Manifest that the tables do not give,
    and by default the previous version's.
    """
    facts = (dict(previous.manifest) if previous else {}) | facts
    own = sorted({label.name for label in facts["labels"]} - set(Images.column_names()))
    kept = sorted(column for column in records.columns if column.startswith(KEPT))
    labels = ["split", *(label.name for label in READY_MADE), *own, *kept]
    records = records[[*Images.column_names(), *own, *(f"source_{name}" for name in own), *kept]]
    images, excluded = (_in_order(records.filter(which), labels) for which in (~IS_EXCLUDED, IS_EXCLUDED))
    Images.validate(images.select(Images.column_names()))

    places = pl.concat(table.select("image") for table in (images, excluded)).with_row_index("place")
    schemes = sorted(folds["scheme"].unique(), key=lambda name: (len(name), name))  # so that 56 is before 165
    folds = folds.join(places, on="image").sort(pl.col("scheme").cast(pl.Enum(schemes)), "place")
    hides = sorted(column for column in folds.columns if column.startswith(HIDE))
    settings = {name: facts[name] for name in ("preprocessing", "mask_classes", "drop_leaks")}
    settings["labels"] = sorted(
        (label.name, label.level, label.kind, label.classes if label.kind == "ordered" else ())
        for label in facts["labels"]
        if images[label.name].count()
    )
    facts |= {
        "fingerprint": _fingerprint(
            settings,
            images.select(pl.col("patient", "study").rle_id(), *CONTENT, *labels),
            folds.filter(pl.col("place") < len(images)).select("scheme", "place", "split", *hides),
        ),
        "kept_columns": tuple(column.removeprefix(KEPT) for column in kept),
        "schemes": tuple(schemes),
    }
    folds = folds.select(*Folds.column_names(), pl.exclude(*Folds.column_names(), "place"))
    Folds.validate(folds.select(Folds.column_names()))
    _refuse_torn_patients(images, folds)
    with suppress(UnreadableFile):  # a damaged table is written anew
        if (
            previous
            and previous.manifest == previous.manifest.model_copy(update=facts)
            and previous.records.equals(pl.concat([images, excluded], rechunk=False))
            and len(previous.folds) == len(folds)
        ):
            return previous

    facts |= {
        "format_version": FORMAT_VERSION,
        "id": facts.get("id") or uuid.uuid4().hex,
        "former_fingerprints": (),
        "version": facts.get("version", 0) + 1,
        "images": _write_table(store, "images", images),
        "excluded": _write_table(store, "excluded", excluded) if len(excluded) else None,
        "folds": _write_table(store, "folds", folds),
    }
    manifest = Manifest.model_validate(facts)
    if store.create(manifest_name(manifest.version), manifest.model_dump_json(indent=2).encode()):
        return Dataset(store, manifest)
    return None


def _in_order(images: pl.DataFrame, labels: list[str]) -> pl.DataFrame:
    order = pl.arg_sort_by(
        signature("patient"), "split", "patient", signature("study"), "study", *CONTENT, *labels, "image"
    )
    return images[images.select(order).to_series()]


def _write_table(store: Store, kind: str, table: pl.DataFrame) -> str:
    return write_table(store, f"tables/{kind}-{uuid.uuid4().hex}.parquet", table)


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
    for (scheme,), rows in folds.drop_nulls("split").group_by("scheme", maintain_order=True):
        torn = rows.join(patients, on="image").filter(pl.col("split").n_unique().over("patient") > 1)
        if len(torn):
            raise InputError(
                f"The patient of image {torn['image'][0]} (see the ledger) would be in two splits of "
                f"{as_flags(scheme)}. Leave the published patients as they are."
            )
