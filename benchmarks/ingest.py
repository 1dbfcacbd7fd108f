"""Ingest of a TMED-2 layout beside `ray.data.read_images`, a Pillow loop and the limit: decoding alone on every core.

    python -m benchmarks.ingest [--share 1 --folder FOLDER]

At full size the synthetic source and its dataset need 9 GB.
"""

import os
import random
import shutil
import subprocess
import sys
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from multiprocessing import get_context
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

import numpy as np
import psutil
import tyro
from PIL import Image

import cineloop.cluster  # noqa: F401  (keeps Ray on loopback, so it comes before Ray)
from benchmarks.drawn_sources import make_tmed2
from benchmarks.timing import in_turns, print_table, ratios, seconds, spread
from cineloop.sources.formats.picture import decode_still

INGEST = "`cineloop ingest`, the whole command"
SAMPLE, RAY_SAMPLE = 12_000, 6_000


class Cost(NamedTuple):
    seconds: float
    gigabytes: float  # the peak of all its processes together, as proportional set size


def main(share: float = 0.1, repeats: int = 3, folder: Path | None = None, cold: bool = False) -> None:
    """Time the whole command. The others only decode, on a sample, with their processes running already.

    Args:
        share: Of TMED-2's 442,630 stills.
        repeats: Rounds, in each of which every contender runs once.
        folder: Keeps the source for the next time.
        cold: Drop the files from memory before each contender, so that it reads them from the disk.
    """
    with TemporaryDirectory() as scratch:
        source, dataset = make_tmed2((folder or Path(scratch)) / f"tmed2-{share:g}", share), Path(scratch, "dataset")
        paths = sorted(map(str, source.rglob("*.png")))
        start = random.Random(0).randrange(max(1, len(paths) - SAMPLE))
        sample, first, again = paths[start : start + SAMPLE], [], []

        def ingest(_: Sequence[str]) -> float:
            shutil.rmtree(dataset, ignore_errors=True)
            for costs in (first, again):
                costs.append(run_command(scratch, "ingest", source, dataset))
            return first[-1].seconds

        def rate(work: Callable[[Sequence[str]], float], files: Sequence[str]) -> Callable[[], float]:
            return lambda: set_cache(files, cold) or len(files) / work(files)

        rates = in_turns(
            {
                INGEST: rate(ingest, paths),
                "The limit: decoding alone, on every core": rate(decode_on_every_core, sample),
                "A one-process Pillow loop": rate(lambda files: seconds(lambda: pillow_loop(files)), sample),
                "`ray.data.read_images`": rate(read_images, sample[:RAY_SAMPLE]),
            },
            repeats,
        )
    print_table(
        f"{len(paths):,} synthetic stills, {'read from the disk' if cold else 'cached in memory'}",
        ["", "Stills a second", "Ingest is that many times as fast"],
        [(name, spread(its, 0), spread(ratios(rates[INGEST], its))) for name, its in rates.items()],
    )
    rows = [
        (name, spread([cost.seconds for cost in costs], 1), spread([cost.gigabytes for cost in costs]))
        for name, costs in (("First ingest", first), ("Again, with nothing to decode", again))
    ]
    print_table("The command", ["", "Seconds", "Peak GB of all processes"], rows)


def set_cache(paths: Sequence[str], cold: bool) -> None:
    os.sync()
    for path in paths:
        with Path(path).open("rb", buffering=0) as file:
            if cold:
                os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
            else:
                file.read()


def pillow_loop(paths: Sequence[str]) -> None:
    for path in paths:
        with Image.open(path) as picture:
            np.asarray(picture)


def decode(path: str) -> None:
    with Path(path).open("rb", buffering=0) as file:
        decode_still(file.read())


def decode_on_every_core(paths: Sequence[str]) -> float:
    cores, context = len(os.sched_getaffinity(0)), get_context("spawn")
    ready = context.Barrier(cores + 1)
    with context.Pool(cores, ready.wait) as pool:
        ready.wait()
        return seconds(lambda: pool.map(decode, paths))


def read_images(paths: Sequence[str]) -> float:
    import ray.data

    from cineloop.cluster.session import connect

    with connect():
        ray.data.DataContext.get_current().enable_progress_bars = False
        ray.data.read_images(list(paths[:200]), mode="L").materialize()
        return seconds(lambda: ray.data.read_images(list(paths), mode="L").materialize())


def run_command(scratch: str | Path, *words: object) -> Cost:
    began, peak = time.perf_counter(), 0
    command = psutil.Popen(
        [sys.executable, "-m", "cineloop.cli", *map(str, words)],
        stdout=subprocess.DEVNULL,
        env=os.environ | {"CINELOOP_HOME": str(Path(scratch, "home"))},
    )
    while True:
        with suppress(psutil.TimeoutExpired):
            if command.wait(timeout=min(1, 0.3 + (time.perf_counter() - began) / 20)):  # looking costs CPU too
                raise SystemExit(f"cineloop {words[0]} failed.")
            return Cost(time.perf_counter() - began, peak / 1e9)
        with suppress(psutil.Error):
            processes = (command, *command.children(recursive=True))
            peak = max(peak, sum(process.memory_full_info().pss for process in processes))


if __name__ == "__main__":
    tyro.cli(main)
