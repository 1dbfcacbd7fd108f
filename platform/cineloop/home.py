"""Where cineloop keeps what outlives a command."""

import os
from pathlib import Path


def home(*parts: str) -> Path:
    """A folder under CINELOOP_HOME, made if it is missing. Owner-only, since ledgers there name real files."""
    root = Path(os.environ.get("CINELOOP_HOME") or "~/.cineloop").expanduser().resolve()
    root.mkdir(mode=0o700, parents=True, exist_ok=True)
    folder = root.joinpath(*parts)
    folder.mkdir(parents=True, exist_ok=True)
    return folder
