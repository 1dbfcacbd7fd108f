"""Scoring another tool's masks, which lie on the source's own pictures."""

from collections.abc import Iterator, Sequence
from functools import lru_cache
from pathlib import Path

import numpy as np
import polars as pl

from cineloop.dataset.decode import digest
from cineloop.errors import InputError
from cineloop.labels import Split
from cineloop.sources import formats
from cineloop.sources.problems import rows_in_words
from cineloop.sources.scan import Skipped, open_scan
from cineloop.sources.skipped import decoding
from cineloop.sources.stills import to_still
from cineloop.tasks.chambers.evaluate import evaluate_masks
from cineloop.tasks.chambers.frames import annotated_frames
from cineloop.tasks.evaluation import Evaluation
from cineloop.tasks.outside import MASK, UNCHECKED, Outside
from cineloop.tasks.selection import Selection


def evaluate_outside(outside: Outside, selection: Selection, splits: Sequence[Split], source: Path) -> Evaluation:
    """A mask is cropped and turned as its file in `source` was. With no such file, it must fit the stored frame."""
    if "file" not in outside.table.columns:
        raise InputError(f"{outside.path} has no file column to say whose masks they are. Add one.")
    frames, given = annotated_frames(selection, splits), outside.by_image.drop_nulls(["file", MASK])
    if len(torn := given.filter(pl.col(MASK).n_unique().over("image") > 1)):
        where = rows_in_words(torn.filter(image=torn["image"][0])["row"])
        raise InputError(f"{outside.path}, {where}: one file has several masks. Give it one.")
    files = given.select("image", "file", MASK).rows_by_key("image", unique=True)
    if (missing := len(frames.join(given, on="image", how="anti"))) == len(frames):
        raise InputError(f"{outside.path} has no mask for anything in {selection.place(splits)}. Check --split.")

    @lru_cache(1)
    def read(file: str, mask: str, pixel_hash: str) -> list[np.ndarray]:
        try:
            return _masks(outside.path.parent / mask, source / file, pixel_hash)
        except Skipped as skipped:
            raise InputError(f"{outside.path}, {mask}: {skipped.detail}") from None

    def segment(rows: pl.DataFrame, pixels: Sequence[np.ndarray]) -> Iterator[np.ndarray]:
        for row, frame in zip(rows.iter_rows(named=True), pixels, strict=True):
            image, number, count = row["image"], row["frame"], row["frames"]
            masks = read(*files[image], row["pixel_hash"]) if image in files else [np.zeros_like(frame)] * count
            if (len(masks), masks[0].shape) != (count, frame.shape):
                raise InputError(
                    f"{files[image][1]} does not fit its scan as that is stored, cropped. Give the folder that was "
                    "ingested with --source, and a mask of each file's own size and number of frames."
                )
            yield masks[number] // 255 if masks[number].max() == 255 else masks[number]

    evaluation = evaluate_masks(selection.dataset, frames, segment)
    evaluation.notes.append(UNCHECKED)
    if missing:
        evaluation.notes.append(f"It has no mask for {missing:,} frames, which counts against it.")
    return evaluation


def _masks(mask: Path, file: Path, pixel_hash: str) -> list[np.ndarray]:
    if file.is_file():
        scan = open_scan(file)
        was_mirrored = digest(to_still(scan.mirrored().first_frame).tobytes()) == pixel_hash
        return list((scan.mirrored() if was_mirrored else scan).masks(mask))
    with mask.open("rb") as opened, decoding():
        return list(formats.read_labels(mask, formats.format_of(opened.read(2**15))))
