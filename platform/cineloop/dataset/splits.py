"""Splits by patient: the sheet's, or else seeded and stratified. A patient keeps theirs as data is added."""

import hashlib
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence

import polars as pl

from cineloop.dataset.cohort import classes_of, is_labelled, learnable
from cineloop.dataset.exclusions import IS_EXCLUDED
from cineloop.errors import InputError
from cineloop.labels import READY_MADE, Label, Split

RESERVE_SHARE, MOST_RESERVED = 0.1, 200
TRAIN = pl.lit(Split.TRAIN.value)


def signature(unit: str) -> pl.Expr:
    """A number from a patient's or a study's pixels, to order them by without the pseudonym key."""
    return pl.col("pixel_hash").str.head(10).str.to_integer(base=16).sum().over(unit) % 2**40


def unsettle_pool(records: pl.DataFrame, labels: Sequence[Label]) -> pl.DataFrame:
    """Until a dataset holds someone out, its unlabelled patients are in train only for want of a label."""
    if (records["split"] != Split.TRAIN).any():
        return records
    return records.with_columns(split=pl.when(is_labelled(labels).any().over("patient")).then("split"))


def assign_splits(
    records: pl.DataFrame, labels: Sequence[Label], shares: Mapping[str, float], seed: int, redraw: bool = False
) -> tuple[pl.DataFrame, list[str]]:
    """Fill `split` from `given_split`, then from the patient's earlier split, then by drawing to those shares."""
    images = records.filter(~IS_EXCLUDED)
    patients = _patients(images, labels)
    if len(torn := patients.filter(pl.col("given").list.len() > 1)):
        raise InputError(
            f"{len(torn):,} patient(s) would be in two splits: the patient of image {torn['image'][0]} (see the "
            f"ledger) is given both {' and '.join(torn['given'][0])}, by this source and an earlier one or by two "
            "sheets. Give each patient one split."
        )
    # Two patients who turn out to be one, and lay in different splits, may have been trained on.
    earlier = pl.when(pl.col("earlier").list.len() > 1).then(TRAIN).otherwise(pl.col("earlier").list.first())
    patients = patients.with_columns(
        given=pl.col("given").list.first(), split=pl.coalesce(pl.col("given").list.first(), None if redraw else earlier)
    )
    patients = _follow_twins(patients, images)
    free = pl.col("given").is_null() & pl.col("known") & pl.col("twin").is_null()
    patients = patients.with_columns(
        reserved=pl.col("reserved") & pl.col("given").is_null() & (pl.col("split") != TRAIN).fill_null(False)
    )
    held_out = {split: share for split, share in shares.items() if share and split != Split.TRAIN}

    # No model has met the reserve, so once labelled they can go where their class is needed.
    due = pl.col("reserved") & pl.col("labelled") & free & bool(held_out)
    patients = patients.with_columns(split=pl.when(~due).then("split"), due=due)
    drawn = _draw(patients.filter("labelled", "known"), shares, held_out, seed)
    reserve = _reserve(patients.filter(~pl.col("labelled"), free), held_out, seed) if patients["labelled"].any() else {}
    split = pl.col("patient").replace_strict(
        drawn | reserve, default=pl.coalesce("split", TRAIN), return_dtype=pl.String
    )
    moved = ~pl.col("due") & (pl.col("earlier").list.set_difference(pl.concat_list(split)).list.len() > 0)
    reserved = pl.col("reserved") & ~pl.col("labelled") | pl.col("patient").is_in(list(reserve))
    patients = patients.select("patient", split=split, reserved=reserved, moved=moved)

    # An excluded image follows a patient who is still there, so that it brings no second split back.
    follows = IS_EXCLUDED & (~IS_EXCLUDED).any().over("patient")
    records = records.update(patients.drop("moved"), on="patient").with_columns(
        pl.col("reserved").fill_null(False), pl.when(~follows).then("given_split")
    )
    count = patients["moved"].sum()
    remark = f"{count:,} patient(s) moved to another split. A model that has met them is refused there."
    return records, [remark] if count else []


