import numpy as np
import polars as pl
import pytest

import cineloop
from cineloop.errors import InputError
from cineloop.workflows.suggest import most_useful
from tests.builders import build_dataset
from tests.untrained import untrained


def test_the_least_sure_come_first_and_each_patient_gives_one_before_any_gives_two():
    first = np.array([0.50, 0.52, 0.49, 0.9, 0.3, 0.99])
    patients = pl.Series(["a", "a", "a", "b", "b", "c"])
    assert most_useful(np.stack([first, 1 - first], axis=1), patients, 5).tolist() == [0, 4, 5, 2, 3]


def test_the_sheet_is_filled_in_and_read_back(tmp_path):
    dataset, model = build_dataset(tmp_path, unlabelled=3), tmp_path / "model"
    untrained(views=("A2C", "A4C")).save(model)
    done = cineloop.suggest(model, data=dataset.location, out=tmp_path / "first", count=4)
    assert (done.images, done.patients, done.unlabelled) == (4, 3, 6)
    sheet = pl.read_csv(done.sheet)
    assert sheet["view"].null_count() == 4
    stills = dataset.pixels(sheet["file"].str.extract(r"images/(.*)\.png"))
    assert sheet["predicted_view"].to_list() == [row["view"] for row in cineloop.load_model(model).predict(stills)]

    sheet.with_columns(view=pl.lit("A4C")).write_csv(done.sheet)
    cineloop.ingest(done.sheet.parent, dataset.location)
    after = cineloop.open_dataset(dataset.location).stills()
    assert (len(after), after["view"].null_count()) == (26, 2)
    assert cineloop.suggest(model, data=dataset.location, out=tmp_path / "second").images == 2
    with pytest.raises(InputError, match="not empty"):
        cineloop.suggest(model, data=dataset.location, out=tmp_path / "first")


def test_it_needs_a_view_model_and_something_unlabelled(tmp_path):
    untrained("chambers").save(tmp_path / "model")
    untrained().save(tmp_path / "view")
    with pytest.raises(InputError, match="has a view label"):
        cineloop.suggest(tmp_path / "view", data=build_dataset(tmp_path / "a").location, out=tmp_path / "out")
    data = build_dataset(tmp_path / "b", unlabelled=1).location
    with pytest.raises(InputError, match="needs a view model"):
        cineloop.suggest(tmp_path / "model", data=data, out=tmp_path / "out")
