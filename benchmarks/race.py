"""The time to a tuned peer's accuracy on CAMUS, from the PNG files, with start-up.

python -m benchmarks.race [views] [chambers] [--seeds 0 1 2]

The peer's accuracy is that of its last validation. Its time ends at the validation from which it stayed near that.
Ours is `ingest` and a whole `train`, with its report and registration, in an empty home: the shortest of ever longer
runs whose last weights score at least as well. Both are scored on the validation split.
"""

import argparse
import csv
import json
import shutil
import sys
import time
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
STEPS = (100, 150, 225, 350, 500, 750, 1_100, 1_600, 2_500, 4_000)


@dataclass(frozen=True)
class Race:
    recipe: str  # and the peer's module
    metric: str
    near: float


@dataclass(frozen=True)
class Finish:
    score: float
    steps: int
    seconds: float


RACES = {"views": Race("fixmatch", "balanced_accuracy", 0.005), "chambers": Race("segmentation", "dice", 0.001)}


def peer_finish(race: Race, *flags: object) -> Finish:
    started = time.time()
    printed = output_of(sys.executable, "-m", f"benchmarks.peers.{race.recipe}", camus(), *flags)
    curve = [json.loads(line) for line in printed.splitlines()]
    score = curve[-1]["score"]
    settled = next(
        point for at, point in enumerate(curve) if all(p["score"] >= score - race.near - 1e-9 for p in curve[at:])
    )
    return Finish(score, settled["step"], settled["time"] - started)


def our_finish(race: Race, folder: Path, score: float, *flags: object) -> Finish:
    """The longest run's, if none reaches the score."""
    for steps in STEPS:
        shutil.rmtree(folder / "home")
        length = "--steps", steps, "--validations", 1
        result, seconds = run_cineloop(folder, "train", race.recipe, "--data", folder / "data", *length, *flags)
        finish = Finish(result["metrics"][race.metric]["value"], steps, seconds)
        print(f"  ours: {finish}", file=sys.stderr, flush=True)
        if finish.score >= score - 1e-9:
            break
    return finish


def labelled_patients(folder: Path, seed: int) -> set[str]:
    """Those whose labels `--labeled-studies` keeps, by the sheet's names, so that the peer gets the same."""
    stills = Selection(Dataset.open(folder / "data")).stills(Split.TRAIN)
    kept = set(first_studies(stills, "view", LABELLED_STUDIES, seed)["image"])
    with next((folder / "home").rglob("*.csv")).open(newline="", encoding="utf-8-sig") as ledger:
        files = {row["file"] for row in csv.DictReader(ledger) if row["id"] in kept}
    return {row["patient"] for row in camus_rows(camus(), "train") if row["file"] in files}


def run_race(race: Race, seed: int) -> tuple[Finish, Finish]:
    with TemporaryDirectory() as name:
        folder = Path(name)
        ingesting = ingest_camus(folder)
        theirs, ours = ["--seed", seed], ["--seed", seed]
        if race.recipe == "fixmatch":
            theirs += ["--patients", *sorted(labelled_patients(folder, seed))]
            ours += ["--labeled-studies", LABELLED_STUDIES]
        peer = peer_finish(race, *theirs)
        print(f"  peer: {peer}; our ingest: {ingesting:.1f} s", file=sys.stderr, flush=True)
        trained = our_finish(race, folder, peer.score, *ours)
    return peer, replace(trained, seconds=ingesting + trained.seconds)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("races", nargs="*", metavar="|".join(RACES))
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2])
    options = parser.parse_args()
    for name in options.races or RACES:
        rows, gains = [], []
        for seed in options.seeds:
            peer, ours = run_race(RACES[name], seed)
            gains.append(peer.seconds / ours.seconds if ours.score >= peer.score - 1e-9 else 0)
            cells = [f"{each.score:.3f} at step {each.steps:,}, {each.seconds:.0f} s" for each in (peer, ours)]
            rows.append((seed, *cells, f"{gains[-1]:.1f}" if gains[-1] else "not reached"))
        title = f"Time to the peer's {RACES[name].metric}: {spread(gains, 1)} times as fast"
        print_table(title, ("Seed", "Peer", f"`{RACES[name].recipe}`", "Ours is faster by"), rows)


if __name__ == "__main__":
    main()
