"""A beating heart in the apical four-chamber view, with what misleads a bubble counter: leaflets, chordae and haze."""

from collections.abc import Iterator

import cv2
import numpy as np

from cineloop.labels import Structure
from cineloop.phantoms.contrast import Cavity, Saline
from cineloop.phantoms.study_script import Script, contraction
from cineloop.phantoms.ultrasound import Canvas, Pose, Sector

CHAMBERS = (Structure.LV, Structure.LA, Structure.RA, Structure.RV)  # mask values from 1, as in EchoCP

# For each chamber: its valve's middle (across, down), its far end and its half width, in probe coordinates.
RELAXED = np.array(
    [
        [0.08, 0.63, 0.015, 0.16, 0.125],
        [0.075, 0.65, 0.085, 0.86, 0.095],
        [-0.165, 0.63, -0.15, 0.84, 0.09],
        [-0.175, 0.61, -0.16, 0.3, 0.075],
    ]
)
CONTRACTED = np.array(
    [
        [0.065, 0.56, 0.015, 0.175, 0.092],
        [0.07, 0.58, 0.085, 0.87, 0.11],
        [-0.165, 0.55, -0.15, 0.85, 0.10],
        [-0.16, 0.53, -0.15, 0.32, 0.056],
    ]
)
BLOOD = 0.015


