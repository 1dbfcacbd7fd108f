"""A home that cineloop 0.1 made at /srv/lab/home. It is never made again.

It has `data`, phantom stills of Ann, Bob (train) and Cy (val), and demo-view/1, which was refused and then forced.
The model's wheel, its checkpoints and the loose figures were left out.
"""

import tarfile
from pathlib import Path


def stored_home(folder, monkeypatch):
    with tarfile.open(Path(__file__).parent / "stored" / "1-home.tar.xz") as archive:
        archive.extractall(folder, filter="data")
    monkeypatch.setenv("CINELOOP_HOME", str(folder / "home"))
    return folder / "home"
