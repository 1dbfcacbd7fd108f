"""`cineloop package`."""

import shlex
import shutil
from pathlib import Path
from tempfile import TemporaryDirectory

from cineloop.dataset.storage import filling, local_folder
from cineloop.report.markdown import as_text
from cineloop.tasks.loading import ModelLike, is_registered, pinned
from cineloop.tasks.model import CARD, read_model
from cineloop.tracking.registry import download
from cineloop.workflows.result import Result


class Packaged(Result, frozen=True):
    model: str
    folder: Path

    def summary(self) -> str:
        return f"Packaged {self.model}. To use it: cineloop predict {shlex.quote(str(self.folder))} INPUT --out FOLDER"


def package(model: ModelLike, folder: str | Path, /) -> Packaged:
    """Write a model as one folder, with its card and cineloop's own code. `predict` runs it with no tracking store.

    Args:
        model: models:/NAME/VERSION, models:/NAME@ALIAS or a packaged folder.
        folder: A new or empty folder.
    """
    folder = local_folder(folder)
    with TemporaryDirectory() as scratch:
        model = pinned(str(model))
        source = download(model, Path(scratch)) if is_registered(model) else Path(model)
        read_model(source)
        with filling(folder) as draft:
            for path in filter(Path.is_file, source.iterdir()):
                shutil.copyfile(path, draft / path.name)
            if is_registered(model):
                with (draft / CARD).open("a", encoding="utf-8") as card:
                    card.write(f"\nPackaged from {as_text(model)}.\n")
    return Packaged(model=model, folder=folder)
