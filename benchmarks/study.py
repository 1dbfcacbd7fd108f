"""A synthetic 954-frame 640 x 480 Motion JPEG bubble study, from file to grade, beside peers that only segment it.

python -m benchmarks.study [--model MODEL]

Without a model, one is trained briefly on the phantom. The peers have random weights, which cost the same time.
"""

import argparse
import time
from collections import deque
from collections.abc import Iterator
from functools import partial
from itertools import islice
from pathlib import Path
from tempfile import TemporaryDirectory

import av
import numpy as np
import torch

import cineloop
from benchmarks.camus import run_cineloop
from benchmarks.drawn_studies import write_avi
from benchmarks.peers.segmentation import Settings, dynunet, for_inference, segment
from benchmarks.peers.training import DEVICE, ON_A_GPU
from benchmarks.timing import in_turns, print_table, ratios, seconds, spread
from cineloop.labels import Grade
from cineloop.phantoms.echocp import with_screen
from cineloop.phantoms.four_chamber import Heart
from cineloop.phantoms.study_script import write_script
from cineloop.sources.scan import open_scan
from cineloop.tasks.chambers.unet import UNETS, build_unet

FRAMES = 954
SAMPLE = FRAMES if ON_A_GPU else 8  # of the networks that need minutes on a CPU


def decoded(path: Path) -> Iterator[np.ndarray]:
    with av.open(path) as video:
        video.streams.video[0].thread_type = "AUTO"
        for frame in video.decode(video=0):
            luma = frame.planes[0]
            yield np.frombuffer(luma, np.uint8).reshape(-1, luma.line_size)[: frame.height, : frame.width]


def peer_seconds(network: torch.nn.Module, side: int, frames: int, path: Path) -> float:
    """Scaled up to the whole study."""
    return seconds(lambda: list(segment(network, islice(decoded(path), frames), side))) * FRAMES / frames


@torch.inference_mode()
def published_seconds(network: torch.nn.Module) -> float:
    """The network alone, in fp32, a frame at a time."""
    frame, started = torch.rand(1, 1, *[UNETS["published"].input_size] * 2), time.perf_counter()
    for _ in range(SAMPLE):
        network(frame.to(DEVICE)).cpu()
    return (time.perf_counter() - started) * FRAMES / SAMPLE


def phantom_model(folder: Path) -> Path:
    run_cineloop(folder, "phantom", folder / "raw", "--layout", "echocp", "--patients", 8)
    run_cineloop(folder, "ingest", folder / "raw", folder / "data")
    trained, _ = run_cineloop(folder, "train", "segmentation", "--data", folder / "data", "--steps", 400)
    run_cineloop(folder, "package", trained["model"], folder / "model")
    return folder / "model"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", type=Path, help="a packaged chambers model that was trained on the phantom")
    parser.add_argument("--repeats", type=int, default=3)
    options, rng, tuned, paper = parser.parse_args(), np.random.default_rng(0), Settings(), UNETS["published"]
    script = write_script(rng, Grade.MODERATE, valsalva=True, frames=FRAMES, frames_a_beat=43)
    with TemporaryDirectory() as name:
        folder = Path(name)
        path = write_avi(folder / "study.avi", with_screen(Heart(rng, 640, 480).frames(rng, script), script, "001_v"))
        model = cineloop.load_model(packaged := options.model or phantom_model(folder))
        small, large = (for_inference(dynunet(widths)) for widths in (tuned.widths, paper.widths))
        measures = {
            "Published network alone, a frame at a time": partial(
                published_seconds, build_unet(paper, 4).eval().to(DEVICE)
            ),
            f"Peer at the published size, {paper.input_size} px": partial(
                peer_seconds, large, paper.input_size, SAMPLE, path
            ),
            **{
                f"Peer, {side} px": partial(
                    peer_seconds, small, side, FRAMES if side == tuned.side else min(FRAMES, 20 * SAMPLE), path
                )
                for side in sorted({tuned.side, 224}, reverse=True)
            },
            "Decoding alone, in one thread": partial(seconds, lambda: deque(decoded(path), 0)),
            "`cineloop predict`, with start-up and the report": lambda: run_cineloop(
                folder, "predict", packaged, path, "--out", folder / "out"
            )[1],
            "File to grade": partial(seconds, lambda: model.grade(open_scan(path).frames())),
        }
        row = model.grade(open_scan(path).frames()).row()
        if ON_A_GPU:
            in_turns(measures, 1)  # libraries choose their kernels
        times = in_turns(measures, options.repeats)
    rows = [(name, spread(found, 1), spread(ratios(found, times["File to grade"]), 1)) for name, found in times.items()]
    title = f"Grade {row['grade']} with {row['bubbles']} bubbles, where {script.bubbles.max()} were drawn"
    print_table(title, ("", "Seconds", "Times file to grade"), rows)


if __name__ == "__main__":
    main()
