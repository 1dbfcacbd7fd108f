#!/usr/bin/env python
"""`cineloop predict` as Ray Data batch inference: `ray job submit -- jobs/predict.py MODEL INPUT --out FOLDER`."""

import sys

from cineloop.cli import main

if __name__ == "__main__":
    main(["predict", "--ray", *sys.argv[1:]])