def _patients(images: pl.DataFrame, labels: Sequence[Label]) -> pl.DataFrame:
    """One row a patient. `strata` has their ready-made labels taken together, and then each of the lab's own."""
    labels = learnable(labels)
    classes = {f"_{label.name}": classes_of(label) for label in labels}
    counts = {f"#{label.name}": pl.len().over(f"_{label.name}") for label in labels}

    def stratum(label: Label) -> pl.Expr:
        value = pl.col(f"_{label.name}")
        rarest = value.sort_by(value.is_null(), f"#{label.name}", value).first()
        return pl.format(f"{label.name}={{}}", value.max() if label.kind == "ordered" else rarest)

    ready_made = {label.name for label in READY_MADE}
    masked = pl.when(pl.col("mask_part").is_not_null().any()).then(pl.lit("mask"))
    together = pl.concat_str(masked, *(stratum(it) for it in labels if it.name in ready_made), ignore_nulls=True)
    own = {f"stratum {label.name}": stratum(label) for label in labels if label.name not in ready_made}
    return (
        images.select(
            *("patient", "image", "split", "given_split", "given_patient", "mask_part", "reserved"),
            signature=signature("patient"),
            labelled=is_labelled(labels),
            **classes,
        )
        .with_columns(**counts)
        .group_by("patient")
        .agg(
            pl.first("signature", "image"),
            pl.col("labelled", "reserved").any(),
            given=pl.col("given_split").drop_nulls().unique().sort(),
            earlier=pl.col("split").drop_nulls().unique(),
            known=pl.col("given_patient").is_not_null().any(),
            together=together,
            **own,
        )
        .with_columns(strata=pl.concat_list(pl.col("together").replace("", None), *own).list.drop_nulls())
    )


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


def _waiting(patients: pl.DataFrame, seed: int, *columns: str) -> list[tuple]:
    """Those columns of the patients who have no split, in a seeded order."""
    rows = patients.filter(pl.col("split").is_null()).select("signature", *columns).rows()
    rows.sort(key=lambda row: hashlib.sha256(f"{seed} {row[0]}".encode()).digest())
    return [row[1:] for row in rows]


def _shortfall(counts: Counter[str], split: str, shares: Mapping[str, float]) -> float:
    return shares[split] * (counts.total() + 1) - counts[split]


def _reserve(unlabelled: pl.DataFrame, held_out: Mapping[str, float], seed: int) -> dict[str, str]:
    """Top the reserve up, from patients who have never been in the pool."""
    counts = Counter(unlabelled.filter("reserved")["split"])
    room = min(MOST_RESERVED, int(len(unlabelled) * RESERVE_SHARE)) - counts.total() if held_out else 0
    shares = {split: share / sum(held_out.values()) for split, share in held_out.items()}
    reserve = {}
    for (patient,) in _waiting(unlabelled, seed, "patient")[: max(0, room)]:
        reserve[patient] = split = max(shares, key=lambda split: _shortfall(counts, split, shares))
        counts[split] += 1
    return reserve


def _draw(
    patients: pl.DataFrame, shares: Mapping[str, float], held_out: Mapping[str, float], seed: int
) -> dict[str, str]:
    """In a seeded order, each patient goes to the split that their strata, and then the whole, are shortest of."""
    counts: dict[str, Counter[str]] = defaultdict(Counter)
    whole = counts[""]

    def count(strata: list[str], split: str, step: int = 1) -> None:
        for stratum in ("", *strata):
            counts[stratum][split] += step

    def need(strata: list[str], split: str) -> float:
        return sum(_shortfall(counts[it], split, shares) for it in strata) + _shortfall(whole, split, shares) / 4

    for strata, split in patients.drop_nulls("split").select("strata", "split").iter_rows():
        count(strata, split)
    drawn, waiting = {}, _waiting(patients, seed, "patient", "strata", "due")
    for patient, strata, was_reserved in sorted(waiting, key=lambda row: not row[2]):
        open_splits = held_out if was_reserved else [Split.TRAIN.value, *held_out]
        drawn[patient] = split = max(open_splits, key=lambda split: need(strata, split))
        count(strata, split)
    # With few patients in each stratum, every one is shortest of train. The fullest strata then give one up.
    for split in (split for split, share in held_out.items() if not whole[split] and share * whole.total() > 0.5):
        spare = [(patient, strata) for patient, strata, _ in waiting if drawn[patient] == Split.TRAIN]
        if spare and whole[Split.TRAIN] > 1:
            patient, strata = max(spare, key=lambda pair: sum(counts[it][Split.TRAIN] for it in pair[1]))
            drawn[patient] = split
            count(strata, split)
            count(strata, Split.TRAIN, -1)
    return drawn
