"""Listing a source that lies on S3."""

from collections.abc import Sequence
from pathlib import Path
from tempfile import TemporaryDirectory

import polars as pl

from cineloop.dataset.storage import Store
from cineloop.errors import InputError, UnreadableFile
from cineloop.sources.listing import SHEET_SUFFIXES, Source, describe
from cineloop.sources.sheet import NO_REQUEST, LabelRequest
from cineloop.sources.walk import FILES


def list_remote_source(
    location: str, labels: str | Path | None, keep: Sequence[str], dataset: str, request: LabelRequest = NO_REQUEST
) -> Source:
    """Only its sheets are fetched. Each worker fetches its own scans."""
    store = Store(location)
    with store.errors():
        found = store.fs.find(location, detail=True)
    prefix = location.partition("://")[2] + "/"
    rows = [
        (name.removeprefix(prefix), about["size"], int(about["LastModified"].timestamp()), None)
        for name, about in found.items()
        if name.startswith(prefix) and not name.endswith("/") and not f"s3://{name}".startswith(f"{dataset}/")
    ]
    if not rows:
        raise InputError(f"There are no files under {location}/.")
    files = pl.DataFrame(rows, FILES, orient="row").sort("file")
    with TemporaryDirectory() as folder:
        root = Path(folder, location.rpartition("/")[2])
        unreadable = {}
        for file in files["file"]:
            if file.lower().endswith(SHEET_SUFFIXES) and (root / file).resolve().is_relative_to(root.resolve()):
                try:
                    store.fetch(file, root / file)
                except UnreadableFile as error:  # an empty one in its place stops only what needs that sheet
                    (root / file).write_bytes(b"")
                    unreadable[str(root / file)] = error
        try:
            return describe(root, files, labels, keep, request)
        except InputError as error:
            raise next((cause for path, cause in unreadable.items() if path in str(error)), error) from None
