"""Whether a fine-tune on a few patients of a second hospital is at least as good there as its start.

The second hospital is simulated: other CAMUS patients, with another grey map, resolution, depth and noise.

python -m benchmarks.fine_tune [--steps 200 2000] [--seeds 3]
"""

import argparse
import os
from pathlib import Path
from tempfile import TemporaryDirectory

import cv2
import numpy as np
import polars as pl

import cineloop
from benchmarks.camus import camus

FIRST = {"train": range(1, 121), "val": range(121, 151)}
SECOND = {"train": range(151, 191), "val": range(191, 201), "test": range(201, 351)}  # not CAMUS's own test patients


def shifted(image: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    deeper = cv2.warpAffine(image, cv2.getRotationMatrix2D((112, 0), 6, 0.85), image.shape)
    grey = cv2.GaussianBlur(deeper / 255, (0, 0), 1.5) ** 0.6 * rng.gamma(25, 1 / 25, image.shape)
    return (255 * grey.clip(0, 1)).astype(np.uint8)


def hospital(folder: Path, splits: dict[str, range], shift: bool) -> str:
    split_of = {number: split for split, numbers in splits.items() for number in numbers}
    split = pl.col("patient").str.extract(r"(\d+)").cast(int).replace_strict(split_of, default=None)
    rows = pl.read_csv(camus() / "labels.csv").select("file", "patient", "view", split=split).drop_nulls()
    (folder / "source/images").mkdir(parents=True)
    rng = np.random.default_rng(0)
    for file in rows["file"]:
        image = np.asarray(cv2.imread(str(camus() / file), cv2.IMREAD_GRAYSCALE))
        cv2.imwrite(str(folder / "source" / file), shifted(image, rng) if shift else image)
    rows.write_csv(folder / "source/labels.csv")
    return cineloop.ingest(folder / "source", folder / "data", test_share=0).dataset


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, nargs="+", default=[200, 2000])
    parser.add_argument("--seeds", type=int, default=2)
    parser.add_argument("--labeled-studies", type=int, default=5)
    options = parser.parse_args()
    with TemporaryDirectory() as folder:
        os.environ["CINELOOP_HOME"] = f"{folder}/home"
        first, second = hospital(Path(folder, "first"), FIRST, False), hospital(Path(folder, "second"), SECOND, True)
        start = cineloop.train("supervised", data=first).model
        print("The start:", cineloop.evaluate(start, data=second).metrics["balanced_accuracy"], flush=True)
        for recipe in ("supervised", "fixmatch"):
            for steps in options.steps:
                for seed in range(options.seeds):
                    settings = {"steps": steps, "seed": seed, "labeled_studies": options.labeled_studies}
                    tuned = cineloop.train(recipe, data=second, start_from=start, **settings).model
                    gain = cineloop.evaluate(start, tuned, data=second).models[1].difference["balanced_accuracy"]
                    print(f"{recipe}, {steps} steps, seed {seed}, less the start: {gain}", flush=True)


if __name__ == "__main__":
    main()
