from cineloop.analysis.candidates import spread
from cineloop.analysis.trials import Range, Trial
from cineloop.cluster.study import importances


def test_spread_points_fill_every_cell_of_a_grid_and_importance_finds_the_setting_that_matters():
    space = {"a": Range(0.0, 1.0), "b": Range(0.0, 1.0)}
    points = spread(space, 64)
    assert len({(int(8 * point["a"]), int(8 * point["b"])) for point in points}) == 64
    assert importances([Trial(0, point, score=point["b"]) for point in points], space)["b"] > 0.8
    assert importances([Trial(0, point, score=1.0) for point in points], space) == {}
