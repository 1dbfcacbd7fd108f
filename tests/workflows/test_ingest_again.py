"""What must outlast another ingest: exclusions, ids and labels, through moves, damage and better preprocessing."""

import os
import shutil
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
import polars as pl
import pytest

from cineloop.dataset import decode, ledger, plan
from cineloop.dataset.reader import Dataset
from cineloop.errors import InputError
from cineloop.sources.scan import Reason, Skipped
from cineloop.sources.stills import Preprocessing
from cineloop.workflows.export import export
from cineloop.workflows.forget import forget
from cineloop.workflows.ingest import ingest
from tests.builders import files_of, still, write_nifti, write_picture, write_sheet, write_source
from tests.s3 import serving_s3
from tests.sources import dicoms
from tests.sources.screens import heart

pytestmark = pytest.mark.slow

FORMAT_1 = Path(__file__).parents[1] / "stored" / "1-ingest"


@pytest.fixture
def source(tmp_path):
    return tmp_path / "source"


@pytest.fixture
def dataset(tmp_path):
    return tmp_path / "dataset"


def stills(dataset):
    return Dataset.open(dataset).stills().sort("image")


def write_dicom(path, number, **tags):
    path.parent.mkdir(parents=True, exist_ok=True)
    uids = {"SOPInstanceUID": f"1.2.{number}", "StudyInstanceUID": f"1.3.{number}"}
    dicoms.save(dicoms.dataset(heart(number)[0][np.newaxis], **uids, **tags), path)


@pytest.mark.parametrize(
    ("way", "routine_split"), [("file", None), ("patient", "test"), ("patient", "include"), ("export", "test")]
)
def test_an_exclusion_lasts_until_it_is_taken_back_by_name(source, dataset, tmp_path, way, routine_split):
    def routine(files):
        rows = [{"file": f"P{p}/{n}.png", "patient": f"P{p}", "view": "A4C"} for p, n in files]
        for row, seed in zip(rows, files, strict=True):
            write_picture(source / row["file"], still(seed))
        write_sheet(source / "labels.csv", [row | ({"split": routine_split} if routine_split else {}) for row in rows])
        return ingest(source, dataset)

    files = [(patient, number) for patient in range(3) for number in range(2)]
    theirs = files_of(routine(files)).filter(pl.col("file").str.starts_with("P0"))
    before = stills(dataset)
    if way == "export":
        sheet = export(dataset, tmp_path / "out").sheet
        split = pl.when(pl.col("file").str.contains_any(theirs["image"].to_list())).then(pl.lit("exclude"))
        pl.read_csv(sheet).with_columns(split=split.otherwise("split")).write_csv(sheet)
        ingest(sheet.parent, dataset)
    else:
        names = theirs["file"] if way == "file" else ["P0"]
        rows = [{way: name, "split": "exclude"} for name in names]
        ingest(source, dataset, labels=write_sheet(tmp_path / "labels.csv", rows))
    for _ in range(2):
        later = routine([*files, (0, 2)])
        assert stills(dataset).equals(before.join(theirs, on="image", how="anti"))
        assert (later.skipped["excluded by the sheet"], "3 images stayed excluded" in later.summary()) == (3, True)

    ingest(source, dataset, labels=write_sheet(tmp_path / "back.csv", [{"patient": "P0", "split": "include"}]))
    assert routine([*files, (0, 2)]).images == 7
    assert stills(dataset).join(before, on="image", how="semi").equals(before)


def test_an_excluded_file_is_not_stored_and_comes_back_by_its_own_sheet_or_a_new_split(source, dataset, tmp_path):
    rows = write_source(source, 2)
    first = write_sheet(tmp_path / "first.csv", [rows[0] | {"split": "exclude"}, *rows[1:]])
    assert ingest(source, dataset, labels=first).images == ingest(source, dataset).images == 3
    assert len(pl.read_parquet(dataset / "stills" / "*")) == 3
    assert ingest(source, dataset, labels=write_sheet(first, [row | {"split": ""} for row in rows])).images == 4
    for split, images in (("exclude", 2), ("val", 4)):
        sheet = write_sheet(tmp_path / f"{split}.csv", [{"patient": "P0-1", "split": split}])
        assert ingest(source, dataset, labels=sheet).images == ingest(source, dataset).images == images


