"""The answer for each file."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import polars as pl

from cineloop.report.page import Gallery
from cineloop.report.saliency import saliency_uris
from cineloop.sources.scan import Scan
from cineloop.sources.stills import to_still
from cineloop.tasks.grad_cam import grad_cam
from cineloop.tasks.image.model import ImageModel
from cineloop.tasks.model import Row
from cineloop.tasks.prediction import OK, Inputs, Predictions

SHOWN_OF_EACH_CLASS = 16


def infer(model: ImageModel, scans: Sequence[Scan]) -> list[Row]:
    return model.predict_scans(scans)


def conclude(model: ImageModel, inputs: Inputs, out: Path) -> Predictions:
    rows = pl.DataFrame([{"file": file, "status": OK, "reason": "", **row} for file, row in inputs.outputs.items()])
    galleries: dict[str, Gallery] = {}
    counts = [] if model.classes else [f"Median {model.kind}: {np.median(rows[model.kind].to_numpy()):.3g}"]
    for index, name in enumerate(model.classes):
        called = rows.filter(rows[model.kind] == name).sort(f"p_{name}")
        counts.append(f"{len(called):,} {name}")
        shown = called.head(SHOWN_OF_EACH_CLASS)
        stills = np.array([to_still(inputs.open(file).first_frame) for file in shown["file"]])
        pictures = saliency_uris(stills, grad_cam(model.network, stills, np.full(len(stills), index)))
        captions = [f"{probability:.2f} {file}" for file, probability in shown.select("file", f"p_{name}").iter_rows()]
        galleries[f"{name}: {len(called):,} file(s), the least sure first"] = list(zip(pictures, captions, strict=True))
    return Predictions(rows, "galleries.html", {"galleries": galleries}, summary=", ".join(counts))
