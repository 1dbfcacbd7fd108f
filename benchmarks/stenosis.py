"""Ways to grade a study, the FixMatch view model's overconfidence, and a shuffled control. All figures are synthetic.

python -m benchmarks.stenosis FOLDER
"""

import argparse
import os
import shutil
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import polars as pl

import cineloop
from cineloop.analysis.intervals import Scores
from cineloop.analysis.metrics import classification_scores
from cineloop.dataset.reader import Dataset
from cineloop.labels import DIAGNOSIS, Split
from cineloop.phantoms.tmed2 import POOL, SETS, draw_patient
from cineloop.tasks.loading import load_model
from cineloop.tasks.selection import Selection
from cineloop.tasks.study.model import AORTIC_VALVE_VIEWS
from cineloop.tasks.study.pooling import Decision, Evidence, diagnose, image_weights, study_probabilities
from cineloop.tasks.study.studies import Diagnosed
from cineloop.tasks.study.thresholds import search_grid
from cineloop.tasks.study.train import calibrate_views

PATIENTS, OTHER_SEED, VIEW_STEPS = 300, 1, 800
VIEW_RECIPES = {"supervised": {}, "fixmatch": {"quota": 0}}  # the paper's FixMatch has no quota


@dataclass(frozen=True)
class Cohort:
    pixels: np.ndarray
    study: np.ndarray
    patient: np.ndarray
    truth: np.ndarray
    irrelevant: np.ndarray | None = None  # known only where the stills are drawn here

    @classmethod
    def stored(cls, selection: Selection, split: Split) -> "Cohort":
        each = Diagnosed.of(selection, [split])
        pixels = selection.dataset.pixels(each.stills["image"])
        return cls(pixels, each.study, each.studies["patient"].to_numpy(), each.truth)

    @classmethod
    def drawn(cls, indices: list[int]) -> "Cohort":
        stills, pixels = zip(*(pair for index in indices for pair in draw_patient(index, OTHER_SEED)), strict=True)
        names = [still.name.partition("_")[0] for still in stills]
        _, first, study = np.unique(names, return_index=True, return_inverse=True)
        truth = np.array([DIAGNOSIS.classes.index(stills[row].severity) for row in first])
        irrelevant = np.array([still.plane.view not in AORTIC_VALVE_VIEWS for still in stills])
        return cls(np.stack(pixels), study, np.array([stills[row].patient for row in first]), truth, irrelevant)

    def score(self, evidence: Evidence, decision: Decision) -> Scores:
        hits = diagnose(study_probabilities(evidence, decision)) == self.truth
        return classification_scores(self.patient, self.truth, hits, DIAGNOSIS.classes)


def shuffled_copy(source: Path, data: Path) -> Path:
    """The same images, with the diagnoses dealt afresh among the diagnosed patients."""
    labels = pl.read_csv(next(source.rglob("labels_per_image.csv"))).filter(pl.col("diagnosis_label") != "Not_Provided")
    sheet = labels.select(patient=pl.col("query_key").str.extract(r"^(\d+)"), diagnosis="diagnosis_label")
    sheet = sheet.unique(maintain_order=True).with_columns(pl.col("diagnosis").shuffle(seed=0))
    sheet.write_csv(data.with_name("shuffled.csv"))
    copy = shutil.copytree(data, data.with_name("shuffled"), dirs_exist_ok=True)
    cineloop.ingest(source, copy, labels=data.with_name("shuffled.csv"))
    return copy


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    folder = parser.parse_args().folder.resolve()
    os.environ["CINELOOP_HOME"] = str(folder / "home")
    source, data = folder / "phantom", folder / "data"
    if not source.exists():
        cineloop.phantom(source, patients=PATIENTS)
    cineloop.ingest(source, data)
    views = {
        recipe: cineloop.train(recipe, data=data, steps=VIEW_STEPS, validations=4, **changes).model
        for recipe, changes in VIEW_RECIPES.items()
    }
    default = load_model(cineloop.train("diagnosis", data=data, view_model=views["supervised"]).model)
    chosen = default.origin.settings
    budget = {"network": chosen["network"], "steps": chosen["steps"], "validations": chosen["validations"]}
    budget["batch_size"] = chosen["batch_size"] + chosen["studies_per_step"] * chosen["bag_size"]
    paper = load_model(cineloop.train("diagnosis-paper", data=data, view_model=views["supervised"], **budget).model)

    selection = Selection(Dataset.open(data))
    cohorts = {split: Cohort.stored(selection, split) for split in (Split.VAL, Split.TEST)}
    cohorts["pool"] = pool = Cohort.drawn([index for index in range(1000) if SETS[index % len(SETS)] == POOL])
    print(f"Balanced accuracy on {len(cohorts[Split.TEST].truth)} test studies | on {len(pool.truth)} uncurated ones")
    print("| of their irrelevant images, the share with relevance over 0.5 | and their share of a study's weight")

    def show(title: str, evidence: dict[str, Evidence], decision: Decision) -> None:
        scores = [cohorts[name].score(evidence[name], decision).estimates() for name in (Split.TEST, "pool")]
        relevance, _ = evidence["pool"].relevance_and_entropy(decision)
        wasted = image_weights(evidence["pool"], decision)[pool.irrelevant].sum() / len(pool.truth)
        figures = [*(each["balanced_accuracy"] for each in scores), f"{(relevance[pool.irrelevant] > 0.5).mean():.3f}"]
        print(title, *figures, f"{wasted:.3f}", sep=" | ", flush=True)

    ours, theirs = (
        {name: model.evidence(model.outputs(cohort.pixels), cohort.study) for name, cohort in cohorts.items()}
        for model in (default, paper)
    )
    show("paper: simple average", theirs, Decision(pooling="simple"))
    for recipe, uri in views.items():
        view_model = load_model(uri)
        logits = {name: view_model.logits(cohort.pixels) for name, cohort in cohorts.items()}
        calibrated = calibrate_views(view_model, selection)
        for title, evidence, decision, grid in (
            ("paper: weighted", theirs, Decision(), "none"),
            ("paper: thresholds", theirs, Decision(), "paper"),
            ("paper: calibrated views", theirs, calibrated, "none"),
            ("default: weighted", ours, calibrated, "wide"),
            ("default: attention", ours, calibrated.model_copy(update={"pooling": "attention"}), "wide"),
        ):
            swapped = {name: replace(each, view_logits=logits[name]) for name, each in evidence.items()}
            found = search_grid(swapped[Split.VAL], cohorts[Split.VAL].truth, decision, grid)
            show(f"{title}, {recipe} view model", swapped, found)
    show("default: simple average", ours, Decision(pooling="simple"))
    show(f"default as registered ({default.spec.decision.pooling})", ours, default.spec.decision)
    gain = pool.score(ours["pool"], default.spec.decision).minus(pool.score(theirs["pool"], paper.spec.decision))
    print(f"default minus paper, paired, on the uncurated studies: {gain['balanced_accuracy']}", flush=True)

    shuffled = shuffled_copy(source, data)
    control = cineloop.train("diagnosis", data=shuffled, view_model=views["supervised"]).model
    print(f"shuffled diagnoses, test: {cineloop.evaluate(control, data=shuffled).metrics['balanced_accuracy']}")


if __name__ == "__main__":
    main()
