"""`cineloop phantom`: synthetic data in a public data set's layout."""

import json
import os
from pathlib import Path
from typing import Literal

from cineloop.dataset.storage import filling, local_folder
from cineloop.errors import InputError
from cineloop.phantoms.tmed2 import MOST_PATIENTS, write_tmed2
from cineloop.sources import PHANTOM_MARK
from cineloop.workflows.result import Result

DEFAULT_PATIENTS = {"tmed2": 100, "echocp": 30, "cines": 150}


class Phantom(Result, frozen=True):
    out: Path
    files: int

    def summary(self) -> str:
        return f"Wrote {self.files:,} synthetic files to {self.out}"


def phantom(
    out: Path | str,
    /,
    *,
    layout: Literal["tmed2", "echocp", "cines"] = "tmed2",
    patients: int | None = None,
    seed: int = 0,
) -> Phantom:
    """Write synthetic data in a public data set's own layout.

    Args:
        out: A new or empty folder.
        layout: Stills with views and stenosis grades (tmed2), bubble studies with masks (echocp), or a folder of
            cines with a sheet of findings (cines).
        patients: How many to draw: by default 100 for tmed2, 30 for echocp and 150 for cines.
        seed: The same seed draws the same patients, and another seed other patients.
    """
    out = local_folder(out)
    if layout not in DEFAULT_PATIENTS:
        raise InputError(f"There is no phantom of the layout {layout!r}. Choose tmed2, echocp or cines.")
    patients = DEFAULT_PATIENTS[layout] if patients is None else patients
    if not 1 <= patients <= MOST_PATIENTS or seed < 0:
        raise InputError(f"--patients must be from 1 to {MOST_PATIENTS:,}, and --seed 0 or more.")
    with filling(out) as draft:
        if layout == "tmed2":
            write_tmed2(draft, patients, seed)
        elif layout == "cines":
            from cineloop.phantoms.cines import write_cines

            write_cines(draft, patients, seed)
        else:
            from cineloop.phantoms.echocp import write_echocp

            write_echocp(draft, patients, seed)
        (draft / PHANTOM_MARK).write_text(json.dumps({"layout": layout, "patients": patients, "seed": seed}) + "\n")
    return Phantom(out=out, files=sum(len(files) for _, _, files in os.walk(out)))
