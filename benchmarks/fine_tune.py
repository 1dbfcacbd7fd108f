"""Whether a fine-tune on a few patients of a second hospital is at least as good there as its start.

The second hospital is simulated: other CAMUS patients, with another grey map, resolution, depth and noise.

python -m benchmarks.fine_tune [--steps 200 2000] [--seeds 10 11]
"""

import argparse
import os
from itertools import product
from pathlib import Path
from tempfile import TemporaryDirectory

import cv2
import numpy as np
import polars as pl

import cineloop
from benchmarks.camus import camus

FIRST = {"train": range(201, 321), "val": range(321, 351)}
SECOND = {"train": range(151, 191), "val": range(191, 201), "test": range(1, 151)}


# Each has a turn in degrees, a zoom, a blur in pixels, a gamma, and the shape of its speckle's gamma distribution.
SHIFTS = {"mild": (6, 0.85, 1.5, 0.6, 25), "strong": (-30, 0.65, 2.5, 1.8, 5)}


def shifted(image: np.ndarray, shift: str, rng: np.random.Generator) -> np.ndarray:
    degrees, zoom, blur, gamma, speckle = SHIFTS[shift]
    moved = cv2.warpAffine(image, cv2.getRotationMatrix2D((112, 60), degrees, zoom), image.shape)
    grey = cv2.GaussianBlur(moved / 255, (0, 0), blur) ** gamma * rng.gamma(speckle, 1 / speckle, image.shape)
    return (255 * (grey / np.quantile(grey, 0.999)).clip(0, 1)).astype(np.uint8)


def hospital(folder: Path, splits: dict[str, range], shift: str | None = None) -> str:
    split_of = {number: split for split, numbers in splits.items() for number in numbers}
    split = pl.col("patient").str.extract(r"(\d+)").cast(int).replace_strict(split_of, default=None)
    rows = pl.read_csv(camus() / "labels.csv").select("file", "patient", "view", split=split).drop_nulls()
    (folder / "source/images").mkdir(parents=True)
    rng = np.random.default_rng(0)
    for file in rows["file"]:
        image = np.asarray(cv2.imread(str(camus() / file), cv2.IMREAD_GRAYSCALE))
        cv2.imwrite(str(folder / "source" / file), shifted(image, shift, rng) if shift else image)
    rows.write_csv(folder / "source/labels.csv")
    return cineloop.ingest(folder / "source", folder / "data", test_share=0).dataset


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, nargs="+", default=[200])
    parser.add_argument("--seeds", type=int, nargs="+", default=[10, 11])
    parser.add_argument("--labeled-studies", type=int, default=5)
    options = parser.parse_args()
    with TemporaryDirectory() as folder:
        os.environ["CINELOOP_HOME"] = f"{folder}/home"
        start = cineloop.train("supervised", data=hospital(Path(folder, "first"), FIRST)).model
        for shift in SHIFTS:
            data, tuned = hospital(Path(folder, shift), SECOND, shift), []
            for recipe, steps, seed in product(("supervised", "fixmatch"), options.steps, options.seeds):
                settings = {"steps": steps, "seed": seed, "labeled_studies": options.labeled_studies}
                tuned.append(
                    (
                        f"{recipe}, {steps} steps, seed {seed}",
                        cineloop.train(recipe, data=data, start_from=start, **settings).model,
                    )
                )
            first, *others = cineloop.evaluate(start, *(model for _, model in tuned), data=data).models
            print(f"A {shift} shift. The start: {first.metrics['balanced_accuracy']}", flush=True)
            for (title, _), each in zip(tuned, others, strict=True):
                print(f"  {title}, less the start: {each.difference['balanced_accuracy']}", flush=True)


if __name__ == "__main__":
    main()
