"""Every file under a folder."""

import os
import stat
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from pathlib import Path

import polars as pl

FILES = {"file": pl.String, "size": pl.Int64, "modified": pl.Int64, "reason": pl.String}


def walk(root: Path, leave_out: Collection[Path] = ()) -> tuple[pl.DataFrame, dict[str, str]]:
    """A table of FILES in order of name, and the real names of those whose names are not Unicode.

    `reason` is set for what cannot be read as a file. Links are followed, to each folder once.
    """
    tables, real_names = [pl.DataFrame(schema=FILES)], {}
    seen, waiting = {path.resolve() for path in leave_out} - {root.resolve()}, [""]
    rows: list[tuple[str, int, int, str | None]] = []

    def add(name: str, size: int = 0, modified: int = 0, reason: str | None = None) -> None:
        if not name.isascii() and (shown := os.fsencode(name).decode(errors="backslashreplace")) != name:
            real_names[shown], name = name, shown
        rows.append((name, size, modified, reason))
        if len(rows) == 20_000:  # as a table they take a fraction of the memory
            tables.append(pl.DataFrame(rows, FILES, orient="row"))
            rows.clear()

    while waiting:
        folder = waiting.pop()
        if (real := (root / folder).resolve()) in seen:
            continue
        seen.add(real)
        try:
            with _opened(real) as entries:
                for entry in entries:
                    try:
                        status = entry.stat()
                    except OSError:
                        add(folder + entry.name, reason="unreadable")
                        continue
                    if stat.S_ISDIR(status.st_mode):
                        # Links go last, so that a folder is listed under its own name.
                        waiting.insert(0 if entry.is_symlink() else len(waiting), f"{folder}{entry.name}/")
                    else:
                        reason = None if stat.S_ISREG(status.st_mode) else "not an image"
                        add(folder + entry.name, status.st_size, status.st_mtime_ns, reason)
        except OSError:
            add(folder or ".", reason="unreadable")
    return pl.concat([*tables, pl.DataFrame(rows, FILES, orient="row")]).sort("file"), real_names


@contextmanager
def _opened(folder: Path) -> Iterator[Iterator[os.DirEntry[str]]]:
    """By descriptor, so that looking at a file does not look up every folder above it again."""
    descriptor = os.open(folder, os.O_RDONLY | os.O_DIRECTORY)
    try:
        with os.scandir(descriptor) as entries:
            yield entries
    finally:
        os.close(descriptor)
