"""What a run sends to MLflow."""

import os

import pytest
from hypothesis import given
from hypothesis import strategies as st

import cineloop
from cineloop.errors import CineloopError, InputError
from cineloop.tracking.run import Run, safe_name
from cineloop.tracking.store import tracking
from tests.builders import build_dataset
from tests.untrained import untrained

pytestmark = pytest.mark.slow

CLASSES = ["LV (endo)", "LV [endo]", "LV _endo_", "≥ moderate", "≤ moderate", "3+", "3_", "../x", "", "a//b", "b/", "."]


def test_any_name_is_logged_apart_from_every_other_and_a_run_goes_on_where_it_was(cineloop_home):
    names = [*CLASSES, *(f"dice/{name}" for name in [*CLASSES, "LV"]), "x" * 300, "x" * 301, safe_name("3+")]
    with Run.start("odd", dict.fromkeys(names, 3), {}).active() as run:
        run.log_metrics({name: index for index, name in enumerate(names)}, 3)
    with pytest.raises(KeyboardInterrupt), Run.open(run.id).active() as run:  # noqa: PT012
        run.log_metrics(dict.fromkeys(names, 99), 3)
        raise KeyboardInterrupt
    with tracking() as client:
        found = client.get_run(run.id)
    assert sorted(found.data.metrics.values()) == list(range(len(names)))
    assert (found.info.status, len(found.data.params)) == ("KILLED", len(names))
    assert "dice/LV" in found.data.metrics
    with pytest.raises(InputError, match="has no run"):
        Run.open("0" * 32)
    assert not list(cineloop_home.glob("new-store-*"))


@given(st.text() | st.text("./a \n"))
def test_mlflow_takes_every_safe_name(name):
    from mlflow.entities import Metric, Param
    from mlflow.utils.validation import _validate_batch_log_data

    _validate_batch_log_data([Metric(safe_name(name), 1, 1, 1)], [Param(safe_name(name), "")], [])


def test_the_path_of_a_model_folder_stays_out_of_mlflow_and_the_model(cineloop_home, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    untrained().save(tmp_path / "Mrs Jones")
    cineloop.train("supervised", data=build_dataset(tmp_path, 12).location, steps=1, start_from="Mrs Jones")
    kept = [cineloop_home / "mlflow.db", *filter(os.path.isfile, (cineloop_home / "artifacts").rglob("*"))]
    assert {"config.yaml", "model.json", "model_card.md"} <= {path.name for path in kept}
    assert [path.name for path in kept if b"Jones" in path.read_bytes()] == []


def test_a_home_that_sqlite_would_misread_is_refused(tmp_path, monkeypatch):
    monkeypatch.setenv("CINELOOP_HOME", str(tmp_path / "h?me"))
    with pytest.raises(InputError, match="without"):
        cineloop.models()
    assert [path.name for path in tmp_path.iterdir()] == ["h?me"]


def test_a_run_whose_scores_cannot_be_logged_registers_nothing(tmp_path, monkeypatch):
    from mlflow import MlflowClient, MlflowException

    def refusing(client, run_id, metrics=(), **options):
        if any(metric.key == "balanced_accuracy" for metric in metrics):
            raise MlflowException("Refused")
        return log_batch(client, run_id, metrics, **options)

    log_batch = MlflowClient.log_batch
    monkeypatch.setattr(MlflowClient, "log_batch", refusing)
    with pytest.raises(CineloopError, match="Refused"):
        cineloop.train("supervised", data=build_dataset(tmp_path).location, steps=1, network="tiny")
    assert cineloop.models().models == []
