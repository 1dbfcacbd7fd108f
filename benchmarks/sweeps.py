"""What batches and early stopping buy, each against the plain way in the same run.

python -m benchmarks.sweeps
python -m benchmarks.sweeps gamma DATASET --view-model MODEL
"""

import argparse
import os
import statistics
import time
from functools import partial
from tempfile import TemporaryDirectory

import numpy as np

import cineloop
from benchmarks import timing
from benchmarks.timing import print_table
from cineloop.analysis.candidates import spread
from cineloop.cluster.placement import in_this_process
from cineloop.cluster.session import connect
from cineloop.cluster.study import Study
from cineloop.dataset.reader import Dataset
from cineloop.dataset.storage import Store
from cineloop.tasks.catalog import settings_for
from cineloop.tasks.job import Job, plan_settings
from cineloop.tasks.search.settings import TRIALS
from cineloop.tasks.search.space import space_of
from cineloop.tasks.search.thresholds import CANDIDATES, Scored, score_candidates
from cineloop.tasks.selection import Selection
from cineloop.tasks.study.pooling import Decision, Evidence
from cineloop.tasks.study.searches import GAMMA
from cineloop.tasks.study.thresholds import hit_scores, space_for, threshold_hits
from cineloop.tasks.trainer import Trainer
from cineloop.tracking.run import Run

STUDIES, IMAGES = 119, 72  # TMED-2's validation split
ONE_BY_ONE = 300
SPACE = space_for(views=5)
SCORE = "best/soft_balanced_accuracy"


def drawn_predictions(seed: int) -> tuple[Evidence, np.ndarray]:
    """One image in six shows the valve and tells the grade. The others mislead, and some pass for PLAX or PSAX."""
    rng = np.random.default_rng(seed)
    truth, study = rng.integers(3, size=STUDIES), np.repeat(np.arange(STUDIES), IMAGES)
    valve = rng.random(len(study)) < 1 / 6
    view = np.where(valve, rng.integers(2, size=len(study)), rng.integers(2, 5, size=len(study)))
    views = np.eye(5)[view] * np.where(valve, 3.5, 1.0)[:, None] + 1.3 * rng.normal(size=(len(study), 5))
    told = np.where(valve, truth[study], rng.integers(3, size=STUDIES)[study])
    diagnoses = np.eye(3)[told] * np.where(valve, 1.0, 3.0)[:, None] + 1.5 * rng.normal(size=(len(study), 3))
    return Evidence(study, views, np.arange(5) < 2, diagnoses, np.zeros(len(study))), truth


def one_trial_a_candidate(hits: partial, truth: np.ndarray) -> float:
    """Candidates a second on plain Tune with actors reused. It is spared its actors' start, the journal and MLflow."""
    import optuna
    from ray import tune
    from ray.tune.search.optuna import OptunaSearch

    def trial(candidate: dict, hits: partial) -> dict:
        return {"score": float(hit_scores(hits([candidate]), truth)[0]), "ended": time.time()}

    search = OptunaSearch(metric="score", mode="max", sampler=optuna.samplers.RandomSampler(0))
    with TemporaryDirectory() as folder:
        results = tune.Tuner(
            tune.with_parameters(trial, hits=hits),
            param_space={name: tune.uniform(each.low, each.high) for name, each in SPACE.items()},
            tune_config=tune.TuneConfig(search_alg=search, num_samples=ONE_BY_ONE, reuse_actors=True),
            run_config=tune.RunConfig(storage_path=folder, verbose=0),
        ).fit()
        ends = sorted(result.metrics["ended"] for result in results)[ONE_BY_ONE // 3 :]
    return (len(ends) - 1) / (ends[-1] - ends[0])


def thresholds() -> None:
    space, rates, rows = SPACE, [], []
    axes = [np.linspace(each.low, each.high, 100) for each in space.values()]
    grid = [dict(zip(space, point, strict=True)) for point in np.stack(np.meshgrid(*axes), -1).reshape(-1, 2)]
    for seed in range(3):
        evidence, truth = drawn_predictions(seed)
        hits, run = partial(threshold_hits, evidence, truth, Decision()), Run.start("benchmark", {}, {})
        started = time.perf_counter()
        study = Study(f"benchmark {seed}", space)
        score_candidates(study, run, spread(space, CANDIDATES), hits, partial(hit_scores, truth=truth))
        rates.append(CANDIDATES / (time.perf_counter() - started))
        scored = Scored(study.trials())
        scores = hit_scores(scored.hits, truth)
        found = (hit_scores(hits(grid), truth).max(), scores.max(), scores[scored.landscape.middle(scores)])
        rows.append([seed, *(f"{score:.3f}" for score in found)])
    print_table("Balanced accuracy", ["Case", "Best of a 100 x 100 grid", "Best candidate", "The one chosen"], rows)
    with connect():
        plain = one_trial_a_candidate(hits, truth)
    row = [timing.spread(rates, 0), f"{plain:.1f}", timing.spread([rate / plain for rate in rates], 0)]
    print_table("Candidates a second", ["In batches", "A Tune trial each", "Times"], [row])


def early_stopping(data: str, flags: dict) -> None:
    selection = Selection(Dataset.open(data))

    def best_validation(value: float, seed: int) -> float:
        settings = plan_settings("diagnosis", flags | {"gamma": value, "seed": seed}, selection, gpu=False)
        job = Job.of("diagnosis", settings, selection.dataset, "grid")
        seen = []
        with TemporaryDirectory() as folder:
            job.train(Trainer(in_this_process(), Store(folder), lambda metrics, _: seen.append(metrics.get(SCORE, 0))))
        return max(seen)

    values = space_of(GAMMA.vary, settings_for("diagnosis"))["gamma"]
    grid = {value: best_validation(value, 0) for value in np.geomspace(values.low, values.high, TRIALS).tolist()}
    best = max(grid, key=grid.__getitem__)
    noise = statistics.stdev([grid[best], *(best_validation(best, seed) for seed in (1, 2, 3))])
    print("grid:", ", ".join(f"{value:.2g}: {score:.3f}" for value, score in grid.items()))
    print(f"its best is {grid[best]:.3f}, and that γ varies by {noise:.3f} (SD) over four seeds", flush=True)

    swept = cineloop.sweep("gamma", data=data, name="benchmark", **flags)
    trials = Study(f"gamma {swept.run_id}", {}).trials()
    share = sum(max(trial.curve) for trial in trials) / (len(grid) * flags["steps"])
    found = max(trial.score for trial in trials if trial.state == "complete")
    print(f"ASHA: {found:.3f} at γ {swept.best['gamma']:.2g}, in {share:.0%} of the grid's steps")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("which", nargs="?", choices=["thresholds", "gamma"], default="thresholds")
    parser.add_argument("dataset", nargs="?")
    parser.add_argument("--view-model")
    parser.add_argument("--network", default="tiny")
    parser.add_argument("--steps", type=int, default=600)
    options = parser.parse_args()
    if options.which == "thresholds":
        with TemporaryDirectory() as home:
            os.environ.update(CINELOOP_HOME=home, MLFLOW_TRACKING_URI="", RAY_AIR_NEW_OUTPUT="0")
            thresholds()
    else:
        early_stopping(options.dataset, {name: getattr(options, name) for name in ("view_model", "network", "steps")})


if __name__ == "__main__":
    main()
