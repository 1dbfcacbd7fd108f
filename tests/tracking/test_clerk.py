"""The second process that deals with MLflow, and what it is sent."""

import os
import subprocess
import sys
import textwrap

import pytest

import cineloop
from cineloop.errors import InputError
from cineloop.tracking.store import tracking
from tests.builders import build_dataset
from tests.untrained import untrained

pytestmark = pytest.mark.slow


def test_a_run_is_kept_through_errors_and_ctrl_c_with_mlflow_in_the_clerk_alone(cineloop_home):
    program = """
        import os, signal, sys, threading
        import psutil, pytest
        from cineloop.errors import CineloopError, InputError
        from cineloop.tracking.clerk import clerk
        from cineloop.tracking.run import Run

        signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job inherits it ignored
        with clerk():
            with pytest.raises(KeyboardInterrupt):
                threading.Timer(0.05, os.kill, [os.getpid(), signal.SIGINT]).start()
                Run.start("cut short while it waits for its answer", {}, {})
            with pytest.raises(InputError, match="has no run"):
                Run.open("0" * 32)
            with Run.start("whole", {"steps": 3}, {}).active() as run:
                run.log_metrics({"loss": 0.25}, 3)
            (process,) = psutil.Process().children()
            process.kill()
            with pytest.raises(CineloopError, match="died"):
                Run.open(run.id)
        assert "mlflow" not in sys.modules
        print(run.id)
    """
    done = subprocess.run([sys.executable, "-c", textwrap.dedent(program)], capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (0, "")
    with tracking() as client:
        run = client.get_run(done.stdout.strip())
    assert (run.info.run_name, run.info.status) == ("whole", "FINISHED")
    assert (run.data.params, run.data.metrics) == ({"steps": "3"}, {"loss": 0.25})
    assert not list(cineloop_home.glob("new-store-*"))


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
