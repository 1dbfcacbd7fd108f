"""Heartbeats, found without an ECG or a frame rate."""

import numpy as np
import scipy  # which loads a part only once it is used

LONGEST_BEAT = 240  # frames: 40 beats a minute at 160 frames a second
MOVEMENT_FRAMES = 4
LEAST_REPEAT = 0.2  # of the strongest: in an uneven rhythm, a run of beats can repeat far better than one beat does
LEAST_SWING = 0.04  # share of the LV's area that a beat must move


def beat_length(pictures: np.ndarray) -> int | None:
    """Frames until (t, height, width) small pictures first move alike again. None if they never do."""
    # Movement repeats with the heart. The pictures themselves would repeat best with the breath.
    rows = pictures.reshape(len(pictures), -1).astype(np.float32)
    rows = rows[MOVEMENT_FRAMES:] - rows[:-MOVEMENT_FRAMES]
    rows /= np.linalg.norm(rows, axis=1, keepdims=True) + 1e-6
    lags = range(MOVEMENT_FRAMES + 1, min(LONGEST_BEAT, len(rows) * 2 // 3))
    alike = np.array([np.einsum("ij,ij->", rows[lag:], rows[:-lag]) / (len(rows) - lag) for lag in lags])
    if len(alike) < 3:
        return None
    peaks, found = scipy.signal.find_peaks(scipy.ndimage.gaussian_filter1d(alike, 1), height=0, prominence=0)
    strength = np.minimum(found["peak_heights"], found["prominences"])
    return lags[peaks[strength >= LEAST_REPEAT * strength.max()][0]] if len(peaks) else None


def end_diastoles(lv_area: np.ndarray, beat: int) -> np.ndarray:
    """The frames at which the LV's area peaks. `beat` is a typical beat's length in frames."""
    swing = scipy.ndimage.gaussian_filter1d(lv_area, beat / 12) - scipy.ndimage.uniform_filter1d(lv_area, beat)
    prominence = max(0.7 * swing.std(), LEAST_SWING * np.median(lv_area))
    return scipy.signal.find_peaks(swing, distance=max(1, 0.55 * beat), prominence=prominence)[0]


def cycle_clock(peaks: np.ndarray, frames: int) -> np.ndarray:
    """Each frame's time in cycles, from two or more peaks. A gap where peaks were missed counts for its length."""
    gaps = np.diff(peaks)
    usual = np.median(gaps)
    cycles = np.concatenate([[0], np.cumsum(np.maximum(1, np.floor(gaps / usual + 0.3)))])
    time = np.arange(frames)
    return np.interp(time, peaks, cycles) + (time - time.clip(peaks[0], peaks[-1])) / usual
