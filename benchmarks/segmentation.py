"""A chambers model's speed beside the published network's, and how steady its LV is, on clips of your choice.

python benchmarks/segmentation.py MODEL CLIP...
"""

import sys
import time
from pathlib import Path

import numpy as np
import torch

from cineloop.analysis.overlap import dice
from cineloop.inference.chambers import ChambersModel, ChambersSpec
from cineloop.networks.unet import UNETS
from cineloop.sources.scan import open_scan
from cineloop.tasks.loading import load_model

PUBLISHED_FRAMES = 4


def frames_a_second(model: ChambersModel, frames: np.ndarray) -> float:
    model.segment(frames[:1])
    started = time.perf_counter()
    model.segment(frames)
    return len(frames) / (time.perf_counter() - started)


def steadiness(model: ChambersModel, frames: np.ndarray, steady: bool) -> str:
    """Flicker is the pixels that differ from both neighbouring frames, as a share of the LV."""
    model.spec = model.spec.model_copy(update={"steady": steady})
    lv = model.segment(frames) == model.classes.index("LV") + 1
    flicker = np.sum((lv[1:-1] != lv[:-2]) & (lv[1:-1] != lv[2:])) / lv[1:-1].sum()
    return f"flicker {flicker:.2%}, least Dice with the next frame {np.nanmin(list(map(dice, lv[1:], lv[:-1]))):.2f}"


def main(name: str, *paths: str) -> None:
    model = load_model(name, "chambers")
    clips = {Path(path).name: np.stack(list(open_scan(path).frames())) for path in paths}
    longest = max(clips.values(), key=len)
    published = ChambersModel(ChambersSpec(classes=model.classes, network=UNETS["published"], steady=False)).ready()
    published.to(memory_format=torch.contiguous_format)  # MONAI's own layout, which is the faster for it
    ours, theirs = frames_a_second(model, longest), frames_a_second(published, longest[:PUBLISHED_FRAMES])
    print(f"Frames a second at {longest.shape[1:]}: {ours:.0f}, published {theirs:.1f}, ratio {ours / theirs:.0f}")
    for file, frames in clips.items():
        print(f"{file}\n  alone:  {steadiness(model, frames, False)}\n  steady: {steadiness(model, frames, True)}")


if __name__ == "__main__":
    main(*sys.argv[1:])
