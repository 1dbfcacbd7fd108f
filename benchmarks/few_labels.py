"""FixMatch against supervised training with the same augmentation, at their defaults, over seeds.

python -m benchmarks.few_labels DATASET --split test
"""

import argparse
import statistics

import cineloop


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("dataset")
    parser.add_argument("--labeled-studies", type=int, default=5)
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2])
    parser.add_argument("--split", choices=["val", "test"], default="val")
    options = parser.parse_args()
    for recipe in ("fixmatch", "supervised"):
        scores = []
        for seed in options.seeds:
            trained = cineloop.train(
                recipe, data=options.dataset, labeled_studies=options.labeled_studies, seed=seed, name="few-labels"
            )
            scored = cineloop.evaluate(trained.model, data=options.dataset, split=options.split)
            scores.append(scored.metrics["balanced_accuracy"].value)
            print(f"{recipe}, seed {seed}: {scored.metrics['balanced_accuracy']} in {trained.train_seconds:.0f} s")
        print(f"{recipe}: mean {statistics.mean(scores):.3f} on {options.split}", flush=True)


if __name__ == "__main__":
    main()
