"""The share of a default run on CAMUS that goes to anything but steps.

python -m benchmarks.long_run
"""

import os
from pathlib import Path
from tempfile import TemporaryDirectory

from benchmarks.camus import ingest_camus, run_cineloop
from benchmarks.race import RACES
from benchmarks.timing import print_table
from cineloop.tasks.checkpoints import Checkpoints
from cineloop.tasks.description import run_store


def seconds_in_steps(run_id: str) -> float:
    history = Checkpoints(run_store(run_id), "main").latest().notes()["history"]
    starts = [0] + [step for step, _ in history[:-1]]
    return sum(
        (step - start) / seen["train/steps_per_second"] for start, (step, seen) in zip(starts, history, strict=True)
    )


def main() -> None:
    rows = []
    with TemporaryDirectory() as name:
        folder = Path(name)
        os.environ["CINELOOP_HOME"] = str(folder / "home")
        ingest_camus(folder)
        for race in RACES.values():
            result, whole = run_cineloop(folder, "train", race.recipe, "--data", folder / "data")
            training, score = result["train_seconds"], result["metrics"][race.metric]["value"]
            outside = 1 - seconds_in_steps(result["run_id"]) / training
            rows.append((f"`{race.recipe}`", f"{score:.3f}", f"{training:.0f}", f"{outside:.1%}", f"{whole:.0f}"))
    heads = "", "Validation score", "Training, s", "Of that, outside steps", "Whole command, s"
    print_table("Outside steps are loading, validation, checkpoints and logging", heads, rows)


if __name__ == "__main__":
    main()
