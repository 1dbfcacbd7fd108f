"""A dataset's frames, with masks and without, on a worker's device."""

from collections.abc import Iterator, Sequence

import numpy as np
import polars as pl

from cineloop.batches.pool import Pool
from cineloop.batches.worker import Worker
from cineloop.dataset.reader import Dataset
from cineloop.errors import InputError
from cineloop.labels import Split
from cineloop.networks.own import OwnShape
from cineloop.tasks.chambers.masked_frames import MaskedFrames, squared
from cineloop.tasks.chambers.unet import UNetShape
from cineloop.tasks.selection import Selection

POOL_BYTES = 2**30  # on a worker at a time


def annotated_frames(selection: Selection, splits: Sequence[Split]) -> pl.DataFrame:
    """Rows of `Dataset.masks`. It is an error if there are none."""
    masks = selection.masks(*splits)
    if masks.is_empty():
        raise InputError(
            f"{selection.dataset.location} has no mask in its {' or '.join(splits)} split. Ingest it again with a "
            "sheet that has a `mask` column, for more patients or with a `split` column that puts some there. "
            "`cineloop inspect` shows what it has."
        )
    return masks


def other_frames(selection: Selection, annotated: pl.DataFrame) -> pl.DataFrame:
    """The training split's frames that are not in `annotated`, but for views that it does not have.

    The columns are `image`, `frame`, `height`, `width` and `stored`: whether the pixels are kept in a "video", beside
    a "mask" that is being withheld, or only as a "still".
    """
    videos = selection.videos(Split.TRAIN).select("image", frame=pl.int_ranges("frames"), stored=pl.lit("video"))
    masked = selection.masks(Split.TRAIN).select("image", "frame", stored=pl.lit("mask"))
    stills = selection.stills(Split.TRAIN)
    plain = stills.join(masked, on="image", how="anti").select("image", frame=0, stored=pl.lit("still"))
    like_ours = pl.col("view").is_null() | pl.col("view").is_in(annotated["view"].unique().implode())
    frames = pl.concat([videos.explode("frame"), masked, plain], how="vertical_relaxed")
    return (
        frames.unique(["image", "frame"], keep="first", maintain_order=True)
        .join(annotated.select("image", "frame"), on=["image", "frame"], how="anti", maintain_order="left")
        .join(stills.filter(like_ours), on="image", how="semi", maintain_order="left")
        .join(selection.dataset.images.select("image", "height", "width"), on="image", maintain_order="left")
    )


def load_masked_frames(
    dataset: Dataset, masks: pl.DataFrame, shape: UNetShape | OwnShape, worker: Worker
) -> MaskedFrames:
    pairs = dataset.annotated(masks)
    return MaskedFrames.of(pairs, len(dataset.mask_classes), shape.input_size, shape.output_size, worker.device)


def load_other_frames(dataset: Dataset, frames: pl.DataFrame, most: int, side: int, worker: Worker) -> Pool:
    """This worker's share of at most `most` of the rows of `other_frames`, evenly spaced."""
    frames = frames.gather_every(-(-len(frames) // most))
    mine = frames[worker.shard(len(frames))] if len(frames) >= worker.count else frames

    def read(rows: slice) -> np.ndarray:
        return np.stack([squared(frame, side) for frame in _pixels(dataset, mine[rows])])

    return Pool(read, len(mine), POOL_BYTES // side**2, worker.device)


def _pixels(dataset: Dataset, frames: pl.DataFrame) -> Iterator[np.ndarray]:
    for video in frames.filter(stored="video").partition_by("image"):
        for chunk in dataset.frames(video["image"][0], video["frame"].to_list()):
            yield from chunk
    yield from (frame for frame, _ in dataset.annotated(frames.filter(stored="mask")))
    stills = frames.filter(stored="still")
    for still, shape in zip(dataset.pixels(stills["image"]), stills.select("height", "width").rows(), strict=True):
        height, width = (max(1, round(side * len(still) / max(shape))) for side in shape)
        yield still[:height, :width]  # without the padding that made it square
