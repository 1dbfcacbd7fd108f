"""The public files that the benchmarks read, and running a command on them as a user would."""

import json
import os
import subprocess
import sys
import time
from pathlib import Path
from typing import Any

PUBLIC_FILES = Path(os.environ.get("CINELOOP_TEST_DATA") or Path(__file__).resolve().parents[2] / "shared" / "data")


def camus() -> Path:
    if not (folder := PUBLIC_FILES / "camus_224").is_dir():
        sys.exit(f"{folder} is missing. Set CINELOOP_TEST_DATA: docs/development.md says what it holds.")
    return folder


def output_of(*command: object, **variables: str) -> str:
    done = subprocess.run(list(map(str, command)), capture_output=True, text=True, env=os.environ | variables)
    if done.returncode:
        sys.exit(done.stderr)
    return done.stdout


def run_cineloop(folder: Path, *words: object) -> tuple[dict[str, Any], float]:
    """The result and the seconds of a command whose home is in `folder`."""
    started, program = time.perf_counter(), Path(sys.executable).with_name("cineloop")
    printed = output_of(program, *words, "--json", CINELOOP_HOME=str(folder / "home"))
    return json.loads(printed), time.perf_counter() - started


def ingest_camus(folder: Path) -> float:
    """Into `folder`/data. Gives the seconds that it took."""
    return run_cineloop(folder, "ingest", camus(), folder / "data", "--mask-classes", "LV", "MYO", "LA")[1]
