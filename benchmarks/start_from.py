"""Whether other weights help with few labels: supervised view training from random weights, and from each start.

python -m benchmarks.start_from DATASET --starts microsoft/resnet-50 models:/view/1
"""

import argparse
import time

import cineloop


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("dataset")
    parser.add_argument("--starts", nargs="+", required=True)
    parser.add_argument("--labeled-studies", type=int, default=5)
    parser.add_argument("--steps", type=int, default=120, help="Of 8 images, for the short runs.")
    options = parser.parse_args()
    short = {"steps": options.steps, "batch_size": 8, "validations": 1}
    for settings in ({}, short, *({"start_from": start, **short} for start in options.starts)):
        started = time.process_time()
        trained = cineloop.train(
            "supervised", data=options.dataset, labeled_studies=options.labeled_studies, name="start-from", **settings
        )
        seconds = time.process_time() - started
        title = f"{settings.get('start_from', 'random weights')}, {trained.steps} steps"
        print(f"{title}: {trained.metrics['balanced_accuracy']} on validation, {seconds:.0f} CPU seconds", flush=True)


if __name__ == "__main__":
    main()
