"""Keyed hashes that stand in for ids and paths."""

import hashlib
import os
import secrets
from collections.abc import Collection
from dataclasses import dataclass, field
from typing import Self

import polars as pl
from filelock import FileLock

from cineloop.dataset.storage import Store, write_file
from cineloop.errors import InputError
from cineloop.home import home
from cineloop.sources.spelling import is_no_id, plain_id

KEY_VARIABLE, KEY_FILE = "CINELOOP_ID_KEY", "id.key"
DIGITS = 19


@dataclass(frozen=True)
class Pseudonyms:
    key: bytes = field(repr=False)

    @classmethod
    def load(cls) -> Self:
        """With the key in CINELOOP_ID_KEY, or else the one in CINELOOP_HOME, which is made at first use."""
        text = os.environ.get(KEY_VARIABLE, "").strip() or _key_in_home()
        return cls(hashlib.sha256(text.encode()).digest())

    def of(self, kind: str, *parts: object) -> str:
        """76 bits after the kind's first letter, which keeps a spreadsheet from reading it as a number."""
        message = "\0".join((kind, *map(str, parts))).encode(errors="surrogateescape")
        return kind[0] + hashlib.blake2s(message, key=self.key).hexdigest()[:DIGITS]

    def of_each(self, kind: str, texts: pl.Series, prefix: str = "") -> pl.Series:
        """`of(kind, prefix + text)` for each text, several times faster."""
        begun = hashlib.blake2s(f"{kind}\0{prefix}".encode(errors="surrogateescape"), key=self.key)

        def finish(text: bytes) -> str:
            (whole := begun.copy()).update(text)
            return whole.hexdigest()

        # A slice at a time, since Python's strings take several times the memory of Polars'.
        slices = (texts.slice(start, 20_000).cast(pl.Binary).to_list() for start in range(0, len(texts) + 1, 20_000))
        digests = pl.concat(pl.Series(list(map(finish, some)), dtype=pl.String) for some in slices)
        return kind[0] + digests.str.head(DIGITS)

    def of_id(self, kind: str, text: str | None, realm: str = "") -> str | None:
        """For a patient or study id, however it is spelled. The same id in another realm is someone else."""
        return self.of(kind, realm, plain_id(text)) if text and not is_no_id(text) else None

    def is_forgotten(self, ids: pl.Series, forgotten: Collection[str]) -> pl.Series:
        """A manifest lists what it has forgotten by hashes of its ids, so that no id of that patient is left."""
        if not forgotten:
            return pl.Series(ids.name, [False] * len(ids), pl.Boolean)
        return self.of_each("forgotten", ids.cast(pl.String).fill_null("")).is_in(list(forgotten)).alias(ids.name)

    @property
    def check(self) -> str:
        return self.of("key")


def _key_in_home() -> str:
    store = Store(str(home()))
    with FileLock(home() / "id.key.lock"):
        if not os.path.lexists(store.path(KEY_FILE)):
            write_file(home() / KEY_FILE, f"{secrets.token_hex(32)}\n".encode(), mode=0o600)
    text = store.read(KEY_FILE).decode(errors="replace").strip()
    if not any(map(str.isalnum, text)):  # a crash may leave it empty, or full of zero bytes
        raise InputError(
            f"{store.path(KEY_FILE)} holds no key, and without one anyone could undo the pseudonyms. Restore it from "
            "a backup. Or delete it to get a new key, which no existing dataset accepts."
        )
    return text
