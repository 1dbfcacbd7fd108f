#!/usr/bin/env python
"""`cineloop sweep` as a Ray job: `ray job submit -- jobs/sweep.py gamma --data DATASET --trials 12`."""

import sys

from cineloop.cli import main
from cineloop.workflows.jobs import sweep_words

if __name__ == "__main__":
    main(sweep_words(sys.argv[1:]))
