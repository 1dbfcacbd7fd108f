"""Where cineloop keeps what outlives a command."""

import os
import sqlite3
from contextlib import closing, suppress
from pathlib import Path
from urllib.parse import unquote, urlsplit

STORE, ARTIFACTS, FORMER_PLACES = "mlflow.db", "artifacts", "former-places.txt"


def home(*parts: str) -> Path:
    """A folder under CINELOOP_HOME, made if it is missing. Owner-only, since ledgers there name real files."""
    root = Path(os.environ.get("CINELOOP_HOME") or "~/.cineloop").expanduser().resolve()
    root.mkdir(mode=0o700, parents=True, exist_ok=True)
    folder = root.joinpath(*parts)
    folder.mkdir(parents=True, exist_ok=True)
    return folder


def local_path(uri: str) -> Path | None:
    return Path(unquote(urlsplit(uri).path)) if uri.startswith("file:///") else None


def homes_in_store() -> list[Path]:
    """Where the embedded MLflow store takes this home to be. A user's own experiments may lie anywhere."""
    if not (home() / STORE).exists():
        return []
    ours = "SELECT DISTINCT artifact_location FROM experiments WHERE name = 'cineloop' OR name LIKE 'promotions of %'"
    with closing(sqlite3.connect(home() / STORE, timeout=60)) as store:
        folders = [local_path(uri or "") for (uri,) in store.execute(ours)]
    return [folder.parent for folder in folders if folder and folder.name == ARTIFACTS]


def former_homes() -> list[Path]:
    """Where this home lay before it was moved, copied or restored."""
    places: list[Path | None] = []
    with suppress(FileNotFoundError):
        places += map(local_path, (home() / FORMER_PLACES).read_text().split())
    with suppress(sqlite3.Error):  # the next use of MLflow reports a damaged store
        places += homes_in_store()
    return [place for place in dict.fromkeys(places) if place and place != home()]


def moved_with_home(location: str) -> str:
    """Where something lies now that lay in this home at one of its former places."""
    for former in former_homes() if not Path(location).is_relative_to(home()) else ():
        if Path(location).is_relative_to(former) and (now := home() / Path(location).relative_to(former)).exists():
            return str(now)
    return location