@pytest.mark.parametrize("sheet_follows", [True, False])
def test_moving_files_or_the_source_doubles_nothing_and_loses_no_label(source, dataset, tmp_path, sheet_follows):
    rows = write_source(source, 3, masks=True)
    write_nifti(source / "a.nii", [still(0), still(1)])
    ingest(source, dataset)
    before = Dataset.open(dataset)
    for number, row in enumerate(rows[:3]):
        (source / row["file"]).rename(source / f"{number}.png")
        row["file"] = f"{number}.png" if sheet_follows else row["file"]
    (source / "a.nii").rename(source / "b.nii")
    write_sheet(source / "labels.csv", rows)
    for place in ("source", "source", "elsewhere"):
        source = source.rename(tmp_path / place)
        assert set(files_of(ingest(source, dataset))["image"]) == set(before.images["image"])
        assert Dataset.open(dataset).fingerprint == before.fingerprint


def test_a_copy_under_another_patient_or_a_cine_that_only_starts_alike_is_no_move(source, dataset, tmp_path):
    for folder, patient, split, last in ((source, "A", "test", 2), (tmp_path / "other", "B", "train", 3)):
        write_picture(folder / f"{patient}.png", still(0))
        write_nifti(folder / f"{patient}.nii", [still(1), still(last)])
        write_sheet(folder / "labels.csv", [{"file": f"{patient}.png", "patient": patient, "split": split}])
        result = ingest(folder, dataset)
    assert (result.images, "1 leak between" in result.summary()) == (4, True)


@pytest.mark.parametrize("batches", [[(0, 1, 2, 3)], [(0, 2), (1, 3)], [(2,), (1,), (3, 0)]])
def test_only_a_conflicting_issuer_makes_a_new_patient(source, dataset, batches, monkeypatch):
    monkeypatch.setattr(plan, "LIGHTEST_CHUNK", 1)
    issuers, patients = ["North", "South", "", "north"], {}
    for batch in batches:
        for number in batch:
            write_dicom(source / str(number), number, IssuerOfPatientID=issuers[number])
        now = dict(files_of(ingest(source, dataset)).join(stills(dataset), on="image")["file", "patient"].rows())
        assert patients.items() <= now.items()
        patients = now
    assert patients["0"] == patients["3"] != patients["1"]
    assert len(set(patients.values())) == 2
    assert patients["2"] == decode.Pseudonyms.load().of_id("patient", "12345")
    assert not ingest(source, dataset).changed


@pytest.mark.parametrize(
    ("kind", "harm"),
    [(kind, "cut") for kind in ("stills", "videos", "masks", "receipts", "tables/images")]
    + [(kind, "missing") for kind in ("clips", "masks", "tables/folds")],
)
def test_a_damaged_part_is_named_and_mended_from_the_source(source, dataset, kind, harm):
    def everything():
        opened = Dataset.open(dataset)
        pixels = [opened.clips(opened.stills()["image"]).pixels, *opened.frames(*opened.videos()["image"])]
        return opened.fingerprint, [it.tobytes() for it in (*pixels, *next(opened.annotated(opened.masks())))]

    write_source(source, 1, masks=True)
    write_nifti(source / "cine.nii", [still(0), still(1)])
    ingest(source, dataset, whole_cines=True)
    before = everything()
    [part] = dataset.glob(f"{kind}-*" if "/" in kind else f"{kind}/*")
    os.truncate(part, 700) if harm == "cut" else part.unlink()
    if kind != "receipts":
        with pytest.raises(InputError, match=f"{part.name}.*cineloop ingest"):
            everything()
    mended = ingest(source, dataset, whole_cines=kind == "tables/images")
    assert part.name in mended.summary() or not part.exists()
    assert everything() == before
    assert not ingest(source, dataset).changed


@pytest.mark.parametrize("table", ["images", "excluded"])
def test_a_lost_table_brings_no_excluded_patient_back(source, dataset, tmp_path, table):
    write_source(source, 3)
    ingest(source, dataset)
    before = ingest(source, dataset, labels=write_sheet(tmp_path / "x.csv", [{"patient": "P0-1", "split": "exclude"}]))
    (dataset / getattr(Dataset.open(dataset).manifest, table)).unlink()
    assert ingest(source, dataset).fingerprint == before.fingerprint


