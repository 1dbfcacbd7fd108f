"""A search's space and its trials, as plain values."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

State = Literal["running", "complete", "stopped", "failed"]


@dataclass(frozen=True)
class Range:
    low: float
    high: float
    log: bool = False

    @property
    def whole(self) -> bool:
        return isinstance(self.low, int) and isinstance(self.high, int)


Space = Mapping[str, Range | Sequence[Any]]  # a sequence lists the choices


@dataclass(frozen=True)
class Trial:
    number: int
    params: dict[str, Any]
    state: State = "complete"
    score: float | None = None  # of a stopped trial, its last
    notes: dict[str, Any] = field(default_factory=dict)

    @property
    def curve(self) -> dict[int, float]:
        """Its score by step."""
        return dict(self.notes.get("curve", []))

    @property
    def reason(self) -> str:
        """Why it failed."""
        return self.notes.get("reason", "")

    def in_words(self) -> str:
        verb = "was stopped early at" if self.state == "stopped" else "scored"
        end = f"failed: {self.reason}" if self.score is None else f"{verb} {self.score:.3f}"
        return f"Trial {self.number} ({in_words(self.params)}) {end}"


def in_words(params: Mapping[str, Any]) -> str:
    return ", ".join(f"{name} {short(value)}" for name, value in params.items())


def short(value: Any) -> str:
    if isinstance(value, list):
        return "/".join(map(short, value))
    return f"{value:.3g}" if isinstance(value, float) else str(value)
