"""One file gives one answer, however the model is called."""

import base64
import json
import subprocess
import sys
import zipfile

import numpy as np
import polars as pl
import pytest
import requests

import cineloop
from cineloop.cluster.servers import LOOPBACK, Server, serving
from cineloop.tracking.store import tracking, tracking_uri
from tests.builders import write_nifti, write_picture
from tests.commands import CHECKOUT, cineloop_json, free_port
from tests.sources import dicoms, screens
from tests.untrained import registered, untrained

pytestmark = pytest.mark.slow

FILES = ("a.dcm", "b.png", "c.nii.gz")
COLUMNS = {"view": "p_PLAX", "stenosis": "p_early", "chambers": "area_LV"}
FRESH_PROCESS = """
import json, pathlib, sys, mlflow
files = [pathlib.Path(path).read_bytes() for path in sys.argv[1:]]
load = lambda name: mlflow.pyfunc.load_model(f"models:/{name}@champion")
found = {name: load(name).predict(files).to_dict("list") for name in ("view", "stenosis", "chambers")}
print(json.dumps(found | {"code": sys.modules["cineloop"].__file__}))
"""


@pytest.fixture(scope="module", autouse=True)
def cineloop_home(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("CINELOOP_HOME", str(tmp_path_factory.mktemp("home")))
        patch.setenv("MLFLOW_TRACKING_URI", tracking_uri())
        yield


@pytest.fixture(scope="module")
def pixels():
    hearts = [screens.as_bytes(screens.heart(seed)[0] * (1 - seed / 4)) for seed in range(3)]
    return [screens.dressed(hearts[0]), hearts[1], np.stack([hearts[2]] * 2)]


@pytest.fixture(scope="module")
def scans(tmp_path_factory, pixels):
    folder = tmp_path_factory.mktemp("scans")
    screen = dicoms.dataset(pixels[0][None], "RGB", PatientID="", StudyInstanceUID="")
    screen.save_as(folder / FILES[0], enforce_file_format=True)
    write_picture(folder / FILES[1], pixels[1])
    write_nifti(folder / FILES[2], pixels[2])
    return folder


@pytest.fixture(scope="module")
def expected(scans, cineloop_home, tmp_path_factory):
    """From the Python function, by kind."""
    found = {}
    for kind, column in COLUMNS.items():
        registered(untrained(kind), kind)
        with tracking() as client:
            client.set_registered_model_alias(kind, "champion", "1")
        done = cineloop.predict(f"models:/{kind}@champion", scans, out=tmp_path_factory.mktemp("out"))
        assert done.model == f"models:/{kind}/1"
        found[kind] = pytest.approx(pl.read_csv(done.predictions)[column].to_list(), abs=2e-6)
    assert len(set(np.round(found["view"].expected, 4))) == 3
    return found


def test_arrays_in_a_notebook(expected, pixels):
    for kind, column in COLUMNS.items():
        assert [row.get(column) for row in cineloop.load_model(f"models:/{kind}/1").predict(pixels)] == expected[kind]


def test_the_command_on_a_packaged_folder_with_no_store(expected, scans, tmp_path, monkeypatch):
    cineloop.package("models:/view@champion", tmp_path / "first")
    cineloop.package(tmp_path / "first", tmp_path / "model")
    monkeypatch.delenv("MLFLOW_TRACKING_URI")
    monkeypatch.setenv("CINELOOP_HOME", str(tmp_path / "home"))
    done = cineloop_json("predict", "model", scans, "--out", "out", cwd=tmp_path)
    assert pl.read_csv(done["predictions"])["p_PLAX"].to_list() == expected["view"]
    assert not (tmp_path / "home").exists()


def test_mlflow_in_a_fresh_process_with_the_models_own_wheel(expected, scans, tmp_path, monkeypatch):
    folder = cineloop.package("models:/view/1", tmp_path / "model").folder
    (wheel,) = (line for line in (folder / "requirements.txt").read_text().split() if "cineloop" in line)
    zipfile.ZipFile(folder / wheel).extractall(tmp_path / "installed")
    monkeypatch.setenv("PYTHONPATH", str(tmp_path / "installed"))
    words = [sys.executable, "-c", FRESH_PROCESS, *(scans / file for file in FILES)]
    found = json.loads(subprocess.run(words, cwd=tmp_path, stdout=subprocess.PIPE, check=True).stdout)
    assert {kind: found[kind][column] for kind, column in COLUMNS.items()} == expected
    assert found["code"] == str(tmp_path / "installed/cineloop/__init__.py")


def test_the_server(expected, scans):
    port = free_port()
    command = ["mlflow", "models", "serve", "-m", "models:/view@champion", "--env-manager", "local"]
    server = Server("The model", [*command, "--host", LOOPBACK, "--port", str(port)], port)
    files = [base64.b64encode((scans / file).read_bytes()).decode() for file in FILES]
    with serving([server]):
        good, bad = (requests.post(f"{server.address}/invocations", json={"inputs": each}) for each in (files, [[1]]))
    assert [row["p_PLAX"] for row in good.json()["predictions"]] == expected["view"]
    assert (bad.status_code, bad.json()["message"][:9]) == (400, "Item 0 is")


def test_the_ray_job(expected, scans, tmp_path):
    words = [sys.executable, CHECKOUT / "jobs/predict.py", "models:/view@champion", scans, "--out", tmp_path, "--json"]
    done = subprocess.run(words, capture_output=True, text=True)
    assert "Ray worker" in done.stderr
    assert pl.read_csv(json.loads(done.stdout)["predictions"])["p_PLAX"].to_list() == expected["view"]
