"""The files and models that a page may name without making them. Each is made once, and only if a page names it."""

import re
import shutil
from functools import cached_property
from pathlib import Path

import polars as pl

import cineloop
from cineloop.errors import InputError
from cineloop.workflows.ingest import ingest
from cineloop.workflows.phantom import phantom
from tests.builders import write_sheet, write_source
from tests.docs.terminal import FEW_STEPS
from tests.sources import dicoms, screens
from tests.untrained import registered

GRADES = ("none", "early", "significant")
RECIPES = {"view": "supervised", "stenosis": "diagnosis", "chambers": "segmentation"}
# Each name in the docs, and the property that makes it.
FILES = {
    "exports/echo": "export",
    "labels.xlsx": "sheet",
    "findings.csv": "findings",
    "exports/new": "new_scans",
    "new.csv": "new_sheet",
    "IM0001.dcm": "dicom",
    "valsalva.avi": "video",
    "approved_users_only": "tmed2_source",
    "data/echo": "echo",
    "data/echocp": "echocp",
    "data/tmed2": "tmed2",
}


class Given:
    def __init__(self, folder):
        self.folder, self.trained = folder, {}

    def supply(self, text):
        """Into the working directory and the current home."""
        for name, maker in FILES.items():
            if re.search(rf"\b{re.escape(name)}\b", text) and not Path(name).exists():
                Path(name).parent.mkdir(exist_ok=True)
                made = Path(getattr(self, maker))
                (shutil.copytree if made.is_dir() else shutil.copy)(made, name)
        for name, version in re.findall(r"models:/(\w+)(?:/(\d+))?", text):
            try:
                cineloop.load_model(f"models:/{name}/latest")
            except InputError:  # the page has trained none
                self._register(name, int(version or 1))

    def _register(self, name, versions):
        """The first is the champion."""
        if name not in self.trained:
            settings = FEW_STEPS if name == "chambers" else FEW_STEPS | {"network": "tiny", "augmentation": "none"}
            trained = cineloop.train(RECIPES[name], data=self.echo, name=f"given-{name}", **settings)
            self.trained[name] = cineloop.load_model(trained.model)
        for _ in range(versions):
            registered(self.trained[name], name)
        cineloop.promote(f"models:/{name}/1", data=self.echo, force=True, reason="Given")

    @cached_property
    def export(self):
        """Enough patients for the gate, and plain enough to learn in a few steps."""
        write_source(self.folder / "export", 54, ("PLAX", "A4C"), unlabelled=2, diagnoses=GRADES, masks=True)
        return self.folder / "export"

    @cached_property
    def sheet(self):
        pl.read_csv(self.export / "labels.csv").write_excel(self.folder / "labels.xlsx")
        return self.folder / "labels.xlsx"

    @cached_property
    def findings(self):
        """They follow the diagnosis, which the pictures show."""
        grade = pl.col("diagnosis").replace_strict(GRADES, range(3))
        ef = 60 - 15 * grade + pl.col("patient").rank("dense") % 5
        columns = {"EF (%)": ef, "MR grade": grade.replace_strict(range(3), ("none", "mild", "severe"))}
        sheet = pl.read_csv(self.export / "labels.csv").drop_nulls("diagnosis").select("file", "patient", **columns)
        sheet.write_csv(self.folder / "findings.csv")
        return self.folder / "findings.csv"

    @cached_property
    def new_scans(self):
        write_source(self.folder / "new", 2, ("PLAX", "A4C"), seed=1)
        return self.folder / "new" / "images"

    @cached_property
    def new_sheet(self):
        rows = [{"file": scan.name, "patient": "P1", "maneuver": "rest"} for scan in self.new_scans.iterdir()]
        return write_sheet(self.folder / "new.csv", rows)

    @cached_property
    def dicom(self):
        screen = screens.dressed(screens.as_bytes(screens.heart(0)[0]))
        dicoms.dataset(screen[None], "RGB").save_as(self.folder / "one.dcm", enforce_file_format=True)
        return self.folder / "one.dcm"

    @cached_property
    def bubble_source(self):
        return phantom(self.folder / "bubbles", layout="echocp", patients=3).out

    @cached_property
    def video(self):
        """A format is told by its content, not its name."""
        return min(self.bubble_source.rglob("*_v_image.nii.gz"))

    @cached_property
    def tmed2_source(self):
        return phantom(self.folder / "phantom", patients=24).out / "approved_users_only"

    @cached_property
    def echo(self):
        return ingest(self.export, self.folder / "echo", keep_columns=["site"], mask_classes=["LV"]).dataset

    @cached_property
    def echocp(self):
        return ingest(self.bubble_source, self.folder / "echocp").dataset

    @cached_property
    def tmed2(self):
        return ingest(self.tmed2_source, self.folder / "tmed2").dataset
