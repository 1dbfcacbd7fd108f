"""Checkpoints of one training stage, in a local folder or on S3."""

from dataclasses import dataclass

from safetensors import SafetensorError

from cineloop.console import say
from cineloop.dataset.storage import Store
from cineloop.training.state import Checkpoint

SUFFIX = ".safetensors"
KEPT = 2  # so that one is left if the newest is damaged


@dataclass(frozen=True)
class Checkpoints:
    store: Store
    folder: str

    def save(self, checkpoint: Checkpoint) -> None:
        name = f"{self.folder}/{checkpoint.step:09}{SUFFIX}"
        with self.store.writing(name) as file:
            file.write(checkpoint.content)
        up_to_this = [other for other in self.store.names(self.folder, SUFFIX) if other <= name]
        with self.store.errors():
            for old in up_to_this[:-KEPT]:
                self.store.fs.rm_file(self.store.path(old))

    def latest(self) -> Checkpoint | None:
        for name in reversed(self.store.names(self.folder, SUFFIX)):
            with self.store.reading(name) as file:
                checkpoint = Checkpoint(int(name.rpartition("/")[2].removesuffix(SUFFIX)), file.read())
            try:
                checkpoint.notes()
            except (SafetensorError, KeyError, ValueError):
                say(f"{self.store.path(name)} is damaged, so the checkpoint before it is used.")
            else:
                return checkpoint
        return None
