"""A home that is moved, copied or restored, and a package that comes from another."""

import shutil

import pytest

import cineloop
from cineloop.dataset import ledger
from cineloop.errors import InputError
from cineloop.home import moved_with_home
from cineloop.tasks.model import CARD
from cineloop.tracking.store import tracking
from tests.stored_home import stored_home
from tests.untrained import registered, untrained

pytestmark = pytest.mark.slow


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def test_a_released_home_opens_whole_from_anywhere_and_its_copy_leaves_it_alone(tmp_path, monkeypatch):
    first = stored_home(tmp_path / "Zoë's lab", monkeypatch)
    assert sum(ledger.latest_skipped(str(first / "data")).values()) == 3
    (found,) = cineloop.models().models
    told = [(entry.action, entry.version, entry.reason) for entry in found.history]
    assert (found.champion, told) == (1, [("refused", 1, ""), ("forced", 1, "A fixture")])
    model = cineloop.load_model("models:/demo-view@champion")

    before, copy = contents(first), shutil.copytree(first, tmp_path / "copy")
    monkeypatch.setenv("CINELOOP_HOME", str(copy))
    cineloop.promote(registered(model, "demo-view"), data=copy / "data", force=True, reason="The same")
    assert cineloop.rollback("demo-view").champion == 1
    assert contents(first) == before
    assert moved_with_home("/srv/lab/home/data") == moved_with_home(str(first / "data")) == str(copy / "data")
    assert sum(ledger.latest_skipped(str(copy / "data")).values()) == 3

    shutil.rmtree(first)
    with tracking() as client:  # what `mlflow models serve` and the UI go by
        runs = client.search_runs([each.experiment_id for each in client.search_experiments()])
        places = [client.get_model_version_download_uri("demo-view", version) for version in "12"]
        assert all(uri.startswith(copy.as_uri()) for uri in [*places, *(run.info.artifact_uri for run in runs)])
        assert "report.html" in [each.path for each in client.list_artifacts(found.versions[0].run_id)]
    assert all(cineloop.load_model(f"models:/demo-view/{version}").classes == model.classes for version in "12")


def test_models_that_went_to_the_old_place_are_brought_along(tmp_path, monkeypatch):
    first = stored_home(tmp_path, monkeypatch)
    cineloop.models()
    copy = shutil.copytree(first, tmp_path / "copy", ignore=shutil.ignore_patterns("artifacts"))
    monkeypatch.setenv("CINELOOP_HOME", str(copy))
    cineloop.models()
    shutil.rmtree(first)
    assert cineloop.load_model("models:/demo-view/1").origin.synthetic


def test_a_received_package_is_registered_without_its_code_and_can_be_champion(tmp_path, monkeypatch):
    home, package = stored_home(tmp_path, monkeypatch), tmp_path / "package"
    cineloop.package("models:/demo-view/1", package)
    for name in ("MLmodel", "requirements.txt", "cineloop-0.1.0-py3-none-any.whl", "extra.py"):
        (package / name).write_text("theirs-alone")
    (package / CARD).write_text("Hello\r![](http://127.0.0.1/pixel.png)")
    uri = cineloop.register(package, name="demo-theirs").model
    assert cineloop.promote(uri, data=home / "data", force=True, reason="Received").champion == 1
    back = cineloop.package("models:/demo-theirs@champion", tmp_path / "back").folder
    assert not any(b"theirs-alone" in content for content in contents(back).values())
    assert "\n    Hello\n    ![](" in (back / CARD).read_text()
    for name in ("weights.safetensors", "seen.safetensors"):
        assert (back / name).read_bytes() == (package / name).read_bytes()
    untrained("chambers").save(tmp_path / "other")
    with pytest.raises(InputError, match="another --name"):
        cineloop.register(tmp_path / "other", name="demo-theirs")
    with pytest.raises(InputError, match="is not a model"):
        cineloop.register(tmp_path)
