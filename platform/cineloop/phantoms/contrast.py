"""Agitated saline, drawn over any four-chamber frame: a cloud in the right heart and single bubbles in the left."""

import math
from dataclasses import dataclass

import cv2
import numpy as np
from numpy.typing import ArrayLike

from cineloop.labels import Structure
from cineloop.phantoms.study_script import Script
from cineloop.phantoms.ultrasound import Sector

LIVES = 32  # a bubble that leaves the scan plane is replaced by one of this many others


def _bullet(across: ArrayLike, along: ArrayLike) -> np.ndarray:
    along = np.asarray(along, float)
    return np.array([across * np.sqrt(np.maximum(1 - ((along - 0.35) / 0.65) ** 2, 0)), along]).T


_HALF_TURN = np.linspace(0, np.pi, 31)
_OUTLINE = _bullet(np.sign(np.cos(_HALF_TURN)), np.sin(_HALF_TURN))


@dataclass(frozen=True)
class Cavity:
    """A bullet shape, from the middle of its valve to its far end."""

    base: np.ndarray  # (x, y)
    tip: np.ndarray
    half_width: float

    def point(self, across: ArrayLike, along: ArrayLike) -> np.ndarray:
        """(n, 2) places: `across` runs from -1 to 1 between the walls, `along` from 0 at the base to 1 at the tip."""
        return self._place(_bullet(across, along))

    def outline(self) -> np.ndarray:
        return self._place(_OUTLINE)

    def _place(self, shape: np.ndarray) -> np.ndarray:
        x, y = (self.tip - self.base).tolist()
        narrowing = self.half_width / math.hypot(x, y)
        return shape @ [[-y * narrowing, x * narrowing], [x, y]] + self.base

    def fill(self, pixels: np.ndarray, value: float) -> None:
        cv2.fillConvexPoly(pixels, np.rint(self.outline() * 16).astype(np.int32), float(value), shift=4)


class Saline:
    """The contrast of one study. `white` is the grey level of the scan's brightest tissue."""

    def __init__(self, rng: np.random.Generator, script: Script, sector: Sector, white: float = 255) -> None:
        self.rng, self.script, self.sector, self.white = rng, script, sector, white
        count = int(script.bubbles.max())
        self.lifetime = rng.uniform(0.1, 0.4, count)  # beats in the scan plane
        self.age = rng.random(count)
        self.radius = np.sqrt(rng.random((count, LIVES)))
        self.angle = rng.uniform(0, 2 * np.pi, (count, LIVES))
        self.swirl = 2 * np.pi * rng.uniform(0.2, 1.0, (count, LIVES))  # radians a beat
        self.brightness = rng.uniform(0.4, 0.9, (count, LIVES)) * rng.uniform(0.85, 1.1)
        self.size = rng.uniform(0.85, 1.25, (count, LIVES)) * rng.uniform(0.9, 1.2)

    def draw(
        self, pixels: np.ndarray, frame: int, cavities: dict[Structure, Cavity], speckle: np.ndarray
    ) -> np.ndarray:
        """Add the script's `frame` to (height, width) uint8 `pixels`. The cavities are in pixels."""
        script = self.script
        clouds = {
            Structure.RA: script.right_atrium[frame],
            Structure.RV: script.right_ventricle[frame],
            Structure.LA: script.left_heart[frame],
            Structure.LV: script.left_heart[frame],
        }
        if not any(clouds.values()):
            return pixels
        echo = np.zeros(pixels.shape, np.float32)
        for chamber, density in clouds.items():
            cavities[chamber].fill(echo, 0.8 * density)
        edge = max(3, round(self.sector.depth / 50))
        echo = cv2.blur(echo, (edge, edge)) * speckle
        if count := script.bubbles[frame]:
            self._add_bubbles(echo, script.beat[frame], count, cavities[Structure.LV])
            self._add_bubbles(echo, script.beat[frame] + 7, count // 2, cavities[Structure.LA])
        # Echoes add up before the scanner compresses them, so they add less where the picture is already bright.
        headroom = cv2.subtract(np.full_like(pixels, round(self.white)), pixels)
        gain = float(script.gain[frame])
        return cv2.add(pixels, cv2.multiply(headroom, np.minimum(echo * gain, 1), dtype=cv2.CV_8U) * self.sector.mask)

    def _add_bubbles(self, echo: np.ndarray, beat: float, count: int, cavity: Cavity) -> None:
        life = np.arange(count), (beat / self.lifetime[:count] + self.age[:count]).astype(int) % LIVES
        angle = self.angle[life] + self.swirl[life] * beat
        x, y = self.radius[life] * np.cos(angle), self.radius[life] * np.sin(angle)
        places = cavity.point(0.88 * x / np.sqrt(1.0001 - y * y), 0.48 + 0.44 * y)

        # A bubble is a point: it shows as the beam's own shape, which widens with depth.
        beam = places - self.sector.apex
        distance = np.hypot(*beam.T)
        beam_x, beam_y = (beam / distance[:, None]).T[..., None, None]
        length = (self.size[life] * 0.0035 * self.sector.depth)[:, None, None]
        width = (self.size[life] * (0.003 * self.sector.depth + 0.006 * distance))[:, None, None]
        reach = int(0.025 * self.sector.depth)
        columns = np.rint(places[:, 0, None, None]).astype(int) + np.arange(-reach, reach + 1)
        rows = np.rint(places[:, 1, None, None]).astype(int) + np.arange(-reach, reach + 1)[:, None]
        dx, dy = columns - places[:, 0, None, None], rows - places[:, 1, None, None]
        shape = np.exp(-(((dx * beam_x + dy * beam_y) / length) ** 2 + ((dx * beam_y - dy * beam_x) / width) ** 2) / 2)
        peak = self.brightness[life] * self.rng.uniform(0.8, 1.1, count)
        inside = rows.clip(0, echo.shape[0] - 1), columns.clip(0, echo.shape[1] - 1)
        np.add.at(echo, inside, (shape * peak[:, None, None]).astype(np.float32))