def test_a_new_file_of_a_study_undoes_no_correction(source, dataset, tmp_path):
    rows = [row | {"split": "test"} for row in write_source(source, 1, diagnoses=["none"])]
    write_sheet(source / "labels.csv", rows)
    sheet = export(ingest(source, dataset).dataset, tmp_path / "out").sheet
    pl.read_csv(sheet).with_columns(diagnosis=pl.lit("severe"), split=pl.lit("val")).write_csv(sheet)
    ingest(sheet.parent, dataset)
    write_picture(source / "new.png", still(0))
    write_sheet(source / "labels.csv", [*rows, rows[0] | {"file": "new.png"}])
    ingest(source, dataset)
    assert stills(dataset)["diagnosis", "split"].rows() == [("significant", "val")] * 3


def test_damage_inside_a_part_is_found_and_another_source_does_not_hide_it(source, dataset, tmp_path):
    write_source(source, 1)
    images = files_of(ingest(source, dataset))["image"]
    [part] = dataset.glob("stills/*")
    part.write_bytes((content := part.read_bytes())[:5000] + b"\1\2" + content[5002:])
    with pytest.raises(InputError, match=f"{part.name}: it is damaged.*delete it"):
        Dataset.open(dataset).pixels(images)
    part.unlink()
    write_source(tmp_path / "other", 1, seed=1)
    assert f"does not mend that: stills/{part.name}" in ingest(tmp_path / "other", dataset).summary()


def test_on_s3_a_bad_object_costs_only_itself_and_a_cut_part_is_mended(source):
    rows = write_source(source, 2, masks=True)
    faults = {rows[0]["file"]: (403, "AccessDenied"), rows[1]["mask"]: (400, "KMS.DisabledException")}
    with serving_s3() as s3:
        s3.objects |= {f"in/{path.relative_to(source)}": path.read_bytes() for path in source.rglob("*.*")}
        s3.objects["in/billing.xlsx"] = b"not ours"
        s3.fault = lambda method, key: (403, "AccessDenied") if key.endswith((".xlsx", ".csv")) else None
        with pytest.raises(InputError, match=r"s3://lab/in/labels\.csv: access is denied"):
            ingest("s3://lab/in", "s3://lab/data")
        s3.fault = lambda method, key: (faults | {"billing.xlsx": (403, "AccessDenied")}).get(key.removeprefix("in/"))
        result = ingest("s3://lab/in", "s3://lab/data")
        named = pl.read_csv(result.ledger).filter(pl.col("detail").str.contains("cannot be fetched"))["file"]
        assert (set(named), result.images, result.masks) == (set(faults), 3, 2)
        faults.clear()
        part = f"data/{Dataset.open(result.dataset).images['still_part'][0]}"
        s3.objects[part] = s3.objects[part][:700]
        with pytest.raises(InputError, match=part):
            Dataset.open(result.dataset).pixels(files_of(result)["image"])
        mended = ingest("s3://lab/in", "s3://lab/data")
        assert (mended.masks, Dataset.open(mended.dataset).pixels(files_of(mended)["image"]).any()) == (4, True)


