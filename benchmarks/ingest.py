"""Ingest of a full-size TMED-2 layout beside `ray.data.read_images` and a Pillow loop, and of one long video.

    python benchmarks/ingest.py stills FOLDER [--share 1.0]
    python benchmarks/ingest.py video FOLDER

The synthetic sources are made in FOLDER, and used again if they are there. At full size it needs 9 GB.
"""

import csv
import io
import os
import random
import shutil
import struct
import subprocess
import sys
import time
import zlib
from contextlib import suppress
from itertools import chain, count, islice
from pathlib import Path

import numpy as np
import psutil
import tyro
from PIL import Image

import cineloop.cluster  # noqa: F401  (keeps Ray on loopback, so it comes before Ray)
from cineloop.phantoms.tmed2 import draw_patient

# Folder: patients, first patient, images.
TMED2 = {
    "view_and_diagnosis_labeled_set/labeled": (599, 0, 17_270),
    "view_and_diagnosis_labeled_set/unlabeled": (599, 0, 26_590),
    "view_labeled_set/labeled": (722, 1000, 7_694),
    "view_labeled_set/unlabeled": (722, 1000, 37_576),
    "unlabeled_set/unlabeled": (5_486, 2000, 353_500),
}
AS_TYPED = "import cineloop.cli; cineloop.cli.main()"
ON_RAY = f"import cineloop.cluster.ingest as ingest; ingest.SECONDS_TO_START_RAY = 0; {AS_TYPED}"
DRAWN, PILLOW_SAMPLE, RAY_SAMPLE = 1000, 12_000, 8_000


def stills(folder: Path, /, share: float = 1.0) -> None:
    """Time the whole command, start-up included, at a tenth of the size and at the size.

    Args:
        folder: For the sources and datasets.
        share: Of TMED-2's 442,630 images.
    """
    sources = {part: make_tmed2(folder / f"tmed2-{part:g}", part) for part in (share / 10, share)}
    paths = sorted(map(str, sources[share].rglob("*.png")))
    sample = sorted(random.Random(0).sample(paths, min(PILLOW_SAMPLE, len(paths))))
    images = len(paths)
    del paths
    # Ingest reads its source from the disk, as it lies. The baselines' second passes read from memory.
    rates = {"Pillow loop, first pass": pillow_rate(sample), "Pillow loop, cached": pillow_rate(sample)}
    rates["read_images, cached"] = read_images_rate(sample[:RAY_SAMPLE])
    # A tenth is too little work to start Ray for, so it is also run on Ray, to compare memory like for like.
    for part, start in ((share / 10, AS_TYPED), (share / 10, ON_RAY), (share, AS_TYPED)):
        seconds, memory, _ = run_ingest(sources[part], folder, start)
        forced = ", made to use Ray" if start == ON_RAY else ""
        print(f"ingest, {part:.0%} of full size{forced}: {seconds:.1f} s, {memory:.2f} GB in all processes", flush=True)
    print(f"ingest: {images / seconds:,.0f} images/s")
    for name, rate in rates.items():
        print(f"{name}: {rate:,.0f} images/s; ingest is {images / seconds / rate:.2f} times that")
    sys.stdout.flush()
    seconds, _, _ = run_ingest(sources[share], folder, again=True)
    print(f"ingest again, with nothing to decode: {seconds:.1f} s")


def video(folder: Path, /) -> None:
    """Ingest one 1,386-frame 640 x 480 video with sparse masks, as EchoCP ships it, with pixels as float32."""
    source = folder / "video"
    if not source.exists():
        make_video(source)
    seconds, _, largest = run_ingest(source, folder)
    print(f"ingest: {seconds:.1f} s, {largest:.2f} GB in the largest process")


def make_tmed2(root: Path, share: float) -> Path:
    if root.exists():
        return root
    drawn = islice(chain.from_iterable(draw_patient(index, seed=0) for index in count()), DRAWN)
    starts, serial, labelled, pooled = [png_but_for_last_row(pixels) for _, pixels in drawn], count(), [], []
    for name, (patients, first, images) in TMED2.items():
        (root / name).mkdir(parents=True)
        for number in range(round(images * share)):
            patient = first + number % max(5, round(patients * share))
            file, unique = f"{patient}s1_{number}.png", next(serial)
            (root / name / file).write_bytes(finish_png(*starts[unique % DRAWN], unique))
            if first < 2000:
                (labelled if name.endswith("/labeled") else pooled).append((file, name, patient))

    def labels(file: str, patient: int) -> tuple[str, str]:
        diagnosis = ("no_AS", "mild_AS", "severe_AS")[patient % 3] if patient < 1000 else "Not_Provided"
        return ("PLAX", "PSAX", "A2C", "A4C")[zlib.crc32(file.encode()) % 4], diagnosis

    def split(patient: int, fold: int) -> str:
        return ("train", "train", "train", "val", "test")[(patient + fold) % 5 if patient < 1000 else 0]

    header = "query_key,view_label,diagnosis_label"
    write_csv(root / "labels_per_image.csv", header, [(file, *labels(file, p)) for file, _, p in labelled])
    for size in (56, 165, 479):
        for fold in range(3):
            write_csv(
                root / f"DEV{size}/TMED2_fold{fold}_labeledpart.csv",
                f"{header},view_classifier_split,diagnosis_classifier_split,SourceFolder",
                [(file, *labels(file, p), split(p, fold), split(p, fold), name) for file, name, p in labelled],
            )
            rest = [(file, name) for file, name, p in pooled if split(p, fold) == "train"]
            write_csv(root / f"DEV{size}/TMED2_fold{fold}_unlabeledpart.csv", "query_key,SourceFolder", rest)
    return root


