"""A dataset's Parquet files. Pixels have fixed-size rows, no dictionary and no statistics, which reads back fastest."""

import math
import os
import uuid
from collections import defaultdict
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from typing import Self

import numpy as np
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq

from cineloop.dataset.storage import Store
from cineloop.errors import UnreadableFile
from cineloop.sources.clips import CLIP_FRAMES
from cineloop.sources.stills import STILL_SIZE

PIXELS_A_READ = 2**23
READERS = 8
STILLS_A_GROUP = 64
DAMAGED = "it is damaged or cut off"
MAGIC = b"PAR1"  # what a whole Parquet file ends with


def new_name(folder: str) -> str:
    return f"{folder}/{uuid.uuid4().hex}.parquet"


class PartWriter(ExitStack):
    """Appends rows to a new file, which appears when the `with` block ends well and has a row."""

    def __init__(self, store: Store, folder: str, schema: dict[str, pa.DataType], rows_a_group: int = 1) -> None:
        super().__init__()
        self.name = new_name(folder)
        self.rows = 0
        self._store, self._schema, self._rows_a_group = store, pa.schema(schema), rows_a_group
        self._waiting: list[tuple[bytes, ...]] = []
        self._writer: pq.ParquetWriter | None = None
        self._compression = "zstd" if folder == "clips" else "lz4"  # clips fill most of a dataset

    def __enter__(self) -> Self:
        return self

    def append(self, *cells: bytes) -> int:
        """Returns the row's number."""
        if self._writer is None:
            file = self.enter_context(self._store.writing(self.name))
            options = {"use_dictionary": False, "write_statistics": False, "write_page_checksum": True}
            writer = pq.ParquetWriter(file, self._schema, compression=self._compression, **options)
            self._writer = self.enter_context(writer)
            self.callback(self._flush)
        self._waiting.append(cells)
        if len(self._waiting) == self._rows_a_group:
            self._flush()
        self.rows += 1
        return self.rows - 1

    def _flush(self) -> None:
        if self._writer and self._waiting:
            columns = map(_column, zip(*self._waiting, strict=True), self._schema.types)
            self._writer.write_batch(pa.RecordBatch.from_arrays(list(columns), schema=self._schema))
            self._waiting = []


def new_part(store: Store, folder: str) -> PartWriter:
    still, frame = pa.binary(STILL_SIZE**2), pa.binary()
    schema, rows_a_group = {
        "stills": ({"image": pa.string(), "pixels": still}, STILLS_A_GROUP),
        "clips": ({"pixels": still}, CLIP_FRAMES),
        "videos": ({"pixels": frame}, 1),
        "masks": ({"pixels": frame, "mask": frame}, 1),
    }[folder]
    return PartWriter(store, folder, schema, rows_a_group)


def _column(cells: Sequence[bytes], kind: pa.DataType) -> pa.Array:
    """`pa.array` would import pandas, which takes longer than a small ingest."""
    ends = [] if pa.types.is_fixed_size_binary(kind) else [np.cumsum([0, *map(len, cells)], dtype=np.int32)]
    return pa.Array.from_buffers(kind, len(cells), [None, *map(pa.py_buffer, (*ends, b"".join(cells)))])


def is_whole(store: Store, part: str) -> bool:
    """Whether it is there and not cut off. Damage in the middle is found by a page's checksum, when that is read."""
    try:
        with store.reading(part) as file:
            file.seek(max(0, file.seek(0, os.SEEK_END) - len(MAGIC)))
            return file.read() == MAGIC
    except UnreadableFile:
        return False


def write_table(store: Store, name: str, table: pl.DataFrame) -> str:
    with store.writing(name) as file:
        table.write_parquet(file, row_group_size=2**16)
    return name


def read_table(store: Store, name: str) -> pl.DataFrame:
    try:
        return pl.read_parquet(store.read(name))
    except UnreadableFile as error:
        raise _damaged(store, name, error.cause) from None
    except (pl.exceptions.PolarsError, pl.exceptions.PanicException, OSError):
        raise _damaged(store, name) from None


@contextmanager
def opened(store: Store, part: str) -> Iterator[pq.ParquetFile]:
    try:
        with store.reading(part) as file:
            try:
                # On S3 a request costs more than its bytes, so row groups that lie together are fetched together.
                yield pq.ParquetFile(file, pre_buffer=not store.is_local, page_checksum_verification=True)
            except (pa.ArrowInvalid, OSError) as error:
                if getattr(error, "errno", None):  # the disk's or the service's fault, and not the file's
                    raise
                raise UnreadableFile(part, DAMAGED) from None
    except UnreadableFile as error:
        raise _damaged(store, part, error.cause) from None


def _damaged(store: Store, name: str, cause: str = DAMAGED) -> UnreadableFile:
    delete = "delete it and " * (cause == DAMAGED)
    fix = f"Restore it, or {delete}run `cineloop ingest` on its source again, which writes a mended version."
    return UnreadableFile(f"Cannot read {store.path(name)}: {cause}. {fix}", cause)


def read_rows(store: Store, part: str, rows: np.ndarray, out: np.ndarray, places: np.ndarray) -> None:
    """Set `out[places]` to the `pixels` in those `rows` of a part, reading only the row groups that hold them."""
    with opened(store, part) as parquet:
        groups, offsets = np.divmod(rows, parquet.metadata.row_group(0).num_rows)
        for group in np.unique(groups):
            column = parquet.read_row_group(group, ["pixels"], use_threads=False)["pixels"].chunk(0)
            pixels = np.frombuffer(column.buffers()[1], np.uint8, len(column) * out[0].size)
            wanted = groups == group
            out[places[wanted]] = pixels.reshape(-1, *out.shape[1:])[offsets[wanted]]


def stream_rows(store: Store, part: str, rows: Sequence[int], shape: tuple[int, int]) -> Iterator[list[np.ndarray]]:
    """Every column of each of those rows as a `shape` array, from a part with one row a row group."""
    with opened(store, part) as parquet:
        step = max(1, PIXELS_A_READ // math.prod(shape))
        for start in range(0, len(rows), step):
            for cells in _cells(parquet, rows[start : start + step]):
                yield [cell.reshape(shape) for cell in cells]


def gather_rows(store: Store, places: Sequence[tuple[str, int]]) -> list[list[np.ndarray]]:
    """For each pair of a part and a row, in order, every column as flat bytes. Each part is opened once."""
    wanted = defaultdict(list)
    for part, row in places:
        wanted[part].append(row)

    def read(part: str) -> Iterator[list[np.ndarray]]:
        with opened(store, part) as parquet:
            return iter(_cells(parquet, wanted[part]))

    with ThreadPoolExecutor(READERS) as threads:
        found = dict(zip(wanted, threads.map(read, wanted), strict=True))
    return [next(found[part]) for part, _ in places]


def _cells(parquet: pq.ParquetFile, rows: Sequence[int]) -> list[list[np.ndarray]]:
    groups, places = np.unique(rows, return_inverse=True)
    columns = parquet.read_row_groups(groups.tolist(), use_threads=False).columns
    return [[np.frombuffer(column[place].as_buffer(), np.uint8).copy() for column in columns] for place in places]
