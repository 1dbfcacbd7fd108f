"""Figures that more than one task draws."""

from collections.abc import Mapping, Sequence

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from cineloop.analysis.calibration import reliability
from cineloop.analysis.roc import Roc

LIMITS_OF_AGREEMENT = 1.96  # standard deviations


def confusion_figure(counts: np.ndarray, labels: Sequence[str], classes: Sequence[str], title: str = "") -> Figure:
    """`counts` is (labels, classes). The shade is a cell's share of its row."""
    figure = Figure(figsize=(2.4 + 0.7 * len(classes), 1.7 + 0.55 * len(labels)), layout="constrained")
    axes = figure.subplots()
    shares = counts / counts.sum(1, keepdims=True).clip(min=1)
    axes.imshow(shares, cmap="Blues", vmin=0, vmax=1, aspect="auto")
    for (row, column), count in np.ndenumerate(counts):
        colour = "white" if shares[row, column] > 0.6 else "black"
        axes.text(column, row, f"{count:,}", ha="center", va="center", color=colour)
    axes.set_xticks(range(len(classes)), map(_text, classes), rotation=30 if max(map(len, classes)) > 6 else 0)
    axes.set_yticks(range(len(labels)), map(_text, labels))
    axes.set(xlabel="Predicted", ylabel="Labelled", title=title)
    return figure


def agreement_figures(truth: np.ndarray, predicted: np.ndarray, name: str) -> dict[str, Figure]:
    """Predictions against labels, and Bland and Altman's plot of their difference against their mean."""
    if len(truth) < 2:
        return {}
    drawn = {stem: Figure(figsize=(4, 3.35), layout="constrained") for stem in ("scatter", "bland_altman")}
    scatter, differences = (figure.subplots() for figure in drawn.values())
    scatter.plot(truth, predicted, "o", alpha=0.6, markersize=4)
    scatter.axline((truth[0], truth[0]), slope=1, linestyle=":", color="grey")
    scatter.set(xlabel=f"Labelled {_text(name)}", ylabel="Predicted")
    error = predicted - truth
    differences.plot((truth + predicted) / 2, error, "o", alpha=0.6, markersize=4)
    for spreads in (-LIMITS_OF_AGREEMENT, 0, LIMITS_OF_AGREEMENT):
        level = error.mean() + spreads * error.std(ddof=1)
        differences.axhline(level, linestyle="--" if spreads else "-", color="grey", linewidth=1)
        differences.text(1.01, level, f"{level:+.3g}", transform=differences.get_yaxis_transform(), va="center", size=8)
    differences.set(xlabel=f"Mean of labelled and predicted {_text(name)}", ylabel="Predicted – labelled")
    return drawn


def roc_figure(rocs: Mapping[str, Roc]) -> Figure:
    figure, axes = _unit_square("1 – specificity", "Sensitivity")
    for name, roc in rocs.items():
        false, true = roc.curve()
        axes.plot(false, true, label=f"{np.trapezoid(true, false):.2f} {_text(name)}")
    axes.legend(loc="lower right", title="AUROC", fontsize=8, title_fontsize=8)
    return figure


def calibration_figure(probabilities: np.ndarray, truth: np.ndarray) -> Figure:
    """Each point is a tenth of confidence, marked with its count."""
    figure, axes = _unit_square("Confidence (counted at each dot)", "Share called rightly")
    bins = reliability(probabilities, truth, np.ones(len(truth)))
    counts = bins.counts[used := bins.counts > 0]
    points = bins.confidence[used] / counts, bins.hits[used] / counts
    axes.plot(*points, "o")
    for x, y, count in zip(*points, counts, strict=True):
        axes.annotate(
            f"{count:.0f}", (x, y), (0, -13 if y > 0.5 else 6), textcoords="offset points", ha="center", size=8
        )
    return figure


def _unit_square(across: str, up: str) -> tuple[Figure, Axes]:
    figure = Figure(figsize=(3.4, 3.35), layout="constrained")
    axes = figure.subplots()
    axes.plot([0, 1], [0, 1], ":", color="grey")
    axes.set(xlabel=across, ylabel=up, xlim=(-0.03, 1.03), ylim=(-0.03, 1.03))
    return figure, axes


def _text(name: str) -> str:
    """Matplotlib reads what lies between dollar signs as a formula."""
    return name.replace("$", r"\$")
