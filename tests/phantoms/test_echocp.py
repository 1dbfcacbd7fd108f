import nibabel as nib
import numpy as np
import openpyxl
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.ndimage import label

from cineloop.labels import Grade, Structure
from cineloop.phantoms.contrast import Saline
from cineloop.phantoms.echocp import write_echocp
from cineloop.phantoms.four_chamber import Heart
from cineloop.phantoms.replay import Heartbeat
from cineloop.phantoms.study_script import Course, write_script


@given(st.integers(0, 10_000), st.sampled_from(Grade), st.booleans())
def test_a_script_keeps_its_grade(seed, grade, valsalva):
    usual, late, failed = (
        write_script(np.random.default_rng(seed), grade, course, valsalva=valsalva)
        for course in (Course.USUAL, Course.LATE_SHUNT, Course.FAILED_INJECTION)
    )
    assert usual.grade == grade == np.digitize(usual.bubbles.max(), [1, 11, 31])
    assert late.grade is Grade.NONE
    assert late.first_cycle is None if grade is Grade.NONE else late.first_cycle > 3
    assert failed.grade is None
    assert not failed.bubbles.any()
    assert failed.right_atrium.max() < 0.12 < 0.5 < usual.right_atrium.max()


def test_the_lv_holds_as_many_bubbles_as_the_script_says():
    rng = np.random.default_rng(5)
    heart, script = Heart(rng, 640, 480), write_script(rng, Grade.MINOR)
    saline, black = Saline(rng, script, heart.sector), np.zeros((480, 640), np.uint8)
    frames = np.flatnonzero(script.bubbles)[:20]
    seen = []
    for frame in frames:
        pixels = saline.draw(black, frame, heart.cavities(script, frame), np.ones(black.shape, np.float32))
        seen.append(label((pixels > 50) & (heart.mask(script, frame) == 1))[1])
    assert script.bubbles.max() > 2
    assert np.all(seen <= script.bubbles[frames])
    assert sum(seen) > 0.9 * script.bubbles[frames].sum()  # now and then two touch


def test_a_replay_never_repeats_and_leaves_the_screen_alone():
    rng = np.random.default_rng(0)
    heart = Heart(rng)
    script = write_script(rng, Grade.NONE, Course.NO_INJECTION, frames=30, frames_a_beat=10)
    still = np.where(heart.sector.mask, next(heart.frames(rng, script)), np.uint8(77))
    chambers = np.array([[*at.base, *at.tip, at.half_width] for at in heart.cavities(script, 0).values()])
    beat = Heartbeat(still[None], (0, 0, 0), heart.sector, chambers, chambers)
    frames = np.stack(list(beat.replay(rng, script))).astype(int)
    assert np.all(frames[:, ~heart.sector.mask] == 77)
    assert np.abs(frames[1:] - frames[0])[:, heart.sector.mask].mean(axis=1).min() > 5
    assert np.ptp([beat.cavities(script, frame)[Structure.LV].base for frame in range(30)], axis=0).max() > 1


@pytest.mark.slow
def test_the_layout_is_echocps_and_the_seed_decides_it(tmp_path, monkeypatch):
    monkeypatch.setattr(
        "cineloop.phantoms.echocp.write_script",
        lambda *a, **k: write_script(*a, **k | {"frames": 60, "frames_a_beat": 5}),
    )
    for name in "ab":
        write_echocp(tmp_path / name, patients=1, seed=1)
    rows = list(openpyxl.load_workbook(tmp_path / "a" / "echoCP_diagnosis_label.xlsx").worksheets[0].values)
    assert rows[0] == ("Idx", "Action", "PFO level (o indicates No PFO)")
    assert [row[:2] for row in rows[1:]] == [(1, "r"), (1, "v")]

    image, mask, again = (
        np.asarray(nib.load(tmp_path / name / "EchoCP_dataset" / f"001_v_{kind}.nii.gz").dataobj)
        for name, kind in (("a", "image"), ("a", "label"), ("b", "image"))
    )
    np.testing.assert_array_equal(image, again)
    assert image.shape == mask.shape
    assert image.shape[:2] == (320, 240)
    annotated = np.flatnonzero(mask.any(axis=(0, 1)))
    assert len(annotated) == 10
    lv, la, ra, rv = (np.argwhere(mask[..., annotated[0]] == value).mean(axis=0) for value in (1, 2, 3, 4))
    assert min(lv[1], rv[1]) > max(la[1], ra[1])  # apex down
    assert ra[0] < la[0]
