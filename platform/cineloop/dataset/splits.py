"""Splits by patient: the sheet's, or else seeded and stratified. A patient keeps theirs as data is added."""

import hashlib
from collections import Counter, defaultdict
from collections.abc import Mapping

import polars as pl

from cineloop.errors import InputError
from cineloop.labels import Split
from cineloop.sources.problems import Problem

LABELLED = pl.any_horizontal(pl.col("view", "diagnosis", "grade", "mask_part").is_not_null())
TRAIN = pl.lit(Split.TRAIN.value)


def signature(unit: str) -> pl.Expr:
    """A number from a patient's or a study's pixels, to order them by without the pseudonym key."""
    return pl.col("pixel_hash").str.head(10).str.to_integer(base=16).sum().over(unit) % 2**40


def assign_splits(images: pl.DataFrame, shares: Mapping[str, float], seed: int) -> tuple[pl.DataFrame, list[Problem]]:
    """Fill `split` from `given_split`, then from the patient's earlier split, then by drawing to those shares."""
    rarest_view = pl.col("view").sort_by(pl.col("view").is_null(), "view_count", "view").first()
    patients = (
        images.select("patient", "image", "split", "given_split", "view", "diagnosis", "grade", "mask_part")
        .with_columns(
            images.select(signature=signature("patient"), known=pl.col("given_patient").is_not_null()),
            view_count=pl.len().over("view"),
        )
        .group_by("patient")
        .agg(
            pl.first("signature", "image"),
            given=pl.col("given_split").drop_nulls().unique().sort(),
            earlier=pl.col("split").drop_nulls().unique(),
            drawable=LABELLED.any() & pl.col("known").any(),
            stratum=pl.concat_str(
                pl.max("diagnosis"),
                pl.max("grade"),
                pl.col("mask_part").is_not_null().any(),
                rarest_view,
                ignore_nulls=True,
            ),
        )
    )
    if len(torn := patients.filter(pl.col("given").list.len() > 1)):
        raise InputError(
            f"{len(torn):,} patient(s) would be in two splits: the patient of image {torn['image'][0]} (see the "
            f"ledger) is given both {' and '.join(torn['given'][0])}, by this source and an earlier one or by two "
            "sheets. Give each patient one split."
        )
    # Two patients who turn out to be one, and lay in different splits, may have been trained on.
    earlier = pl.when(pl.col("earlier").list.len() > 1).then(TRAIN).otherwise(pl.col("earlier").list.first())
    patients = patients.with_columns(split=pl.coalesce(pl.col("given").list.first(), earlier))
    moved = len(patients.filter(pl.col("earlier").list.set_difference(pl.concat_list("split")).list.len() > 0))
    patients = _follow_twins(patients, images).with_columns(
        split=pl.coalesce("split", pl.when(~pl.col("drawable")).then(TRAIN))
    )
    splits = dict(patients.select("patient", "split").iter_rows()) | _draw(patients.filter("drawable"), shares, seed)
    message = f"{moved:,} patient(s) moved to another split. Do not score earlier models on this version."
    notes = [Problem(kind="note", message=message)] if moved else []
    return images.with_columns(split=pl.col("patient").replace_strict(splits, return_dtype=pl.String)), notes


def _follow_twins(patients: pl.DataFrame, images: pl.DataFrame) -> pl.DataFrame:
    """A new patient who shares pixels with another takes that one's split, or both are train: no draw makes a leak."""
    twins = (
        images.select("patient", "pixel_hash")
        .filter(pl.col("pixel_hash").is_duplicated())
        .filter(pl.col("patient").n_unique().over("pixel_hash") > 1)
        .join(patients.select("patient", "split"), on="patient")
        .with_columns(pl.max("split").over("pixel_hash"))
        .group_by("patient")
        .agg(twin=pl.max("split").fill_null(TRAIN))
    )
    return patients.join(twins, on="patient", how="left").with_columns(split=pl.coalesce("split", "twin"))


def _draw(patients: pl.DataFrame, shares: Mapping[str, float], seed: int) -> dict[str, str]:
    """In a seeded order, each patient goes to the split that their stratum, and then the whole, is shortest of."""
    strata: dict[str, Counter[str]] = defaultdict(Counter)
    for stratum, split in patients.drop_nulls("split").select("stratum", "split").iter_rows():
        strata[stratum][split] += 1
    whole = sum(strata.values(), Counter[str]())

    def shortfall(counts: Counter[str], split: str) -> float:
        return shares[split] * (counts.total() + 1) - counts[split]

    drawn = {}
    waiting = patients.filter(pl.col("split").is_null()).select("patient", "stratum", "signature").rows()
    waiting.sort(key=lambda row: hashlib.sha256(f"{seed} {row[2]}".encode()).digest())
    for patient, stratum, _ in waiting:
        counts = strata[stratum]
        open_splits = (split for split, share in shares.items() if share)
        drawn[patient] = split = max(open_splits, key=lambda s: shortfall(counts, s) + shortfall(whole, s) / 4)
        counts[split] += 1
        whole[split] += 1
    # With few patients in each stratum, every one is shortest of train. The fullest strata then give one up.
    for split in (split for split, share in shares.items() if not whole[split] and share * whole.total() > 0.5):
        spare = [(patient, stratum) for patient, stratum, _ in waiting if drawn[patient] == Split.TRAIN]
        if spare and whole[Split.TRAIN] > 1:
            patient, stratum = max(spare, key=lambda pair: strata[pair[1]][Split.TRAIN])
            drawn[patient] = split
            for counts in (strata[stratum], whole):
                counts.update({split: 1, Split.TRAIN: -1})
    return drawn
