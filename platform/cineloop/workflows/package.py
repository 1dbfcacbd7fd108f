"""`cineloop package`."""

import shlex
import shutil
from pathlib import Path
from tempfile import TemporaryDirectory

from cineloop.dataset.storage import local_folder
from cineloop.errors import InputError
from cineloop.inference.model import CARD, DESCRIPTION, read_model
from cineloop.report.markdown import as_text
from cineloop.tasks.loading import is_registered, pinned
from cineloop.workflows.result import Result


class Packaged(Result, frozen=True):
    model: str
    folder: Path

    def summary(self) -> str:
        return f"Packaged {self.model}. To use it: cineloop predict {shlex.quote(str(self.folder))} INPUT --out FOLDER"


def package(model: str | Path, folder: str | Path, /) -> Packaged:
    """Write a model as one folder, with its card and cineloop's own code. `predict` runs it with no tracking store.

    Args:
        model: models:/NAME/VERSION, models:/NAME@ALIAS or a packaged folder.
        folder: A new or empty folder.
    """
    folder = local_folder(folder)
    if folder.exists() and any(folder.iterdir()):
        raise InputError(f"{folder} is not empty. Give a new folder.")
    model = pinned(str(model))
    with TemporaryDirectory() as scratch:
        source = Path(model)
        if is_registered(model):
            from cineloop.tracking.registry import download

            source = download(model, Path(scratch))
        read_model(source)
        folder.mkdir(parents=True, exist_ok=True)
        # The description last, so that a folder that a kill left unfinished is not taken for a model.
        for path in sorted(filter(Path.is_file, source.iterdir()), key=lambda path: path.name == DESCRIPTION):
            shutil.copyfile(path, folder / path.name)
    if is_registered(model):
        with (folder / CARD).open("a", encoding="utf-8") as card:
            card.write(f"\nPackaged from {as_text(model)}.\n")
    return Packaged(model=model, folder=folder)
