"""Which files still need decoding, and in what chunks."""

import os
from collections.abc import Collection

import polars as pl

from cineloop.dataset.decode import Decoder
from cineloop.dataset.storage import S3
from cineloop.sources.listing import UNUSED_MASK, Source
from cineloop.sources.skipped import Reason
from cineloop.sources.stills import Preprocessing

# Work is weighed in bytes. A chunk is a few seconds of it, which is the most that a kill can lose.
CHUNK_WEIGHT = 32 * 2**20
# A small job is cut finer, so that every core has a share and they end together.
SMALL_JOB_CHUNKS, LIGHTEST_CHUNK = 64, 4 * 2**20
LIGHTEST_FILE, HEAVIEST_CLIP = 16 * 2**10, 2**20
LARGE_FILE, CLIP_FACTOR, WHOLE_CINE_FACTOR = 256 * 2**10, 3, 8


def list_jobs(source: Source, decoder: Decoder) -> pl.DataFrame:
    """One row a scan: `file`, `size`, `mask`, `named` by the sheet, and `origin`, `stamp` and `mask_stamp`."""
    root = decoder.root if decoder.root.startswith(S3) else os.path.realpath(decoder.root)
    # A stamp must never change: it also finds the receipts of earlier preprocessing.
    settings, keyed = f"1 {decoder.mirror}", decoder.pseudonyms.of_each

    def stamped(files: pl.DataFrame) -> pl.DataFrame:
        files = files.with_columns(origin=keyed("origin", files["file"], prefix=f"{root}/"))
        states = files.select(pl.concat_str("origin", "size", "modified", separator=" ") + f"\0{settings}")
        return files.with_columns(stamp=keyed("stamp", states.to_series()))

    masks = stamped(source.entries.filter(pl.col("file").is_in(source.scans["mask"].drop_nulls().implode())))
    masks = masks.select(mask="file", mask_stamp="stamp")
    jobs = stamped(source.scans).join(masks, on="mask", how="left", maintain_order="left")
    named = pl.col("file").is_in(source.links["file"].implode())
    return jobs.select("file", "size", "mask", "origin", "stamp", "mask_stamp", named=named)


def with_receipts(jobs: pl.DataFrame, receipts: pl.DataFrame, broken: Collection[str]) -> pl.DataFrame:
    """The jobs with the columns of the best receipt for each, as far as its parts are not `broken`.

    `received` says that there is one, `mask_tried` that it is for this mask, and `outdated_id` is what earlier
    preprocessing made of the same file.
    """
    # A mask that the sheet has ceased to name must not turn into an image.
    was_mask = pl.col("stamp").is_in(receipts.drop_nulls("mask_part")["mask_stamp"].implode()) & ~pl.col("named")
    is_current = pl.col("preprocessing").eq_missing(Preprocessing().version)
    outdated = (
        receipts.filter(~is_current).select("image", "stamp", "origin", "patient_tag", "study_tag").drop_nulls("image")
    )
    receipts = receipts.filter(is_current).drop("origin").rename({"mask_stamp": "stored_mask"})
    receipts = receipts.with_columns(
        pl.when(~is_in(broken, "still_part", "clip_part")).then("still_part"),
        pl.when(~is_in(broken, "video_part")).then(pl.col("video_part", "video_hash")),
        pl.when(~is_in(broken, "mask_part")).then("stored_mask"),
        received=True,
    )
    its_mask = (pl.col("stored_mask") == pl.col("mask_stamp")).fill_null(False)
    if receipts["stamp"].is_duplicated().any():
        receipts = (
            receipts.join(jobs.select("stamp", "mask_stamp"), on="stamp", maintain_order="left")
            .sort(pl.col("still_part").is_not_null(), its_mask, pl.col("video_part").is_not_null(), maintain_order=True)
            .unique("stamp", keep="last")
            .drop("mask_stamp")
        )
    jobs = jobs.join(receipts, on="stamp", how="left", maintain_order="left")
    return jobs.with_columns(
        *(pl.when(its_mask).then(column) for column in receipts.columns if column.startswith("mask_")),
        pl.col("received").fill_null(False) | was_mask,
        reason=pl.when(was_mask).then(pl.lit(UNUSED_MASK)).otherwise("reason"),
        mask_tried=its_mask,
        outdated_id=_outdated_ids(jobs, outdated),
    ).drop("stored_mask")


def _outdated_ids(jobs: pl.DataFrame, outdated: pl.DataFrame) -> pl.Expr:
    """A file that was copied back has a new stamp. Its path then tells, if its tags agree or it is not one scan."""
    outdated = outdated.with_columns(pl.col("patient_tag").fill_null(""))
    refused = jobs.select(
        pl.when(is_in([Reason.SEVERAL_PANES.value, Reason.NO_SCAN.value], "reason")).then("origin"),
        pl.col("patient_tag").fill_null(""),
    )
    ways = ((jobs, ["stamp"]), (jobs, ["origin", "patient_tag", "study_tag"]), (refused, ["origin", "patient_tag"]))
    found = (files.select(on).join(outdated.unique(on), on=on, how="left", maintain_order="left") for files, on in ways)
    return pl.coalesce(table["image"] for table in found)


def is_in(values: Collection[str] | pl.Series, *columns: str) -> pl.Expr:
    """Whether any of these columns holds one of the values."""
    values = values if isinstance(values, pl.Series) else pl.Series(list(values), dtype=pl.String)
    return pl.any_horizontal(pl.col(columns).is_in(values.implode())).fill_null(False)


def unfinished(jobs: pl.DataFrame) -> pl.DataFrame:
    """Of `with_receipts` with `keep` and `whole`: files never decoded, and those that now lack pixels or a mask."""
    lacks_mask = pl.col("mask").is_not_null() & ~pl.col("mask_tried")
    lacks_frames = pl.col("whole") & (pl.col("frames") > 1) & pl.col("video_part").is_null()
    lacks = pl.col("still_part").is_null() | lacks_mask | lacks_frames
    return jobs.filter(~pl.col("received") | (pl.col("reason").is_null() & pl.col("keep") & lacks))


def in_chunks(jobs: pl.DataFrame) -> list[pl.DataFrame]:
    """In order of name, so that a patient's stills lie together."""
    clip = (pl.col("size") * CLIP_FACTOR).clip(LIGHTEST_FILE, HEAVIEST_CLIP)
    is_large = pl.col("size") > LARGE_FILE
    weight = pl.when(pl.col("whole") & is_large).then(pl.col("size") * WHOLE_CINE_FACTOR).otherwise(clip)
    each = (weight.sum() // SMALL_JOB_CHUNKS).clip(LIGHTEST_CHUNK).clip(upper_bound=CHUNK_WEIGHT)
    columns = ("file", "mask", "keep", "whole", "origin", "stamp", "mask_stamp")
    return jobs.select(*columns, chunk=weight.cum_sum() // each).partition_by("chunk", include_key=False)
