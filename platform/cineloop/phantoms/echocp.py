"""Synthetic bubble studies in EchoCP's layout."""

from collections.abc import Iterable, Iterator
from functools import partial
from pathlib import Path

import cv2
import nibabel as nib
import numpy as np
from isal import igzip
from xlsxwriter import Workbook

from cineloop.console import progress
from cineloop.labels import Grade, Maneuver
from cineloop.parallel import map_in_processes
from cineloop.phantoms.four_chamber import Heart
from cineloop.phantoms.study_script import END_SYSTOLE, Course, Script, write_script

COURSES = {Course.USUAL: 0.86, Course.LATE_SHUNT: 0.08, Course.FAILED_INJECTION: 0.06}
ANNOTATED_BEATS = 5  # two frames of each, so 20 a patient


def write_echocp(out: Path, patients: int, seed: int) -> None:
    """A rest and a Valsalva video a patient, 320 x 240 and about 12 beats long, with sparse masks and the grades.

    A failed injection has no grade. The workbook's second sheet, which EchoCP lacks, tells what was drawn.
    """
    folder = out / "EchoCP_dataset"
    folder.mkdir(parents=True, exist_ok=True)
    grades: list[tuple[object, ...]] = [("Idx", "Action", "PFO level (o indicates No PFO)")]
    drawn: list[tuple[object, ...]] = [("Idx", "Action", "Course", "Most bubbles", "First cycle")]
    with progress("Drawing patients", patients) as show:
        studies = map_in_processes(partial(_write_patient, folder, seed), range(1, patients + 1))
        for patient, scripts in enumerate(studies, 1):
            for maneuver, script in scripts.items():
                grades.append((patient, maneuver[0], "o" if script.grade is Grade.NONE else script.grade))
                course = script.course.name.lower().replace("_", " ")
                drawn.append((patient, maneuver[0], course, script.bubbles.max(), script.first_cycle))
            show(patient)
    with Workbook(out / "echoCP_diagnosis_label.xlsx") as workbook:
        for name, rows in (("Sheet1", grades), ("Drawn", drawn)):
            sheet = workbook.add_worksheet(name)
            for index, row in enumerate(rows):
                sheet.write_row(index, 0, row)


def _write_patient(folder: Path, seed: int, patient: int) -> dict[Maneuver, Script]:
    rng = np.random.default_rng([seed, patient])
    heart = Heart(rng)
    scripts = plan_patient(rng, Grade((patient + seed) % len(Grade)))
    for maneuver, script in scripts.items():
        stem = f"{patient:03}_{maneuver[0]}"
        _save(folder / f"{stem}_image.nii.gz", with_screen(heart.frames(rng, script), script, stem))
        _save(folder / f"{stem}_label.nii.gz", _sparse_masks(heart, script))
    return scripts


def plan_patient(rng: np.random.Generator, grade: Grade) -> dict[Maneuver, Script]:
    """`grade` is the shunt under Valsalva. At rest it is that or less."""
    frames_a_beat = rng.uniform(16, 22)
    shunts = {Maneuver.REST: Grade(max(0, grade - rng.choice([0, 0, 1, 2]))), Maneuver.VALSALVA: grade}
    return {
        maneuver: write_script(
            rng,
            shunt,
            list(COURSES)[rng.choice(len(COURSES), p=list(COURSES.values()))],
            valsalva=maneuver is Maneuver.VALSALVA,
            frames=round(12 * frames_a_beat),
            frames_a_beat=frames_a_beat,
        )
        for maneuver, shunt in shunts.items()
    }


def with_screen(frames: Iterable[np.ndarray], script: Script, name: str) -> Iterator[np.ndarray]:
    """Burn in what a scanner shows around the scan: a name, its settings and a running ECG."""
    ecg = np.interp(script.beat % 1, [0, 0.04, 0.08, 0.2, 0.3, 0.4, 0.94, 1], [1, -0.3, 0, 0, 0.25, 0, 0, 1])
    shown = len(ecg) // 3
    for index, pixels in enumerate(frames):
        height, width = pixels.shape
        for line, text in enumerate((f"PHANTOM {name}", "S5-1", "MI 1.3"), 1):
            cv2.putText(pixels, text, (width // 80, line * height // 22), cv2.FONT_HERSHEY_SIMPLEX, height / 800, 220)
        recent = ecg[max(0, index - shown) : index + 1]
        trace = np.column_stack(
            [width * (0.03 + 0.9 * np.arange(len(recent)) / shown), height * (0.97 - 0.05 * recent)]
        )
        cv2.polylines(pixels, [trace.astype(np.int32)], False, 170)
        yield pixels


def _sparse_masks(heart: Heart, script: Script) -> Iterator[np.ndarray]:
    beats = np.linspace(1, script.beat[-1] - 1, ANNOTATED_BEATS).astype(int)
    annotated = np.searchsorted(script.beat, [*beats, *(beats + END_SYSTOLE)])
    blank = np.zeros(heart.sector.mask.shape, np.uint8)
    return (heart.mask(script, frame) if frame in annotated else blank for frame in range(len(script.beat)))


def _save(path: Path, frames: Iterable[np.ndarray]) -> None:
    """As (x, y, t), apex down."""
    image = nib.Nifti1Image(np.stack([frame[::-1] for frame in frames]).T, np.eye(4))
    path.write_bytes(igzip.compress(image.to_bytes(), compresslevel=1, mtime=0))
