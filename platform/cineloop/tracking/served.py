"""What `mlflow.pyfunc.load_model` and `mlflow models serve` run."""

import base64
import json
from collections.abc import Mapping, Sequence
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import pandas as pd
from mlflow.exceptions import MlflowException
from mlflow.protos.databricks_pb2 import INVALID_PARAMETER_VALUE

from cineloop.sources.scan import Scan, Skipped, open_scan, scan_from_array
from cineloop.tasks.model import Model, read_model

MOST_ITEMS = 1024
EXPECTED = (
    "Send a list whose items are whole files in base64, or uint8 arrays of shape (height, width), "
    "(height, width, 3), (frames, height, width) or (frames, height, width, 3)."
)


class BadRequest(MlflowException):
    def __init__(self, message: str) -> None:
        super().__init__(message, INVALID_PARAMETER_VALUE)

    def serialize_as_json(self) -> str:
        """Without the whole request, a patient's file, which MLflow's server puts in front of `message`."""
        return json.dumps({"error_code": self.error_code, "message": str(self)})


class ServedModel:
    def __init__(self, model: Model) -> None:
        self.model = model

    def predict(self, model_input: Any, params: dict[str, Any] | None = None) -> pd.DataFrame:
        """One row an item. As in a folder, an unusable scan, such as a study's Doppler, does not stop the others."""
        with TemporaryDirectory() as folder:
            opened = [_open(item, Path(folder, str(index))) for index, item in enumerate(_items(model_input))]
            scans = [scan for scan in opened if isinstance(scan, Scan)]
            if not scans:
                raise BadRequest(f"No item can be used. The first is {opened[0]}")
            if params and params.get("mirror"):
                scans = [scan.mirrored() for scan in scans]
            try:
                found = iter(self.model.predict_scans(scans))
            except Skipped as skipped:
                raise BadRequest(f"A clip breaks off ({skipped})") from None
        return _table(
            [
                {"status": "ok", "reason": "", **next(found)}
                if isinstance(each, Scan)
                else {"status": "skipped", "reason": str(each)}
                for each in opened
            ]
        )


def _table(rows: list[dict[str, Any]]) -> pd.DataFrame:
    """A gap stays None: pandas would make it NaN, which JSON lacks, and turn the grades beside it into floats."""
    names = dict.fromkeys(name for row in rows for name in row)
    columns = {name: [row.get(name) for row in rows] for name in names}
    return pd.DataFrame({name: pd.Series(v, dtype=object if None in v else None) for name, v in columns.items()})


def _items(batch: Any) -> Sequence[Any] | np.ndarray:
    """Of a list or an array, or of a table with one column, by whatever name."""
    if isinstance(batch, pd.DataFrame | Mapping):
        if len(batch.keys()) != 1:
            raise BadRequest(f"The request has {len(batch.keys())} named inputs, and the model takes one. {EXPECTED}")
        batch = batch[next(iter(batch.keys()))]
    if isinstance(batch, pd.Series):
        batch = batch.tolist()
    if not (isinstance(batch, list | tuple) or (isinstance(batch, np.ndarray) and batch.ndim)):
        raise BadRequest(f"The input is not a batch. {EXPECTED}")
    if not 1 <= len(batch) <= MOST_ITEMS:
        raise BadRequest(f"The batch has {len(batch):,} items. Send 1 to {MOST_ITEMS:,} at a time.")
    return batch


def _open(item: Any, path: Path) -> Scan | Skipped:
    """Text is a file's content and never its path. `path` is where to put it, named by its place in the batch."""
    if isinstance(item, Mapping) and len(item) == 1:
        (item,) = item.values()
    if isinstance(item, np.ndarray) and not item.ndim:
        item = item.item()
    try:
        if not isinstance(item, str | bytes):
            return scan_from_array(_pixels(item, path.name))
        path.write_bytes(item if isinstance(item, bytes) else _decoded(item, path.name))
        return open_scan(path)
    except Skipped as skipped:
        return Skipped(skipped.reason, skipped.detail)


def _decoded(text: str, place: str) -> bytes:
    try:
        return base64.b64decode("".join(text.split()), validate=True)
    except ValueError:
        raise BadRequest(f"Item {place} is text, but not base64. Send a file's content, not its path.") from None


def _pixels(item: Any, place: str) -> np.ndarray:
    try:
        numbers = np.asarray(item)
    except ValueError:
        raise BadRequest(f"The rows of item {place} differ in length. {EXPECTED}") from None
    if numbers.dtype.kind not in "uif" or not 2 <= numbers.ndim <= 4:
        raise BadRequest(f"Item {place} is {numbers.dtype.name} of shape {numbers.shape}. {EXPECTED}")
    with np.errstate(invalid="ignore"):
        pixels = numbers.astype(np.uint8, copy=False)
    if pixels is not numbers and not np.array_equal(pixels, numbers):
        raise BadRequest(f"Item {place} has values that are not whole numbers from 0 to 255. Scale it to that range.")
    return pixels


def _load_pyfunc(path: str) -> ServedModel:
    """MLflow looks for this name."""
    return ServedModel(read_model(Path(path)))
