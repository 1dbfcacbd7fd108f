"""Accuracy against the size of the labelled set, drawn as in TMED-2's figures."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from cineloop.analysis.learning_curve import PowerLaw
from cineloop.report.table import Table

DRAWN_BEYOND = 3  # times the largest size


@dataclass(frozen=True)
class Curve:
    """`sizes` and `scores` have one value a run."""

    name: str
    sizes: np.ndarray
    scores: np.ndarray
    law: PowerLaw | None = None

    def by_size(self) -> dict[int, np.ndarray]:
        return {int(size): self.scores[self.sizes == size] for size in np.unique(self.sizes)}

    @property
    def mean(self) -> float:
        return float(np.mean([scores.mean() for scores in self.by_size().values()]))


def learning_curve_figure(curves: Sequence[Curve], label: str) -> Figure:
    figure = Figure(figsize=(9.4, 4.6), layout="constrained")
    axes = figure.subplots()
    draw_curves(axes, curves)
    axes.set(xlabel="Labelled training studies", ylabel=label)
    axes.set_title("Means and standard deviations over runs; a power law with its 95% band", fontsize="medium")
    axes.legend(loc="best")
    return figure


def draw_curves(axes: Axes, curves: Sequence[Curve]) -> None:
    for index, curve in enumerate(curves):
        colour, runs = f"C{index}", curve.by_size()
        means, spreads = [s.mean() for s in runs.values()], [_deviation(s) for s in runs.values()]
        line = "" if curve.law else "-"
        axes.errorbar(list(runs), means, spreads, fmt=f"s{line}", color=colour, capsize=3, label=curve.name)
        if law := curve.law:
            sizes = np.geomspace(min(runs), DRAWN_BEYOND * max(runs), 60)
            fitted, low, high = np.array([(e.value, e.low, e.high) for e in map(law.at, sizes)]).T.clip(min=0)
            axes.plot(sizes, fitted, "--", color=colour, linewidth=1)
            axes.fill_between(sizes, low, high, color=colour, alpha=0.12, linewidth=0)
    ticks = sorted({size for curve in curves for size in curve.by_size()})
    axes.set_xscale("log")
    axes.minorticks_off()
    axes.set_xticks(ticks, map(str, ticks))
    axes.grid(alpha=0.3)


def curve_tables(curves: Sequence[Curve], label: str) -> list[Table]:
    runs = [curve.by_size() for curve in curves]
    rows = [(size, *(mean_and_spread(each.get(size, [])) for each in runs)) for size in sorted(set().union(*runs))]
    columns = ("Labelled training studies", *(curve.name for curve in curves))
    tables = [Table(label, columns, rows, "Mean ± standard deviation over seeds and folds.")]
    if fits := [(curve.name, curve.law.alpha, curve.law.beta) for curve in curves if curve.law]:
        note = "95% intervals, from resampling both the patients who were scored and the scatter of the runs."
        tables.append(Table("The fit of error(n) = α n^-β", ("Method", "α", "β"), fits, note))
    return tables


def mean_and_spread(scores: Sequence[float] | np.ndarray) -> str:
    if not len(scores):
        return "–"
    return f"{np.mean(scores):.3f}" + (f" ± {_deviation(scores):.3f}" if len(scores) > 1 else "")


def _deviation(scores: Sequence[float] | np.ndarray) -> float:
    return float(np.std(scores, ddof=1)) if len(scores) > 1 else 0.0
