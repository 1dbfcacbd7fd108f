"""Tiny sources and datasets, made in well under a second and without Ray."""

import csv
from pathlib import Path

import nibabel
import numpy as np
import polars as pl
from PIL import Image

from cineloop.dataset.reader import Dataset
from cineloop.workflows.ingest import ingest


def still(seed, size=112):
    """Dim noise, different for every seed, on black below and to the right as TMED-2 pads it."""
    pixels = np.zeros((size, size), np.uint8)
    side = size * 7 // 8
    pixels[:side, :side] = np.random.default_rng(seed).integers(20, 90, (side, side))
    return pixels


def write_picture(path, pixels):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(pixels).save(path, compress_level=0)


def write_nifti(path, frames):
    """`frames` is (t, height, width)."""
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    nibabel.save(nibabel.Nifti1Image(np.asarray(frames).T, np.eye(4)), path)


def write_sheet(path, rows):
    """`rows` are dicts; a missing key is a blank cell."""
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    with Path(path).open("w", newline="", encoding="utf-8") as file:
        writer = csv.DictWriter(file, list(dict.fromkeys(column for row in rows for column in row)))
        writer.writeheader()
        writer.writerows(rows)
    return path


def write_source(folder, patients=10, views=("A2C", "A4C"), *, unlabelled=0, diagnoses=(), masks=False, seed=0):
    """A folder with labels.csv, whose rows it returns: one still a view and patient, and no split column.

    A bright square shows the view by its place, and is the mask. Its brightness shows the diagnosis, which is dealt
    to the patients in turn. The `unlabelled` patients come on top.
    """
    rows = []
    for patient in range(patients + unlabelled):
        for place, view in enumerate(views):
            row = {
                "file": f"images/{seed}-{patient}_{place}.png",
                "patient": f"P{seed}-{patient}",
                "site": "AB"[patient % 2],
            }
            pixels, mask = still([seed, patient, place]), np.zeros((112, 112), np.uint8)
            mask[10 + 14 * place : 24 + 14 * place, 30:70] = 1
            pixels[mask > 0] += 80 + 40 * (patient % len(diagnoses) if diagnoses else 0)
            write_picture(Path(folder, row["file"]), pixels)
            if patient < patients:
                row["view"] = view
                if diagnoses:
                    row["diagnosis"] = diagnoses[patient % len(diagnoses)]
                if masks:
                    row["mask"] = row["file"].replace("images/", "masks/")
                    write_picture(Path(folder, row["mask"]), mask)
            rows.append(row)
    write_sheet(Path(folder, "labels.csv"), rows)
    return rows


def build_dataset(folder, *arguments, **options):
    """`write_source` into FOLDER/source, ingested into FOLDER/dataset. Ten patients split six, two and two."""
    write_source(Path(folder, "source"), *arguments, **options)
    classes = ["LV"] if options.get("masks") else []
    return Dataset.open(
        ingest(Path(folder, "source"), Path(folder, "dataset"), keep_columns=["site"], mask_classes=classes).dataset
    )


def files_of(ingested):
    """`file` and `image` of what an ingest kept, from its ledger."""
    return pl.read_csv(ingested.ledger, infer_schema=False).filter(outcome="kept").select("file", image="id")
