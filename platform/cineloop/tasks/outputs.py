"""The folder that `predict` writes to. It replaces only what an earlier run left there and nobody has edited."""

import hashlib
import re
from dataclasses import dataclass
from pathlib import Path

import polars as pl

from cineloop.dataset.spreadsheet import csv_bytes
from cineloop.dataset.storage import Store
from cineloop.errors import InputError
from cineloop.sources.spelling import as_text

PREDICTIONS, REPORT = "predictions.csv", "report.html"
NAMES = (PREDICTIONS, REPORT, "studies.csv", "patients.csv")
PAGES = "studies"
RECORD = ".cineloop-outputs"  # the digests of what was written


@dataclass(frozen=True)
class Outputs:
    store: Store

    def earlier(self) -> dict[str, str]:
        """Digests of an earlier run's files, by name. It is an error if another file has a name that we may need."""
        store = self.store
        pages = [name for name in store.names(PAGES, ".html") if re.fullmatch(rf"{PAGES}/\d+\.html", name)]
        found = {name: _digest(self.store.read(name)) for name in (*NAMES, *pages) if self.store.has(name)}
        recorded = set(self.store.read(RECORD).split()) if self.store.has(RECORD) else set()
        recorded.add(_digest(b"").encode())  # what `erase` leaves where it may not delete
        if foreign := [name for name, digest in found.items() if digest.encode() not in recorded]:
            raise InputError(
                f"{store.path(foreign[0])} is not as `cineloop predict` left it, and would be lost. Move it, or give "
                "another --out."
            )
        return found

    def replace_with(self, folder: Path) -> None:
        """The record lists old and new meanwhile, so that what a kill leaves can still be replaced."""
        earlier = self.earlier()
        new = {path.relative_to(folder).as_posix(): path for path in folder.rglob("*") if path.is_file()}
        digests = [_digest(path.read_bytes()) for path in new.values()]
        self.store.write(RECORD, "\n".join([*earlier.values(), *digests]).encode())
        for name, path in new.items():
            self.store.write(name, path.read_bytes())
        for name in earlier.keys() - new.keys():
            self.store.erase(name)
        self.store.write(RECORD, "\n".join(digests).encode())


def answers_csv(table: pl.DataFrame) -> bytes:
    """Numbers have six decimals, or six digits in a column that has only small ones."""
    small = [each.name for each in table if each.dtype.is_float() and (each.abs().fill_nan(None) < 1e-3).all()]
    text = pl.col(pl.String).replace("", None).map_elements(as_text, pl.String)
    digits = (pl.col(name).map_elements("{:.6g}".format, pl.String) for name in small if table[name].ne(0).any())
    return csv_bytes(table.with_columns(text, *digits), float_precision=6)


def _digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()
