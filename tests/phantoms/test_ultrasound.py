import numpy as np
import pytest

from cineloop.phantoms.ultrasound import Canvas, Pose, Sector

SECTOR = Sector(240, 320, (160, 10), 200, 40)


def test_the_scan_has_a_sectors_area_and_is_black_outside():
    assert SECTOR.mask.sum() == pytest.approx(np.pi * 200**2 * 80 / 360, rel=0.01)
    pixels = SECTOR.render(np.full((240, 320), 0.3, np.float32), SECTOR.speckle(np.random.default_rng(0)), gamma=1)
    assert pixels.dtype == np.uint8
    assert not pixels[~SECTOR.mask].any()
    assert pixels[SECTOR.mask].mean() == pytest.approx(0.3 * 255, rel=0.03)


def test_a_shape_follows_the_pose():
    canvas = Canvas(SECTOR, Pose(turn=90, scale=2, shift=(0.1, 0)), dtype=np.uint8)
    canvas.ellipse((0.1, 0.5), (0.1, 0.05), 3)
    rows, columns = np.nonzero(canvas.pixels == 3)
    assert (columns.mean(), rows.mean()) == pytest.approx((160 + 20, 10 + 140), abs=0.5)
    assert (np.ptp(columns), np.ptp(rows)) == pytest.approx((40, 80), abs=1)
