import shutil
import tempfile
from pathlib import Path

import pytest

from tests.services.lab import Lab, what_is_missing


@pytest.fixture(scope="module")
def lab():
    if missing := what_is_missing():
        pytest.skip(f"needs {missing}")
    folder = Path(tempfile.mkdtemp(prefix="lab", dir="/tmp"))  # short, since Ray's sockets lie deep in it
    folder.chmod(0o755)
    lab = Lab(folder)
    try:
        lab.start_services()
        lab.start_ray()
        yield lab
    finally:
        lab.stop()
        shutil.rmtree(folder, ignore_errors=True)
