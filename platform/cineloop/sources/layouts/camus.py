"""CAMUS: `patientNNNN/patientNNNN_{2CH,4CH}_{ED,ES,half_sequence}[_gt].nii.gz`."""

from pathlib import Path

import polars as pl

from cineloop.labels import VIEW, Structure
from cineloop.sources.layouts import Layout, mask_if_present
from cineloop.sources.layouts.folder import with_other_files

NAME = r"(?:^|/)(?<patient>patient\d+)_(?<view>[24]CH)_(?:ED|ES|half_sequence)\.nii(?:\.gz)?$"


def read(root: Path, files: pl.DataFrame) -> Layout | None:
    scans = files.select("file", pl.col("file").str.extract_groups(NAME).struct.unnest()).drop_nulls()
    if scans.is_empty():
        return None
    scans = scans.with_columns(
        pl.col("view").replace_strict({"2CH": "A2C", "4CH": "A4C"}),
        mask_if_present(pl.col("file").str.replace(r"\.nii(\.gz)?$", "_gt$0"), files),
    )
    return Layout(
        "camus",
        with_other_files(scans, root, files),
        mask_classes=(Structure.LV, Structure.MYO, Structure.LA),
        labels=(VIEW,),
    )
