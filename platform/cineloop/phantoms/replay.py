"""A bubble study made from one real heartbeat: real tissue and clutter, drawn contrast and bubbles."""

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
    relaxed: (
        np.ndarray
    )  # (4, 5) pixels: for LV, LA, RA and RV, the valve's (x, y), the far end's (x, y), half the width
    contracted: np.ndarray

    def replay(self, rng: np.random.Generator, script: Script) -> Iterator[np.ndarray]:
        """Each repeat has its own speed, position, gain and speckle: an exact loop could be subtracted perfectly."""
        sector = self.sector
        saline = Saline(rng, script, sector, white=np.percentile(self.frames[:, sector.mask], 99.9))
        for frame, beat in enumerate(script.beat):
            source = round(np.interp(beat % 1, [0, END_SYSTOLE, 1], self.key_frames)) % len(self.frames)
            screen = self.frames[source]
            moved = cv2.warpAffine(screen * sector.mask, self._movement(script, frame), screen.shape[::-1])
            speckle = sector.speckle(rng, max(1.0, sector.depth / 180))
            texture = (1 - FRESH_SPECKLE + FRESH_SPECKLE * speckle) * np.float32(script.gain[frame])
            pixels = cv2.multiply(moved, texture, dtype=cv2.CV_8U)
            pixels = saline.draw(pixels, frame, self.cavities(script, frame), 0.3 + 0.7 * speckle)
            yield np.where(sector.mask, pixels, screen)

    def cavities(self, script: Script, frame: int) -> dict[Structure, Cavity]:
        rows = self.relaxed + (self.contracted - self.relaxed) * contraction(script.beat[frame] % 1)
        movement = self._movement(script, frame)
        return {
            chamber: Cavity(movement @ [*row[:2], 1], movement @ [*row[2:4], 1], row[4] * script.scale[frame])
            for chamber, row in zip(CHAMBERS, rows, strict=True)
        }

    def _movement(self, script: Script, frame: int) -> np.ndarray:
        x, y = self.sector.apex
        movement = cv2.getRotationMatrix2D((x, y + self.sector.depth / 2), script.turn[frame], script.scale[frame])
        movement[:, 2] += script.shift[frame] * self.sector.depth
        return movement
