import hashlib

import numpy as np
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st

from cineloop.dataset.splits import assign_splits
from cineloop.labels import READY_MADE, Label
from cineloop.schemas.tables import Images

SHARES = {"train": 0.6, "val": 0.2, "test": 0.2}


def patient(name, **columns):
    pixels = hashlib.sha256(str(name).encode()).hexdigest()
    return {"patient": f"p{name}", "image": f"i{name}", "given_patient": f"p{name}", "pixel_hash": pixels} | columns


def splits(rows, seed=0):
    table = pl.DataFrame(rows, Images.create_empty().schema)
    return assign_splits(table, READY_MADE, SHARES, seed)[0]["split"].to_list()


@given(st.lists(st.sampled_from(["none", "early", "significant"]), min_size=1, max_size=60), st.integers(0, 60))
def test_patients_keep_their_split_and_every_class_its_shares_as_data_is_added(diagnoses, at_first):
    rows = [patient(number, diagnosis=diagnosis) for number, diagnosis in enumerate(diagnoses)]
    before = splits(rows[: at_first + 1])
    after = splits([row | {"split": split} for row, split in zip(rows, before, strict=False)] + rows[len(before) :])
    assert after[: len(before)] == before
    for diagnosis in set(diagnoses):
        own = [split for split, its in zip(after, diagnoses, strict=True) if its == diagnosis]
        assert all(abs(own.count(split) - share * len(own)) < 1.25 for split, share in SHARES.items())


@given(st.lists(st.sampled_from(["none", "early", "significant"]), min_size=3, max_size=9), st.integers(0, 9))
def test_three_patients_are_enough_for_every_split(diagnoses, seed):
    assert set(splits([patient(n, diagnosis=diagnosis) for n, diagnosis in enumerate(diagnoses)], seed)) == set(SHARES)


def test_the_draw_depends_on_the_seed_and_not_on_names_or_order():
    rows = [patient(number, view="A4C") for number in range(30)]
    renamed = [row | {"patient": f"q{99 - number}"} for number, row in enumerate(rows)]
    assert splits(rows) == splits(renamed[::-1])[::-1] != splits(rows, seed=1)


@pytest.mark.parametrize(("unlabelled", "held"), [(9, 0), (45, 4), (2500, 200)])
def test_a_tenth_of_the_unlabelled_are_held_in_reserve_once_anyone_has_a_label(unlabelled, held):
    rows = [patient(number) for number in range(unlabelled)]
    assert set(splits(rows)) == {"train"}
    rows += [patient(f"given {number}", given_split="train") for number in range(50)]
    drawn = splits([*rows, patient("labelled", view="A4C")])
    assert (drawn.count("val"), drawn.count("test"), set(drawn[unlabelled:])) == (held / 2, held / 2, {"train"})
    assert set(splits([*(row | {"split": "train"} for row in rows), patient("labelled", view="A4C")])) == {"train"}


def test_each_of_a_labs_own_labels_is_balanced_and_a_number_by_its_quarters():
    labels = [Label(name="ef", kind="number"), *(Label(name=name, classes=("a", "b")) for name in "uvwxyz")]
    draws = np.random.default_rng(0)
    table = pl.DataFrame([patient(number) for number in range(200)], Images.create_empty().schema).with_columns(
        ef=draws.permutation(200) / 2, **{name: draws.choice(["a", "b"], 200, p=[0.9, 0.1]) for name in "uvwxyz"}
    )
    table = assign_splits(table, labels, SHARES, 0)[0]
    for group in (pl.col("ef") // 25, *"uvwxyz"):
        for _, rows in table.group_by(group):
            assert all(abs(len(rows.filter(split=name)) - share * len(rows)) < 2 for name, share in SHARES.items())


def test_no_nameless_patient_is_held_out_by_chance():
    rows = [patient(number, given_patient=None) for number in range(10)]
    rows += [patient(number, view="A4C", given_patient=None) for number in range(10, 20)]
    assert splits([*rows, patient(20, given_patient=None, given_split="test")]) == ["train"] * 20 + ["test"]


def test_a_draw_never_parts_two_patients_who_share_pixels():
    rows = [patient(number, view="A4C", pixel_hash=f"{number // 2:010x}") for number in range(20)]
    rows[0]["given_split"] = "test"
    drawn = splits(rows)
    assert drawn[::2] == drawn[1::2]