def png_but_for_last_row(pixels: np.ndarray) -> tuple[bytes, bytes, int]:
    """A still's PNG header, and its rows as Pillow filters them, compressed once so that each copy costs little."""
    Image.fromarray(pixels).save(buffer := io.BytesIO(), "PNG")
    png = buffer.getvalue()
    rows = zlib.decompress(png[41:-16])[: -(pixels.shape[1] + 1)]
    compressor = zlib.compressobj()
    return png[:33], compressor.compress(rows) + compressor.flush(zlib.Z_FULL_FLUSH), zlib.adler32(rows)


def finish_png(header: bytes, rows: bytes, checksum: int, serial: int) -> bytes:
    """The last row holds a serial number, so that no two stills are the same."""
    last = b"\0" + serial.to_bytes(112)
    stored = struct.pack("<BHH", 1, len(last), len(last) ^ 0xFFFF) + last
    chunks = (b"IDAT" + rows + stored + zlib.adler32(last, checksum).to_bytes(4), b"IEND")
    return header + b"".join((len(chunk) - 4).to_bytes(4) + chunk + zlib.crc32(chunk).to_bytes(4) for chunk in chunks)


def write_csv(path: Path, header: str, rows: list[tuple[str, ...]]) -> None:
    path.parent.mkdir(exist_ok=True)
    with path.open("w", newline="") as file:
        csv.writer(file).writerows([header.split(","), *rows])


def make_video(root: Path) -> None:
    import nibabel

    from cineloop.phantoms.ultrasound import Sector

    sector, rng = Sector(480, 640, (320, 20), 440), np.random.default_rng(0)
    speckles = [sector.render(np.full((480, 640), 0.3, np.float32), sector.speckle(rng, 2), 1, 0.7) for _ in range(21)]
    frames = np.stack(speckles * 66)
    masks = np.zeros_like(frames)
    masks[::70, 200:300, 280:360] = 1
    root.mkdir(parents=True)
    for name, pixels, kind in (("image", frames, np.float32), ("label", masks, np.uint8)):
        nibabel.save(nibabel.Nifti1Image(pixels.T.astype(kind), np.eye(4)), root / f"001_r_{name}.nii.gz")


def pillow_rate(paths: list[str]) -> float:
    """Decoding alone: it hashes and writes nothing."""
    began = time.perf_counter()
    for path in paths:
        with Image.open(path) as picture:
            np.asarray(picture)
    return len(paths) / (time.perf_counter() - began)


def read_images_rate(paths: list[str]) -> float:
    """Decoding alone, on a Ray that is already up and has warm workers."""
    import ray.data

    from cineloop.cluster.session import connect

    with connect():
        ray.data.DataContext.get_current().enable_progress_bars = False
        ray.data.read_images(paths[:200], mode="L").materialize()
        began = time.perf_counter()
        ray.data.read_images(paths, mode="L").materialize()
        return len(paths) / (time.perf_counter() - began)


def run_ingest(source: Path, folder: Path, start: str = AS_TYPED, again: bool = False) -> tuple[float, float, float]:
    """Seconds, then peak GB of the command with Ray and its workers (proportional set size), and of any one."""
    dataset = folder / "dataset"
    if not again:
        shutil.rmtree(dataset, ignore_errors=True)
    began, total, largest = time.perf_counter(), 0, 0
    command = psutil.Popen(
        [sys.executable, "-c", start, "ingest", source, dataset],
        stdout=subprocess.DEVNULL,
        env=os.environ | {"CINELOOP_HOME": str(folder / "home")},
    )
    while True:
        with suppress(psutil.Error):
            uses = [process.memory_full_info() for process in (command, *command.children(recursive=True))]
            total, largest = max(total, sum(use.pss for use in uses)), max(largest, *(use.rss for use in uses))
        with suppress(psutil.TimeoutExpired):
            if command.wait(timeout=min(2, 0.3 + (time.perf_counter() - began) / 20)):  # looking costs CPU too
                raise SystemExit("The ingest failed.")
            return time.perf_counter() - began, total / 1e9, largest / 1e9


if __name__ == "__main__":
    tyro.extras.subcommand_cli_from_dict({"stills": stills, "video": video})
