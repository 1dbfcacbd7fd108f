"""Removing from a dataset's files whatever its newest manifest lists as forgotten.

Files are rewritten under their own names, and a row of pixels is zeroed where it lies. So every version, and an ingest
that is running, finds the other patients where they were. Each step goes by the manifest alone, and can be done again.
"""

import hashlib
import json
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import partial

import numpy as np
import polars as pl

from cineloop.dataset.parts import DAMAGED, READERS, new_part, opened, read_table, write_table
from cineloop.dataset.plan import is_in
from cineloop.dataset.pseudonyms import Pseudonyms
from cineloop.dataset.reader import Dataset, manifest_name, versions
from cineloop.dataset.storage import Store
from cineloop.errors import MISSING, UnreadableFile
from cineloop.schemas.tables import Images, Receipts

KINDS = ("still", "clip", "mask", "video")
IDS = ("image", "latest_id", "patient", "patient_tag", "file_hash", "pixel_hash")
PLACES = [name for name in Images.column_names() if name.endswith(("_part", "_row", "_frames"))]


@contextmanager
def unless_missing() -> Iterator[None]:
    try:
        yield
    except UnreadableFile as error:
        if error.cause != MISSING:
            raise


def read_receipts(store: Store) -> dict[str, pl.DataFrame]:
    """A damaged one is read as empty. Ingest decodes its files again."""

    def read(name: str) -> pl.DataFrame:
        try:
            return read_table(store, name)
        except UnreadableFile as error:
            if error.cause not in (DAMAGED, MISSING):
                raise
            return Receipts.create_empty()

    names = store.names("receipts", ".parquet")
    with ThreadPoolExecutor(READERS) as threads:
        return dict(zip(names, threads.map(read, names), strict=True))


def erase(store: Store, pseudonyms: Pseudonyms) -> None:
    """It goes round again if more is forgotten meanwhile, since two rewrites of one file may undo each other."""
    done: tuple[str, ...] = ()
    while (forgotten := Dataset.open(store.location).manifest.forgotten) != done:
        parts = [name for kind in KINDS for name in store.names(f"{kind}s", ".parquet")]  # before what names them
        receipts, tables = read_receipts(store), {}
        for name in store.names("tables", ".parquet"):
            with unless_missing():
                tables[name] = _slim(read_table(store, name))
        received = pl.concat([_slim(Receipts.create_empty()), *map(_slim, receipts.values())])
        stored = pl.concat(tables.values()).unique()
        ids = pl.concat(rows[column] for rows in (stored, received) for column in IDS).drop_nulls().unique()
        theirs = is_in(ids.filter(pseudonyms.is_forgotten(ids, forgotten)), *IDS)
        others = stored.filter(~theirs & pl.col("patient").is_not_null())
        their_receipt = theirs & ~is_in(pl.concat([others["image"], others["latest_id"]]), "image")

        _rewrite_tables(store, [name for name, table in tables.items() if len(table.filter(theirs))], theirs)
        used = _places(pl.concat([others, received.filter(~their_receipt)]))
        touched = _places(pl.concat([stored.filter(theirs), received.filter(their_receipt)]))
        with ThreadPoolExecutor(READERS) as threads:
            kept = [part for part in parts if part in used and not part.startswith("videos/")]
            list(threads.map(partial(_zero_unused, store), kept, map(used.get, kept), map(touched.__contains__, kept)))
        for part in parts:
            if part in touched and part not in used:
                store.erase(part)
            elif part not in used:
                _erase_orphan(store, part, set(receipts))
        for name, table in receipts.items():
            if (gone := _slim(table).select(their_receipt).to_series()).any() or table.is_empty():
                write_table(store, name, table.filter(~gone))
        store.remove_abandoned_drafts()
        done = forgotten


def _slim(table: pl.DataFrame) -> pl.DataFrame:
    """The same columns for a table or a receipt of any format."""
    empty = Images.create_empty().select(*IDS, *PLACES)
    return pl.concat([empty, table.select(name for name in empty.columns if name in table.columns)], how="diagonal")


def _rewrite_tables(store: Store, names: list[str], theirs: pl.Expr) -> None:
    """A version's fingerprint changes before its table does, so no run goes on over other data unawares."""
    manifests = {name: json.loads(store.read(name)) for name in map(manifest_name, versions(store))}
    for name in names:
        table = read_table(store, name)
        table = table.filter(~_slim(table).select(theirs).to_series())
        for file, fields in manifests.items():
            if fields["images"] == name:
                left = hashlib.sha256("".join([fields["fingerprint"], *table["pixel_hash"]]).encode())
                fields["former_fingerprints"] = [*fields.get("former_fingerprints", []), fields["fingerprint"]]
                fields["fingerprint"] = left.hexdigest()[:32]
                store.write(file, json.dumps(fields, indent=2).encode())
        write_table(store, name, table)


def _places(rows: pl.DataFrame) -> dict[str, list[int]]:
    """For each part, the rows of it that these images have."""
    found: dict[str, list[int]] = {part: [] for part in rows["video_part"].drop_nulls()}
    for kind in KINDS[:3]:
        first, count = pl.col(f"{kind}_row"), 1 if kind == "still" else pl.col(f"{kind}_frames").list.len()
        cells = rows.select(part=f"{kind}_part", row=pl.int_ranges(first, first + count)).explode("row").drop_nulls()
        found |= dict(cells.group_by("part").agg("row").rows())
    return found


def _zero_unused(store: Store, part: str, used: list[int], holds_theirs: bool) -> None:
    """Also rows that nothing names, such as the masks of a file that failed halfway: they may be anyone's."""
    try:
        with opened(store, part) as parquet:
            unused = set(range(parquet.metadata.num_rows)) - set(used)
            table = parquet.read(use_threads=False) if unused else None
    except UnreadableFile as error:
        if error.cause not in (DAMAGED, MISSING):
            raise
        if holds_theirs:  # ingest mends a missing part
            store.erase(part)
        return
    if table is None or not any(np.frombuffer(table["pixels"][row].as_buffer(), np.uint8).any() for row in unused):
        return
    with new_part(store, part.partition("/")[0]) as writer:
        writer.name = part
        for row in range(len(table)):
            cells = [column[row].as_buffer().to_pybytes() for column in table.columns]
            writer.append(*(bytes(len(cell)) if row in unused else cell for cell in cells))


def _erase_orphan(store: Store, part: str, known: set[str]) -> None:
    """It may be a running ingest's, whose receipt is yet to come. If that comes after this, ingest sees the loss."""
    with unless_missing():
        content = store.read(part)
        store.erase(part)
        for name in set(store.names("receipts", ".parquet")) - known:
            if part in _places(_slim(read_table(store, name))):
                store.write(part, content)
