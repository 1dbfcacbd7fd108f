import os
from pathlib import Path

import pytest
from hypothesis import settings

settings.register_profile("quick", max_examples=25, deadline=None, derandomize=True, database=None)
settings.load_profile("quick")

SHARED_DATA = Path(os.environ.get("CINELOOP_TEST_DATA") or Path(__file__).resolve().parents[2] / "shared" / "data")

if "PYTEST_XDIST_WORKER" in os.environ:
    os.environ.setdefault("OMP_NUM_THREADS", "1")  # workers' thread pools would spin against each other

    def pytest_collection_modifyitems(items):
        """Long files first, so that the workers end together."""
        slow = {item.path for item in items if item.get_closest_marker("slow")}
        items.sort(key=lambda item: (item.path.parent.name != "services", item.path not in slow))


def pytest_make_parametrize_id(val, argname):
    """Workers must agree on the tests' names, and a file's bytes can hold the time at which it was made."""
    return argname if isinstance(val, bytes) else None


@pytest.fixture(scope="session", autouse=True)
def _nothing_of_the_users(tmp_path_factory):
    """Fixtures wider than one test must not reach the user's home or services either."""
    with pytest.MonkeyPatch.context() as patch:
        ours = [f"CINELOOP_{name}" for name in ("DATA", "ID_KEY", "LEDGERS", "STORAGE")]
        for name in ("MLFLOW_TRACKING_URI", "RAY_ADDRESS", *ours):
            patch.delenv(name, raising=False)
        patch.setenv("CINELOOP_HOME", str(tmp_path_factory.mktemp("home")))
        patch.setenv("AWS_EC2_METADATA_DISABLED", "true")
        yield


@pytest.fixture(scope="module")
def module_home(tmp_path_factory):
    """One home for all the tests of a file that uses this, so that they can share runs and models."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("CINELOOP_HOME", str(folder := tmp_path_factory.mktemp("Zoë's home")))
        yield folder


@pytest.fixture(autouse=True)
def cineloop_home(request, tmp_path_factory, monkeypatch):
    if "module_home" in request.fixturenames:
        return request.getfixturevalue("module_home")
    folder = tmp_path_factory.mktemp("home")
    monkeypatch.setenv("CINELOOP_HOME", str(folder))
    return folder


@pytest.fixture(scope="session")
def shared_data():
    if not SHARED_DATA.is_dir():
        pytest.skip("the public ultrasound files are missing: set CINELOOP_TEST_DATA (see docs/development.md)")
    return SHARED_DATA


@pytest.fixture
def full_precision(monkeypatch):
    """For exact comparisons, on processors that would otherwise train in bf16."""
    monkeypatch.setattr("cineloop.batches.precision.has_fast_bf16", lambda device: False)