@pytest.mark.parametrize("touched", [False, True])
def test_better_preprocessing_replaces_pictures_and_keeps_ids_labels_and_splits(
    source, dataset, tmp_path, monkeypatch, touched
):
    for number in range(4):
        write_dicom(source / str(number), number, PatientID=f"P{number}")
    sheet = write_sheet(tmp_path / "once.csv", [{"file": number, "view": "A4C"} for number in range(4)])
    ids, before = dict(files_of(ingest(source, dataset, labels=sheet)).rows()), stills(dataset)
    old_export, open_scan = export(dataset, tmp_path / "out").sheet.parent, decode.open_scan

    def better(path):
        """File 0 is known by its former frame, file 1 only by its place, and file 2 is set aside."""
        scan, name = open_scan(path), Path(path).name
        if name == "2":
            skipped = Skipped(Reason.SEVERAL_PANES, "Two scans.")
            skipped.patient_id = scan.patient_id
            raise skipped
        return replace(scan, first_frame=still(int(name)), former_frames=(scan.first_frame,) * (name == "0"))

    (source / "3").unlink()
    for name in "12" * touched:
        os.utime(source / name, (1, 1))
    (source / "0").rename((source / "moved").mkdir() or source / "moved" / "0")
    monkeypatch.setattr(decode, "open_scan", better)
    newer = Preprocessing().version + 1
    with monkeypatch.context() as patch:
        for module in ("decode", "plan", "basis", "identity", "ingestion"):
            patch.setattr(f"cineloop.dataset.{module}.Preprocessing", partial(Preprocessing, version=newer))
        summary = ingest(source, dataset).summary()
        assert not ingest(old_export, dataset).changed
        ingest(source.rename(tmp_path / "elsewhere"), dataset)
    assert "1 image that earlier preprocessing kept" in summary
    assert "2 file(s) are now read better" in summary
    assert stills(dataset).drop("pixel_hash").equals(before.filter(pl.col("image") != ids["2"]).drop("pixel_hash"))
    after = Dataset.open(dataset)
    np.testing.assert_array_equal(after.pixels([ids["0"], ids["1"]]), [still(0), still(1)])
    known_by = after.images.select(pl.concat_list("pixel_hash", "other_hashes").explode())["pixel_hash"]
    assert set(before["pixel_hash"]) - set(known_by) == set(before.filter(image=ids["2"])["pixel_hash"])


