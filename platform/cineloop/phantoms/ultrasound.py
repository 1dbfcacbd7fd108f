"""What makes a drawing look like ultrasound: a sector, speckle and shapes in the probe's own coordinates.

Probe coordinates are (across, down) from the sector's apex, in units of its depth, so one drawing suits any frame size.
"""

from dataclasses import dataclass
from functools import cached_property, lru_cache

import cv2
import numpy as np
from numpy.typing import ArrayLike

SUBPIXEL_BITS = 4
_ANGLES = np.linspace(0, 2 * np.pi, 48, endpoint=False)
_CIRCLE = np.column_stack([np.cos(_ANGLES), np.sin(_ANGLES)])
_MIDDLE = np.array([0, 0.5])


@dataclass(frozen=True)
class Sector:
    """A phased-array scan, apex up. Keep one for many frames: its geometry is worked out once."""

    height: int
    width: int
    apex: tuple[float, float]  # (x, y), pixels
    depth: float  # pixels
    half_angle: float = 42.0  # degrees

    @cached_property
    def polar(self) -> tuple[np.ndarray, np.ndarray]:
        """Each pixel's range (0 to 1 inside the sector) and bearing (-1 to 1), both (height, width) float32."""
        y, x = np.indices((self.height, self.width), dtype=np.float32)
        x, y = x - np.float32(self.apex[0]), y - np.float32(self.apex[1])
        return np.hypot(x, y) / np.float32(self.depth), np.degrees(np.arctan2(x, y)) / np.float32(self.half_angle)

    @cached_property
    def mask(self) -> np.ndarray:
        """(height, width) bool, true inside the scan."""
        distance, bearing = self.polar
        return (distance <= 1) & (np.abs(bearing) <= 1)

    def texture(self, values: np.ndarray) -> np.ndarray:
        """Spread (samples along a beam, beams) over the sector, to (height, width) float32."""
        distance, bearing = self.polar
        samples, beams = values.shape
        columns, rows = (bearing + 1) * ((beams - 1) / 2), distance * (samples - 1)
        return cv2.remap(values.astype(np.float32), columns, rows, cv2.INTER_LINEAR, borderMode=cv2.BORDER_REPLICATE)

    def speckle(self, rng: np.random.Generator, grain: float = 1.5) -> np.ndarray:
        """Rayleigh speckle of mean 1, `grain` pixels long and wider with depth, as a spreading beam makes it."""
        samples = round(self.depth / grain)
        return self.texture(rng.rayleigh(np.sqrt(2 / np.pi), (samples, max(2, samples * 2 // 3))))

    def render(self, echo: np.ndarray, speckle: np.ndarray, blur: float = 1.0, gamma: float = 0.8) -> np.ndarray:
        """Echo strength (height, width; 0 to 1) to uint8 pixels, black outside the scan. `blur` is in pixels."""
        amplitude = cv2.GaussianBlur(echo, (0, 0), blur) * speckle
        return cv2.convertScaleAbs(cv2.pow(amplitude, gamma), alpha=255) * self.mask


@dataclass(frozen=True)
class Pose:
    """How the heart lies under the probe: turned and scaled about the middle of the scan, then shifted."""

    turn: float = 0.0  # degrees, clockwise on the screen
    scale: float = 1.0
    shift: tuple[float, float] = (0.0, 0.0)

    def apply(self, points: ArrayLike) -> np.ndarray:
        return (np.asarray(points) - _MIDDLE) @ _rotation(self.turn) * self.scale + _MIDDLE + self.shift


class Canvas:
    """Paints shapes, each over the last, on `pixels`: float32 echo strengths, or uint8 labels."""

    def __init__(self, sector: Sector, pose: Pose, background: float = 0.0, dtype: type = np.float32) -> None:
        self.sector, self.pose = sector, pose
        self.pixels: np.ndarray = np.full((sector.height, sector.width), background, dtype)

    def locate(self, points: ArrayLike) -> np.ndarray:
        """(n, 2) probe coordinates to (n, 2) pixels, as (x, y)."""
        return self.pose.apply(points) * self.sector.depth + self.sector.apex

    def ellipse(self, centre: ArrayLike, radii: ArrayLike, value: float, turn: float = 0.0) -> None:
        outline = _CIRCLE * np.asarray(radii) @ _rotation(turn)
        cv2.fillConvexPoly(self.pixels, self._fixed_point(outline + centre), float(value), shift=SUBPIXEL_BITS)

    def line(self, points: ArrayLike, width: float, value: float) -> None:
        """An open line through (n, 2) points, at least one pixel wide."""
        thickness = max(1, round(width * self.pose.scale * self.sector.depth))
        cv2.polylines(self.pixels, [self._fixed_point(points)], False, float(value), thickness, shift=SUBPIXEL_BITS)

    def _fixed_point(self, points: ArrayLike) -> np.ndarray:
        return np.rint(self.locate(points) * 2**SUBPIXEL_BITS).astype(np.int32)


@lru_cache(8)  # a pose turns all of its shapes alike
def _rotation(degrees: float) -> np.ndarray:
    cos, sin = np.cos(np.radians(degrees)), np.sin(np.radians(degrees))
    return np.array([[cos, sin], [-sin, cos]])
