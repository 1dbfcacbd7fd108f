"""MLflow stores absolute paths and has no call that changes them. So a moved home's store is mended with SQL."""

import logging
import os
import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

from cineloop.dataset.storage import DRAFT, sync, write_file
from cineloop.home import ARTIFACTS, FORMER_PLACES, STORE, former_homes, home, homes_in_store, local_path

PATH_COLUMNS = [
    ("experiments", "artifact_location"),
    ("runs", "artifact_uri"),
    ("model_versions", "source"),
    ("model_versions", "storage_location"),
    ("logged_models", "artifact_location"),
]

log = logging.getLogger(__name__)


def follow_home() -> None:
    """Point the embedded store at this home's files, in one transaction. A former place is at most read."""
    if not (stale := [place for place in homes_in_store() if place != home()]):
        return
    log.debug("The home has moved from %s", stale)
    write_file(home() / FORMER_PLACES, "".join(f"{place.as_uri()}\n" for place in former_homes()).encode())
    new = home(ARTIFACTS).as_uri()
    with closing(sqlite3.connect(home() / STORE, timeout=60)) as store, store:
        for old in ((place / ARTIFACTS).as_uri() for place in stale):
            for (uri,) in store.execute("SELECT artifact_uri FROM runs WHERE instr(artifact_uri, ?) = 1", [f"{old}/"]):
                _fetch_stray(local_path(uri), local_path(new + uri.removeprefix(old)))
            for table, column in PATH_COLUMNS:
                store.execute(
                    f"UPDATE {table} SET {column} = :new || substr({column}, length(:old) + 1) "
                    f"WHERE instr({column} || '/', :old || '/') = 1",
                    {"old": old, "new": new},
                )


def _fetch_stray(old: Path | None, new: Path | None) -> None:
    """cineloop 0.1 went on writing to the old place after a move."""
    if old and new and not new.exists() and os.access(old, os.R_OK):
        shutil.copytree(old, draft := new.with_suffix(DRAFT), dirs_exist_ok=True)
        sync(draft)
        draft.rename(new)