def write_format_1_source(source):
    """What tests/stored/1-ingest was made from by the release of format 1, with the key `stored` and `site` kept.

    A second sheet then excluded the last patient.
    """
    rows = write_source(source, 3, ["A4C"], diagnoses=["none", "early"])
    write_nifti(source / "cine.nii", [still(0) // 16 * 16, still(1) // 16 * 16])
    write_sheet(source / "labels.csv", [*rows, {"file": "cine.nii", "patient": rows[0]["patient"], "grade": 2}])


def test_a_dataset_of_format_1_takes_a_further_ingest_and_gains_its_clips(source, dataset, monkeypatch):
    monkeypatch.setenv("CINELOOP_ID_KEY", "stored")
    old = Dataset.open(shutil.copytree(FORMAT_1, dataset))
    write_format_1_source(source)
    (source / "labels.csv").unlink()
    (source / "cine.nii").rename(source / "renamed.nii")
    assert old.manifest.format_version == 1
    assert ingest(source, dataset).skipped == {"excluded by the sheet": 1}
    new = Dataset.open(dataset)
    assert new.stills().drop("clip_length").equals(old.stills().drop("clip_length"))
    assert new.videos().equals(old.videos())
    [cine] = new.videos()["image"]
    assert (old.clips([cine]).lengths, new.clips([cine]).lengths) == (1, 2)
    np.testing.assert_array_equal(new.clips([cine]).pixels[0, :2], *old.frames(cine))
    assert Dataset.open(dataset, old.version).fingerprint == old.fingerprint


def test_a_label_that_format_1_misread_goes_with_its_sheet(source, dataset, monkeypatch):
    monkeypatch.setenv("CINELOOP_ID_KEY", "stored")
    old = Dataset.open(shutil.copytree(FORMAT_1, dataset)).images
    write_format_1_source(source)
    sheet = source / "labels.csv"
    sheet.write_text(sheet.read_text().replace("diagnosis", "Severity (mitral regurgitation)"))
    new = Dataset.open(ingest(source, dataset).dataset).images
    assert [(it["diagnosis"].count(), it["grade"].count()) for it in (old, new)] == [(3, 1), (0, 1)]


def diagnoses(ingested):
    return files_of(ingested).join(stills(ingested.dataset), on="image").sort("file")["diagnosis"].to_list()


@pytest.mark.parametrize("later", ["source", "later"])
@pytest.mark.parametrize("date", [{}, {"date": "2024-03-31"}])
def test_a_returning_patients_row_stays_with_the_study_that_it_meant(source, dataset, tmp_path, later, date):
    sheet = write_sheet(tmp_path / "clinic.csv", [{"patient": "P", "diagnosis": "mild"} | date])
    for number, folder in enumerate((source, tmp_path / later)):
        write_dicom(folder / f"visit{number}", number, PatientID="P", StudyDate="20240331")
        result = ingest(folder, dataset, labels=sheet)
    assert diagnoses(result)[-1] is None
    assert "ambiguous" in result.summary()
    assert diagnoses(ingest(source, dataset, labels=sheet))[0] == "early"


@pytest.mark.parametrize(("folder", "second"), [("..", None), (".", "early")])
def test_a_namesake_in_a_later_export_takes_a_row_only_from_its_own_sheet(dataset, tmp_path, folder, second):
    for number, issuer in enumerate(("north", "south")):
        write_dicom(tmp_path / issuer / "a", number, PatientID="P", IssuerOfPatientID=issuer)
        write_sheet(tmp_path / issuer / folder / "labels.csv", [{"patient": "P", "diagnosis": "mild"}])
    for issuer, expected in (("north", "early"), ("south", second), ("north", "early")):
        sheet = tmp_path / issuer / folder / "labels.csv"
        assert diagnoses(ingest(tmp_path / issuer, dataset, labels=sheet)) == [expected]


def test_a_sheet_excludes_a_patient_whose_files_are_in_another_source(dataset, tmp_path):
    for number, patient in enumerate("AB"):
        write_dicom(tmp_path / patient / "a", number, PatientID=patient)
        renaming = write_sheet(tmp_path / "ids.csv", [{"file": "a", "patient": f"R{number}"}])
        kept = files_of(ingest(tmp_path / patient, dataset, labels=renaming))["image"]
    ingest(tmp_path / "B", dataset, labels=write_sheet(tmp_path / "out.csv", [{"patient": "A", "split": "exclude"}]))
    ingest(tmp_path / "A", dataset)
    assert stills(dataset)["image"].equals(kept)


def test_a_copy_of_an_excluded_file_stays_out(source, dataset, tmp_path):
    row = write_source(source, 3, ["A4C"])[0]
    ingest(source, dataset, labels=write_sheet(tmp_path / "out.csv", [row | {"split": "exclude"}]))
    shutil.copy(source / row["file"], source / "copy.png")
    assert ingest(source, dataset).images == 2


def test_untagged_files_of_a_later_visit_are_another_study(dataset, tmp_path):
    for year, cell in ((2023, "mild"), (2024, "severe")):
        write_picture(tmp_path / f"{year}/P/a.png", still(year))
        write_sheet(tmp_path / f"{year}/labels.csv", [{"patient": "P", "date": f"{year}-01-02", "diagnosis": cell}])
        ingest(tmp_path / str(year), dataset)
    assert sorted(stills(dataset)["diagnosis"]) == ["early", "significant"]


def test_a_moved_datasets_ledger_of_format_1_loses_a_forgotten_patient(source, tmp_path):
    write_source(source, 3)
    first = ingest(source, tmp_path / "old/data")
    (first.ledger.parent / ledger.PLACE).unlink()
    moved = ingest(source, (tmp_path / "old").rename(tmp_path / "new") / "data")
    forget(moved.dataset, "P0-1")
    assert sorted(files_of(first)["file"].str.head(10).unique()) == ["images/0-0", "images/0-2"]


def test_a_forgotten_patient_is_kept_out_whoever_names_them(source, dataset):
    write_dicom(source / "a", 0, PatientID="Kept")
    first, keyed = ingest(source, dataset), decode.Pseudonyms.load()
    forgotten = (keyed.of("forgotten", keyed.of_id("patient", "Gone")),)
    manifest = Dataset.open(dataset).manifest.model_copy(update={"forgotten": forgotten})
    (dataset / "manifests" / "000001.json").write_text(manifest.model_dump_json())
    write_dicom(source / "b", 1, PatientID="Gone")
    write_picture(source / "Gone" / "c.png", still(0))
    write_sheet(source / "labels.csv", [{"patient": "Gone", "view": "A4C"}])
    assert ingest(source, dataset).fingerprint == first.fingerprint
    assert len(pl.read_parquet(dataset / "stills" / "*")) == 1
    assert not ingest(source / "b", dataset).changed
