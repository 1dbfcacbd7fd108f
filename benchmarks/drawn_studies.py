"""Bubble studies with known answers, written as Motion JPEG files such as a scanner exports."""

from collections.abc import Iterable
from pathlib import Path

import av
import numpy as np

from cineloop.labels import Grade
from cineloop.phantoms.study_script import Course, Script, write_script


def replay_script(rng: np.random.Generator, grade: Grade, course: Course = Course.USUAL, beats: int = 8) -> Script:
    frames_a_beat = rng.uniform(22, 36)
    frames = round(frames_a_beat * (max(beats, 12) if course is Course.LATE_SHUNT else beats))
    return write_script(rng, grade, course, valsalva=rng.random() < 0.5, frames=frames, frames_a_beat=frames_a_beat)


def write_avi(path: Path, frames: Iterable[np.ndarray]) -> Path:
    with av.open(path, "w") as video:
        stream = video.add_stream("mjpeg", rate=53, options={"qmin": "3", "qmax": "3"})
        stream.pix_fmt = "yuvj420p"
        for index, pixels in enumerate(frames):
            if index == 0:
                stream.height, stream.width = pixels.shape
            video.mux(stream.encode(av.VideoFrame.from_ndarray(pixels, "gray")))
        video.mux(stream.encode())
    return path
