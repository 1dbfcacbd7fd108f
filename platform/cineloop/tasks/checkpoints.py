"""Checkpoints of one training stage, in a local folder or on S3."""

import re
from dataclasses import dataclass, replace
from typing import Self

from safetensors import SafetensorError

from cineloop.console import say
from cineloop.dataset.storage import Store
from cineloop.training.state import Checkpoint

SUFFIX = ".safetensors"
KEPT = 2  # so that one is left if the newest is damaged


@dataclass(frozen=True)
class Checkpoints:
    """Files named by their step. Ray Train keeps its own in subfolders, so a run can go on with or without Ray."""

    store: Store
    folder: str

    @property
    def location(self) -> str:
        return self.store.path(self.folder)

    def under(self, folder: str) -> Self:
        return replace(self, folder=f"{self.folder}/{folder}")

    def save(self, checkpoint: Checkpoint) -> None:
        self.store.write(f"{self.folder}/{checkpoint.step:09}{SUFFIX}", checkpoint.content)
        for name in [name for step, name in self._stored() if step <= checkpoint.step][:-KEPT]:
            if not self.store.remove(name):  # a key may be allowed to write and not to delete
                return

    def latest(self) -> Checkpoint | None:
        for step, name in reversed(self._stored()):
            try:
                checkpoint = Checkpoint(step, self.store.read(name))
                checkpoint.notes()
            except (SafetensorError, KeyError, ValueError):
                say(f"{self.store.path(name)} is damaged, so the checkpoint before it is used.")
            else:
                return checkpoint
        return None

    def _stored(self) -> list[tuple[int, str]]:
        pattern = rf"{re.escape(self.folder)}/(?:[^/]+/checkpoint_[^/]+/)?(\d+){SUFFIX}"
        found = (re.fullmatch(pattern, name) for name in self.store.walk(self.folder))
        return sorted((int(match[1]), match[0]) for match in found if match)
