"""The four searches. Each is a module with the same two functions:

plan(request, selection) -> Request, with the data checked and every open choice made
run(request, selection, run) -> Outcome, going on from whatever trials the journal holds
"""

from importlib import import_module
from types import ModuleType
from typing import Literal

Name = Literal["labeled-size", "gamma", "view-thresholds", "bubble-thresholds"]


def search(name: Name) -> ModuleType:
    folder = {"labeled-size": "search", "bubble-thresholds": "chambers"}.get(name, "study")
    return import_module(f"cineloop.tasks.{folder}.{name.replace('-', '_')}")
