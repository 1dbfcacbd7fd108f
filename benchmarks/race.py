"""The time to a tuned peer's accuracy on CAMUS, from the PNG files, with start-up.

python -m benchmarks.race [views] [chambers] [--seeds 0 1 2]

Ours is `ingest` and a whole `train`, with its report and registration, in an empty home. Ever longer runs are made,
until the last weights of one score as well as the peer's last. The peer's time to a score ends at the validation from
which it stayed near that score or above. Both are scored on the validation split.
"""

import argparse
import csv
import json
import shutil
import sys
import time
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from tempfile import TemporaryDirectory

from benchmarks.camus import camus, ingest_camus, output_of, run_cineloop
from benchmarks.peers.training import camus_rows
from benchmarks.timing import print_table, spread
from cineloop.dataset.reader import Dataset
from cineloop.labels import Split
from cineloop.tasks.selection import Selection, first_studies

LABELLED_STUDIES = 5


@dataclass(frozen=True)
class Race:
    recipe: str  # and the peer's module
    metric: str
    near: float
    lengths: tuple[int, ...]


@dataclass(frozen=True)
class Finish:
    score: float
    steps: int
    seconds: float

    def __str__(self) -> str:
        return f"{self.score:.3f} at step {self.steps:,}, {self.seconds:.0f} s"


RACES = {
    "views": Race("fixmatch", "balanced_accuracy", 0.005, (100, 200, 400, 800, 2_000, 4_000)),
    "chambers": Race("segmentation", "dice", 0.001, (500, 1_000, 1_500, 2_000, 4_000, 8_000)),
}


def peer_curve(race: Race, *flags: object) -> list[Finish]:
    started = time.time()
    printed = output_of(sys.executable, "-m", f"benchmarks.peers.{race.recipe}", camus(), *flags)
    points = map(json.loads, printed.splitlines())
    return [Finish(point["score"], point["step"], point["time"] - started) for point in points]


def settled(curve: list[Finish], least: float) -> Finish:
    return next(point for at, point in enumerate(curve) if all(later.score >= least - 1e-9 for later in curve[at:]))


def our_finish(race: Race, folder: Path, steps: int, *flags: object) -> Finish:
    shutil.rmtree(folder / "home")
    length = "--steps", steps, "--validations", 1
    result, seconds = run_cineloop(folder, "train", race.recipe, "--data", folder / "data", *length, *flags)
    return Finish(result["metrics"][race.metric]["value"], steps, seconds)


def labelled_patients(folder: Path, seed: int) -> set[str]:
    """Those whose labels `--labeled-studies` keeps, by the sheet's names, so that the peer gets the same."""
    stills = Selection(Dataset.open(folder / "data")).stills(Split.TRAIN)
    kept = set(first_studies(stills, "view", LABELLED_STUDIES, seed)["image"])
    with next((folder / "home").rglob("*.csv")).open(newline="", encoding="utf-8-sig") as ledger:
        files = {row["file"] for row in csv.DictReader(ledger) if row["id"] in kept}
    return {row["patient"] for row in camus_rows(camus(), "train") if row["file"] in files}


def run_race(race: Race, seed: int) -> Iterator[tuple[Finish, Finish]]:
    """Each of our runs, beside the peer at that score or at its own last, whichever is lower."""
    with TemporaryDirectory() as name:
        folder = Path(name)
        ingesting = ingest_camus(folder)
        theirs, flags = ["--seed", seed], ["--seed", seed]
        if race.recipe == "fixmatch":
            theirs += ["--patients", *sorted(labelled_patients(folder, seed))]
            flags += ["--labeled-studies", LABELLED_STUDIES]
        curve = peer_curve(race, *theirs)
        for steps in race.lengths:
            ours = our_finish(race, folder, steps, *flags)
            score = min(ours.score, curve[-1].score)
            yield (
                replace(ours, seconds=ingesting + ours.seconds),
                replace(settled(curve, score - race.near), score=score),
            )
            if ours.score >= curve[-1].score - 1e-9:
                return


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("races", nargs="*", metavar="|".join(RACES))
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2])
    options = parser.parse_args()
    for name in options.races or RACES:
        race, rows, gains = RACES[name], [], []
        for seed in options.seeds:
            for ours, peer in run_race(race, seed):
                rows.append((seed, ours, peer, f"{peer.seconds / ours.seconds:.1f}"))
                print(*rows[-1], sep="; ", file=sys.stderr, flush=True)
            gains.append(peer.seconds / ours.seconds)
        title = f"Time to the peer's {race.metric}, by each seed's last row: {spread(gains, 1)} times as fast"
        print_table(title, ("Seed", f"`{race.recipe}`", "The peer, to that score", "Ours is faster by"), rows)


if __name__ == "__main__":
    main()
