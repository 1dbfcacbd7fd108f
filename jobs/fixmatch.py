#!/usr/bin/env python
"""`cineloop train fixmatch` as a Ray job: `ray job submit -- jobs/fixmatch.py --data DATASET --workers 2`."""

import sys

from cineloop.cli import main
from cineloop.workflows.jobs import training_words

if __name__ == "__main__":
    main(training_words("fixmatch", sys.argv[1:]))
