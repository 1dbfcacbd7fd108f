"""What the training and sweep scripts in `jobs/` share."""

import os
from collections.abc import Callable, Sequence

import cineloop
from cineloop.console import say

TUNED_BY = {"view-thresholds": "diagnosis", "bubble-thresholds": "segmentation"}  # the recipe of each one's model


def training_words(recipe: str, flags: Sequence[str]) -> list[str]:
    """The `cineloop` command for a job's flags. They may start with another recipe, such as the -paper twin."""
    return _words("train", recipe, flags, _training_demo)


def sweep_words(flags: Sequence[str]) -> list[str]:
    return _words("sweep", "labeled-size", flags, _sweep_demo)


def _words(command: str, subject: str, flags: Sequence[str], demo: Callable[[str], list[str]]) -> list[str]:
    flags = list(flags)
    if flags and not flags[0].startswith("-"):
        subject = flags.pop(0)
    given = {flag.partition("=")[0] for flag in flags}
    if "--resume" in given:
        return [command, *flags]
    if given & {"--data", "--help", "-h"}:
        return [command, subject, *flags]
    if data := os.environ.get("CINELOOP_DATA"):
        return [command, subject, "--data", data, *flags]
    say("No --data and no CINELOOP_DATA, so this is running the demo, on phantom data.")
    return [command, subject, *demo(subject), *flags]


def _training_demo(recipe: str) -> list[str]:
    from cineloop.workflows.demo import demo_flags

    return demo_flags(recipe)


def _sweep_demo(name: str) -> list[str]:
    from cineloop.tasks.catalog import recipes
    from cineloop.workflows.demo import LAYOUTS, SETTINGS, demo_dataset

    if name == "gamma":
        return [*_training_demo("diagnosis"), "--network", "tiny", "--trials", "4"]
    if name not in TUNED_BY:
        return ["--data", str(demo_dataset("tmed2")), "--steps", "300", "--trials", "8"]
    kind = recipes()[TUNED_BY[name]].kind
    data = demo_dataset(LAYOUTS[kind])
    trained = cineloop.train(TUNED_BY[name], data=data, name=f"demo-{kind}", **SETTINGS[kind])
    return ["--data", str(data), "--model", trained.model]
