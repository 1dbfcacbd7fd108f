"""Which spots are bubbles, and how many the LV holds."""

import numpy as np
import scipy  # which loads a part only once it is used
from pydantic import BaseModel, Field

from cineloop.analysis.measurement import Measurement
from cineloop.analysis.spots import LEAST_DEPTH, LEAST_HEIGHT

MOST_PRESENCE = 2  # spots a frame, so that one frame of noise is not taken for bubbles
SURE_DEPTH = 0.04  # lengths of the LV: contrast in the RV can bloom across the septum
STEADIED_OVER = 0.4  # cycles
LEAST_VISIBLE = 0.6


class Counter(BaseModel, frozen=True, extra="forbid"):
    spot_height: float = Field(default=0.05, ge=LEAST_HEIGHT, lt=1)
    """A bubble outdoes what was there before contrast by this share of the way to the brightest tissue."""
    spot_novelty: float = Field(default=1.8, ge=0)
    """What was there before contrast is first multiplied by this."""
    wall_margin: float = Field(default=0.0, ge=LEAST_DEPTH, lt=0.5)
    """A bubble lies this far inside the LV's outline, in lengths of the LV."""
    least_presence: float = Field(default=0.25, gt=0, le=MOST_PRESENCE)
    """Spots count only in a cycle whose frames average this many that lie well clear of any clutter."""

    def height_needed(self, clutter: np.ndarray) -> np.ndarray:
        return self.spot_height + self.spot_novelty * np.maximum(clutter, 0)


def count_bubbles(measurement: Measurement, counter: Counter) -> tuple[np.ndarray, np.ndarray]:
    """The SPOT rows that are bubbles, and (frames,) counts. A strict test says when; a looser one says how many."""
    spots, frames = measurement.spots, len(measurement.lv_followed)
    beat = round(np.median(np.diff(measurement.end_diastoles)))
    spots = spots[(spots["depth"] >= counter.wall_margin) & measurement.lv_followed[spots["frame"]]]

    sure = spots[(spots["height"] >= counter.height_needed(spots["nearby"])) & (spots["depth"] >= SURE_DEPTH)]
    sure_in_frame = np.minimum(np.bincount(sure["frame"], minlength=frames), MOST_PRESENCE)
    present = (
        scipy.ndimage.uniform_filter1d(sure_in_frame.astype(float), beat, mode="constant") >= counter.least_presence
    )
    certain = present & (sure_in_frame > 0)
    present &= np.logical_or.accumulate(certain)
    if not present.any():
        return spots[:0], np.zeros(frames, int)

    bubbles = spots[(spots["height"] >= counter.height_needed(spots["before"])) & present[spots["frame"]]]
    # Bubbles over valves, chordae and haze go unseen. The brightness of the sure ones tells what share that is.
    hidden = np.searchsorted(np.sort(sure["height"]), counter.height_needed(measurement.clutter)).mean(axis=1) / len(
        sure
    )
    estimate = np.bincount(bubbles["frame"], minlength=frames) / np.maximum(1 - hidden, LEAST_VISIBLE)
    steady = scipy.ndimage.uniform_filter1d(estimate, int(STEADIED_OVER * beat) | 1)
    return bubbles, np.maximum(np.rint(steady).astype(int) * present, certain)
