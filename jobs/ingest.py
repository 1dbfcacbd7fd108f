#!/usr/bin/env python
"""`cineloop ingest` as a Ray job: `ray job submit -- jobs/ingest.py SOURCE DATASET`."""

import sys

from cineloop.cli import main

if __name__ == "__main__":
    main(["ingest", *sys.argv[1:]])
