"""`cineloop demo`."""

import os
import shlex
import shutil
import sys
import sysconfig
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

import cineloop
from cineloop.analysis.intervals import Estimate
from cineloop.console import say
from cineloop.home import home
from cineloop.report.page import Gallery, write_page
from cineloop.sources import PHANTOM_MARK
from cineloop.tasks.catalog import settings_for
from cineloop.workflows.demo_pictures import shunt_pictures, stenosis_pictures, view_pictures
from cineloop.workflows.result import Result

Layout = Literal["tmed2", "echocp"]

PATIENTS: dict[Layout, int] = {"tmed2": 150, "echocp": 12}
NEW_PATIENTS: dict[Layout, int] = {"tmed2": 4, "echocp": 1}  # for `predict`, drawn with another seed
LAYOUTS: dict[str, Layout] = {"view": "tmed2", "stenosis": "tmed2", "chambers": "echocp"}
SETTINGS: dict[str, dict[str, Any]] = {"view": {"steps": 600}, "stenosis": {"steps": 800}, "chambers": {"steps": 300}}
PICTURES = {"view": view_pictures, "stenosis": stenosis_pictures, "chambers": shunt_pictures}
CANDIDATES = 256
SCORES_SHOWN = {
    "balanced_accuracy": "Balanced accuracy",
    "commonest_class_balanced_accuracy": "The same, for always giving the commonest answer",
    "coverage": "Share of the studies that got an answer",
    "dice": "Dice of the outlines",
    "grade_accuracy": "Accuracy of the grade",
    "commonest_grade_accuracy": "The same, for always giving the commonest grade",
}


class Demo(Result, frozen=True):
    report: Path

    def summary(self) -> str:
        return f"Open {self.report.as_uri()}"


@dataclass(frozen=True)
class Chapter:
    """One kind of model, from training to predictions."""

    question: str
    model: str
    verdict: str
    patients: int
    scores: dict[str, Estimate]
    pictures: Gallery
    links: dict[str, str]  # from the demo's page


def demo() -> Demo:
    """Ingest, train, sweep, promote and predict on phantom data, offline. Its models are named demo-KIND."""
    say("Step 1 of 4: drawing and ingesting hearts. The whole demo takes a few minutes.")
    stills, videos = demo_dataset("tmed2"), demo_dataset("echocp")
    chapters = [
        _chapter(2, "Which view is this?", "fixmatch", stills),
        _chapter(3, "How severe is the aortic stenosis?", "diagnosis", stills, "view-thresholds"),
        _chapter(4, "Is there a shunt?", "segmentation", videos, "bubble-thresholds"),
    ]
    values = {"title": "The cineloop demo", "chapters": chapters, "next": _next_commands(stills, chapters[0].model)}
    return Demo(report=write_page(home("demo") / "report.html", "demo.html", **values))


def demo_dataset(layout: Layout) -> Path:
    """Drawn and ingested once, and found again by later demos."""
    dataset = home("demo") / layout
    ingested = cineloop.ingest(_phantom(layout, PATIENTS[layout], seed=0), dataset)
    say(f"{dataset}: {ingested.patients:,} drawn patients, in the {layout} layout.")
    return dataset


def demo_flags(recipe: str) -> list[str]:
    kind = settings_for(recipe).kind
    settings = [word for name, value in SETTINGS[kind].items() for word in (f"--{name.replace('_', '-')}", str(value))]
    return ["--data", str(demo_dataset(LAYOUTS[kind])), "--name", f"demo-{kind}", *settings]


def _phantom(layout: Layout, patients: int, seed: int) -> Path:
    folder = home("demo") / f"{layout}-phantom-{patients}-{seed}"
    if not (folder / PHANTOM_MARK).exists():
        shutil.rmtree(folder, ignore_errors=True)  # what a killed demo left
        cineloop.phantom(folder, layout=layout, patients=patients, seed=seed)
    return folder


def _chapter(
    step: int,
    question: str,
    recipe: str,
    data: Path,
    sweep: Literal["view-thresholds", "bubble-thresholds"] | None = None,
) -> Chapter:
    kind = settings_for(recipe).kind
    say(f"\nStep {step} of 4: {question}")
    model, reports = cineloop.train(recipe, data=data, name=f"demo-{kind}", **SETTINGS[kind]).model, {}
    if sweep:
        swept = cineloop.sweep(sweep, data=data, model=model, trials=CANDIDATES)
        model, reports["The search for its thresholds"] = swept.model or model, swept.report
    # The gate wants a clear lead on 10 validation patients, and a demo has time for only a few videos.
    decision = cineloop.promote(model, data=data, min_patients=2, beat_constant="value")
    verdict = "became the champion." if decision.promoted else f"was not promoted. {' '.join(decision.reasons)}"
    say(f"{model} {verdict}")
    scored = cineloop.evaluate(model, data=data)
    new_files = _phantom(LAYOUTS[kind], NEW_PATIENTS[LAYOUTS[kind]], seed=1)
    predicted = cineloop.predict(model, new_files, out=home("demo", "predictions", kind))
    reports |= {"All its scores": scored.report, "Its predictions for new patients": Path(predicted.report)}
    return Chapter(
        question,
        model,
        verdict,
        scored.patients,
        {title: scored.metrics[name] for name, title in SCORES_SHOWN.items() if name in scored.metrics},
        PICTURES[kind](cineloop.load_model(model), cineloop.open_dataset(data)),
        {text: os.path.relpath(path, home("demo")) for text, path in reports.items()},
    )


def _next_commands(stills: Path, view_model: str) -> dict[str, list[str]]:
    """Each under what it is for, to be typed in a new terminal."""
    data, activate = shlex.quote(str(stills)), Path(sysconfig.get_path("scripts"), "activate")
    setup = [f"source {shlex.quote(str(activate))}"] if sys.prefix != sys.base_prefix and activate.exists() else []
    setup += [f"export CINELOOP_HOME={shlex.quote(str(home()))}"] if os.environ.get("CINELOOP_HOME") else []
    return {
        "In a new terminal, first": setup,
        "See the versions, and why each was promoted": ["cineloop models"],
        "Look through the data": [f"cineloop inspect {data}"],
        "Choose the stills most worth labelling next": [f"cineloop suggest {view_model} --data {data} --out to-label"],
        "Ask how many more labels would help, in a few minutes": [
            f"cineloop sweep labeled-size --data {data} --steps {SETTINGS['view']['steps']} --trials 6"
        ],
        "Browse the runs, models and sweeps, until Ctrl-C": ["cineloop up"],
        "Start on your own files": [
            "cineloop ingest YOUR_EXPORT data --labels YOUR_SHEET.xlsx",
            "cineloop train fixmatch --data data",
        ],
    }
