from collections import Counter

import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from cineloop.errors import InputError
from cineloop.labels import DIAGNOSIS, Split
from cineloop.tasks.folds import FoldDataset, draw_folds
from cineloop.tasks.selection import Selection
from tests.builders import build_dataset


def folds_of(train, val, count, copies=(), seed=0):
    """A patient for each diagnosis, named by place. Those in `copies` share one picture."""
    rows = [
        {"patient": str(place), "split": "train" if place < len(train) else "val", "diagnosis": diagnosis}
        | {"view": "PLAX", "pixel_hash": "same" if place in copies else str(place)}
        for place, diagnosis in enumerate([*train, *val])
    ]
    stills = pl.DataFrame(rows)
    return [[*map(int, fold)] for fold in draw_folds(stills, stills.drop_nulls("diagnosis"), DIAGNOSIS, count, seed)]


@settings(max_examples=25, deadline=None, derandomize=True)
@given(st.tuples(*[st.integers(2, 12)] * 3), st.integers(2, 5), st.integers(0, 99))
def test_each_labelled_patient_is_in_one_fold_and_classes_are_spread_evenly(sizes, count, seed):
    train = [name for name, size in zip(DIAGNOSIS.classes, sizes, strict=True) for _ in range(size)]
    folds = folds_of([*train, None], ["none"] * 3, count, seed=seed)
    assert sorted(place for fold in folds for place in fold) == [p for p in range(len(train) + 4) if p != len(train)]
    for name in DIAGNOSIS.classes:
        counts = [Counter(train[place] for place in fold if place < len(train))[name] for fold in folds]
        assert max(counts) - min(counts) <= 1


def test_copies_stay_together_and_the_only_one_of_a_class_or_of_validation_is_never_held_out():
    folds = folds_of(["none"] * 8 + ["early"], ["none"], 4, copies=(0, 1, 2))
    assert any({0, 1, 2} <= {*fold} for fold in folds)
    assert sorted(place for fold in folds for place in fold) == list(range(8))
    with pytest.raises(InputError, match="only 6 labelled"):
        folds_of(["none", "early"] * 2, ["none"] * 2, 7)


def test_a_fold_sees_its_held_out_patients_only_as_its_test_split_and_never_the_real_one(tmp_path):
    dataset = build_dataset(tmp_path, 10, ("PLAX", "A4C"), masks=True)
    train, val, test = ({*Selection(dataset).stills(split)["patient"]} for split in Split)
    held_out = {min(train), min(val)}
    fold = Selection(FoldDataset(dataset.store, dataset.manifest, tuple(held_out)))
    for rows in (fold.stills, fold.masks):
        assert [{*rows(split)["patient"]} for split in Split] == [train - held_out, val - held_out, held_out]
    assert test
