"""`cineloop demo`."""

import shlex
import shutil
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

import polars as pl

import cineloop
from cineloop.analysis.intervals import Estimate
from cineloop.console import say
from cineloop.home import home
from cineloop.inference.chambers import ChambersModel
from cineloop.recipes.catalog import settings_for
from cineloop.report.outlines import outlined
from cineloop.report.page import picture_uri, write_page
from cineloop.workflows.result import Result

Layout = Literal["tmed2", "echocp"]

PATIENTS: dict[Layout, int] = {"tmed2": 150, "echocp": 12}
NEW_PATIENTS: dict[Layout, int] = {"tmed2": 4, "echocp": 1}  # for `predict`, drawn with another seed
LAYOUTS: dict[str, Layout] = {"view": "tmed2", "stenosis": "tmed2", "chambers": "echocp"}
SETTINGS: dict[str, dict[str, Any]] = {"view": {"steps": 600}, "stenosis": {"steps": 800}, "chambers": {"steps": 300}}
CANDIDATES = 256
FRAMES_SHOWN = 4


class Demo(Result, frozen=True):
    report: Path

    def summary(self) -> str:
        return f"Open {self.report}"


@dataclass(frozen=True)
class Chapter:
    """One kind of model, from training to predictions."""

    model: str
    metrics: dict[str, Estimate]
    verdict: str
    reports: dict[str, Path]


def demo() -> Demo:
    """Ingest, train, sweep, promote and predict on phantom data, offline. Its models are named demo-KIND."""
    stills, videos = demo_dataset("tmed2"), demo_dataset("echocp")
    views = _chapter("fixmatch", stills)
    stenosis = _chapter("diagnosis", stills, "view-thresholds")
    shunts = _chapter("segmentation", videos, "bubble-thresholds")
    report = write_page(
        home("demo") / "report.html",
        "demo.html",
        title="The cineloop demo",
        chapters=[
            ("Which view is this?", views, _view_pictures(views.model, stills)),
            ("How severe is the aortic stenosis?", stenosis, []),
            ("Is there a shunt?", shunts, _chamber_pictures(shunts.model, videos)),
        ],
        data=shlex.quote(str(stills)),
        view_model=views.model,
    )
    return Demo(report=report)


def demo_dataset(layout: Layout) -> Path:
    """Drawn and ingested once, and found again by later demos."""
    dataset = home("demo") / layout
    say(cineloop.ingest(_phantom(layout, PATIENTS[layout], seed=0), dataset).summary())
    return dataset


def demo_flags(recipe: str) -> list[str]:
    kind = settings_for(recipe).kind
    settings = [word for name, value in SETTINGS[kind].items() for word in (f"--{name.replace('_', '-')}", str(value))]
    return ["--data", str(demo_dataset(LAYOUTS[kind])), "--name", f"demo-{kind}", *settings]


def _phantom(layout: Layout, patients: int, seed: int) -> Path:
    folder = home("demo") / f"{layout}-phantom-{patients}-{seed}"
    if not (folder / "PHANTOM.json").exists():
        shutil.rmtree(folder, ignore_errors=True)  # what a killed demo left
        say(cineloop.phantom(folder, layout=layout, patients=patients, seed=seed).summary())
    return folder


def _chapter(recipe: str, data: Path, sweep: Literal["view-thresholds", "bubble-thresholds"] | None = None) -> Chapter:
    kind = settings_for(recipe).kind
    say(f"\nThe {kind} model")
    model, reports = cineloop.train(recipe, data=data, name=f"demo-{kind}", **SETTINGS[kind]).model, {}
    if sweep:
        swept = cineloop.sweep(sweep, data=data, model=model, trials=CANDIDATES)
        model, reports["The search for its thresholds"] = swept.model or model, swept.report
    # The gate wants a clear lead on 10 validation patients, and a demo has time for only a few videos.
    decision = cineloop.promote(model, data=data, min_patients=2, beat_constant="value")
    scored = cineloop.evaluate(model, data=data)
    layout = LAYOUTS[kind]
    new_files = _phantom(layout, NEW_PATIENTS[layout], seed=1)
    predicted = cineloop.predict(model, new_files, out=home("demo", "predictions", kind))
    verdict = "became the champion." if decision.promoted else f"was not promoted. {' '.join(decision.reasons)}"
    say(f"{model} {verdict}")
    reports |= {"All its scores": scored.report, "Its predictions for new patients": Path(predicted.report)}
    return Chapter(model, {name: each for name, each in scored.metrics.items() if "/" not in name}, verdict, reports)


def _view_pictures(model: str, data: Path) -> list[tuple[str, str]]:
    dataset = cineloop.open_dataset(data)
    shown = dataset.stills().filter(split="test").drop_nulls("view").group_by("view").head(2).sort("view")
    stills = dataset.pixels(shown["image"])
    answers = cineloop.load_model(model).predict(stills)
    return [
        (picture_uri(still), f"{label}, called {answer['view']}")
        for still, label, answer in zip(stills, shown["view"], answers, strict=True)
    ]


def _chamber_pictures(model: str, data: Path) -> list[tuple[str, str]]:
    dataset, chambers = cineloop.open_dataset(data), cineloop.load_model(model)
    assert isinstance(chambers, ChambersModel)
    video = dataset.videos().filter(split="test").sort(pl.col("grade").fill_null(0)).row(-1, named=True)
    numbers = [video["frames"] * part // FRAMES_SHOWN for part in range(FRAMES_SHOWN)]
    frames = list(next(dataset.frames(video["image"], numbers)))
    return [
        (picture_uri(outlined(frame, mask, chambers.classes, 190)), f"Frame {number}, with the model's outlines")
        for number, frame, mask in zip(numbers, frames, chambers.outline(frames), strict=True)
    ]
