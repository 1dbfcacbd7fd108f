"""Train, track, evaluate and predict, on pictures with a planted rule."""

import getpass
import signal
import subprocess

import numpy as np
import polars as pl
import pytest
import torch
import yaml

import cineloop
from cineloop.errors import InputError
from cineloop.tasks.loading import load_model
from cineloop.tracking.store import tracking, tracking_uri
from tests.builders import build_dataset
from tests.commands import SCRIPTS, wait_until

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("Zoë's lab")


@pytest.fixture(scope="module", autouse=True)
def cineloop_home(folder):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("CINELOOP_HOME", str(folder / "home"))
        yield folder / "home"


@pytest.fixture(scope="module")
def dataset(folder, cineloop_home):
    return build_dataset(folder, patients=20, unlabelled=4)


@pytest.fixture(scope="module")
def trained(dataset):
    return cineloop.train("fixmatch", data=dataset.location, steps=120, labeled_studies=4)


def test_the_run_is_tracked_with_nothing_personal(trained, dataset, folder):
    with tracking() as client:
        run = client.get_run(trained.run_id)
        curve = client.get_metric_history(trained.run_id, "train/pseudo_label_rate/A4C")
        config = client.download_artifacts(trained.run_id, "config.yaml", str(folder))
        artifacts = {each.path for each in client.list_artifacts(trained.run_id)}
    assert (run.info.status, trained.model) == ("FINISHED", "models:/view/1")
    assert run.data.tags["dataset_fingerprint"] == dataset.fingerprint
    assert max(point.step for point in curve) == 120
    assert artifacts == {"config.yaml", "confusion_matrix.png", "report.html", "model"}
    assert yaml.safe_load((folder / config).read_text())["labeled_studies"] == 4
    logged = str([run.data.params, run.data.tags, run.inputs.to_dictionary()])
    assert str(folder) not in logged
    assert getpass.getuser() not in [run.info.user_id, *run.data.tags.values()]


def test_it_learns_and_is_scored_only_on_unseen_patients(trained, dataset):
    scored = cineloop.evaluate(trained.model, data=dataset.location, by=["site"])
    assert scored.metrics["balanced_accuracy"].value >= 0.85
    assert sum(group.patients for group in scored.by["site"]) == scored.patients
    assert scored.notes == []
    with pytest.raises(InputError, match="was trained on"):
        cineloop.evaluate(trained.model, data=dataset.location, split="train")


def test_files_arrays_and_mlflow_give_the_same_probabilities(trained, dataset, tmp_path, monkeypatch):
    import mlflow

    cineloop.export(dataset.location, tmp_path / "in")
    (tmp_path / "in" / "=<b>cut.png").write_bytes(next((tmp_path / "in/images").iterdir()).read_bytes()[:200])
    done = cineloop.predict(trained.model, tmp_path / "in", out=tmp_path / "out")
    rows = pl.read_csv(done.predictions)
    good = rows.filter(status="ok")
    assert rows.filter(status="skipped")["file"].to_list() == ["'=<b>cut.png", "labels.csv"]
    assert "<b>" not in done.report.read_text()

    stills = dataset.pixels(good["file"].str.extract(r"images/(.*)\.png"))
    monkeypatch.setenv("MLFLOW_TRACKING_URI", tracking_uri())
    served = mlflow.pyfunc.load_model(trained.model).predict(stills)
    np.testing.assert_allclose(good["p_A4C"], load_model(trained.model).probabilities(stills)[:, 1], atol=1e-5)
    np.testing.assert_allclose(good["p_A4C"], served["p_A4C"], atol=1e-5)


def test_no_artifact_is_a_pickle(trained, cineloop_home):
    suffixes = {path.suffix for path in (cineloop_home / "artifacts" / trained.run_id).rglob("*")}
    assert ".safetensors" in suffixes
    assert suffixes <= {"", ".json", ".safetensors", ".yaml", ".txt", ".html", ".png", ".md", ".whl"}


def test_a_missing_model_is_named(trained):
    for name in ("models:/view/99", "models:/view@champion", "models:/nothing/latest", "models:/view"):
        with pytest.raises(InputError, match=name):
            load_model(name)


def test_a_killed_run_resumes_to_the_same_weights(trained, dataset, cineloop_home):
    earlier = set(cineloop_home.glob("checkpoints/*/main"))
    words = ["train", "fixmatch", "--data", dataset.location, "--steps", "120", "--labeled-studies", "4"]
    with subprocess.Popen([SCRIPTS / "cineloop", *words]) as process:
        (stage,) = wait_until(lambda: {each.parent for each in cineloop_home.glob("checkpoints/*/main/*s")} - earlier)
        process.send_signal(signal.SIGKILL)
    run_id = stage.parent.name
    with pytest.raises(InputError, match="another learning_rate"):
        cineloop.train(resume=run_id, learning_rate=0.5)

    resumed = cineloop.train(resume=run_id)
    assert (resumed.run_id, resumed.model) == (run_id, "models:/view/2")
    torch.testing.assert_close(
        load_model(resumed.model).state_dict(), load_model(trained.model).state_dict(), rtol=0, atol=0
    )
    with tracking() as client:
        assert sorted(point.step for point in client.get_metric_history(run_id, "train/loss")) == list(range(2, 121, 2))
    assert cineloop.train(resume=run_id).model == resumed.model


def test_resuming_on_other_data_is_refused(trained, tmp_path):
    with pytest.raises(InputError, match="not the data that this run began with"):
        cineloop.train(resume=trained.run_id, data=build_dataset(tmp_path, seed=5).location)


@pytest.mark.parametrize("recipe", ["fixmatch-paper", "supervised-paper"])
def test_the_published_recipes_run(dataset, recipe):
    small = {"batch_size": 2} | ({"unlabeled_batch_size": 2} if "fixmatch" in recipe else {})
    done = cineloop.train(recipe, data=dataset.location, steps=1, name=recipe, **small)
    assert sum(weight.numel() for weight in load_model(done.model).parameters()) == pytest.approx(5.93e6, rel=0.005)
