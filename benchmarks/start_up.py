"""How long commands take from a cold process, against importing the libraries that they use.

python benchmarks/start_up.py MODEL STUDY [MODEL STUDY ...]
"""

import argparse
import re
import statistics
import subprocess
import sys
import time
from tempfile import TemporaryDirectory

LIBRARIES = "torch numpy polars cv2 PIL pydicom av nibabel scipy.signal matplotlib.figure mlflow sqlalchemy pydantic"
CINELOOP = ["-m", "cineloop.cli"]


def python(*words: str) -> tuple[float, str]:
    started = time.perf_counter()
    done = subprocess.run([sys.executable, *words], check=True, capture_output=True, text=True)
    return time.perf_counter() - started, done.stderr


def compare(title: str, command: list[str], libraries: list[str], rounds: int) -> None:
    pairs = [(python(*command)[0], python("-c", f"import {', '.join(libraries)}")[0]) for _ in range(rounds)]
    ours, theirs = map(statistics.median, zip(*pairs, strict=True))
    print(f"{title}: {ours:.2f} s, {ours / theirs:.2f} times the {theirs:.2f} s of importing {', '.join(libraries)}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("pairs", nargs="+", metavar="MODEL STUDY")
    parser.add_argument("--rounds", type=int, default=3)
    options = parser.parse_args()
    compare("--help", [*CINELOOP, "--help"], ["torch"], options.rounds)
    for model, study in zip(options.pairs[::2], options.pairs[1::2], strict=True):
        with TemporaryDirectory() as out:
            command = [*CINELOOP, "predict", model, study, "--out", out]
            imported = re.findall(r"\| +([\w.]+)$", python("-X", "importtime", *command)[1], re.MULTILINE)
            compare(f"{model} on {study}", command, [n for n in LIBRARIES.split() if n in imported], options.rounds)


if __name__ == "__main__":
    main()
