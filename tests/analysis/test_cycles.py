import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from cineloop.analysis.cycles import beat_length, cycle_clock, end_diastoles
from cineloop.labels import Grade
from cineloop.phantoms.study_script import contraction, write_script


@pytest.mark.parametrize("beat", [12, 43, 110])
def test_the_beat_is_found_under_a_larger_breath(beat):
    rng = np.random.default_rng(beat)
    time = np.arange(10 * beat)[:, None, None]
    heart, lung = rng.normal(size=(2, 12, 12))
    pictures = 8 * heart * np.sin(2 * np.pi * time / beat) + 16 * lung * np.sin(2 * np.pi * time / (4.3 * beat))
    assert beat_length(pictures + rng.normal(size=pictures.shape)) == pytest.approx(beat, rel=0.06)


def test_one_beat_is_found_where_four_repeat_better():
    rng = np.random.default_rng(0)
    time = np.arange(16 * 30)
    every_beat, every_fourth = rng.normal(size=(30, 12, 12)), rng.normal(size=(120, 12, 12))
    assert beat_length(every_beat[time % 30] + 1.5 * every_fourth[time % 120]) == 30


@pytest.mark.parametrize("frames", [1, 5, 100])
def test_a_frozen_picture_has_no_beat(frames):
    assert beat_length(np.ones((frames, 8, 8), np.uint8)) is None
    assert len(end_diastoles(np.full(frames, 0.1), frames)) == 0


@given(st.integers(0, 1000), st.integers(15, 70))
def test_the_clock_keeps_an_uneven_rhythm(seed, beat):
    rng = np.random.default_rng(seed)
    script = write_script(rng, Grade.NONE, valsalva=True, frames=12 * beat, frames_a_beat=beat)
    area = np.array([1 - 0.35 * contraction(time % 1) for time in script.beat]) * script.scale**2
    clock = cycle_clock(end_diastoles(area + rng.normal(0, 0.02, len(area)), beat), len(area))
    assert np.ptp((clock - script.beat)[beat:-beat]) < 0.35


def test_missed_peaks_still_count_as_cycles():
    clock = cycle_clock(np.array([10, 30, 50, 110, 130]), 150)
    np.testing.assert_allclose(clock, (np.arange(150) - 10) / 20)
