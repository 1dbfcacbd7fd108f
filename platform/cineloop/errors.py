"""Errors that a user can act on. The command line prints them without a traceback."""

import re


class CineloopError(Exception):
    """A fault of ours or of a service. The message names the cause and the fix."""

    exit_status = 1


class InputError(CineloopError):
    """Bad input. The message names the file, the cause and the fix."""

    exit_status = 2


def without_secrets(text: str) -> str:
    """Drops the name and password from each address."""
    return re.sub(r"(?<=://)[^/\s]*@", "", text)
