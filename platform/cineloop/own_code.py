"""A user's own networks and methods. Only what the user names is ever imported: a stored model cannot ask for code."""

import os
import pkgutil
import sys
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from cineloop.errors import InputError

CODE_VARIABLE = "CINELOOP_CODE"
Code = Callable[..., Any]

_met: list[tuple[str, Code]] = []  # what this process has been given, by its name in the settings


def name_for(code: Code) -> str:
    """For the settings: MODULE:NAME, or a name in brackets for an object that only this process knows."""
    module, name = getattr(code, "__module__", ""), getattr(code, "__qualname__", "")
    if module != "__main__" and getattr(sys.modules.get(module), name, None) is code:
        reference = f"{module}:{name}"
    else:
        inner = getattr(code, "func", code)  # of a partial
        reference = f"({getattr(inner, '__name__', type(inner).__name__)})"
    _met.append((reference, code))
    return reference


def named(reference: str) -> Code:
    """What a setting names."""
    with suppress(KeyError):
        return dict(_met)[reference]
    if reference.startswith("("):
        raise InputError(
            f"{reference[1:-1]} was given as an object, which this process does not have. Give it again, or put a "
            "class or function that takes no more arguments in an installed module, and give that."
        )
    try:
        code = pkgutil.resolve_name(reference)
    except (ImportError, AttributeError, ValueError) as error:
        raise InputError(f"Cannot import {reference}: {error}. Write MODULE:NAME, and install that module.") from None
    _met.append((reference, code))
    return code


def all_named() -> list[Code]:
    """All that the user has given this process, or lists in CINELOOP_CODE. The latest comes first."""
    for reference in os.environ.get(CODE_VARIABLE, "").replace(",", " ").split():
        named(reference)
    return [code for _, code in reversed(_met)]
