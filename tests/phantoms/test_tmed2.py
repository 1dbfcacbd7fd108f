import re

import numpy as np
import polars as pl
import pytest
from PIL import Image

from cineloop.phantoms.stills import PLANES, draw_still
from cineloop.phantoms.tmed2 import draw_patient, write_tmed2


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    out = tmp_path_factory.mktemp("tmed2")
    write_tmed2(out, patients=20, seed=0)
    return out / "approved_users_only"


@pytest.mark.slow
def test_files_are_distinct_grey_stills_whose_names_repeat_between_folders(root):
    files = list(root.rglob("*.png"))
    assert all(re.fullmatch(r"\d+s\d_\d+\.png", file.name) for file in files)
    assert len({file.read_bytes() for file in files}) == len(files) > len({file.name for file in files})
    with Image.open(files[0]) as image:
        assert (image.size, image.mode) == ((112, 112), "L")


@pytest.mark.slow
def test_each_of_nine_schemes_keeps_a_patient_in_one_split(root):
    sheets = sorted(root.glob("DEV*/TMED2_fold?_labeledpart.csv"))
    assert len(sheets) == 9
    patient = pl.col("query_key").str.extract(r"^(\d+)").alias("patient")
    for sheet in sheets:
        labelled = pl.read_csv(sheet).with_columns(patient)
        assert all((root / folder / name).is_file() for folder, name in labelled["SourceFolder", "query_key"].rows())
        splits = labelled["patient", "view_classifier_split"].unique()
        assert splits["patient"].is_unique().all()
        assert {"train", "val", "test"} <= set(splits["view_classifier_split"])
        pool = pl.read_csv(str(sheet).replace("_labeledpart", "_unlabeledpart")).select(patient).join(splits, "patient")
        assert set(pool["view_classifier_split"]) == {"train"}


@pytest.mark.slow
def test_the_super_class_gives_the_diagnosis_away_as_in_tmed2(root):
    labelled = pl.read_csv(root / "labels_per_image.csv").filter(view_label="A4CorA2CorOther")
    assert set() < set(labelled["diagnosis_label"]) <= {"moderate_AS", "severe_AS"}


@pytest.mark.parametrize("plane", PLANES)
def test_the_grade_shows_only_in_the_aortic_valve_views(plane):
    healthy, calcified = (draw_still(plane, c, np.random.default_rng(1), np.random.default_rng(2)) for c in (0, 1))
    assert np.array_equal(healthy, calcified) == (plane.view not in ("PLAX", "PSAX"))


def test_a_seed_repeats_itself_and_shares_nothing_with_another():
    first, again, other = (next(draw_patient(3, seed)) for seed in (0, 0, 1))
    assert np.array_equal(first[1], again[1])
    assert not np.array_equal(first[1], other[1])
    assert first[0].patient != other[0].patient
