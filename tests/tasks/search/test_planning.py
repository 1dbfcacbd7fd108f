"""What is settled, and what is refused, before Ray starts."""

import pytest

import cineloop
from cineloop.analysis.trials import Range
from cineloop.errors import InputError
from cineloop.tasks.catalog import settings_for
from cineloop.tasks.search.request import Request
from cineloop.tasks.search.space import grid_of, space_of, varied
from cineloop.workflows.jobs import sweep_words
from cineloop.workflows.sweep import default_settings, searches
from tests.builders import build_dataset, write_sheet, write_source


@pytest.fixture(scope="module")
def dataset(tmp_path_factory):
    return build_dataset(tmp_path_factory.mktemp("toy"), 50, ("PLAX", "A4C"), diagnoses=("none", "significant"))


def planned(dataset, **options):
    data = {"dataset": dataset.location, "dataset_version": dataset.version, "fingerprint": dataset.fingerprint}
    request = Request(sweep="labeled-size", **data, **options)
    return searches()["labeled-size"].plan(request, request.selection())


def test_sizes_reach_all_the_labels_and_trials_sets_the_budget(dataset):
    whole = planned(dataset)
    assert (whole.sizes, whole.seeds, whole.trials) == ((3, 5, 9, 17, 30), (0, 1, 2), 30)
    few = planned(dataset, trials=6, settings={"seed": 4, "threshold": 0.9})
    assert (few.sizes, few.seeds, few.trials) == ((3, 9, 30), (4,), 6)


def test_a_number_of_each_file_has_no_fixmatch_curve(tmp_path):
    rows = write_source(tmp_path / "source", 10)
    write_sheet(tmp_path / "source/labels.csv", [row | {"depth": 10 + n / 2} for n, row in enumerate(rows)])
    data = cineloop.ingest(tmp_path / "source", tmp_path / "data", label_columns=["depth"]).dataset
    options = {"recipe": "supervised", "settings": {"label": "depth"}, "sizes": (2, 4), "seeds": (0,)}
    assert planned(cineloop.open_dataset(data), **options).trials == 2


def test_flags_override_yaml_and_values_take_the_recipes_types():
    vary = varied({"bag-size": "2:6", "gamma": [1, 3]}, ["gamma=1:10:log", "augmentation=flip, strong"])
    space = space_of(vary, settings_for("diagnosis"))
    assert space == {"bag_size": Range(2, 6), "gamma": Range(1, 10, log=True), "augmentation": ["flip", "strong"]}
    assert (type(space["bag_size"].low), type(space["gamma"].low)) == (int, float)
    starts = space_of({"start_from": "models:/a/1,models:/b@champion"}, settings_for("supervised"))
    assert grid_of(starts, 2) == [{"start_from": "models:/a/1"}, {"start_from": "models:/b@champion"}]
    assert grid_of(starts, 1) == grid_of(space, 99) == []


@pytest.mark.parametrize(
    ("name", "options", "words"),
    [
        ("gamma", {"vary": ["gama=1:2"]}, "not a setting"),
        ("gamma", {"vary": ["gamma=3:1"]}, "two rising numbers"),
        ("gamma", {"vary": ["gamma=0:1:log"]}, "above 0"),
        ("gamma", {"vary": ["gamma"]}, "gives no values"),
        ("gamma", {"vary": ["fold=0,1"]}, "cannot be varied"),
        ("gamma", {"recipe": "fixmatch"}, "has no γ"),
        ("gamma", {"split": "test"}, "--split means nothing"),
        ("gamma", {"trials": 0}, "--trials is 0"),
        ("settings", {"vary": ["ema=0,0.9"]}, "--recipe RECIPE"),
        ("settings", {"recipe": "supervised"}, "--vary NAME=RANGE"),
        ("settings", {"recipe": "supervized", "vary": ["ema=0,0.9"]}, "Did you mean supervised"),
        ("settings", {"recipe": "supervised", "vary": ["network=tiny:small"]}, "two rising numbers"),
        ("settings", {"recipe": "segmentation", "vary": ["steady=true,false"]}, "acts after"),
        ("settings", {"recipe": "diagnosis", "vary": ["method=attention,pairs"]}, "another kind of model"),
        ("labeled-size", {"sizes": [5, 31]}, "between 1 and 30"),
        ("labeled-size", {"targets": [95]}, "between 0 and 1"),
        ("labeled-size", {"labeled_studies": 5}, "--sizes"),
        ("labeled-size", {"steps": 0}, "--steps is 0"),
        ("view-thresholds", {"steps": 5}, "trains nothing"),
        ("size", {}, "Choose from labeled-size"),
        (None, {"resume": "0" * 32}, "no sweep"),
    ],
)
def test_bad_input_is_refused_before_a_run_is_made(dataset, cineloop_home, name, options, words):
    with pytest.raises(InputError, match=words):
        cineloop.sweep(name, data=dataset.location, **options)
    assert not (cineloop_home / "mlflow.db").exists()


@pytest.mark.parametrize(
    ("flags", "has", "lacks"),
    [
        (["labeled-size", None], "threshold", "gamma"),
        (["labeled-size", "diagnosis"], "gamma", "label_shares"),
        (["gamma", None], "gamma", "label_shares"),
        (["settings", "segmentation"], "steady", "gamma"),
        (["settings", "diagnosis"], "gamma", "label_shares"),
        (["view-thresholds", None], "fold", "steps"),
    ],
)
def test_each_sweep_has_its_recipes_flags(flags, has, lacks):
    assert {has, lacks} & set(type(default_settings(*flags, None)).model_fields) == {has}


def test_a_job_finds_its_data_in_the_environment(monkeypatch):
    monkeypatch.setenv("CINELOOP_DATA", "/data")
    assert sweep_words([]) == ["sweep", "labeled-size", "--data", "/data"]
    assert sweep_words(["gamma", "--data", "other"]) == ["sweep", "gamma", "--data", "other"]
