"""Figures of a search's trials."""

from collections.abc import Mapping, Sequence

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter, MaxNLocator

from cineloop.analysis.trials import Range, Space, Trial, in_words, short
from cineloop.report.table import Table

SIZE = (4.7, 3.4)
COLOURS = {"complete": "tab:blue", "stopped": "darkgrey"}
MANY = 100  # trials, beyond which their dots are drawn small
PANELS_A_ROW = 3
SHADED_SPAN = 0.25  # below the best score, so that hopeless corners do not flatten the map


def metric_label(metric: str) -> str:
    return "MAE" if metric == "mae" else metric.replace("_", " ").capitalize()


def history_figure(trials: Sequence[Trial], label: str) -> Figure:
    figure = Figure(figsize=SIZE, layout="constrained")
    axes = figure.subplots()
    _dots(axes, trials, [trial.number for trial in trials])
    complete = sorted((trial.number, trial.score or 0) for trial in trials if trial.state == "complete")
    numbers, scores = zip(*complete, (max(trial.number for trial in trials), complete[-1][1]), strict=True)
    axes.step(numbers, np.maximum.accumulate(scores), where="post", color="tab:red", label="best so far")
    axes.xaxis.set_major_locator(MaxNLocator(6, integer=True))
    axes.set(xlabel="Trial", ylabel=label, title="History")
    axes.legend(fontsize="small", loc="lower right")
    return figure


def curves_figure(trials: Sequence[Trial], setting: str) -> Figure:
    figure = Figure(figsize=SIZE, layout="constrained")
    axes = figure.subplots()
    for trial in trials:
        if trial.curve:
            steps, scores = zip(*sorted(trial.curve.items()), strict=True)
            axes.plot(steps, scores, ".-", markevery=[-1], linewidth=1, color=COLOURS.get(trial.state, "tab:red"))
            axes.annotate(f" {short(trial.params[setting])}", (steps[-1], scores[-1]), fontsize="x-small", va="center")
    axes.margins(x=0.1)
    axes.set(xlabel="Step", ylabel="Best validation so far", title=f"Each trial, with its {setting}")
    return figure


def importance_figure(shares: Mapping[str, float]) -> Figure:
    figure = Figure(figsize=SIZE, layout="constrained")
    axes = figure.subplots()
    axes.barh(list(shares)[::-1], list(shares.values())[::-1])
    if not shares:
        axes.text(0.5, 0.5, "Every trial scored the same", ha="center", transform=axes.transAxes)
        axes.set_yticks([])
    axes.set(xlim=(0, 1), xlabel="Share, by PED-ANOVA", title="Importance")
    return figure


def slices_figure(trials: Sequence[Trial], space: Space, chosen: Trial, label: str) -> Figure:
    """The score against each setting."""
    columns = 2 if len(space) == 4 else min(len(space), PANELS_A_ROW)
    rows = -(-len(space) // columns)
    figure = Figure(figsize=SIZE if len(space) == 1 else (2 * SIZE[0], 2.5 * rows), layout="constrained")
    for place, (name, values) in enumerate(space.items(), 1):
        axes = figure.add_subplot(rows, columns, place)
        shown = float if isinstance(values, Range) else str
        _dots(axes, trials, [shown(trial.params[name]) for trial in trials])
        axes.scatter([shown(chosen.params[name])], [chosen.score or 0], 120, "tab:red", marker="*", label="chosen")
        if isinstance(values, Range) and values.log:
            axes.set_xscale("log")
            axes.minorticks_off()
            axes.set_xticks(np.geomspace(values.low, values.high, 4))
            axes.xaxis.set_major_formatter(FuncFormatter(lambda value, _: f"{value:.2g}"))
        axes.set_xlabel(name)
    figure.supylabel(label, fontsize="medium")
    figure.axes[0].legend(fontsize="small")
    return figure


def map_figure(trials: Sequence[Trial], chosen: Trial, earlier: Mapping[str, float]) -> Figure:
    """Each point of τ1 by τ2 takes the score of its nearest candidate."""
    from scipy.interpolate import NearestNDInterpolator

    places = np.array([[trial.params["tau1"], trial.params["tau2"]] for trial in trials])
    tau1, tau2 = np.meshgrid(*np.linspace(places.min(axis=0), places.max(axis=0), 200).T)
    scores = NearestNDInterpolator(places, [trial.score for trial in trials], rescale=True)(tau1, tau2)
    figure = Figure(figsize=(2 * SIZE[0], 4.4), layout="constrained")
    axes = figure.subplots()
    shades = axes.pcolormesh(tau1, tau2, scores, vmin=max(scores.min(), scores.max() - SHADED_SPAN))
    figure.colorbar(shades, label="Balanced accuracy on validation", extend="min")
    marked = {"edgecolors": "black", "clip_on": False}
    axes.scatter(earlier["tau1"], earlier["tau2"], 70, "white", label="earlier", **marked)  # type: ignore[arg-type]
    axes.scatter(chosen.params["tau1"], chosen.params["tau2"], 220, "tab:red", marker="*", label="chosen", **marked)  # type: ignore[arg-type]
    axes.set(xlabel="τ1: the least P(PLAX) + P(PSAX)", ylabel="τ2: the most view entropy, nats")
    figure.legend(loc="outside upper center", ncols=2, frameon=False)
    return figure


def trial_table(trials: Sequence[Trial], label: str) -> Table:
    """Without why a trial failed, since a message may name a path and the report goes to MLflow."""
    rows = [
        (trial.number, in_words(trial.params), trial.state, "" if trial.score is None else f"{trial.score:.3f}")
        for trial in trials
    ]
    return Table("Trials", ("Trial", "Settings", "State", label), rows)


def _dots(axes: Axes, trials: Sequence[Trial], places: Sequence[float | str]) -> None:
    size, alpha = (5, 0.3) if len(trials) > MANY else (25, 1.0)
    for state, colour in COLOURS.items():
        if points := [(x, trial.score) for x, trial in zip(places, trials, strict=True) if trial.state == state]:
            across, scores = zip(*points, strict=True)
            axes.scatter(across, scores, s=size, c=colour, alpha=alpha, linewidths=0, label=state)
