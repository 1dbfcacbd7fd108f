"""What lets MLflow serve a model's folder. That includes the running cineloop as a wheel, since no index has it."""

import base64
import hashlib
import re
from importlib import metadata
from pathlib import Path
from zipfile import ZIP_DEFLATED, ZipFile

LOADER = "cineloop.tracking.served"
PACKAGE = Path(__file__).parents[1]
WHEEL_NAME = f"cineloop-{metadata.version('cineloop')}-py3-none-any.whl"
WHEEL = b"Wheel-Version: 1.0\nGenerator: cineloop\nRoot-Is-Purelib: true\nTag: py3-none-any\n"


def make_servable(folder: Path) -> None:
    """The folder must be empty. It gets no input signature, since MLflow would then admit one shape and type alone."""
    import mlflow.pyfunc
    from mlflow.models import Model, ModelSignature
    from mlflow.types import ParamSchema, ParamSpec

    signature = ModelSignature(params=ParamSchema([ParamSpec("mirror", "boolean", False)]))
    described = Model(signature=signature)  # given to save_model itself, it would ask for an example
    mlflow.pyfunc.save_model(str(folder), LOADER, mlflow_model=described, pip_requirements=_requirements())
    _write_wheel(folder)


def _requirements() -> list[str]:
    """The wheel, by its path from the model's folder, and the installed versions of what it needs."""
    needed = [line for line in metadata.requires("cineloop") or [] if ";" not in line]
    names = [re.split(r"[^\w.-]", line)[0] for line in needed]
    return [f"./{WHEEL_NAME}", *(f"{name}=={metadata.version(name).partition('+')[0]}" for name in names)]


def _write_wheel(folder: Path) -> None:
    installed = metadata.distribution("cineloop")
    info = f"cineloop-{installed.version}.dist-info"
    sources = sorted(path for path in PACKAGE.rglob("*") if path.is_file() and "__pycache__" not in path.parts)
    files = {path.relative_to(PACKAGE.parent).as_posix(): path.read_bytes() for path in sources}
    files |= {f"{info}/{name}": str(installed.read_text(name)).encode() for name in ("METADATA", "entry_points.txt")}
    files[f"{info}/WHEEL"] = WHEEL
    record = [f"{name},sha256={_digest(content)},{len(content)}\n" for name, content in files.items()]
    files[f"{info}/RECORD"] = "".join([*record, f"{info}/RECORD,,\n"]).encode()
    with ZipFile(folder / WHEEL_NAME, "w", ZIP_DEFLATED) as wheel:
        for name, content in files.items():
            wheel.writestr(name, content)


def _digest(content: bytes) -> str:
    return base64.urlsafe_b64encode(hashlib.sha256(content).digest()).decode().rstrip("=")
