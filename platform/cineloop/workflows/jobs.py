"""What the training scripts in `jobs/` share."""

import os
from collections.abc import Sequence

from cineloop.console import say


def training_words(recipe: str, flags: Sequence[str]) -> list[str]:
    """The `cineloop` command for a job's flags. They may start with another recipe, such as the -paper twin."""
    flags = list(flags)
    if flags and not flags[0].startswith("-"):
        recipe = flags.pop(0)
    given = {flag.partition("=")[0] for flag in flags}
    if "--resume" in given:
        return ["train", *flags]
    if given & {"--data", "--help", "-h"}:
        return ["train", recipe, *flags]
    if data := os.environ.get("CINELOOP_DATA"):
        return ["train", recipe, "--data", data, *flags]
    from cineloop.workflows.demo import demo_flags

    say("No --data and no CINELOOP_DATA, so this is running the demo, on phantom data.")
    return ["train", recipe, *demo_flags(recipe), *flags]
