"""A search's space and its trials, as plain values."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

State = Literal["running", "complete", "stopped", "failed"]


@dataclass(frozen=True)
class Range:
    """Of whole numbers, if both ends are."""

    low: float
    high: float
    log: bool = False


Space = Mapping[str, Range | Sequence[Any]]  # a sequence lists the choices


@dataclass(frozen=True)
class Trial:
    number: int
    params: dict[str, Any]
    state: State = "complete"
    score: float | None = None  # of a stopped trial, its last
    curve: dict[int, float] = field(default_factory=dict)  # by step
    notes: dict[str, Any] = field(default_factory=dict)


def in_words(params: Mapping[str, Any]) -> str:
    def short(value: Any) -> str:
        if isinstance(value, list):
            return "/".join(map(short, value))
        return f"{value:.3g}" if isinstance(value, float) else str(value)

    return ", ".join(f"{name} {short(value)}" for name, value in params.items())
