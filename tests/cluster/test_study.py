from cineloop.analysis.trials import Range, Trial
from cineloop.cluster.study import Study, importances, spread

SPACE = {"gamma": Range(0.1, 10.0, log=True), "bag_size": Range(2, 9), "augmentation": ["flip", "strong"]}


def reopened():
    return Study("test", SPACE, first_rung=10)


def test_a_reopened_study_draws_new_trials_and_keeps_the_running_ones():
    asked = [reopened().ask({"gamma": 1.0} if number == 0 else {}) for number in range(4)]
    assert asked[0].params["gamma"] == 1.0
    assert len({trial.params["gamma"] for trial in asked}) == 4
    assert all(isinstance(trial.params["bag_size"], int) for trial in asked)
    study = reopened()
    assert [study.taken_up(trial) for trial in study.trials()] == asked


def test_asha_remembers_its_rungs_and_shows_a_stopped_trial_as_stopped():
    for score in (0.7, 0.8, 0.6):
        study = reopened()
        number = study.ask({}).number
        assert study.is_promising(number, 5, 0.1)
        promising = study.is_promising(number, 10, score)
        study.finish(number, "complete" if promising else "stopped", score if promising else None)
    assert [(t.state, t.score) for t in reopened().trials()] == [("complete", 0.7), ("complete", 0.8), ("stopped", 0.6)]


def test_spread_points_fill_every_cell_of_a_grid_and_importance_finds_the_setting_that_matters():
    space = {"a": Range(0.0, 1.0), "b": Range(0.0, 1.0)}
    points = spread(space, 64)
    assert len({(int(8 * point["a"]), int(8 * point["b"])) for point in points}) == 64
    assert importances([Trial(0, point, score=point["b"]) for point in points], space)["b"] > 0.8
    assert importances([Trial(0, point, score=1.0) for point in points], space) == {}
