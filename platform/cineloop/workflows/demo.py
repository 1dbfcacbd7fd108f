"""`cineloop demo`."""

import shlex
from pathlib import Path
from typing import Any, Literal

import cineloop
from cineloop.console import say
from cineloop.home import home
from cineloop.recipes.catalog import settings_for
from cineloop.report.page import write_page
from cineloop.workflows.result import Result

Layout = Literal["tmed2", "echocp"]

PATIENTS: dict[Layout, int] = {"tmed2": 120, "echocp": 12}
LAYOUTS: dict[str, Layout] = {"view": "tmed2", "stenosis": "tmed2", "chambers": "echocp"}
SETTINGS: dict[str, dict[str, Any]] = {"view": {"steps": 800}, "stenosis": {"steps": 400}, "chambers": {"steps": 300}}


class Demo(Result, frozen=True):
    report: Path

    def summary(self) -> str:
        return f"Open {self.report}"


def demo() -> Demo:
    """Run the whole pipeline on phantom data, offline. Its models' names start with demo-."""
    data = demo_dataset("tmed2")
    trained = cineloop.train("fixmatch", data=data, name="demo-view", **SETTINGS["view"])
    scored = cineloop.evaluate(trained.model, data=data)
    say(scored.summary())
    report = write_page(
        home("demo") / "report.html",
        "demo.html",
        title="The cineloop demo",
        steps=[("Views", trained.model, scored)],
        data=shlex.quote(str(data)),
    )
    return Demo(report=report)


def demo_dataset(layout: Layout) -> Path:
    """Drawn and ingested once, and found again by later demos."""
    source, dataset = home("demo") / f"{layout}-phantom", home("demo") / layout
    if not (source / "PHANTOM.json").exists():
        say(cineloop.phantom(source, layout=layout, patients=PATIENTS[layout]).summary())
    say(cineloop.ingest(source, dataset).summary())
    return dataset


def demo_flags(recipe: str) -> list[str]:
    kind = settings_for(recipe).kind
    settings = [word for name, value in SETTINGS[kind].items() for word in (f"--{name.replace('_', '-')}", str(value))]
    return ["--data", str(demo_dataset(LAYOUTS[kind])), "--name", f"demo-{kind}", *settings]
