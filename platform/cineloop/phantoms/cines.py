"""A folder of four-chamber cines with a sheet of findings that lie in their motion."""

import csv
from pathlib import Path

import av
import numpy as np

from cineloop.phantoms.four_chamber import Heart

FPS, FRAMES, WIDTH, HEIGHT = 20, 26, 160, 120
SQUEEZE = {"none": 1.2, "mild": 0.7, "severe": 0.25}  # by hypokinesis


def write_cines(out: Path, patients: int, seed: int) -> None:
    """One cine a patient. It begins at any phase, so no single frame shows `heart_rate` or `played`."""
    rows = []
    for patient in range(patients):
        rng = np.random.default_rng([seed, patient])
        heart, hypokinesis = Heart(rng, WIDTH, HEIGHT), list(SQUEEZE)[patient % 3]
        heart.squeeze *= SQUEEZE[hypokinesis]
        rate, direction = int(rng.integers(50, 131)), rng.choice([1, -1])
        phases = (rng.uniform() + direction * np.arange(FRAMES) / FPS * rate / 60) % 1
        name = f"{seed}-{patient:05d}"
        with av.open(out / f"{name}.avi", "w") as video:
            stream = video.add_stream("ffv1", FPS, width=WIDTH, height=HEIGHT, pix_fmt="gray")
            for phase in phases:
                video.mux(stream.encode(av.VideoFrame.from_ndarray(heart.frame(rng, phase, heart.pose, 1)[0], "gray")))
            video.mux(stream.encode())
        rows.append([f"{name}.avi", name, rate, hypokinesis, "forwards" if direction > 0 else "backwards"])
    with (out / "labels.csv").open("w", newline="") as sheet:
        csv.writer(sheet).writerows([["file", "patient", "heart_rate", "hypokinesis", "played"], *rows])
