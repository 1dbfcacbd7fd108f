"""The four searches. Each is a module with the same two functions:

plan(request, selection) -> Request, with the data checked and every open choice made
run(request, selection, run) -> Outcome, going on from whatever trials the journal holds
"""

from importlib import import_module
from types import ModuleType
from typing import Literal

Name = Literal["labeled-size", "gamma", "view-thresholds", "bubble-thresholds"]


def search(name: Name) -> ModuleType:
    return import_module(f"{__name__}.{name.replace('-', '_')}")
