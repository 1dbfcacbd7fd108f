"""Ingest of each kind of scanner file, and phantom, inspect and export, at a size and at ten times that.

    python -m benchmarks.preprocessing [--repeats 3]

Each is the whole command. Beside it stands the work itself, timed in this process and divided by the cores: for ingest
the format's own library decoding the same frames, with no cropping, hashing or writing.
"""

import os
import shutil
from collections.abc import Callable, Iterator
from functools import partial
from itertools import islice
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

import av
import cv2
import numpy as np
import pydicom
import tyro
from isal import igzip
from PIL import Image
from pydicom.encaps import generate_frames

from benchmarks import drawn_sources
from benchmarks.ingest import Cost, run_command
from benchmarks.timing import print_table, seconds, spread
from cineloop.dataset.reader import Dataset
from cineloop.phantoms.tmed2 import draw_patient
from cineloop.sources.scan import open_scan
from cineloop.sources.stills import as_png

CORES = len(os.sched_getaffinity(0))
PHANTOM_PATIENTS = 40

Row = tuple[str, list[Cost], float | None]


def decode_dicom(path: Path, frames: int | None = None) -> None:
    file = pydicom.dcmread(path)
    for jpeg in islice(generate_frames(file.PixelData, number_of_frames=file.NumberOfFrames), frames):
        cv2.imdecode(np.frombuffer(jpeg, np.uint8), cv2.IMREAD_COLOR)


def decode_video(path: Path) -> None:
    with av.open(path) as container:
        container.streams.video[0].thread_count = 1
        for _ in container.decode(video=0):
            pass


def decode_nifti(path: Path) -> None:
    with igzip.open(path) as file:
        while file.read(2**20):
            pass


class Kind(NamedTuple):
    files: int
    frames: int
    name: str
    write: Callable[[Path, int], None]
    decode: Callable[[Path], None]
    flags: tuple[str, ...] = ("--whole-cines",)


KINDS = {
    "DICOM cines, first frame": Kind(20, 10, "{}", drawn_sources.write_dicom, partial(decode_dicom, frames=1), ()),
    "DICOM cines of 60 frames": Kind(3, 60, "{}", drawn_sources.write_dicom, decode_dicom),
    "AVI videos of 100 frames": Kind(3, 100, "{}.avi", drawn_sources.write_avi, decode_video),
    "NIfTI videos of 200 frames, with masks": Kind(
        1, 200, "{}_r_image.nii.gz", drawn_sources.write_nifti, decode_nifti
    ),
}
LONG_VIDEO = KINDS["NIfTI videos of 200 frames, with masks"]._replace(frames=1386)


def main(repeats: int = 1, clean: Path | None = None) -> None:
    """Time each command.

    Args:
        repeats: Runs of each.
        clean: Instead, count how many PNG files in this folder of clean scans come through unchanged.
    """
    if clean:
        same = [np.array_equal(open_scan(path).first_frame, Image.open(path)) for path in clean.glob("*.png")]
        print(f"{sum(same):,} of {len(same):,} clean stills are unchanged")
        return
    cv2.setNumThreads(1)
    rows = [ingest(title, kind, kind.files * times, repeats) for title, kind in KINDS.items() for times in (1, 10)]
    rows.append(ingest("NIfTI videos of 1,386 frames, with masks", LONG_VIDEO, 1, repeats))
    rows += [row for times in (1, 10) for row in phantom_to_export(PHANTOM_PATIENTS * times, repeats)]
    print_table(
        f"Synthetic files. The scanner's are {drawn_sources.WIDTH} x {drawn_sources.HEIGHT}",
        ["Command", "Seconds", f"The work itself on {CORES} cores", "Peak GB"],
        [
            (
                title,
                spread([cost.seconds for cost in costs], 1),
                f"{work:.2f}" if work else "",
                f"{max(cost.gigabytes for cost in costs):.2f}",
            )
            for title, costs, work in rows
        ],
    )


def ingest(title: str, kind: Kind, files: int, repeats: int) -> Row:
    with TemporaryDirectory() as scratch:
        source, dataset = Path(scratch, "source"), Path(scratch, "dataset")
        source.mkdir()
        for number in range(files):
            kind.write(source / kind.name.format(number), kind.frames)
        costs = repeated(repeats, dataset, "ingest", source, dataset, *kind.flags)
        if (kept := len(Dataset.open(dataset).images)) != files:
            raise SystemExit(f"Only {kept} of {files} {title} were kept.")
        work = seconds(lambda: [kind.decode(path) for path in source.iterdir()])
    return f"`ingest`, {title}: {files}", costs, work / min(CORES, files)


def phantom_to_export(patients: int, repeats: int) -> Iterator[Row]:
    with TemporaryDirectory() as scratch:
        source, dataset, out = (Path(scratch, name) for name in ("source", "dataset", "out"))
        drawing = seconds(lambda: [list(draw_patient(index, seed=0)) for index in range(20)]) * patients / 20
        costs = repeated(repeats, source, "phantom", source, "--patients", patients)
        yield f"`phantom`, {patients} patients", costs, drawing / CORES

        costs = repeated(repeats, dataset, "ingest", source, dataset)
        opened = Dataset.open(dataset)
        pixels = opened.pixels(opened.images["image"])
        decoding = seconds(lambda: [cv2.imread(str(path), cv2.IMREAD_GRAYSCALE) for path in source.rglob("*.png")])
        yield f"`ingest`, their {len(pixels):,} stills", costs, decoding / CORES
        yield f"`inspect`, {len(pixels):,} stills", repeated(repeats, out, "inspect", dataset), None
        encoding = seconds(lambda: list(map(as_png, pixels)))
        yield f"`export`, {len(pixels):,} stills", repeated(repeats, out, "export", dataset, out), encoding / CORES


def repeated(repeats: int, output: Path, *words: object) -> list[Cost]:
    costs = []
    for _ in range(repeats):
        shutil.rmtree(output, ignore_errors=True)
        costs.append(run_command(output.parent, *words))
    return costs


if __name__ == "__main__":
    tyro.cli(main)
