"""Which files still need decoding, and in what chunks."""

import os

import polars as pl

from cineloop.dataset.decode import Decoder
from cineloop.dataset.reader import read_table
from cineloop.dataset.storage import S3, Store
from cineloop.schemas.tables import Receipts
from cineloop.sources.listing import UNUSED_MASK, Source
from cineloop.sources.stills import Preprocessing

# Work is weighed in bytes. A chunk is a few seconds of it, which is the most that a kill can lose.
CHUNK_WEIGHT = 32 * 2**20
# A small job is cut finer, so that every core has a share and they end together.
SMALL_JOB_CHUNKS, LIGHTEST_CHUNK = 64, 4 * 2**20
LIGHTEST_FILE, HEAVIEST_FIRST_FRAME = 16 * 2**10, 256 * 2**10
FIRST_FRAME_FACTOR, WHOLE_CINE_FACTOR = 3, 8


def list_jobs(source: Source, decoder: Decoder) -> pl.DataFrame:
    """One row a scan: `file`, `size`, `mask`, `named` by the sheet, and `origin`, `stamp` and `mask_stamp`."""
    root = decoder.root if decoder.root.startswith(S3) else os.path.realpath(decoder.root)
    settings, keyed = f"{Preprocessing().version} {decoder.mirror}", decoder.pseudonyms.of_each

    def stamped(files: pl.DataFrame) -> pl.DataFrame:
        files = files.with_columns(origin=keyed("origin", files["file"], prefix=f"{root}/"))
        states = files.select(pl.concat_str("origin", "size", "modified", separator=" ") + f"\0{settings}")
        return files.with_columns(stamp=keyed("stamp", states.to_series()))

    masks = stamped(source.entries.filter(pl.col("file").is_in(source.scans["mask"].drop_nulls().implode())))
    masks = masks.select(mask="file", mask_stamp="stamp")
    jobs = stamped(source.scans).join(masks, on="mask", how="left", maintain_order="left")
    named = pl.col("file").is_in(source.links["file"].implode())
    return jobs.select("file", "size", "mask", "origin", "stamp", "mask_stamp", named=named)


def with_receipts(jobs: pl.DataFrame, store: Store) -> pl.DataFrame:
    """The jobs with the columns of the best receipt for each, `received` if there is one, and `mask_tried`."""
    tables = [read_table(store, name) for name in store.names("receipts", ".parquet")]
    receipts = pl.concat([Receipts.create_empty(), *tables], rechunk=False).drop("origin").with_columns(received=True)
    receipts = receipts.rename({"mask_stamp": "stored_mask"})
    # A mask that the sheet has ceased to name must not turn into an image.
    was_mask = pl.col("stamp").is_in(receipts.drop_nulls("mask_part")["stored_mask"].implode()) & ~pl.col("named")
    if receipts["stamp"].is_duplicated().any():
        receipts = (
            receipts.join(jobs.select("stamp", "mask_stamp"), on="stamp", maintain_order="left")
            .sort(
                pl.col("stored_mask").eq_missing(pl.col("mask_stamp")),
                pl.col("video_part").is_not_null(),
                maintain_order=True,
            )
            .unique("stamp", keep="last")
            .drop("mask_stamp")
        )
    jobs = jobs.join(receipts, on="stamp", how="left", maintain_order="left")
    its_mask = pl.col("stored_mask") == pl.col("mask_stamp")
    masks = (pl.when(its_mask).then(column) for column in receipts.columns if column.startswith("mask_"))
    return jobs.with_columns(
        *masks,
        pl.col("received").fill_null(False) | was_mask,
        reason=pl.when(was_mask).then(pl.lit(UNUSED_MASK)).otherwise("reason"),
        mask_tried=its_mask.fill_null(False),
    ).drop("stored_mask")


def unfinished(jobs: pl.DataFrame) -> pl.DataFrame:
    """Of `with_receipts` and a column `whole`: files never decoded, and those that now need a mask or every frame."""
    lacks_mask = pl.col("mask").is_not_null() & ~pl.col("mask_tried")
    lacks_frames = pl.col("whole") & (pl.col("frames") > 1) & pl.col("video_part").is_null()
    return jobs.filter(~pl.col("received") | (pl.col("reason").is_null() & (lacks_mask | lacks_frames)))


def in_chunks(jobs: pl.DataFrame) -> list[pl.DataFrame]:
    """In order of name, so that a patient's stills lie together."""
    first_frame = (pl.col("size") * FIRST_FRAME_FACTOR).clip(LIGHTEST_FILE, HEAVIEST_FIRST_FRAME)
    is_large = pl.col("size") > HEAVIEST_FIRST_FRAME
    weight = pl.when(pl.col("whole") & is_large).then(pl.col("size") * WHOLE_CINE_FACTOR).otherwise(first_frame)
    each = (weight.sum() // SMALL_JOB_CHUNKS).clip(LIGHTEST_CHUNK).clip(upper_bound=CHUNK_WEIGHT)
    jobs = jobs.select("file", "mask", "whole", "origin", "stamp", "mask_stamp", chunk=weight.cum_sum() // each)
    return jobs.partition_by("chunk", include_key=False)
