"""Train, track, evaluate and predict, on pictures with a planted rule."""

import getpass
import signal
import subprocess
from functools import partial

import numpy as np
import polars as pl
import pytest
import torch
import yaml

import cineloop
from cineloop.errors import InputError
from cineloop.networks.shapes import SHAPES
from cineloop.tasks.loading import load_model
from cineloop.tasks.start import Start
from cineloop.tracking.store import tracking, tracking_uri
from tests.builders import build_dataset
from tests.commands import SCRIPTS, wait_until
from tests.fitting import fitted

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("module_home")]

QUICK = {"steps": 60, "labeled_studies": 4, "network": "tiny", "augmentation": "shift", "unlabeled_batch_size": 8}


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("Zoë's lab")


@pytest.fixture(scope="module")
def dataset(folder):
    return build_dataset(folder, patients=20, unlabelled=4)


@pytest.fixture(scope="module")
def trained(dataset):
    return cineloop.train("fixmatch", data=dataset.location, **QUICK)


def test_the_run_is_tracked_with_nothing_personal(trained, dataset, folder):
    with tracking() as client:
        run = client.get_run(trained.run_id)
        curve = client.get_metric_history(trained.run_id, "train/pseudo_label_rate/A4C")
        config = client.download_artifacts(trained.run_id, "config.yaml", str(folder))
        artifacts = {each.path for each in client.list_artifacts(trained.run_id)}
    assert (run.info.status, trained.model) == ("FINISHED", "models:/view/1")
    assert run.data.tags["dataset_fingerprint"] == dataset.fingerprint
    assert max(point.step for point in curve) == 60
    assert artifacts == {"config.yaml", "confusion_matrix.png", "roc.png", "calibration.png", "report.html", "model"}
    assert yaml.safe_load((folder / config).read_text())["labeled_studies"] == 4
    logged = str([run.data.params, run.data.tags, run.inputs.to_dictionary()])
    assert str(folder) not in logged
    assert getpass.getuser() not in [run.info.user_id, *run.data.tags.values()]


def test_it_learns_and_is_scored_only_on_unseen_patients(trained, dataset):
    scored = cineloop.evaluate(trained.model, data=dataset.location, by=["site"])
    assert scored.metrics["balanced_accuracy"].value >= 0.85
    assert sum(group.patients for group in scored.by["site"]) == scored.patients
    assert len(scored.notes) == 1
    assert "Fewer than 10 patients" in scored.notes[0]
    assert scored.models[0].training["labeled_studies"] == 4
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
    words = [
        "train",
        "fixmatch",
        "--data",
        dataset.location,
        *(f"--{k.replace('_', '-')}={v}" for k, v in QUICK.items()),
    ]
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
        assert sorted(point.step for point in client.get_metric_history(run_id, "train/loss")) == list(range(1, 61))
    assert cineloop.train(resume=run_id).model == resumed.model


def test_a_name_keeps_its_kind_of_model(trained, tmp_path):
    with pytest.raises(InputError, match="view is a view model, and this would register a chambers"):
        cineloop.train("segmentation", data=build_dataset(tmp_path, masks=True).location, name="view")


def test_the_first_command_resumes_as_typed_and_versions_are_told_apart(trained, dataset):
    typed = {"data": dataset.location, "steps": 1, "name": "next", "start_from": "models:/view/latest"}
    first, second = (cineloop.train("supervised", seed=seed, **typed) for seed in (0, 1))
    assert cineloop.train("supervised", resume=first.run_id, **typed).model == first.model
    assert f"cineloop evaluate {second.model} " in second.summary()
    lines = cineloop.models("next").summary().splitlines()
    assert [line.rpartition("  ")[2] for line in lines[1:3]] == ["supervised, seed 0", "supervised, seed 1"]


def test_a_typed_learning_rate_is_kept_for_a_pretrained_encoder(dataset, monkeypatch):
    start = Start(SHAPES["tiny"])
    monkeypatch.setattr("cineloop.tasks.start.load_start", lambda settings: start)
    monkeypatch.setattr("cineloop.workflows.train._carry_out", lambda job, *_: job.planned["learning_rate"])
    train = partial(cineloop.train, "supervised", data=dataset.location, start_from="some/encoder")
    assert (train(), train(learning_rate=0.01)) == (0.001, 0.01)


def test_resuming_on_other_data_is_refused(trained, tmp_path):
    with pytest.raises(InputError, match="not the data that this run began with"):
        cineloop.train(resume=trained.run_id, data=build_dataset(tmp_path, seed=5).location)


@pytest.mark.parametrize("recipe", ["fixmatch-paper", "supervised-paper"])
def test_the_published_recipes_run(tmp_path, recipe):
    small = {"batch_size": 2} | ({"unlabeled_batch_size": 2} if "fixmatch" in recipe else {})
    model = fitted(recipe, build_dataset(tmp_path, patients=5), steps=1, **small)
    assert sum(weight.numel() for weight in model.parameters()) == pytest.approx(5.93e6, rel=0.005)
