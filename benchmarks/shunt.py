"""Shunt grading on studies with known answers, all synthetic.

    python -m benchmarks.shunt phantom MODEL [--patients 40] [--seed 1000]
    python -m benchmarks.shunt clips MODEL DATA [--studies 8] [--seed 1000]
    python -m benchmarks.shunt no-shunt MODEL DATA [--studies 4] [--seed 1000]

MODEL is a `chambers` model: trained on the phantom for `phantom`, and on CAMUS for the others. DATA is the
folder of public ultrasound files. Every study goes from a file through the code that `cineloop predict` runs.
"""

import tempfile
from collections.abc import Iterable, Iterator
from dataclasses import replace
from pathlib import Path

import numpy as np
import polars as pl
import tyro

from benchmarks.drawn_studies import replay_script, write_avi
from benchmarks.real_beats import BEATS, KEPT_ASIDE, LONG_CINE_BEAT, NO_CAVITY, Cine, camus_beat, long_cine, real_beat
from cineloop.analysis.shunt import grade_study
from cineloop.labels import Grade
from cineloop.phantoms.echocp import write_echocp
from cineloop.phantoms.replay import Heartbeat
from cineloop.phantoms.study_script import Course, Script, write_script
from cineloop.sources.scan import open_scan
from cineloop.tasks.chambers.bubble_study import BubbleStudy
from cineloop.tasks.chambers.model import ChambersModel
from cineloop.tasks.chambers.shunt_fit import cross_validated_baseline
from cineloop.tasks.chambers.shunt_scores import GradedStudy, given_grades, score_given
from cineloop.tasks.loading import load_model

LONG_CLIP_FRAMES = 1500
CAMUS_TEST_PATIENTS = range(351, 401)
BESIDE_A_BOUNDARY = {1, 2, *range(9, 13), *range(26, 37)}  # bubbles


def phantom(model: str, /, patients: int = 40, seed: int = 1000) -> None:
    """Accuracy on `cineloop phantom --layout echocp`, with a seed that the model has not seen."""
    loaded, studies, failed, late = load_model(model, "chambers"), [], [], []
    with tempfile.TemporaryDirectory() as folder:
        write_echocp(Path(folder), patients, seed)
        sheets = pl.read_excel(Path(folder) / "echoCP_diagnosis_label.xlsx", sheet_id=0, infer_schema_length=0)
        for (patient, action, grade), (*_, course, bubbles, _) in zip(
            *(s.rows() for s in sheets.values()), strict=True
        ):
            study = loaded.grade(
                open_scan(Path(folder) / f"EchoCP_dataset/{patient:0>3}_{action}_image.nii.gz").frames()
            )
            if grade is None:
                failed.append(study.finding.grade is None)
                continue
            maneuver = "rest" if action == "r" else "valsalva"
            graded = GradedStudy(study.measurement, int(grade.replace("o", "0")), patient, maneuver)
            studies.append((graded, int(bubbles)))
            if course == "late shunt" and int(bubbles):
                late.append(study.finding.delayed)
            _note_a_miss(f"{patient}{action}", study, graded.grade, int(bubbles), course == "late shunt")
    _print_accuracy("Phantom", studies, loaded)
    print(f"Failed injections called non-diagnostic: {sum(failed)} of {len(failed)}")
    print(f"Late shunts called delayed: {sum(late)} of {len(late)}")


def clips(model: str, data: Path, /, studies: int = 8, seed: int = 1000) -> None:
    """Accuracy on real heartbeats with drawn bubbles. `studies` sets how many each heart gets."""
    loaded, groups, late = load_model(model, "chambers"), {}, []
    for number, (group, beat) in enumerate(_hearts(loaded, data, studies)):
        rng = np.random.default_rng([seed, number])
        grade, is_late = Grade(number % 4), number % 20 == 4  # in place of one of the five with grade 0
        is_late &= not isinstance(beat, Cine)  # which is too short
        script = (
            replay_script(rng, Grade(rng.integers(1, 4)), Course.LATE_SHUNT) if is_late else _script(rng, beat, grade)
        )
        study = _grade_as_a_file(loaded, beat.replay(rng, script))
        graded = GradedStudy(study.measurement, script.grade, str(number))
        groups.setdefault(group, []).append((graded, script.bubbles.max()))
        late += [study.finding.delayed] * is_late
        _note_a_miss(f"{group}, {number}", study, script.grade, script.bubbles.max(), is_late)
    for group, graded in groups.items():
        _print_accuracy(group, graded, loaded)
    print(f"Late shunts called delayed: {sum(late)} of {len(late)}")


def _script(rng: np.random.Generator, beat: Heartbeat, grade: Grade) -> Script:
    if not isinstance(beat, Cine):
        return replay_script(rng, grade)
    return write_script(rng, grade, valsalva=rng.random() < 0.5, frames=len(beat.frames), frames_a_beat=LONG_CINE_BEAT)


