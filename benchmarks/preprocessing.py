"""Reading speed and memory on drawn files, and what preprocessing changes in clean real stills.

python benchmarks/preprocessing.py [--clean FOLDER_OF_CLEAN_PNGS]
"""

import tempfile
import threading
import time
from collections.abc import Callable
from fractions import Fraction
from pathlib import Path

import av
import cv2
import nibabel
import numpy as np
import psutil
import tyro
from PIL import Image

from cineloop.phantoms.ultrasound import Sector
from cineloop.sources.scan import open_scan
from cineloop.sources.stills import to_still

FRAMES = 1386


def seconds(job: Callable[[], object]) -> float:
    start = time.perf_counter()
    job()
    return time.perf_counter() - start


def stills(folder: Path, frames: list[np.ndarray]) -> None:
    paths = [str(folder / f"{index}.png") for index in range(1000)]
    for index, path in enumerate(paths):
        Image.fromarray(to_still(frames[index % len(frames)])).save(path)
    jobs = (
        lambda: [to_still(open_scan(path).first_frame) for path in paths],
        lambda: [np.asarray(Image.open(path)) for path in paths],
    )
    ours, pillow = np.min([[seconds(job) for job in jobs] for _ in range(3)], axis=0)
    print(f"112 x 112 PNG: {len(paths) / ours:,.0f} a second, {pillow / ours:.2f} times Pillow")


def write_avi(path: Path, frames: list[np.ndarray]) -> None:
    jpegs = [cv2.imencode(".jpg", cv2.cvtColor(frame, cv2.COLOR_GRAY2BGR))[1].tobytes() for frame in frames]
    with av.open(path, "w") as container:
        stream = container.add_stream("mjpeg", 53)
        stream.width, stream.height, stream.pix_fmt = 640, 480, "yuvj420p"
        for index in range(FRAMES):
            packet = av.Packet(jpegs[index % len(jpegs)])
            packet.stream, packet.time_base, packet.pts, packet.dts = stream, Fraction(1, 53), index, index
            container.mux(packet)


def write_nifti(path: Path, frames: list[np.ndarray]) -> None:
    clip = np.stack([frames[index % len(frames)] for index in range(FRAMES)])
    nibabel.save(nibabel.Nifti1Image(clip.T, np.eye(4)), path)


def stream(path: Path) -> None:
    process = psutil.Process()
    before = peak = process.memory_info().rss
    reader = threading.Thread(target=lambda: sum(1 for _ in open_scan(path).frames()))
    start = time.perf_counter()
    reader.start()
    while reader.is_alive():
        peak = max(peak, process.memory_info().rss)
        reader.join(0.01)
    print(
        f"{path.name}, {FRAMES} frames: {time.perf_counter() - start:.1f} s, {(peak - before) / 1e6:.0f} MB more memory"
    )


def main(clean: Path | None = None) -> None:
    sector, rng = Sector(480, 640, (320, 30), 430), np.random.default_rng(0)
    frames = [sector.render(np.full((480, 640), 0.2, np.float32), sector.speckle(rng)) for _ in range(20)]
    with tempfile.TemporaryDirectory() as folder:
        stills(Path(folder), frames)
        for name, write in (("mjpeg.avi", write_avi), ("cine.nii.gz", write_nifti)):
            write(Path(folder, name), frames)
            stream(Path(folder, name))
    if clean:
        paths = sorted(clean.glob("*.png"))
        start = time.perf_counter()
        same = sum(np.array_equal(open_scan(path).first_frame, Image.open(path)) for path in paths)
        each_ms = (time.perf_counter() - start) / len(paths) * 1000
        print(f"{same} of {len(paths)} clean stills unchanged, {each_ms:.1f} ms each")


if __name__ == "__main__":
    tyro.cli(main)
