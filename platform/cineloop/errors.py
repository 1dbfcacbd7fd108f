"""Errors that a user can act on. The command line prints them without a traceback."""

import errno
import re
from collections.abc import Collection

WRONG_PATH = {errno.ENOENT, errno.EEXIST, errno.ENOTDIR, errno.EISDIR, errno.EACCES, errno.EROFS, errno.ENAMETOOLONG}
MISSING, FORBIDDEN = "it is missing", "access is denied"


class CineloopError(Exception):
    """A fault of ours or of a service. The message names the cause and the fix."""

    exit_status = 1


class InputError(CineloopError):
    """Bad input. The message names the file, the cause and the fix."""

    exit_status = 2


class UnreadableFile(InputError):
    """One file is missing or forbidden, while the disk or the service works."""

    def __init__(self, message: str, cause: str = "") -> None:
        super().__init__(message)
        self.cause = cause


def is_disk_full(error: BaseException | None) -> bool:
    """SQLite, Polars and MLflow say so only in words, and often under another error."""
    if error is None:
        return False
    words = "No space left on device|Disk quota exceeded|database or disk is full"
    is_full = getattr(error, "errno", None) in (errno.ENOSPC, errno.EDQUOT) or re.search(words, str(error))
    return bool(is_full) or is_disk_full(error.__cause__ or error.__context__)


def disk_full(place: object = None) -> CineloopError:
    disk = f"The disk that holds {place}" if place else "The disk"
    return CineloopError(f"{disk} is full. Free some space and run the command again.")


def no_such(kind: str, name: object, choices: Collection[str]) -> InputError:
    return InputError(
        f"There is no {kind} {name!r}. {likely_meant(str(name), choices)}Choose from {', '.join(choices)}."
    )


def likely_meant(word: str, choices: Collection[str]) -> str:
    """A question and a space, or nothing if no choice is close."""
    from difflib import get_close_matches

    return "".join(f"Did you mean {close}? " for close in get_close_matches(word, choices, n=1, cutoff=0.7))


def without_secrets(text: str) -> str:
    """Drops the name and password from each address."""
    return re.sub(r"(?<=://)[^/\s]*@", "", text)
