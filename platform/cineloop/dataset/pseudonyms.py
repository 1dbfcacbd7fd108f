"""Keyed hashes that stand in for ids and paths."""

import hashlib
import os
import secrets
from dataclasses import dataclass, field
from typing import Self

from filelock import FileLock

from cineloop.home import home
from cineloop.sources.spelling import is_no_id, plain_id

KEY_VARIABLE = "CINELOOP_ID_KEY"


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
        return kind[0] + hashlib.blake2s(message, key=self.key).hexdigest()[:19]

    def of_id(self, kind: str, text: str | None, realm: str = "") -> str | None:
        """For a patient or study id, however it is spelled. The same id in another realm is someone else."""
        return self.of(kind, realm, plain_id(text)) if text and not is_no_id(text) else None

    @property
    def check(self) -> str:
        return self.of("key")


def _key_in_home() -> str:
    path = home() / "id.key"
    with FileLock(home() / "id.key.lock"):
        if not path.exists():
            draft = path.with_suffix(".draft")
            draft.touch(mode=0o600)
            draft.write_text(secrets.token_hex(32) + "\n")
            draft.rename(path)
        return path.read_text().strip()
