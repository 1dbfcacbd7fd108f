import shlex
from unittest.mock import Mock

import numpy as np
import polars as pl
import pytest
from PIL import Image

from cineloop.dataset.export import export_stills
from cineloop.dataset.reader import Dataset
from cineloop.errors import InputError
from cineloop.workflows.export import export
from cineloop.workflows.ingest import ingest
from tests.builders import build_dataset, write_sheet, write_source

pytestmark = pytest.mark.slow


def edit(sheet, **columns):
    pl.read_csv(sheet, infer_schema=False).with_columns(**columns).write_csv(sheet)


def test_an_export_read_back_relabels_the_same_rows_and_outlives_the_sources_sheet(tmp_path):
    dataset = build_dataset(tmp_path, unlabelled=2)
    before, result = dataset.stills(), export(dataset.location, tmp_path / "out")
    pictures = [np.asarray(Image.open(tmp_path / "out" / "images" / f"{image}.png")) for image in before["image"]]
    np.testing.assert_array_equal(pictures, dataset.pixels(before["image"]))
    assert result.images == 24
    assert ingest(tmp_path / "out", dataset.location).version == 1
    pl.read_csv(result.sheet).head(3).write_csv(tmp_path / "some rows.csv")
    assert ingest(tmp_path / "out", dataset.location, labels=tmp_path / "some rows.csv").version == 1

    edit(result.sheet, view=pl.col("view").replace("A2C", "psax").fill_null("PLAX"))
    assert ingest(tmp_path / "out", dataset.location).decoded == 0
    ingest(tmp_path / "source", dataset.location)
    expected = before.with_columns(pl.col("view").replace("A2C", "PSAX").fill_null("PLAX"))
    assert Dataset.open(dataset.location).stills().equals(expected)
    with pytest.raises(InputError, match="not empty"):
        export(dataset.location, tmp_path / "out")


def test_a_stopped_export_can_be_run_again_and_its_hint_typed(tmp_path, monkeypatch):
    dataset, out = build_dataset(tmp_path, 1), tmp_path / "à étiqueter"
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):  # noqa: PT012
        patch.setattr("cineloop.dataset.export.as_text", Mock(side_effect=KeyboardInterrupt))
        export(dataset.location, out)
    hint = export(dataset.location, out).summary().splitlines()[-1]
    assert shlex.split(hint) == ["cineloop", "ingest", str(out), dataset.location]
    with pytest.raises(InputError, match="on S3"):
        export(dataset.location, "s3://bucket/out")


def test_two_people_label_an_export_each_and_neither_undoes_the_other(tmp_path):
    dataset = build_dataset(tmp_path, 1, ["A4C"], unlabelled=2)
    labelled, hers, his = dataset.stills().sort("view", nulls_last=True)["image"]
    sheets = {image: export(dataset.location, tmp_path / image).sheet for image in (hers, his)}
    edit(sheets[hers], view=pl.when(pl.col("file").str.contains(hers)).then(pl.lit("PLAX")).otherwise("view"))
    edit(sheets[his], view=pl.when(pl.col("file").str.contains(his)).then(pl.lit("PSAX")))
    *_, last = (ingest(sheet.parent, dataset.location) for sheet in sheets.values())
    views = dict(Dataset.open(dataset.location).stills().select("image", "view").rows())
    assert views == {labelled: None, hers: "PLAX", his: "PSAX"}
    assert "left the labels of 1 image alone" in last.summary()
    assert "Name its sheet" in ingest(tmp_path / his / "images", dataset.location).summary()


def test_an_old_sheet_changes_only_the_cells_that_were_edited(tmp_path):
    rows = write_source(tmp_path / "source", diagnoses=["none"])
    write_sheet(tmp_path / "source" / "labels.csv", [row | {"site": "north"} for row in rows])
    data = ingest(tmp_path / "source", tmp_path / "data", keep_columns=["site"]).dataset
    old, new = (export(data, tmp_path / name).sheet for name in ("old", "new"))
    moved, other = Dataset.open(data).stills().filter(split="train")["patient"].unique(maintain_order=True)[:2]

    def for_patient(patient, **cells):
        return {name: pl.when(patient=patient).then(pl.lit(cell)).otherwise(name) for name, cell in cells.items()}

    edit(new, **for_patient(moved, view="PLAX", diagnosis="severe", split="test", site="south"))
    ingest(new.parent, data, keep_columns=["site"])
    corrected = Dataset.open(data).stills()
    edit(old, **for_patient(other, view="PSAX"))
    assert "left the labels of 2 images alone" in ingest(old.parent, data, keep_columns=["site"]).summary()
    after = Dataset.open(data).stills()
    assert after.filter(patient=moved)["view", "diagnosis", "split"].rows() == [("PLAX", "significant", "test")] * 2
    assert after.filter(patient=other)["view"].to_list() == ["PSAX"] * 2
    assert after.filter(pl.col("patient") != other).equals(corrected.filter(pl.col("patient") != other))

    later = pl.read_csv(export(data, tmp_path / "later").sheet)
    pl.concat([pl.read_csv(old).head(2), later.tail(2)]).write_csv(old)
    with pytest.raises(InputError, match="joins exports of versions 1 and 3"):
        ingest(old.parent, data)


def test_one_exported_still_relabels_its_study_and_moves_its_patient(tmp_path):
    dataset = build_dataset(tmp_path, diagnoses=["none"])
    chosen = dataset.stills().filter(split="train").row(0, named=True)
    sheet = export_stills(dataset, [chosen["image"]], tmp_path / "out", {"predicted_view": ["PLAX"]})
    edit(sheet, diagnosis=pl.lit("severe"), split=pl.lit("test"))
    assert "1 patient(s) moved" in ingest(sheet.parent, dataset.location).summary()
    after = Dataset.open(dataset.location).stills()
    assert after.filter(diagnosis="significant").select("patient", "split").rows() == [(chosen["patient"], "test")] * 2
    assert "PLAX" not in after["view"]


def test_an_export_makes_the_same_dataset_elsewhere_and_a_formula_stays_text(tmp_path):
    rows = write_source(tmp_path / "source")
    write_sheet(tmp_path / "source" / "labels.csv", [row | {"site": "=1+1"} for row in rows])
    first = ingest(tmp_path / "source", tmp_path / "first", keep_columns=["site"])
    sheet = export(first.dataset, tmp_path / "out").sheet
    assert set(pl.read_csv(sheet)["site"]) == {"'=1+1"}
    assert ingest(sheet.parent, tmp_path / "second", keep_columns=["site"], seed=5).fingerprint == first.fingerprint
    assert export(first.dataset, tmp_path / "val", split="val").images == 4
