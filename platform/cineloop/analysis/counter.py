"""Which spots are bubbles, and how many the LV holds."""

from typing import NamedTuple

import numpy as np
import scipy  # which loads a part only once it is used
from pydantic import BaseModel, Field

from cineloop.analysis.measurement import Measurement
from cineloop.analysis.spots import LEAST_DEPTH, LEAST_HEIGHT, SPOT_SIZE

MOST_PRESENCE = 2  # spots a frame, so that one frame of noise is not taken for bubbles
SURE_DEPTH = 0.04  # lengths of the LV: contrast in the RV can bloom across the septum
DECISIVE = 0.1  # a spot that passes by less than this height is only that share of the evidence for a bubble
DOUBTFUL = 0.5  # share of `least_presence` from which specks are pointed out
COUNTING_NOVELTY = 0.55  # share of `spot_novelty` that is enough once bubbles are known to be there
FAINTEST = 0.45  # share of the sure bubbles' usual height
# Bubbles at once, at the finest spot size: so many are seldom free or brief, and so many hide half of their number.
CROWD, THRONG = 18, 130
STEADIED_OVER = 0.4  # cycles
LEAST_VISIBLE = 0.6


class Counter(BaseModel, frozen=True, extra="forbid"):
    spot_height: float = Field(default=0.05, ge=LEAST_HEIGHT, lt=1)
    """A bubble outdoes what its place holds at other times by this share of the way to the brightest tissue."""
    spot_novelty: float = Field(default=1.8, ge=0)
    """What its place holds at other times is first multiplied by this."""
    wall_margin: float = Field(default=0.0, ge=LEAST_DEPTH, lt=0.5)
    """A bubble lies this far inside the LV's outline, in lengths of the LV."""
    least_presence: float = Field(default=0.25, gt=0, le=MOST_PRESENCE)
    """Spots count only in a cycle whose frames average this many that lie well clear of any clutter."""

    def height_needed(self, clutter: np.ndarray) -> np.ndarray:
        return self.spot_height + self.spot_novelty * np.maximum(clutter, 0)


class Count(NamedTuple):
    bubbles: np.ndarray  # SPOT rows
    counts: np.ndarray  # (frames,)
    doubtful: np.ndarray  # SPOT rows that are too few and too faint to be told from tissue


def count_bubbles(measurement: Measurement, counter: Counter) -> Count:
    """A strict test says when there are bubbles; a looser one says how many."""
    spots, frames = measurement.spots, len(measurement.lv_followed)
    beat = round(np.median(np.diff(measurement.end_diastoles)))
    spots = spots[(spots["depth"] >= counter.wall_margin) & measurement.lv_followed[spots["frame"]]]

    tissue = np.maximum(spots["before"], spots["lasting"])
    margin = spots["free"] - counter.height_needed(np.maximum(tissue, spots["returning"]))
    passed = (margin > 0) & (spots["depth"] >= SURE_DEPTH)
    sure, evidence = spots[passed], np.minimum(margin[passed] / DECISIVE, 1)

    def presence(weights: np.ndarray | None) -> np.ndarray:
        in_frame = np.minimum(np.bincount(sure["frame"], weights, frames), MOST_PRESENCE).astype(float)
        return scipy.ndimage.uniform_filter1d(in_frame, beat, mode="constant") / counter.least_presence

    present = presence(evidence) >= 1
    certain = present & (np.bincount(sure["frame"], evidence, frames) >= 0.5)
    if not certain.any():
        return Count(spots[:0], np.zeros(frames, int), sure[presence(None)[sure["frame"]] >= DOUBTFUL])
    arrived = np.logical_or.accumulate(certain)

    sure = sure[present[sure["frame"]]]

    def outdoing(height: str, clutter: np.ndarray) -> np.ndarray:
        needed = np.maximum(counter.height_needed(clutter), FAINTEST * np.median(sure[height]))
        return (spots[height] >= needed) & arrived[spots["frame"]]

    # Bubbles over valves, chordae and haze go unseen. The brightness of the sure ones tells what share that is.
    hidden = np.searchsorted(np.sort(sure["height"]), counter.height_needed(measurement.clutter)).mean(axis=1)
    visible = np.maximum(1 - hidden / len(sure), LEAST_VISIBLE)

    def how_many(chosen: np.ndarray) -> np.ndarray:
        estimate = np.bincount(spots["frame"][chosen], minlength=frames) / visible
        return scipy.ndimage.uniform_filter1d(estimate, int(STEADIED_OVER * beat) | 1)

    # In a crowd, bubbles touch and follow one another. There it is enough that a spot is new since the contrast.
    new = outdoing("height", spots["before"])
    free = new & outdoing("free", COUNTING_NOVELTY * tissue)
    few, room = how_many(free), (measurement.spot_size / SPOT_SIZE) ** 2
    crowded = np.minimum(few * room / CROWD, 1)
    seen = few + crowded * (how_many(new) - few)
    counts = np.rint(seen * (1 + seen * room / THRONG)).astype(int)
    present = arrived & (present | (crowded > 0.5))
    bubbles = spots[np.where(crowded[spots["frame"]] > 0.5, new, free) & present[spots["frame"]]]
    return Count(bubbles, np.maximum(counts * present, certain), spots[:0])