class Heart:
    """One patient, as one scanner sees them."""

    def __init__(self, rng: np.random.Generator, width: int = 320, height: int = 240) -> None:
        self.sector = Sector(height, width, (width / 2, 0.06 * height), 0.84 * height, rng.uniform(38, 44))
        self.pose = Pose(
            rng.uniform(-9, 9), rng.uniform(0.88, 1.06), (rng.uniform(-0.03, 0.03), rng.uniform(-0.02, 0.03))
        )
        build = rng.normal(0, [0.004, 0.006, 0.006, 0.012, 0.004], RELAXED.shape)
        self.relaxed = RELAXED + build
        self.squeeze = (CONTRACTED - RELAXED) * rng.uniform(0.7, 1.15)
        self.wall = rng.uniform(0.035, 0.05)
        self.muscle = rng.uniform(0.3, 0.55)
        self.grain = max(1.0, self.sector.depth * rng.uniform(0.004, 0.007))
        self.shadows = self.sector.texture(rng.uniform(0.65, 1.25, (9, 9)))
        near_field = np.exp(-self.sector.polar[0] / rng.uniform(0.15, 0.35))
        self.haze = self.sector.texture(rng.uniform(0.4, 1.4, (12, 8))) * (near_field + 0.25) * rng.uniform(0.08, 0.35)
        # Knots of chordae and trabeculae as (across, along, phase, echo): each glints like a bubble once a beat.
        self.knots = rng.uniform([-0.9, 0.1, 0, 0.4], [0.9, 0.8, 1, 0.9], (rng.integers(3, 9), 4))

    def frames(self, rng: np.random.Generator, script: Script) -> Iterator[np.ndarray]:
        """(height, width) uint8 frames, apex up."""
        saline = Saline(rng, script, self.sector)
        for frame, beat in enumerate(script.beat):
            pose = self._pose(script, frame)
            pixels, speckle = self.frame(rng, beat % 1, pose, script.gain[frame], script.tilt[frame])
            yield saline.draw(pixels, frame, self.cavities(script, frame), speckle)

    def frame(
        self, rng: np.random.Generator, phase: float, pose: Pose, gain: float, tilt: float = 0
    ) -> tuple[np.ndarray, np.ndarray]:
        """Its pixels without contrast, and its speckle."""
        canvas = Canvas(self.sector, pose, background=0.2)
        self._draw_tissue(canvas, phase, rng)
        if tilt:
            self._draw_next_plane(canvas, phase, tilt)
        echo = (canvas.pixels * self.shadows + self.haze) * np.float32(gain)
        speckle = 0.3 + 0.7 * self.sector.speckle(rng, self.grain)
        return self.sector.render(echo, speckle, blur=self.sector.depth / 280), speckle

    def cavities(self, script: Script, frame: int) -> dict[Structure, Cavity]:
        """In pixels."""
        pose, depth = self._pose(script, frame), self.sector.depth
        return {
            chamber: Cavity(
                base=pose.apply([at.base])[0] * depth + self.sector.apex,
                tip=pose.apply([at.tip])[0] * depth + self.sector.apex,
                half_width=at.half_width * pose.scale * depth,
            )
            for chamber, at in self._anatomy(script.beat[frame] % 1).items()
        }

    def mask(self, script: Script, frame: int) -> np.ndarray:
        """(height, width) uint8: 0, or one more than the chamber's place in CHAMBERS."""
        mask = np.zeros(self.sector.mask.shape, np.uint8)
        for value, cavity in enumerate(self.cavities(script, frame).values(), 1):
            cavity.fill(mask, value)
        return mask * self.sector.mask

    def _pose(self, script: Script, frame: int) -> Pose:
        across, down = self.pose.shift + script.shift[frame]
        return Pose(self.pose.turn + script.turn[frame], self.pose.scale * script.scale[frame], (across, down))

    def _anatomy(self, phase: float) -> dict[Structure, Cavity]:
        rows = self.relaxed + self.squeeze * contraction(phase)
        return {chamber: Cavity(row[:2], row[2:4], row[4]) for chamber, row in zip(CHAMBERS, rows, strict=True)}

    def _draw_tissue(self, canvas: Canvas, phase: float, rng: np.random.Generator) -> None:
        anatomy = self._anatomy(phase)
        lv = anatomy[Structure.LV]
        wall = self.wall * (1 + 0.35 * contraction(phase))
        for extra, echo in ((0.025, 0.75), (0, self.muscle)):  # pericardium, then muscle
            for chamber, cavity in anatomy.items():
                canvas.line(cavity.outline()[::3], (2 if chamber is Structure.LV else 1.1) * wall + extra, echo)
        for cavity in anatomy.values():
            cv2.fillConvexPoly(
                canvas.pixels, np.rint(canvas.locate(cavity.outline()) * 16).astype(np.int32), BLOOD, shift=4
            )

        papillary = lv.point([0.85], [0.5])[0]
        canvas.ellipse(papillary, (0.02, 0.05), self.muscle)
        opening = np.interp(phase, [0.42, 0.52, 0.7, 0.8, 0.9, 1], [0, 1, 0.45, 0.45, 0.85, 0]) * rng.uniform(0.9, 1.1)
        for valve in (lv, anatomy[Structure.RV]):
            for side, length in ((-1, 0.3), (1, 0.2)):
                across = side * np.array([1, 0.5 + 0.2 * opening, 0.5 * opening])
                leaflet = valve.point(across, [0, 0.4 * length * opening - 0.02, length * opening])
                canvas.line(leaflet, 0.008, rng.uniform(0.5, 0.9))
                if valve is lv:
                    canvas.line([leaflet[-1], papillary], 0.002, rng.uniform(0.03, 0.3))
        for across, along, glints_at, echo in self.knots:
            glint = np.cos(2 * np.pi * (phase - glints_at)) * rng.uniform(0.6, 1.1)
            if glint > 0.3:
                canvas.ellipse(lv.point([across], [along + 0.1 * opening])[0], (0.007, 0.004), echo * glint)

    def _draw_next_plane(self, canvas: Canvas, phase: float, tilt: float) -> None:
        """The other papillary muscle and its knotted chordae, which come into view only after the contrast."""
        lv, before = self._anatomy(phase)[Structure.LV], canvas.pixels.copy()
        muscle = lv.point([-0.7], [0.6])[0]
        canvas.ellipse(muscle, (0.025, 0.045), tilt * self.muscle)
        for across, along, glints_at, echo in self.knots[:3]:
            glint = tilt * echo * max(0.5, np.cos(2 * np.pi * (phase - glints_at)))
            chord = np.array([muscle, *lv.point([-0.6 * across, -0.3 * across], [0.1 + 0.4 * along, 0])])
            canvas.line(chord, 0.004, 0.5 * glint)
            canvas.ellipse(chord[1], (0.007, 0.004), glint)
        np.maximum(canvas.pixels, before, out=canvas.pixels)
