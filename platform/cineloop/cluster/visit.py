"""What a machine finds when it tries a command's places. It runs on every node, so it imports little."""

import hashlib
import uuid
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from importlib.metadata import version
from pathlib import Path

from cineloop.dataset.storage import Store
from cineloop.errors import CineloopError, InputError


@dataclass(frozen=True)
class Visit:
    software: str
    torch_build: str
    sees_home: bool
    problems: list[CineloopError]


def visit(seen: Sequence[str], written: Sequence[str], home_mark: str) -> Visit:
    """`seen` are files or folders that must be there, and `written` folders that must take a new file."""
    problems = []
    for attempt, locations in ((_see, seen), (_write, written)):
        for location in locations:
            try:
                attempt(location)
            except CineloopError as error:
                problems.append(error)
    return Visit(software(), version("torch").partition("+")[2], Path(home_mark).exists(), problems)


def software() -> str:
    """With a digest of the code, since two checkouts may have one version number."""
    code = hashlib.sha256()
    for path in sorted(Path(__file__).parents[1].rglob("*.py")):
        code.update(path.read_bytes())
    return f"cineloop with code {code.hexdigest()[:8]} on PyTorch {version('torch').partition('+')[0]}"


def leave_mark(store: Store) -> str:
    """The name of a new file."""
    store.make()
    with store.writing(name := f".check-{uuid.uuid4().hex}") as file:
        file.write(b"cineloop was checking this place, and this file can go.\n")
    return name


def remove_mark(store: Store, name: str) -> None:
    with suppress(CineloopError), store.errors():  # a key may be allowed to write and not to delete
        store.fs.rm_file(store.path(name))


def _see(location: str) -> None:
    if not Store(location).exists():
        raise InputError(
            f"Cannot see {location.partition('/.check-')[0]}. Use an s3:// URI, or a folder that every node mounts. "
            "CINELOOP_STORAGE says where checkpoints go."
        )


def _write(location: str) -> None:
    if (store := Store(location)).exists():  # otherwise `_see` has said so, and nothing should be made here
        remove_mark(store, leave_mark(store))
