"""cineloop as it is installed away from the checkout."""

import ast
import re
import subprocess
import sys
import sysconfig
import tomllib
import venv
import zipfile
from importlib.metadata import packages_distributions
from pathlib import Path

import pytest

import cineloop
from tests.builders import build_dataset
from tests.commands import CHECKOUT

pytestmark = pytest.mark.slow
PACKAGE = CHECKOUT / "platform" / "cineloop"


def run(*words, **options):
    done = subprocess.run(words, capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stderr
    return done.stdout.strip()


def wheel_names(path):
    return {name for name in zipfile.ZipFile(path).namelist() if ".dist-info/" not in name}


def test_the_wheel_is_whole_and_trains_with_no_checkout(tmp_path, monkeypatch):
    monkeypatch.delenv("PYTHONPATH", raising=False)
    run(sys.executable, "-m", "hatchling", "build", "--target", "wheel", "--directory", tmp_path, cwd=CHECKOUT)
    (wheel,) = tmp_path.glob("*.whl")
    sources = [path for path in PACKAGE.rglob("*") if path.is_file() and "__pycache__" not in path.parts]
    assert wheel_names(wheel) == {path.relative_to(PACKAGE.parent).as_posix() for path in sources}

    venv.create(tmp_path / "venv", symlinks=True)
    python, program = tmp_path / "venv/bin/python", tmp_path / "venv/bin/cineloop"
    run(sys.executable, "-m", "pip", "--python", python, "install", "--no-deps", "--no-index", "--no-compile", wheel)
    # A folder that a .pth file names lends its libraries, but not its own .pth files, one of which names the checkout.
    (libraries,) = tmp_path.glob("venv/lib/*/site-packages")
    (libraries / "borrowed.pth").write_text(sysconfig.get_path("purelib"))
    assert Path(run(python, "-c", "import cineloop; print(cineloop.__path__[0])")) == libraries / "cineloop"

    data = build_dataset(tmp_path).location
    assert "models:/view/1" in run(program, "train", "fixmatch", "--data", data, "--steps", "2", cwd=tmp_path)
    (travelling,) = cineloop.package("models:/view/1", tmp_path / "model").folder.glob("*.whl")
    assert wheel_names(travelling) == wheel_names(wheel)


def test_every_library_that_is_imported_is_declared():
    def canonical(requirement):
        return re.match(r"[\w.-]+", requirement)[0].lower().replace("_", "-")

    project = tomllib.loads((CHECKOUT / "pyproject.toml").read_text(encoding="utf-8"))["project"]
    declared = set(map(canonical, project["dependencies"] + project["optional-dependencies"]["pretrained"]))
    imported = set()
    for node in (node for path in PACKAGE.rglob("*.py") for node in ast.walk(ast.parse(path.read_bytes()))):
        if isinstance(node, ast.Import | ast.ImportFrom):
            names = [node.module] if isinstance(node, ast.ImportFrom) else [each.name for each in node.names]
            imported |= {name.partition(".")[0] for name in names}
    providers = packages_distributions()
    libraries = imported - sys.stdlib_module_names - {"cineloop"}
    assert {name for name in libraries if declared.isdisjoint(map(canonical, providers[name]))} == set()
