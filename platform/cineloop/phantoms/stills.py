"""Cartoon stills of the standard views and of others that resemble them. Only PLAX and PSAX show the aortic valve."""

from dataclasses import dataclass
from functools import lru_cache

import numpy as np

from cineloop.phantoms.ultrasound import Canvas, Pose, Sector

SIZE = 112
BLOOD, TISSUE = 0.008, 0.06
_sector = lru_cache(1)(Sector)  # a study's stills share one


PARASTERNAL = ("PLAX", "PSAX")


@dataclass(frozen=True)
class Plane:
    """One cut through the heart, in probe coordinates."""

    view: str
    chambers: tuple[tuple[float, ...], ...]  # ellipses: across, down, two radii, turn. The first holds `valve`
    valve: tuple[float, ...]  # each leaflet's direction from the first chamber's middle, degrees
    share: float  # of a study's images


# fmt: off
PLANES = (
    Plane("PLAX", ((.14, .50, .14, .10, -15), (-.19, .55, .23, .11, 12), (.18, .73, .15, .09, 0),
                      (0, .29, .17, .06, 5)), (-100, 80), .16),
    Plane("PSAX", ((0, .52, .125, .125, 0), (0, .29, .19, .06, 0), (.03, .78, .18, .09, 0),
                      (-.27, .62, .09, .13, 15), (.25, .50, .06, .15, -15)), (-30, 90, 210), .14),
    Plane("A4C", ((.10, .77, .10, .11, 0), (.09, .40, .10, .23, -4), (-.14, .48, .07, .16, 12),
                     (-.15, .77, .09, .10, 0)), (), .14),
    Plane("A2C", ((.03, .77, .12, .11, 0), (.01, .40, .12, .23, 0)), (), .12),
    # Right-ventricular inflow resembles PLAX, and the aortic arch PSAX. Then subcostal, and a search between views.
    Plane("Other", ((.13, .62, .16, .13, 20), (-.13, .44, .22, .12, 20), (.02, .25, .10, .04, 5)), (-70, 110), .15),
    Plane("Other", ((0, .56, .10, .10, 0), (0, .34, .20, .07, 0), (-.22, .56, .07, .19, 10),
                       (.22, .60, .06, .22, -10)), (20, 200), .15),
    Plane("Other", ((-.06, .77, .11, .08, -30), (.20, .60, .18, .08, -30), (.08, .43, .17, .05, -25),
                       (-.18, .58, .10, .08, -30)), (), .08),
    Plane("Other", ((0, .55, .15, .15, 0), (-.20, .38, .07, .14, 35)), (), .06),
)
# fmt: on


def draw_still(plane: Plane, calcium: float, patient: np.random.Generator, rng: np.random.Generator) -> np.ndarray:
    """One (112, 112) uint8 still, framed as in TMED-2: a wide screen, padded with black below.

    `calcium` (0 to 1) thickens and brightens the aortic valve. `patient` draws what all of a study's stills have in
    common, so each must be handed it in the same state; `rng` draws the rest.
    """
    height = patient.integers(88, 108)
    sector = _sector(SIZE, SIZE, (SIZE / 2, 3.0), height - 4.0, patient.uniform(36, 45))
    gain, gamma, haze, wall = patient.uniform([0.75, 0.75, 0, 0.025], [1.25, 1.0, 0.035, 0.055])
    lie = patient.normal(0, [9, 0.08, 0.035, 0.03]) + rng.normal(0, [6, 0.05, 0.025, 0.02])
    canvas = Canvas(sector, Pose(lie[0], 1 + lie[1], (lie[2], lie[3])), TISSUE)

    chambers = np.array(plane.chambers)
    build = patient.normal(size=chambers.shape) + 0.7 * rng.normal(size=chambers.shape)
    chambers += build * [0.012, 0.012, 0.01, 0.01, 5]
    for chamber in chambers:
        canvas.ellipse(chamber[:2], chamber[2:4] + wall, rng.uniform(0.14, 0.32), chamber[4])
    for chamber in chambers:
        canvas.ellipse(chamber[:2], chamber[2:4], BLOOD + haze, chamber[4])

    # Other valves and bright spots vary by chance, so that brightness alone does not give the grade away.
    seen = rng.normal(calcium, 0.08) if plane.view in PARASTERNAL else rng.uniform(0, 0.8)
    _draw_valve(canvas, chambers[0], plane.valve, float(np.clip(seen, 0, 1)), rng)
    for _ in range(rng.integers(3)):
        canvas.ellipse(rng.uniform([-0.3, 0.7], [0.3, 0.95]), rng.uniform(0.01, 0.04, 2), rng.uniform(0.3, 0.8))

    # Ribs shade some beams, and no two depths return alike.
    shading = sector.texture(rng.uniform(0.55, 1.3, (1, 7)) * rng.uniform(0.7, 1.3, (5, 7)))
    return sector.render(canvas.pixels * shading * np.float32(gain), sector.speckle(rng), 0.8, gamma)


def _draw_valve(
    canvas: Canvas, root: np.ndarray, leaflets: tuple[float, ...], calcium: float, rng: np.random.Generator
) -> None:
    gap = (1 - calcium) * rng.uniform(0.1, 0.5)
    for angle in np.radians(np.add(leaflets, rng.normal(0, 8, len(leaflets)))):
        reach = root[2:4] * [np.cos(angle), np.sin(angle)]
        middle, length = root[:2] + reach * (1 + gap) / 2, np.hypot(*reach) * (1 - gap) / 2
        canvas.ellipse(middle, (length, 0.004 + 0.03 * calcium), 0.2 + 0.75 * calcium, np.degrees(angle))
