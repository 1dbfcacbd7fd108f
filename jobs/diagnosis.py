#!/usr/bin/env python
"""`cineloop train diagnosis` as a Ray job: `ray job submit -- jobs/diagnosis.py --data DATASET --workers 2`."""

import sys

from cineloop.cli import main
from cineloop.workflows.jobs import training_words

if __name__ == "__main__":
    main(training_words("diagnosis", sys.argv[1:]))
