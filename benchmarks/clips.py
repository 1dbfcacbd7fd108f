"""What storing a cine's clip costs, on the public clips and DICOM cines: `python -m benchmarks.clips`."""

import time
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from pathlib import Path
from statistics import mean
from tempfile import TemporaryDirectory

import numpy as np

from benchmarks.camus import PUBLIC_FILES
from benchmarks.timing import print_table
from cineloop.dataset.parts import new_part
from cineloop.dataset.storage import Store
from cineloop.sources.clips import clip_of
from cineloop.sources.scan import Skipped, open_scan
from cineloop.sources.stills import to_still

FILES = 353_000
REPEATS = 3


def cpu_seconds(work: Callable[[], object]) -> float:
    def once() -> float:
        start = time.process_time()
        work()
        return time.process_time() - start

    return min(once() for _ in range(REPEATS))


def costs(path: Path, store: Store) -> dict[str, tuple[int, float]]:
    """For each way to store this cine: its bytes, and the CPU seconds to decode and write it."""
    ways = {
        "The first frame": lambda: to_still(open_scan(path).first_frame)[np.newaxis],
        "The clip": lambda: clip_of(open_scan(path)).stills,
        "Every frame": lambda: np.stack(list(open_scan(path).frames())),
    }

    def write(way: str) -> str:
        with new_part(store, folder := dict(zip(ways, ("stills", "clips", "videos"), strict=True))[way]) as part:
            for frame in ways[way]():
                part.append(*[b"id"] * (folder == "stills"), frame.tobytes())
        return part.name

    found = {}
    for way in ways:
        part = write(way)
        found[way] = Path(store.path(part)).stat().st_size, cpu_seconds(partial(write, way))
    return found


def main() -> None:
    cines = []
    for path in sorted(
        path for folder in ("clips", "more_clips", "dicom") for path in (PUBLIC_FILES / folder).glob("*")
    ):
        with suppress(Skipped):
            cines += [path] * (open_scan(path).frame_count > 2)
    with TemporaryDirectory() as folder:
        measured = [costs(path, Store(folder)) for path in cines]
    rows = []
    for way in measured[0]:
        size, seconds = (mean(values) for values in zip(*(each[way] for each in measured), strict=True))
        at_scale = (f"{size * FILES / 1e9:,.0f}", f"{seconds * FILES / 3600:.0f}")
        rows.append((way, f"{size / 1e3:,.0f}", f"{seconds * 1e3:.0f}", *at_scale))
    header = (f"Mean of {len(cines)} cines", "kB", "CPU ms", f"GB at {FILES:,}", f"CPU hours at {FILES:,}")
    print_table("Decoding and storing one cine", header, rows)


if __name__ == "__main__":
    main()
