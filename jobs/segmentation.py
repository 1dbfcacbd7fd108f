#!/usr/bin/env python
"""`cineloop train segmentation` as a Ray job: `ray job submit -- jobs/segmentation.py --data DATASET --workers 2`."""

import sys

from cineloop.cli import main
from cineloop.workflows.jobs import training_words

if __name__ == "__main__":
    main(training_words("segmentation", sys.argv[1:]))
