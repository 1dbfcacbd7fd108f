import numpy as np
import pytest

from cineloop.sources.screen.fan import Fan, Side, is_apex_down

ROWS, COLUMNS = np.indices((100, 121))
WIDENING = abs(COLUMNS - 60) <= 0.5 * ROWS


@pytest.mark.parametrize(("outline", "turned"), [(WIDENING[::-1], True), (WIDENING, False), (ROWS >= 0, False)])
def test_faint_sides_turn_a_scan_only_if_its_outline_agrees(outline, turned):
    closing = Fan(Side(10, 0.5, support=0.1), Side(110, -0.5, support=0.1))
    assert is_apex_down(closing, outline.copy()) is turned
