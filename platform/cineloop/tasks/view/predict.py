"""The view of each file."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import polars as pl

from cineloop.inference.view import ViewModel
from cineloop.report.page import picture_uri
from cineloop.sources.scan import Scan
from cineloop.sources.stills import to_still
from cineloop.tasks.prediction import OK, Inputs, Predictions

SHOWN_OF_EACH_VIEW = 16


def infer(model: ViewModel, scans: Sequence[Scan]) -> list[dict[str, Any]]:
    return model.predict_scans(scans)


def conclude(model: ViewModel, inputs: Inputs, out: Path) -> Predictions:
    rows = pl.DataFrame([{"file": file, "status": OK, "reason": "", **row} for file, row in inputs.outputs.items()])
    galleries, counts = {}, []
    for view in model.classes:
        called = rows.filter(view=view).sort(f"p_{view}")
        counts.append(f"{len(called):,} {view}")
        galleries[f"{view}: {len(called):,} file(s), the least sure first"] = [
            (picture_uri(to_still(inputs.open(file).first_frame)), f"{probability:.2f} {file}")
            for file, probability in called.head(SHOWN_OF_EACH_VIEW).select("file", f"p_{view}").iter_rows()
        ]
    return Predictions(rows, "galleries.html", {"galleries": galleries}, summary=", ".join(counts))
