from dataclasses import replace

import numpy as np
import pytest

from cineloop.analysis.shunt import Grader, NonDiagnostic
from cineloop.labels import Grade, Structure
from cineloop.phantoms.study_script import Course
from cineloop.tasks.chambers.bubble_study import grade_video
from tests.bubble_studies import drawn_video

LEFT_HEART = (Structure.LV, Structure.LA)


def graded(video, **changes):
    video = replace(video, **changes)
    return grade_video(video.frames, video, Grader())


@pytest.mark.slow
@pytest.mark.parametrize("valsalva", [False, True])
@pytest.mark.parametrize("grade", Grade)
def test_drawn_bubbles_are_counted_with_or_without_the_right_heart(grade, valsalva):
    video = drawn_video(10 + grade + 4 * valsalva, grade, valsalva=valsalva)
    script = video.script
    for classes in (video.classes, LEFT_HEART):
        finding = graded(video, classes=classes).finding
        assert script.beat[finding.window.start] == pytest.approx(script.filled_at, abs=0.5)
        assert np.ptp(script.beat[finding.window]) == pytest.approx(3, abs=0.3)
        assert bool(finding.grade) == bool(grade)
        assert finding.cloud == script.left_heart.any()
        if grade and not finding.cloud:
            assert finding.bubbles == pytest.approx(script.bubbles.max(), abs=3, rel=0.25)
            assert finding.arrival_cycle == pytest.approx(script.first_cycle, abs=1)


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(20, 24))
def test_tissue_that_enters_the_plane_after_the_contrast_is_no_shunt(seed):
    row = graded(drawn_video(seed, valsalva=bool(seed % 2))).row()
    assert (row["result"], row["bubbles"]) == ("no shunt", 0)


@pytest.mark.slow
def test_a_late_shunt_is_reported_as_delayed():
    row = graded(drawn_video(1, Grade.MODERATE, Course.LATE_SHUNT, beats=12)).row()
    assert (row["status"], row["result"]) == ("ok", "delayed shunt")
    assert row["grade"] > 0
    assert "delayed shunt" in row["reason"]


@pytest.mark.slow
@pytest.mark.parametrize("classes", [LEFT_HEART, (*LEFT_HEART, Structure.RA, Structure.RV)])
def test_neither_a_failed_injection_nor_more_gain_is_contrast(classes):
    video = drawn_video(2, course=Course.FAILED_INJECTION, valsalva=True)
    brighter = [np.minimum(frame * 1.7 + 25 * (frame > 0), 255).astype(np.uint8) for frame in video.frames[60:]]
    for frames in (video.frames, video.frames[:60] + brighter):
        row = graded(video, frames=frames, classes=classes).row()
        assert (row["status"], row["grade"], row["reason"]) == ("non-diagnostic", None, NonDiagnostic.NO_CONTRAST)


@pytest.mark.slow
def test_a_video_cut_at_either_end_is_not_graded():
    video = drawn_video(3, Grade.MODERATE)
    filled = np.searchsorted(video.script.beat, video.script.filled_at)
    for start, stop in ((0, filled + 30), (filled - 6, None), (filled + 20, None), (0, 1), (0, 2), (0, 9)):
        assert grade_video(video.frames[start:stop], video, Grader()).finding.grade is None


@pytest.mark.slow
def test_a_mirrored_study_is_not_graded():
    video = drawn_video(5, Grade.MODERATE)

    class TakesTheRvForTheLv:
        classes = (Structure.RV, Structure.RA, Structure.LA, Structure.LV)

        def segment(self, frames):
            return video.segment(frames[..., ::-1])[..., ::-1]

    mirrored = [frame[:, ::-1].copy() for frame in video.frames]
    assert grade_video(mirrored, TakesTheRvForTheLv(), Grader()).finding.problem is NonDiagnostic.LEFT_FILLS_FIRST


@pytest.mark.slow
def test_only_about_ten_frames_a_beat_are_segmented():
    video = drawn_video(4, beats=4, frames_a_beat=50)
    grade_video(video.frames, video, Grader())
    assert 30 <= video.segmented <= 50


class Guesser:
    classes = LEFT_HEART

    def __init__(self, share):
        self.share = share

    def segment(self, frames):
        return (np.random.default_rng(0).random((len(frames), 8, 8)) < self.share).astype(np.uint8)


@pytest.mark.parametrize("share", [0, 0.1, 1])
@pytest.mark.parametrize("shape", [(1, 1, 1), (3, 2, 300), (60, 48, 64)])
def test_noise_has_no_lv_to_follow(shape, share):
    frames = np.random.default_rng(0).integers(0, 255, shape, np.uint8)
    assert grade_video(frames, Guesser(share), Grader()).finding.grade is None


def test_a_prediction_says_until_the_model_has_met_real_grades():
    frames = np.zeros((2, 8, 8), np.uint8)
    assert "never been scored on real grades" in grade_video(frames, Guesser(0), Grader()).row()["note"]
    assert not grade_video(frames, Guesser(0), Grader(scored_on_real_grades=True)).row()["note"]
