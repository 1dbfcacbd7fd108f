"""Figures that more than one task draws."""

from collections.abc import Sequence

import numpy as np
from matplotlib.figure import Figure


def confusion_figure(counts: np.ndarray, labels: Sequence[str], classes: Sequence[str], title: str = "") -> Figure:
    """`counts` is (labels, classes). The shade is a cell's share of its row."""
    figure = Figure(figsize=(2.4 + 0.7 * len(classes), 1.7 + 0.55 * len(labels)), layout="constrained")
    axes = figure.subplots()
    shares = counts / counts.sum(1, keepdims=True).clip(min=1)
    axes.imshow(shares, cmap="Blues", vmin=0, vmax=1, aspect="auto")
    for (row, column), count in np.ndenumerate(counts):
        colour = "white" if shares[row, column] > 0.6 else "black"
        axes.text(column, row, f"{count:,}", ha="center", va="center", color=colour)
    axes.set_xticks(range(len(classes)), classes, rotation=30 if max(map(len, classes)) > 6 else 0)
    axes.set_yticks(range(len(labels)), labels)
    axes.set(xlabel="Predicted", ylabel="Labelled", title=title)
    return figure
