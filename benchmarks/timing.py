"""Timing contenders in turns, so that a change in the machine's speed falls on all of them alike."""

import statistics
import time
from collections.abc import Callable, Mapping, Sequence


def seconds(work: Callable[[], object]) -> float:
    started = time.perf_counter()
    work()
    return time.perf_counter() - started


def in_turns(measures: Mapping[str, Callable[[], float]], repeats: int) -> dict[str, list[float]]:
    """Each measure's figures, one a round."""
    rounds = [{name: measure() for name, measure in measures.items()} for _ in range(repeats)]
    return {name: [figures[name] for figures in rounds] for name in measures}


def spread(figures: Sequence[float], digits: int = 2) -> str:
    """The median and the range."""
    middle, least, most = (
        f"{figure:,.{digits}f}" for figure in (statistics.median(figures), min(figures), max(figures))
    )
    return middle if len(figures) == 1 else f"{middle} ({least} to {most})"


def ratios(above: Sequence[float], below: Sequence[float]) -> list[float]:
    """Round by round."""
    return [top / bottom for top, bottom in zip(above, below, strict=True)]


def print_table(title: str, heads: Sequence[str], rows: Sequence[Sequence[object]]) -> None:
    """As Markdown."""
    lines = ("| " + " | ".join(map(str, row)) + " |" for row in (heads, ["---"] * len(heads), *rows))
    print(f"\n{title}\n", *lines, sep="\n", flush=True)
