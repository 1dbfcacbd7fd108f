"""A bubble study made from real heartbeats: real tissue and clutter, drawn contrast and bubbles."""

from collections.abc import Iterator
from dataclasses import dataclass

import cv2
import numpy as np

from cineloop.labels import Structure
from cineloop.phantoms.contrast import Cavity, Saline
from cineloop.phantoms.four_chamber import CHAMBERS
from cineloop.phantoms.study_script import END_SYSTOLE, Script, contraction
from cineloop.phantoms.ultrasound import Sector

FRESH_SPECKLE = 0.25  # share of each frame's texture that is new


@dataclass(frozen=True)
class Heartbeat:
    """A contrast-free four-chamber clip, and where its chambers are."""

    frames: np.ndarray  # (t, height, width) uint8, apex up
    key_frames: tuple[int, int, int]  # end-diastole, end-systole, the next end-diastole; they wrap around
    sector: Sector
    # (4, 5) pixels: for LV, LA, RA and RV, the valve's (x, y), the far end's (x, y), half the width
    relaxed: np.ndarray
    contracted: np.ndarray

    def replay(self, rng: np.random.Generator, script: Script) -> Iterator[np.ndarray]:
        """Each repeat has its own speed, position, gain and speckle: an exact loop could be subtracted perfectly."""
        sector = self.sector
        saline = Saline(rng, script, sector, white=np.percentile(self.frames[:, sector.mask], 99.9))
        for frame in range(len(script.beat)):
            screen, cavities = self._source(script, frame)[0], self.cavities(script, frame)
            moved = cv2.warpAffine(screen * sector.mask, self._movement(script, frame), screen.shape[::-1])
            moved = self._tilted(moved, cavities[Structure.LV], script.tilt[frame])
            speckle = sector.speckle(rng, max(1.0, sector.depth / 180))
            texture = (1 - FRESH_SPECKLE + FRESH_SPECKLE * speckle) * np.float32(script.gain[frame])
            pixels = cv2.multiply(moved, texture, dtype=cv2.CV_8U)
            pixels = saline.draw(pixels, frame, cavities, 0.3 + 0.7 * speckle)
            yield np.where(sector.mask, pixels, screen)

    def cavities(self, script: Script, frame: int) -> dict[Structure, Cavity]:
        movement = self._movement(script, frame)
        return {
            chamber: Cavity(movement @ [*row[:2], 1], movement @ [*row[2:4], 1], row[4] * script.scale[frame])
            for chamber, row in zip(CHAMBERS, self._source(script, frame)[1], strict=True)
        }

    def _source(self, script: Script, frame: int) -> tuple[np.ndarray, np.ndarray]:
        """The real frame to show, and its chambers."""
        phase = script.beat[frame] % 1
        source = round(np.interp(phase, [0, END_SYSTOLE, 1], self.key_frames)) % len(self.frames)
        return self.frames[source], self.relaxed + (self.contracted - self.relaxed) * contraction(phase)

    def _tilted(self, pixels: np.ndarray, lv: Cavity, tilt: float) -> np.ndarray:
        """The LV's mirror image shows through: real leaflets, chordae and muscle, where there were none before."""
        corners = lv.point([-1, 1, 0], [0.35, 0.35, 1]).astype(np.float32)
        mirrored = cv2.warpAffine(pixels, cv2.getAffineTransform(corners, corners[[1, 0, 2]]), pixels.shape[::-1])
        share = np.zeros(pixels.shape, np.float32)
        Cavity(lv.base, lv.tip, 1.3 * lv.half_width).fill(share, tilt)
        faded = cv2.blur(share, (1 + round(lv.half_width / 4),) * 2)
        return np.maximum(pixels, cv2.multiply(mirrored, faded, dtype=cv2.CV_8U))

    def _movement(self, script: Script, frame: int) -> np.ndarray:
        x, y = self.sector.apex
        movement = cv2.getRotationMatrix2D((x, y + self.sector.depth / 2), script.turn[frame], script.scale[frame])
        movement[:, 2] += script.shift[frame] * self.sector.depth
        return movement
