"""`cineloop export`."""

import shlex
from os import PathLike
from pathlib import Path
from typing import Annotated, Literal

from cineloop.dataset.export import export_stills
from cineloop.dataset.reader import Dataset
from cineloop.dataset.storage import local_folder
from cineloop.errors import InputError
from cineloop.sources.layouts.tmed2_schemes import SchemeFlags, chosen_scheme
from cineloop.sources.problems import counted
from cineloop.workflows.result import Result


class Exported(Result, frozen=True):
    images: int
    sheet: Path
    dataset: str

    def summary(self) -> str:
        again = shlex.join(["cineloop", "ingest", str(self.sheet.parent), self.dataset])
        return f"Wrote {counted(self.images, 'still')}. Fill in {self.sheet}, then run\n  {again}"


def export(
    dataset: str | PathLike[str],
    out: str | Path,
    /,
    *,
    split: Literal["train", "val", "test"] | None = None,
    **scheme: Annotated[int, SchemeFlags],
) -> Exported:
    """Write a dataset's stills as pictures, with a sheet to label them in. `ingest` reads the folder back.

    Args:
        dataset: A local path or an s3:// URI.
        out: A new or empty folder.
        split: Only this split's stills. Val and test have the unlabelled patients who are held in reserve for them.
        scheme: `dev_size` and `fold`, for TMED-2.
    """
    opened = Dataset.open(dataset)
    images = (opened.stills(chosen_scheme(scheme)).filter(split=split) if split else opened.images)["image"]
    if images.is_empty():
        raise InputError(f"{opened.location} has no still in the split {split}.")
    sheet = export_stills(opened, images, local_folder(out))
    return Exported(images=len(images), sheet=sheet, dataset=opened.location)
