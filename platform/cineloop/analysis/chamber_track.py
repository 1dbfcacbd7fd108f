"""The chambers of one video through time, at low resolution."""

from dataclasses import dataclass
from functools import cached_property

import cv2
import numpy as np

from cineloop.labels import Structure

LV_SHARE_OF_FRAME = (0.01, 0.5)
LV_AREA_RANGE = (0.4, 1.9)  # times its median
LEAST_OVERLAP = 0.5  # Dice with the mask before or after


@dataclass(frozen=True)
class ChamberTrack:
    classes: tuple[Structure, ...]  # mask value 1 is the first
    thumbnails: np.ndarray  # (frames, height, width) uint8, of the video's own proportions
    segmented: np.ndarray  # (n,) the frames that have a mask
    masks: np.ndarray  # (n, height, width) uint8
    beat: int  # frames in a typical heartbeat

    @cached_property
    def nearest(self) -> np.ndarray:
        """(frames,) index of each frame's closest mask."""
        return np.rint(self.spread(np.arange(len(self.segmented)))).astype(int)

    def spread(self, values: np.ndarray) -> np.ndarray:
        """From one value a mask to one a frame."""
        return np.interp(np.arange(len(self.thumbnails)), self.segmented, values)

    def region(self, chamber: Structure) -> np.ndarray:
        """(n, height, width) bool."""
        return self.masks == self.classes.index(chamber) + 1

    def area(self, chamber: Structure) -> np.ndarray:
        """(frames,) share of the frame."""
        return self.spread(self.region(chamber).mean(axis=(1, 2)))

    def intensity(self, chamber: Structure) -> np.ndarray:
        """(frames,) mean grey level, bridged over frames in which the chamber was not found."""
        region = self.region(chamber).view(np.uint8)
        means = np.array(
            [cv2.mean(picture, region[at])[0] for picture, at in zip(self.thumbnails, self.nearest, strict=True)]
        )
        found = np.flatnonzero(region.max(axis=(1, 2))[self.nearest])
        return np.interp(np.arange(len(means)), found, means[found]) if len(found) else means

    @cached_property
    def lv_followed(self) -> np.ndarray:
        """(n,) bool: the LV's mask has a plausible size and stays in place."""
        lv = self.region(Structure.LV)
        area = lv.mean(axis=(1, 2))
        usual = np.median(area)
        if not LV_SHARE_OF_FRAME[0] < usual < LV_SHARE_OF_FRAME[1]:
            return np.zeros(len(lv), bool)
        steady = 2 * (lv[1:] & lv[:-1]).mean(axis=(1, 2)) > LEAST_OVERLAP * (area[1:] + area[:-1])
        sized = (area > LV_AREA_RANGE[0] * usual) & (area < LV_AREA_RANGE[1] * usual)
        return sized & (np.append(steady, False) | np.insert(steady, 0, False))

    @cached_property
    def lv_presence(self) -> np.ndarray:
        """(height, width) share of the time that each pixel is in the LV. The LV must have been followed."""
        return self.region(Structure.LV)[self.lv_followed].mean(axis=0)

    @cached_property
    def lv_shape(self) -> tuple[np.ndarray, np.ndarray, float, float]:
        """The LV's centre (x, y), its direction from apex to base, its length and its width, as an ellipse."""
        places = np.indices(self.lv_presence.shape)[::-1].reshape(2, -1)
        weights = self.lv_presence.ravel()
        variances, axes = np.linalg.eigh(np.cov(places, aweights=weights))
        upright = np.abs(axes[1]).argmax()
        length, width = 4 * np.sqrt(variances[[upright, 1 - upright]])
        return np.average(places, 1, weights), axes[:, upright] * np.sign(axes[1, upright]), length, width

    def lv_depth(self, frame: int) -> np.ndarray:
        """(height, width) distance inside the LV's outline in lengths of the LV, negative outside, between masks."""
        earlier, weight = divmod(float(np.interp(frame, self.segmented, np.arange(len(self.segmented)))), 1)
        pair = self._lv_depths[int(earlier) : int(earlier) + 2]
        return (1 - weight) * pair[0] + weight * pair[-1]

    @cached_property
    def _lv_depths(self) -> np.ndarray:
        def signed(lv: np.ndarray) -> np.ndarray:
            inside, outside = (cv2.distanceTransform(side.view(np.uint8), cv2.DIST_L2, 3) for side in (lv, ~lv))
            return np.where(lv, inside - 0.5, 0.5 - outside).clip(-max(lv.shape), max(lv.shape))

        return np.stack([signed(lv) for lv in self.region(Structure.LV)]) / np.float32(self.lv_shape[2])
