"""What every task must do. A new one adds its line to CASES."""

import numpy as np
import polars as pl
import pytest
import torch

import cineloop
from cineloop import own_code
from cineloop.errors import InputError
from cineloop.tasks.catalog import settings_for, tasks
from cineloop.tracking.store import tracking, tracking_uri
from tests.builders import build_dataset
from tests.fitting import fitted
from tests.own_code import Doubled, Net

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("module_home")]

# A recipe, its settings, and a column of numbers in its predictions.
CASES = {
    "image": ("fixmatch", {"network": "tiny"}, "p_PLAX"),
    "study": ("diagnosis", {"network": "tiny", "pooling": "simple"}, "p_early"),
    "finding": ("diagnosis", {"method": "pairs", "network": "tiny", "members": 2}, "p_early"),
    "chambers": ("segmentation", {"batch_size": 4}, "area_LV"),
}
SHORT = {"steps": 6, "validations": 3}


@pytest.fixture(scope="module")
def dataset(tmp_path_factory):
    diagnoses = ("none", "early", "significant")
    return build_dataset(tmp_path_factory.mktemp("lab"), 15, ("PLAX", "A4C"), diagnoses=diagnoses, masks=True)


@pytest.fixture(scope="module", params=tasks())
def case(request):
    recipe, settings, column = CASES[request.param]
    assert settings_for(recipe, changes=settings).task == request.param
    return recipe, SHORT | settings, column


@pytest.fixture(scope="module")
def trained(case, dataset):
    return cineloop.train(case[0], data=dataset, own_method=Doubled, labeled_studies=6, **case[1])


@pytest.fixture(scope="module")
def model(trained):
    return cineloop.load_model(trained.model)


@pytest.fixture(scope="module")
def stills(dataset):
    return dataset.pixels(dataset.stills().filter(split="test")["image"][:2])


def test_it_trains_by_the_users_method_and_counts_its_labels(trained, model):
    with tracking() as client:
        curves = client.get_run(trained.run_id).data.metrics
    assert curves["train/loss"] == pytest.approx(2 * curves["train/undoubled"])
    assert model.origin.labelled == {"patients": 6, "studies": 6, "images": 12}


def test_it_resumes_to_the_same_weights(case, dataset, model, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(Doubled, "stop_at", 5)
        with pytest.raises(KeyboardInterrupt) as stopped:
            cineloop.train(case[0], data=dataset, own_method=Doubled, labeled_studies=6, **case[1])
    resumed = cineloop.train(resume=stopped.value.__notes__[-1].split()[-1])
    torch.testing.assert_close(cineloop.load_model(resumed.model).state_dict(), model.state_dict(), rtol=0, atol=0)


def test_it_is_scored_on_unseen_patients_beside_a_trivial_baseline(model, dataset):
    scored = cineloop.evaluate(model, data=dataset, by="site")
    assert next(iter(scored.metrics)) in scored.models[0].baseline
    assert pl.read_csv(scored.predictions)["patient"].n_unique() == scored.patients == 3
    with pytest.raises(InputError, match="was trained on"):
        cineloop.evaluate(model, data=dataset, split="train")


def test_files_arrays_a_package_and_mlflow_give_one_answer(case, model, stills, tmp_path, monkeypatch):
    import mlflow
    from PIL import Image

    column = case[2]
    expected = pytest.approx([row[column] for row in model.predict(stills)], abs=1e-5)
    (tmp_path / "in").mkdir()
    for number, still in enumerate(stills):
        Image.fromarray(still).save(tmp_path / "in" / f"{number}.png")
    package = cineloop.package(model, tmp_path / "package").folder
    for each in (model, package):
        done = cineloop.predict(each, tmp_path / "in", out=tmp_path / "out")
        assert pl.read_csv(done.predictions)[column].to_list() == expected
    monkeypatch.setenv("MLFLOW_TRACKING_URI", tracking_uri())
    assert mlflow.pyfunc.load_model(str(model)).predict(stills)[column].to_list() == expected


def test_it_embeds_each_picture_by_itself(model, stills):
    features = model.embed(stills)
    np.testing.assert_allclose(features[1], model.embed(stills[1:])[0], atol=1e-4)
    assert features.ndim == 2
    assert not np.allclose(*features)


def test_it_meets_the_gate(model, dataset):
    refused = cineloop.promote(model, data=dataset)
    assert (refused.promoted, refused.patients) == (False, 3)
    assert any(each.decides and each.constant for each in refused.comparisons.values())
    assert cineloop.promote(model, data=dataset, min_patients=3, beat_constant="no").promoted


def test_it_starts_from_another_of_its_kind(case, model, dataset):
    started = fitted(case[0], dataset, **case[1] | {"start_from": model, "learning_rate": 1e-12, "steps": 1})
    ours, theirs = (dict(each.network.named_parameters()) for each in (started, model))
    torch.testing.assert_close(ours, theirs)
    assert np.isin(model.seen.trained, started.seen.trained).all()


def test_the_users_network_loads_only_where_it_is_named(case, dataset, stills, tmp_path, monkeypatch):
    own = fitted(case[0], dataset, **case[1] | {"network": Net(width=5)})
    own.save(tmp_path)
    for named in ("", "tests.own_code:Net"):  # which makes other layers
        monkeypatch.setattr(own_code, "_met", [])
        monkeypatch.setenv("CINELOOP_CODE", named)
        with pytest.raises(InputError, match="own network, Net"):
            cineloop.load_model(tmp_path)
    assert cineloop.load_model(tmp_path, network=Net(width=5)).predict(stills) == own.predict(stills)