def _hearts(model: ChambersModel, data: Path, studies: int) -> Iterator[tuple[str, Heartbeat]]:
    """One for each study, with the name of its group."""
    cine = long_cine(data, model)
    for each in (cine, replace(cine, frames=cine.frames[::-1], relaxed=cine.relaxed[::-1])):
        yield from [("Long cine", each)] * studies
    for name in BEATS:
        if name != NO_CAVITY:
            group, times = ("Clip kept aside", 3) if name == KEPT_ASIDE else ("Development clips", 1)
            yield from [(group, real_beat(data, name))] * studies * times
    for patient in CAMUS_TEST_PATIENTS[: 2 * studies]:
        yield from [("CAMUS test patients", camus_beat(data, patient))] * 3


def no_shunt(model: str, data: Path, /, studies: int = 4, seed: int = 1000) -> None:
    """Real clips with no contrast must get no grade, and those with contrast but no bubbles must not get over 0."""
    loaded = load_model(model, "chambers")
    grades: dict[str, list[Grade | None]] = {}
    for path in sorted({*data.glob("clips/*"), *(data / name for name in BEATS)}):
        frames = list(open_scan(path).frames())
        for kind, video in (("as they are", frames), ("looped", (frames * LONG_CLIP_FRAMES)[:LONG_CLIP_FRAMES])):
            grades.setdefault(f"No contrast, {kind}", []).append(loaded.grade(video).finding.grade)
    for number, name in enumerate(BEATS):
        beat = real_beat(data, name)
        for course, kind in ((Course.NO_INJECTION, "No contrast, replayed"), (Course.USUAL, "Contrast, no bubbles")):
            for index in range(studies):
                rng = np.random.default_rng([seed, number, index, course.value])
                script = replay_script(rng, Grade.NONE, course, beats=12 if index else 30)
                grades.setdefault(kind, []).append(_grade_as_a_file(loaded, beat.replay(rng, script)).finding.grade)
    for number, (group, beat) in enumerate(_hearts(loaded, data, 2 * studies)):
        rng = np.random.default_rng([seed, number, 0, 0, 1])
        study = _grade_as_a_file(loaded, beat.replay(rng, _script(rng, beat, Grade.NONE)))
        grades.setdefault(f"{group}, no bubbles", []).append(study.finding.grade)
    for kind, found in grades.items():
        print(f"{kind}: {len(found)} videos, {found.count(None)} non-diagnostic, {found.count(Grade.NONE)} of grade 0")


def _grade_as_a_file(model: ChambersModel, frames: Iterable[np.ndarray]) -> BubbleStudy:
    with tempfile.TemporaryDirectory() as folder:
        return model.grade(open_scan(write_avi(Path(folder) / "study.avi", frames)).frames())


def _note_a_miss(name: str, study: BubbleStudy, grade: int, bubbles: int, late: bool) -> None:
    if study.finding.window_grade != grade or study.finding.delayed != (late and bubbles > 0):
        row = study.row()
        print(f"  {name}: {bubbles} drawn{', late' * late}; {row['result']}, {row['bubbles']} counted. {row['reason']}")


def _print_accuracy(title: str, drawn: list[tuple[GradedStudy, int]], model: ChambersModel) -> None:
    """Each study comes with the most bubbles drawn in it."""
    studies = [study for study, _ in drawn]
    found = [(grade_study(study.measurement, model.spec.grader), study.grade, bubbles) for study, bubbles in drawn]
    print(f"{title}: {len(studies)} videos, {sum(finding.grade is None for finding, *_ in found)} non-diagnostic")
    found = [each for each in found if each[0].grade is not None]
    clean = [finding for finding, _, bubbles in found if not bubbles]
    shunts, doubts = sum(finding.grade > 0 for finding in clean), sum(finding.doubtful for finding in clean)
    print(f"  Of {len(clean)} graded with no bubbles: {shunts} called a shunt, {doubts} with specks pointed out")
    right = [finding.window_grade == grade for finding, grade, bubbles in found if bubbles not in BESIDE_A_BOUNDARY]
    print(f"  Graded and away from a boundary: {sum(right)} of {len(right)} right")
    counted = given_grades(studies, model.spec.grader)
    for method, given in (("Default", counted), ("Baseline, cross-validated", cross_validated_baseline(studies))):
        scored = score_given(studies, given)
        estimates, table = scored.scores.estimates(), scored.confusions["all"]
        print(f"  {method}: {estimates['grade_accuracy']}, {table.sum() - table.trace()} errors, {table.tolist()}")
    print(f"  Commonest grade: {estimates['commonest_grade_accuracy']}")


if __name__ == "__main__":
    tyro.extras.subcommand_cli_from_dict({"phantom": phantom, "clips": clips, "no-shunt": no_shunt})
