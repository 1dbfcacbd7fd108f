"""How steady a chambers model's LV is, on clips of your choice.

python -m benchmarks.steadiness MODEL CLIP...
"""

import sys
from pathlib import Path

import numpy as np

from cineloop.sources.scan import open_scan
from cineloop.tasks.chambers.model import ChambersModel
from cineloop.tasks.chambers.overlap import dice
from cineloop.tasks.loading import load_model


def steadiness(model: ChambersModel, frames: np.ndarray, steady: bool) -> str:
    """Flicker is the pixels that differ from both neighbouring frames, as a share of the LV."""
    model.spec = model.spec.model_copy(update={"steady": steady})
    lv = model.segment(frames) == model.classes.index("LV") + 1
    flicker = np.sum((lv[1:-1] != lv[:-2]) & (lv[1:-1] != lv[2:])) / lv[1:-1].sum()
    return f"flicker {flicker:.2%}, least Dice with the next frame {np.nanmin(list(map(dice, lv[1:], lv[:-1]))):.2f}"


def main(name: str, *paths: str) -> None:
    model = load_model(name, "chambers")
    clips = {Path(path).name: np.stack(list(open_scan(path).frames())) for path in paths}
    for file, frames in clips.items():
        print(f"{file}\n  alone:  {steadiness(model, frames, False)}\n  steady: {steadiness(model, frames, True)}")


if __name__ == "__main__":
    main(*sys.argv[1:])
