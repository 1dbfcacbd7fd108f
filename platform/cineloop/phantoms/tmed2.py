"""Synthetic studies in the folders and sheets of TMED-2, with the flaws of the real ones."""

import csv
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import partial
from itertools import count
from pathlib import Path

import numpy as np

from cineloop.console import progress
from cineloop.labels import DIAGNOSIS
from cineloop.parallel import map_in_processes
from cineloop.phantoms.stills import PARASTERNAL, PLANES, Plane, draw_still
from cineloop.sources.stills import as_png

DIAGNOSED, VIEW_ONLY, POOL = "view_and_diagnosis_labeled_set", "view_labeled_set", "unlabeled_set"
SETS = (DIAGNOSED,) * 6 + (POOL, VIEW_ONLY, DIAGNOSED, POOL)  # dealt to patients in turn
SEVERITIES = ("significant", "none", "early") * 3 + ("significant",) * 2  # likewise
CALCIUM = {"none": (0, 0.2), "early": (0.35, 0.6), "significant": (0.75, 1)}
SPELLINGS = {
    "none": ("no_AS", "no_AS"),
    "early": ("mild_AS", "mildtomod_AS"),
    "significant": ("moderate_AS", "severe_AS"),
}
DEV_SIZES, FOLDS = (56, 165, 479), (0, 1, 2)
MOST_PATIENTS = 100_000
NO_LABEL, NOT_USED = "Not_Provided", "not_used"
LABELS_HEADER = ("query_key", "view_label", "diagnosis_label")
SPLITS_HEADER = ("view_classifier_split", "diagnosis_classifier_split")


@dataclass(frozen=True)
class Still:
    """One file, with the truth about it."""

    patient: int
    folder: str
    name: str
    plane: Plane
    severity: str
    view_label: str
    diagnosis_label: str


def write_tmed2(out: Path, patients: int, seed: int) -> None:
    """Seven patients in ten have a diagnosis, one has view labels only, and two have no label."""
    root, stills = out / "approved_users_only", []
    with progress("Drawing patients", patients) as show:
        processes = patients // 16  # each takes a second to start
        for done, drawn in enumerate(
            map_in_processes(partial(_write_patient, root, seed), range(patients), processes), 1
        ):
            stills += drawn
            show(done)
    _write_sheets(root, stills, seed)


def _write_patient(root: Path, seed: int, index: int) -> list[Still]:
    drawn = list(draw_patient(index, seed))
    for folder in {still.folder for still, _ in drawn}:
        (root / folder).mkdir(parents=True, exist_ok=True)
    for still, pixels in drawn:
        (root / still.folder / still.name).write_bytes(as_png(pixels))
    return [still for still, _ in drawn]


def draw_patient(index: int, seed: int) -> Iterator[tuple[Still, np.ndarray]]:
    """The same stills, however many other patients are drawn. One patient in sixteen has a second study."""
    patient, subset = seed * MOST_PATIENTS + index + 1, SETS[index % len(SETS)]
    severity, rng = SEVERITIES[index % len(SEVERITIES)], np.random.default_rng([seed, index])
    position, (low, high) = rng.random(), CALCIUM[severity]
    diagnosis = SPELLINGS[severity][int(position > 0.5)] if subset == DIAGNOSED else NO_LABEL
    for study in (1, 2) if index % 16 == 15 else (1,):
        planes = _choose_planes(rng, curated=subset != POOL)
        # As in TMED-2, only studies of significant stenosis were labelled with the super-class.
        first_round = subset == DIAGNOSED and severity == "significant" and rng.random() < 0.6
        numbers = {"labeled": count(), "unlabeled": count()}
        for place, plane in enumerate(planes):
            label = NO_LABEL if subset == POOL else _label(plane.view, place, first_round, rng)
            part = "unlabeled" if label == NO_LABEL else "labeled"
            name = f"{patient}s{study}_{next(numbers[part])}.png"
            shared = np.random.default_rng([seed, index, study])
            pixels = draw_still(plane, low + position * (high - low), shared, rng)
            yield Still(patient, f"{subset}/{part}", name, plane, severity, label, diagnosis), pixels


def _choose_planes(rng: np.random.Generator, curated: bool) -> list[Plane]:
    """The four standard views first, then 8 to 20 more. The pool has twice the share of other views."""
    shares = np.array([p.share * (2 if p.view == "Other" and not curated else 1) for p in PLANES])
    return [*PLANES[:4], *(PLANES[i] for i in rng.choice(len(PLANES), rng.integers(8, 21), p=shares / shares.sum()))]


def _label(view: str, place: int, first_round: bool, rng: np.random.Generator) -> str:
    if place >= 4 and rng.random() > (0.85 if first_round else 0.3):
        return NO_LABEL
    if first_round:
        return view if view in PARASTERNAL else "A4CorA2CorOther"
    return NO_LABEL if view == "Other" else view


def _write_sheets(root: Path, stills: list[Still], seed: int) -> None:
    labelled = [s for s in stills if s.view_label != NO_LABEL]
    rows = ((s.name, s.view_label, s.diagnosis_label) for s in labelled)
    _write_csv(root / "labels_per_image.csv", LABELS_HEADER, rows)
    pool = ((s.name, s.folder) for s in stills if s.folder.startswith(POOL))
    _write_csv(root / "TMED2_train_unlabeled.csv", ("query_key", "SourceFolder"), pool)

    severities = {s.patient: s.severity for s in stills if s.folder.startswith(DIAGNOSED)}
    view_only = {s.patient: "train" for s in stills if s.folder.startswith(VIEW_ONLY)}
    for size in DEV_SIZES:
        for fold in FOLDS:
            diagnosis = _split(severities, size / max(DEV_SIZES), np.random.default_rng([seed, fold, 0, 1]))
            view = diagnosis | view_only if size == max(DEV_SIZES) else diagnosis
            stem = root / f"DEV{size}" / f"TMED2_fold{fold}"
            splits = {p: (view.get(p, NOT_USED), diagnosis.get(p, NOT_USED)) for p in severities | view_only}
            _write_csv(
                Path(f"{stem}_labeledpart.csv"),
                ("query_key", *SPLITS_HEADER, *LABELS_HEADER[1:], "SourceFolder"),
                ((s.name, *splits[s.patient], s.view_label, s.diagnosis_label, s.folder) for s in labelled),
            )
            rest = ((s.name, s.folder) for s in stills if s.view_label == NO_LABEL and view.get(s.patient) == "train")
            _write_csv(Path(f"{stem}_unlabeledpart.csv"), ("query_key", "SourceFolder"), rest)


def _split(severities: dict[int, str], share: float, rng: np.random.Generator) -> dict[int, str]:
    """Three to one to one within each severity. A smaller `share` drops training and validation patients."""
    splits: dict[int, str] = {}
    for severity in DIAGNOSIS.classes:
        patients = rng.permutation([p for p, s in severities.items() if s == severity]).tolist()
        fifth = max(1, round(len(patients) / 5))
        train, val, test = patients[2 * fifth :], patients[fifth : 2 * fifth], patients[:fifth]
        splits |= dict.fromkeys(test, "test")
        for name, members in (("train", train), ("val", val)):
            splits |= dict.fromkeys(members[: max(1, round(share * len(members)))], name)
    return splits


def _write_csv(path: Path, header: Iterable[str], rows: Iterable[Iterable[str]]) -> None:
    path.parent.mkdir(exist_ok=True)
    with path.open("w", newline="", encoding="utf-8") as file:
        csv.writer(file).writerows([header, *rows])
