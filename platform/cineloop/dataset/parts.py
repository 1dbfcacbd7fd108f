"""Parquet files of pixels: fixed-size rows, lz4, no dictionary and no statistics, which reads back fastest."""

import uuid
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from typing import Self

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from cineloop.dataset.storage import Store


def new_name(folder: str) -> str:
    return f"{folder}/{uuid.uuid4().hex}.parquet"


class PartWriter(ExitStack):
    """Appends rows to a new file, which appears when the `with` block ends well and has a row."""

    def __init__(self, store: Store, folder: str, schema: dict[str, pa.DataType], rows_a_group: int = 1) -> None:
        super().__init__()
        self.name = new_name(folder)
        self.rows = 0
        self._store, self._schema, self._rows_a_group = store, pa.schema(schema), rows_a_group
        self._waiting: list[tuple[bytes | str, ...]] = []
        self._writer: pq.ParquetWriter | None = None

    def __enter__(self) -> Self:
        return self

    def append(self, *cells: bytes | str) -> int:
        """Returns the row's number."""
        if self._writer is None:
            file = self.enter_context(self._store.writing(self.name))
            options = {"compression": "lz4", "use_dictionary": False, "write_statistics": False}
            self._writer = self.enter_context(pq.ParquetWriter(file, self._schema, **options))
            self.callback(self._flush)
        self._waiting.append(cells)
        if len(self._waiting) == self._rows_a_group:
            self._flush()
        self.rows += 1
        return self.rows - 1

    def _flush(self) -> None:
        if self._writer and self._waiting:
            self._writer.write_batch(pa.record_batch(list(zip(*self._waiting, strict=True)), schema=self._schema))
            self._waiting = []


def read_rows(store: Store, part: str, rows: np.ndarray, out: np.ndarray, places: np.ndarray) -> None:
    """Set `out[places]` to the `pixels` in those `rows` of a part, reading only the row groups that hold them."""
    with store.reading(part) as file:
        parquet = pq.ParquetFile(file)
        groups, offsets = np.divmod(rows, parquet.metadata.row_group(0).num_rows)
        for group in np.unique(groups):
            column = parquet.read_row_group(group, ["pixels"], use_threads=False)["pixels"].chunk(0)
            pixels = np.frombuffer(column.buffers()[1], np.uint8, len(column) * out[0].size)
            wanted = groups == group
            out[places[wanted]] = pixels.reshape(-1, *out.shape[1:])[offsets[wanted]]


def stream_rows(store: Store, part: str, rows: Sequence[int], shape: tuple[int, int]) -> Iterator[list[np.ndarray]]:
    """Every column of each of those rows as a `shape` array, from a part with one row a row group."""
    with store.reading(part) as file:
        parquet = pq.ParquetFile(file)
        for row in rows:
            columns = parquet.read_row_group(row, use_threads=False).columns
            yield [np.frombuffer(column[0].as_buffer(), np.uint8).reshape(shape).copy() for column in columns]
