"""What is particular to each kind of model, a folder each, and what they share. `task.py` is their contract."""

from typing import Any


def task(kind: str, part: str) -> Any:
    from cineloop.tasks.catalog import tasks

    return tasks()[{"view": "image", "stenosis": "study"}.get(kind, kind)]
