"""The entries of a model's history."""

from datetime import UTC, datetime
from typing import Any, Literal

from pydantic import BaseModel, Field

from cineloop.errors import InputError

LONGEST_REASON = 500  # MLflow holds 6,000 characters of an entry


class Entry(BaseModel, frozen=True):
    """`version` is the one decided on, and `previous` the champion until then. None is no champion."""

    action: Literal["promoted", "forced", "refused", "rolled back", "moved by hand"]
    version: int | None
    previous: int | None
    reason: str = ""  # a person's
    objections: list[str] = []  # the gate's
    score: str = ""
    at: datetime = Field(default_factory=lambda: datetime.now(UTC).replace(microsecond=0))
    run_id: str = ""  # of the run that holds the evidence

    @property
    def champion(self) -> int | None:
        return self.previous if self.action == "refused" else self.version

    @property
    def title(self) -> str:
        if self.version is None:
            return "champion removed by hand"
        verb = {"rolled back": "restored by rollback", "moved by hand": "made champion by hand"}
        return f"version {self.version} {verb.get(self.action, self.action)}"

    def __str__(self) -> str:
        against = f" (the champion was version {self.previous})" if self.previous else ""
        reason = self.reason and f"Reason given: {self.reason}"
        return " ".join(filter(None, [f"{self.title}{against}.", self.score, *self.objections, reason]))


class Evidence(BaseModel, frozen=True):
    """What a decision's run shows."""

    metrics: dict[str, float] = {}
    markdown: str = ""
    record: dict[str, Any] = {}


def checked_reason(reason: str) -> str:
    reason = " ".join(reason.split())
    if len(reason) > LONGEST_REASON or not reason.isprintable():
        raise InputError(f"--reason must be plain text of at most {LONGEST_REASON} characters.")
    return reason


def earlier_champions(entries: list[Entry]) -> list[int]:
    """Where rollbacks lead, the nearest first. A version that was rolled back from is not among them."""
    line: list[int | None] = []
    for entry in entries:
        if entry.action == "rolled back":
            del line[len(line) - line[::-1].index(entry.version) :]
        elif entry.action != "refused":
            line.append(entry.version)
    return [version for version in line[::-1] if version and version != line[-1]]
