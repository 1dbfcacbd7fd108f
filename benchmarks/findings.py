"""The model of any label: on CAMUS beside frozen DINOv2 with ridge regression, and on the motion of phantom cines.

python -m benchmarks.findings FOLDER [--labels NAME...] [--split test]
"""

import argparse
import os
import time
from pathlib import Path

import numpy as np
import polars as pl
from sklearn.metrics import mean_absolute_error, roc_auc_score

import cineloop
from benchmarks.camus import PUBLIC_FILES, camus
from benchmarks.peers import dinov2
from cineloop.tasks.study.finding.pairs import partners

# What each label is scored by, and what is changed to save time. The first two have the defaults.
ONE_MEMBER = {"members": 1}
REAL = {"ef": ("mae", {}), "quality": ("auroc/Good", {}), "sex": ("auroc/M", ONE_MEMBER), "age": ("mae", ONE_MEMBER)}
SYNTHETIC = {"heart_rate": ("mae", ONE_MEMBER), "played": ("auroc/forwards", ONE_MEMBER)}


def ingest_real(folder: Path) -> Path:
    files = pl.read_csv(camus() / "labels.csv").drop("mask").with_columns(pl.col("file").str.strip_prefix("images/"))
    files.join(pl.read_csv(PUBLIC_FILES / "camus_patients.csv"), "patient").write_csv(folder / "camus.csv")
    cineloop.ingest(camus() / "images", folder / "camus", labels=folder / "camus.csv", label_columns=[*REAL])
    return folder / "camus"


def ingest_synthetic(folder: Path) -> tuple[Path, Path]:
    """The cines, and the first frame of each."""
    cineloop.phantom(folder / "drawn", layout="cines", patients=300)
    cineloop.ingest(folder / "drawn", folder / "cines", label_columns=[*SYNTHETIC])
    cineloop.export(folder / "cines", folder / "exported")
    cineloop.ingest(folder / "exported", folder / "frames", label_columns=[*SYNTHETIC])
    return folder / "cines", folder / "frames"


def peer_sheet(data: Path, label: str, metric: str) -> tuple[str, Path]:
    """How it pooled, and its answers as `evaluate --predictions` reads them."""
    dataset = cineloop.open_dataset(data)
    stills = dataset.stills().sort("study", "view")
    pixels, studies = dataset.pixels(stills["image"]), stills.unique("study", maintain_order=True)
    if not (kept := data.with_name("dinov2.npy")).exists():
        np.save(kept, dinov2.features(pixels))
    pairs = np.stack([partners(each) for each in np.split(pixels, len(studies))])
    tables = dict(dinov2.poolings(np.load(kept).reshape(*pairs.shape, -1), pairs))
    splits, classes = studies["split"].cast(pl.String).to_numpy(), dataset.labels[label].classes
    if not classes:
        how, answers = dinov2.best_ridge(tables, studies[label].to_numpy(), splits, mean_absolute_error)
        columns = {label: answers}
    else:
        wanted = metric.removeprefix("auroc/")
        ranks = np.array([classes.index(value) for value in studies[label]]) * (1 if wanted == classes[-1] else -1)
        how, scores = dinov2.best_ridge(tables, ranks, splits, lambda y, s: -roc_auc_score(y == ranks.max(), s))
        chance = 1 / (1 + np.exp(-(scores - np.median(scores))))  # only their order is scored
        columns = {f"p_{name}": chance if name == wanted else (1 - chance) / (len(classes) - 1) for name in classes}
        columns[label] = np.array(classes)[np.argmax([*columns.values()], 0)]
    studies.select("study", **columns).write_csv(sheet := data.with_name(f"peer-{label}.csv"))
    return how, sheet


def measure(data: Path, label: str, metric: str, changes: dict, split: str, sheet: Path | None = None) -> None:
    started = time.process_time()
    trained = cineloop.train("diagnosis", data=data, label=label, name=f"{data.name}-{label}", **changes)
    seconds = time.process_time() - started
    scored = cineloop.evaluate(trained.model, data=data, split=split, predictions=sheet, label=label if sheet else None)
    ours, *others = scored.models
    print(f"{label} of {data.name}, {metric} on {scored.patients} {split} patients: {ours.metrics[metric]}")
    print(f"  on validation {trained.metrics[metric]}; trivial {ours.baseline[metric]}; {seconds:.0f} CPU seconds")
    print(*(f"  {name} {ours.metrics[name]}\n" for name in ours.metrics if name.startswith("interval")), end="", sep="")
    print(*(f"  peer {each.metrics[metric]}; less ours {each.difference[metric]}\n" for each in others), end="")
    print(*(f"  {note}\n" for note in scored.notes if "learnt nothing" in note), end="", sep="", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--labels", nargs="+", choices=[*REAL, *SYNTHETIC], default=[*REAL, *SYNTHETIC])
    parser.add_argument("--split", choices=["val", "test"], default="test")
    options = parser.parse_args()
    (folder := options.folder.resolve()).mkdir(parents=True, exist_ok=True)
    os.environ["CINELOOP_HOME"] = str(folder / "home")
    for label in options.labels:
        if label in REAL:
            data = folder / "camus" if (folder / "camus").exists() else ingest_real(folder)
            how, sheet = peer_sheet(data, label, REAL[label][0])
            measure(data, label, *REAL[label], options.split, sheet)
            print(f"  the peer chose: {how}", flush=True)
        else:
            made = (folder / "cines", folder / "frames")
            for data in made if made[1].exists() else ingest_synthetic(folder):
                measure(data, label, *SYNTHETIC[label], options.split)


if __name__ == "__main__":
    main()
