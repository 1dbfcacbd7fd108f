"""Removing a patient from the ledgers, their copies, the problem files and the previews of what was set aside."""

import os
from collections.abc import Sequence
from functools import partial
from pathlib import Path

import polars as pl

from cineloop.dataset import ledger
from cineloop.dataset.erasure import read_receipts
from cineloop.dataset.pseudonyms import Pseudonyms
from cineloop.dataset.reader import Dataset, is_dataset
from cineloop.dataset.spreadsheet import csv_bytes
from cineloop.dataset.storage import S3, Store
from cineloop.errors import InputError
from cineloop.home import home, moved_with_home
from cineloop.sources.spelling import from_text, plain_id

SHORTEST_ID = 3  # to look for in names and messages. A shorter one is as likely a frame's or a row's number
REMOVED = "(This remark named a patient who has been forgotten.)"
FILE = pl.col("file").str.strip_prefix("./")


def erase_from_ledgers(dataset: Dataset, pseudonyms: Pseudonyms, ids: Sequence[str] = ()) -> None:
    """After `erase`. `ids` are the patients' in the source, which a path or a remark may hold."""
    location, is_forgotten = dataset.location, partial(pseudonyms.is_forgotten, forgotten=dataset.manifest.forgotten)
    stores = [Store(str(home("ledgers"))), *filter(None, [ledger.ledger_copies()])]
    files = [(store, name) for store in stores for name in store.walk() if name.endswith(".csv")]
    folders = _folders(location, {name.partition("/")[0] for _, name in files})
    files = [(store, name) for store, name in files if name.partition("/")[0] in folders]
    words = "|".join(f"0*{pl.escape_regex(each)}" for each in map(plain_id, ids) if len(each) >= SHORTEST_ID)
    named = rf"(?i)(^|[^\p{{L}}\p{{N}}])({words})($|[^\p{{L}}\p{{N}}])" if words else r"\b\B"

    def lines_of(rows: pl.DataFrame) -> pl.Series:
        ids = (is_forgotten(rows[column]) for column in ("id", "patient") if column in rows.columns)
        return rows.select(pl.any_horizontal(*map(pl.lit, ids))).to_series()

    theirs: dict[tuple[Store, str], set[str]] = {}
    for file in (file for file in files if not file[1].endswith(ledger.PROBLEMS)):
        rows = _read(*file)
        own = lines_of(rows)
        theirs[file] = set(rows.filter(ledger.with_neighbours(rows, own)).select(FILE)["file"]) if own.any() else set()
    paths = set().union(*theirs.values())
    # Another dataset's ledgers may be among those of one that has moved. They hold no id of this patient.
    folders = {name.partition("/")[0] for (_, name), found in theirs.items() if found} | {
        *ledger.folder_names(location)
    }

    receipts = read_receipts(dataset.store).values()
    others = {stamp for rows in receipts for stamp in rows.drop_nulls("patient_tag")["stamp"]}
    previews = Store(str(home("set-aside")))
    for name in (name for folder in folders for name in previews.walk(folder) if Path(name).stem not in others):
        previews.erase(name)
    # Those with the most of their lines go last: after a kill, they still say which files were theirs.
    for store, name in sorted(files, key=lambda file: len(theirs.get(file, ()))):
        if name.partition("/")[0] not in folders:
            continue
        rows = _read(store, name)
        if name.endswith(ledger.PROBLEMS):
            its_ledger = theirs.get((store, name.removesuffix(ledger.PROBLEMS) + ".csv"))
            left = _problems_without(rows, its_ledger or paths, named)
        else:
            by_name = ledger.is_nobodys(rows) & (FILE.is_in(list(paths)) | FILE.str.contains(named))
            left = rows.filter(~(FILE.is_in(list(theirs[store, name])) | by_name))
        if not left.equals(rows):
            _replace(store, name, left)
    for store in stores:
        store.remove_abandoned_drafts()


def _folders(location: str, present: set[str]) -> set[str]:
    """The dataset's own, and any that it may have left behind when it moved."""
    own = set(ledger.folder_names(location))

    def is_left_behind(folder: str) -> bool:
        if not (marker := home("ledgers") / folder / ledger.PLACE).exists():  # format 1 kept only the dataset's name
            return not own & present or folder[:-8] in {name[:-8] for name in own}
        place = os.fsdecode(marker.read_bytes())
        return not own & present if place.startswith(S3) else not is_dataset(moved_with_home(place))

    return own | set(filter(is_left_behind, present))


def _problems_without(rows: pl.DataFrame, paths: set[str], named: str) -> pl.DataFrame:
    file, message = pl.col("file").map_elements(from_text, pl.String), pl.col("message")
    rows = rows.filter(~(file.is_in(list(paths)) | file.str.contains(named)).fill_null(False))
    names_them = message.str.contains_any(sorted(paths) or ["\0"]) | message.str.contains(named)
    return rows.with_columns(message=pl.when(names_them).then(pl.lit(REMOVED)).otherwise(message))


def _read(store: Store, name: str) -> pl.DataFrame:
    try:
        return pl.read_csv(store.read(name), infer_schema=False).with_columns("file")  # which it must have
    except pl.exceptions.PolarsError:
        raise InputError(
            f"{store.path(name)} is not as ingest wrote it, so the patient cannot be taken out of it. Delete or move "
            "it, and run this again."
        ) from None


def _replace(store: Store, name: str, rows: pl.DataFrame) -> None:
    """The latest ledger is known by its time of change."""
    before = Path(store.path(name)).stat() if store.is_local else None
    store.write(name, csv_bytes(rows))
    if before:
        os.utime(store.path(name), ns=(before.st_atime_ns, before.st_mtime_ns))
