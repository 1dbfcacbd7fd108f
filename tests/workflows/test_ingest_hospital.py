"""A hospital's export, made of real files."""

import shutil

import numpy as np
import openpyxl
import polars as pl
import pydicom
import pytest

from cineloop.dataset.reader import Dataset
from cineloop.workflows.ingest import ingest
from cineloop.workflows.inspect import inspect

pytestmark = pytest.mark.slow

# Where each file goes, where it comes from, and why it is skipped.
TREE = {
    "Doe^Jane/2011 echo/IM0001": ("dicom/DIRW0007", None),
    "Doe^Jane/sent again/IM0001": ("dicom/DIRW0007", "duplicate"),
    "Doe^Jane/2011 echo/IM0002": ("dicom/US-PAL-8-10x-echo", "colour Doppler"),
    "Müller, K/1/IM0001": ("dicom/examples_ybr_color.dcm", None),
    "Müller, K/1/IM0002": ("dicom/examples_jpeg2k.dcm", "colour Doppler"),
    "Roe/a.dcm": ("dicom/examples_palette.dcm", None),
    "Roe/b.dcm": ("dicom/OBXXXX1A_rle_2frame.dcm", None),
    "Roe/thyroid.DCM": ("dicom/YBR_FULL-RLE.dcm", None),
    "unsorted/no id": ("dicom/JPGLosslessP14SV1_1s_1f_8b.dcm", None),
    "unsorted/tiny.dcm": ("dicom/ExplVR_BigEnd.dcm", "colour Doppler"),
    "clips/normal.mp4": ("clips/normal_a4c.mp4", None),
    "clips/effusion.mp4": ("clips/pericardial-effusion_a4c.mp4", None),
    "clips/plax.mp4": ("clips/cardiac-tamponade_plax.mp4", None),
    "clips/psax.mp4": ("clips/cardiac-tamponade_psax.mp4", None),
    "clips/lung.mp4": ("clips/lung-b-lines_b-lines.mp4", None),
    "Roe/report.pdf": (b"%PDF-1.4\n", "not an image"),
    "Thumbs.db": (b"\xd0\xcf\x11\xe0", "stray file"),
}
SHEET = [
    ["Valve clinic, spring"],
    [],
    ["Name", "Patient ID", "AS severity", "Site"],
    ["Doe, Jane", "12975-20-2", "Mild to moderate", "North"],
    ["Müller, K", 204.0, "SEVERE", "South"],
    [],
    ["Roe", "11-05-25-142825", "none", "North"],
    ["Roe", "11-05-25-142825", "mild", "North"],
    ["Poe", "S61289.1476739615", "sclerosis", "North"],
    ["Nobody", 999, "none", "North"],
]


def test_one_command_gives_every_file_its_outcome(tmp_path, shared_data):
    source = tmp_path / "export"
    for file, (content, _) in TREE.items():
        (source / file).parent.mkdir(parents=True, exist_ok=True)
        (source / file).write_bytes(content if isinstance(content, bytes) else (shared_data / content).read_bytes())
    shutil.copy(source / "Roe/thyroid.DCM", source / "Roe/cut off")
    with (source / "Roe/cut off").open("r+b") as file:
        file.truncate(20_000)
    recoded = pydicom.dcmread(source / "Roe/a.dcm")
    recoded.compress(pydicom.uid.RLELossless)
    recoded.save_as(source / "Roe/a as RLE.dcm")
    book = openpyxl.Workbook()
    for line in SHEET:
        book.active.append(line)
    book.save(tmp_path / "clinic.xlsx")

    result = ingest(source, tmp_path / "dataset", labels=tmp_path / "clinic.xlsx", keep_columns=["site"])
    ledger = pl.read_csv(result.ledger)
    expected = {file: reason for file, (_, reason) in TREE.items()} | {
        "Roe/cut off": "corrupt",
        "Roe/a as RLE.dcm": None,
    }
    assert dict(ledger.select("file", "reason").rows()) == expected
    assert [(problem.kind, problem.rows) for problem in result.problems if problem.rows] == [
        ("unknown label", [9]),
        ("row without file", [10]),
        ("conflict", [7, 8]),
    ]
    assert "No patient id for 6 images" in result.summary()

    dataset, ids = Dataset.open(result.dataset), dict(ledger.select("file", "id").rows())
    diagnosed = dataset.stills().drop_nulls("diagnosis").sort("diagnosis").select("image", "diagnosis", "site")
    assert diagnosed.rows() == [
        (ids["Doe^Jane/sent again/IM0001"], "early", "North"),
        (ids["Müller, K/1/IM0001"], "significant", "South"),
    ]
    assert (result.patients, result.images, result.videos) == (10, 12, 0)
    np.testing.assert_array_equal(*dataset.pixels([ids["Roe/a.dcm"], ids["Roe/a as RLE.dcm"]]))
    assert inspect(result.dataset).report.read_text().count("set aside as colour Doppler") == 3
