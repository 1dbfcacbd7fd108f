import os
import shutil
from pathlib import Path

import numpy as np
import polars as pl
import pytest

from cineloop.dataset import decode, ingestion, plan
from cineloop.dataset.reader import Dataset
from cineloop.errors import InputError
from cineloop.labels import Split
from cineloop.tasks.seen import patients_seen, traces
from cineloop.tasks.selection import Selection
from cineloop.workflows.export import export
from cineloop.workflows.ingest import ingest
from cineloop.workflows.inspect import inspect
from tests.builders import files_of, still, write_nifti, write_picture, write_sheet, write_source


@pytest.fixture
def source(tmp_path):
    return tmp_path / "source"


@pytest.fixture
def dataset(tmp_path):
    return tmp_path / "dataset"


@pytest.fixture
def opened(monkeypatch):
    """The names of the files that are decoded."""
    names, open_scan = [], decode.open_scan
    monkeypatch.setattr(decode, "open_scan", lambda path: names.append(Path(path).name) or open_scan(path))
    return names


def by_file(result):
    return files_of(result).join(Dataset.open(result.dataset).stills(), on="image").sort("file")


def test_every_file_is_in_the_ledger_and_a_bad_one_costs_only_itself(source, dataset):
    rows = write_source(source, 3, masks=True)
    (source / rows[0]["file"]).write_bytes((source / rows[0]["file"]).read_bytes()[:300])
    write_picture(source / rows[1]["mask"], np.ones((5, 5), np.uint8))
    write_picture(source / rows[2]["mask"], np.eye(112, dtype=np.uint8) * 255)
    (source / "=report.pdf").write_text("%PDF-1.4")
    for _ in range(2):
        result = ingest(source, dataset)
        ledger = pl.read_csv(result.ledger)
        assert dict(ledger.filter(outcome="skipped").select("file", "reason").rows()) == {
            rows[0]["file"]: "corrupt",
            rows[0]["mask"]: "mask of a skipped file",
            rows[1]["mask"]: "bad mask",
            "./=report.pdf": "not an image",
            "labels.csv": "sheet",
        }
        assert (result.files, len(ledger), result.kept, result.images, result.masks) == (14, 14, 9, 5, 4)
        assert (result.version, Dataset.open(dataset).mask_classes) == (1, ("class1",))


def test_odd_names_links_and_pipes_are_each_met_once(source, dataset):
    write_picture(source / "Échos 2024" / os.fsdecode(b"M\xfcller.png"), still(0))
    (source / "Échos 2024" / "back up").symlink_to(source)
    (source / "gone").symlink_to("nowhere")
    os.mkfifo(source / "pipe")
    for decoded in (1, 0):
        result = ingest(source, dataset)
        assert (result.decoded, result.skipped) == (decoded, {"not an image": 1, "unreadable": 1})
    assert files_of(result)["file"].to_list() == ["Échos 2024/M\\xfcller.png"]


def test_a_sheet_that_cannot_be_placed_says_why(source, dataset, tmp_path):
    rows = write_source(source, 1)
    sheet = write_sheet(tmp_path / "reports.csv", [{"MRN": "71", "view": "A4C"}])
    with pytest.raises(InputError, match="its patient is a file's PatientID"):
        ingest(source, dataset, labels=sheet)
    with pytest.raises(InputError, match="no file column"):
        ingest(source, dataset, labels=write_sheet(sheet, [{"patient": "1", "mask": "a.png"}]))
    write_sheet(source / "labels.tsv", rows)
    with pytest.raises(InputError, match="Say which to read"):
        ingest(source, dataset)


def test_nothing_kept_is_an_error_and_makes_no_dataset(source, dataset):
    source.mkdir()
    with pytest.raises(InputError, match="it is empty"):
        ingest(source, dataset)
    (source / "notes.txt").write_text("notes")
    with pytest.raises(InputError, match="1 not an image"):
        ingest(source, dataset)
    with pytest.raises(InputError, match="unpack it first"):
        ingest(shutil.make_archive(source, "zip", source), dataset)
    with pytest.raises(InputError, match="not a dataset"):
        Dataset.open(dataset)


def test_a_changed_sheet_decodes_nothing_and_new_files_only_themselves(source, dataset, opened):
    rows = write_source(source)
    first = ingest(source, dataset)
    rows[0]["view"], rows[1]["view"] = "PLAX", ""
    write_sheet(source / "labels.csv", rows)
    opened.clear()
    second = ingest(source, dataset)
    assert (opened, second.version) == ([], 2)
    assert by_file(second)["view"][:3].to_list() == ["PLAX", None, "A2C"]
    assert second.fingerprint != first.fingerprint == Dataset.open(dataset, 1).fingerprint
    assert "PLAX" not in Dataset.open(dataset, 1).stills()["view"]

    write_sheet(source / "labels.csv", rows + write_source(source, 5, ["A4C"], seed=1))
    third = ingest(source, dataset)
    assert opened == [f"1-{patient}_0.png" for patient in range(5)]
    assert by_file(third).head(20).equals(by_file(second))
    assert third.splits == {"train": 9, "val": 3, "test": 3}


def test_a_second_sheet_adds_to_the_first(source, dataset, tmp_path):
    write_source(source, 2, masks=True)
    ingest(source, dataset, keep_columns=["site"])
    sheet = write_sheet(tmp_path / "reports.csv", [{"Patient ID": "p0-1", "Severity": "Severe"}])
    result = ingest(source, dataset, labels=sheet)
    assert by_file(result).select("view", "diagnosis", "site").rows()[1:3] == [
        ("A4C", None, "A"),
        ("A2C", "significant", "B"),
    ]
    assert (result.patients, result.images, result.masks, result.decoded) == (2, 4, 4, 0)


def test_a_row_gone_from_its_sheet_removes_a_label_but_another_sheets_silence_does_not(source, dataset, tmp_path):
    rows = write_source(source, 2, masks=True)
    ingest(source, dataset)
    batch = ingest(source, dataset, labels=write_sheet(tmp_path / "batch 2.csv", [rows[0] | {"view": "PSAX"}]))
    assert (by_file(batch).unique("image", maintain_order=True)["view"].to_list(), batch.masks) == (
        ["PSAX", "A4C", "A2C", "A4C"],
        4,
    )
    write_sheet(source / "labels.csv", rows[1:3])
    shorter = ingest(source, dataset)
    assert (by_file(shorter)["view"].to_list()[:4], shorter.masks) == (["PSAX", "A4C", "A2C", None], 3)


def test_a_mask_that_is_no_longer_named_does_not_become_an_image(source, dataset):
    write_picture(source / "a.png", still(0))
    write_picture(source / "outline.png", np.eye(112, dtype=np.uint8))
    write_sheet(source / "labels.csv", [{"file": "a.png", "mask": "outline.png"}])
    ingest(source, dataset)
    write_sheet(source / "labels.csv", [{"file": "a.png", "view": "A4C"}])
    result = ingest(source, dataset)
    assert (result.images, result.masks) == (1, 1)


def test_mirroring_a_source_changes_its_pixels_in_place(source, dataset):
    write_nifti(source / "cine.nii", [still(0), still(1)])
    images = files_of(ingest(source, dataset, whole_cines=True))["image"]
    assert ingest(source, dataset, mirror=True).videos == 0
    np.testing.assert_array_equal(Dataset.open(dataset).pixels(images), [still(0)[:, ::-1]])


def test_a_moved_source_adds_nothing_and_another_with_the_same_names_adds_all(source, dataset, tmp_path):
    rows = write_source(source, 2)
    ingest(source, dataset)
    assert ingest(source.rename(tmp_path / "moved"), dataset).images == 4
    write_picture(tmp_path / "other" / rows[0]["file"], still(1))
    assert ingest(tmp_path / "other", dataset).images == 5
    write_picture(tmp_path / "other" / rows[0]["file"], still(2))
    os.utime(tmp_path / "other" / rows[0]["file"], (1, 1))
    changed = ingest(tmp_path / "other", dataset)
    assert changed.images == 5
    np.testing.assert_array_equal(Dataset.open(dataset).pixels(files_of(changed)["image"]), [still(2)])


def test_the_reserve_lets_splits_grow_and_the_pool_stays_in_train_until_it_is_redrawn(source, dataset):
    rows = [row | {"view": ("A2C", "A4C")[n % 2]} for n, row in enumerate(write_source(source, 45, ["A4C"]))]

    def labelling(count, **options):
        write_sheet(source / "labels.csv", rows[:count] + [row | {"view": ""} for row in rows[count:]])
        return ingest(source, dataset, **options)

    assert list(labelling(0).splits.values()) == [45, 0, 0]
    few = labelling(5)
    pool = set(Dataset.open(dataset).stills().filter(split="train")["patient"])
    assert (list(few.splits.values()), few.reserve) == ([39, 3, 3], 4)
    assert "Of the label view, val has no" in few.summary()
    more = labelling(45)
    stills = Dataset.open(dataset).stills()
    assert (set(stills.filter(split="train")["patient"]), more.reserve, more.splits) == (pool, 0, few.splits)
    assert "moved to another split" not in more.summary()

    redrawn = labelling(45, redraw_splits=True)
    assert (list(redrawn.splits.values()), "Of the label" in redrawn.summary()) == ([27, 9, 9], False)
    seen = traces(before := Selection(Dataset.open(dataset, more.version)), before.stills(Split.TRAIN))
    tested = set(Dataset.open(dataset).stills().filter(split="test")["patient"])
    assert patients_seen(seen, Selection(Dataset.open(dataset)), [Split.TEST]) == tested & pool != set()
    assert not labelling(45).changed


def test_a_labs_own_labels_are_stored_by_kind_and_come_back_through_an_export(source, dataset, tmp_path):
    rows = write_source(source, 20)
    for number, row in enumerate(rows):
        row |= {"GLS": -10.5 - number // 2, "Quality": ("Poor", "Good", "Medium")[number // 2 % 3]}
    write_sheet(source / "labels.csv", rows)
    (spec := tmp_path / "spec.yaml").write_text("quality: {kind: ordered, classes: [Poor, Medium, Good]}")
    first = ingest(source, dataset, label_columns=["gls", "quality"], label_spec=spec)
    assert by_file(first).select("file", "gls", "quality").rows() == sorted(
        (row["file"], row["GLS"], row["Quality"]) for row in rows
    )
    assert first.labels["quality"] == {"Poor": 7, "Medium": 6, "Good": 7}
    assert first.labels["gls"]["-29.5 to -25.5"] == 5
    assert "gls is a number of each study" in first.summary()
    assert "GLS as gls" in first.summary()
    assert {"gls", "quality"} <= {*Dataset.open(dataset).videos().columns} & {*Dataset.open(dataset).masks().columns}
    assert "-29.5 to -25.5" in inspect(dataset).report.read_text()

    sheet = export(dataset, tmp_path / "out").sheet
    assert not ingest(sheet.parent, dataset).changed
    pl.read_csv(sheet).head(1).with_columns(gls=-1.25).write_csv(sheet)
    assert ingest(sheet.parent, dataset).fingerprint != first.fingerprint
    assert not ingest(source, dataset).changed
    assert len(Dataset.open(dataset).stills().filter(gls=-1.25)) == 2


def test_a_new_source_cannot_put_a_patient_in_a_second_split(source, dataset, tmp_path):
    write_sheet(source / "labels.csv", [row | {"split": "test"} for row in write_source(source, 1)])
    ingest(source, dataset)
    write_picture(tmp_path / "more" / "a.png", still(1))
    write_sheet(tmp_path / "more" / "labels.csv", [{"file": "a.png", "patient": "P0-0", "split": "train"}])
    with pytest.raises(InputError, match="two splits"):
        ingest(tmp_path / "more", dataset)
    write_sheet(tmp_path / "more" / "labels.csv", [{"file": "a.png", "patient": "P0-0"}])
    assert ingest(tmp_path / "more", dataset).splits == {"train": 0, "val": 0, "test": 1}


def test_files_with_no_patient_are_neither_one_patient_nor_held_out(source, dataset):
    write_sheet(source / "labels.csv", [row | {"patient": ""} for row in write_source(source, 5)])
    result = ingest(source, dataset)
    assert result.splits == {"train": 10, "val": 0, "test": 0}
    assert "No patient id for 10 images" in result.summary()


def test_the_summary_says_what_training_will_lack(source, dataset):
    rows = write_source(source, 2, ["A4C"])
    summary = ingest(source, dataset).summary()
    assert "No patient is in test." in summary
    assert "every view is A4C" in summary
    assert "Columns not read: site" in summary
    assert "version 1 as before" in ingest(source, dataset).summary()
    write_sheet(source / "labels.csv", [row | {"view": ""} for row in rows])
    assert "Nothing has a label" in ingest(source, dataset).summary()


def test_a_cine_outlives_a_bad_mask_but_not_its_own_damage(source, dataset):
    frames = [still(t) for t in range(3)]
    for name, masks in (("whole", 2), ("cut", 3)):
        write_nifti(source / f"{name}.nii", frames)
        write_nifti(source / f"{name}_gt.nii", np.ones((masks, 112, 112), np.uint8))
    os.truncate(source / "cut.nii", 30_000)
    write_sheet(source / "labels.csv", [{"file": f"{name}.nii", "mask": f"{name}_gt.nii"} for name in ("whole", "cut")])
    result = ingest(source, dataset)
    assert result.skipped == {"bad mask": 1, "corrupt": 1, "mask of a skipped file": 1, "sheet": 1}
    np.testing.assert_array_equal(*Dataset.open(dataset).frames(*files_of(result)["image"]), frames)


def test_a_cine_is_stored_whole_once_it_has_a_grade_or_the_flag(source, dataset):
    for seed, name in enumerate(("P1", "P2")):
        write_nifti(source / name / "cine.nii", [still([seed, t]) for t in range(3)])
    assert ingest(source, dataset).videos == 0
    write_sheet(source / "labels.csv", [{"patient": "P1", "grade": 0}, {"patient": "P2"}])
    graded = ingest(source, dataset)
    assert (graded.videos, graded.decoded, graded.images) == (1, 1, 2)
    assert ingest(source, dataset, whole_cines=True).videos == ingest(source, dataset).videos == 2


def test_mask_values_mean_one_thing_in_a_dataset(source, dataset, tmp_path):
    rows = write_source(source, 1, masks=True)
    ingest(source, dataset, mask_classes=["lv"])
    write_source(tmp_path / "more", 1, masks=True, seed=1)
    with pytest.raises(InputError, match="mean two things"):
        ingest(tmp_path / "more", dataset, mask_classes=["LA"])
    write_picture(source / rows[0]["mask"], np.full((112, 112), 2, np.uint8))
    os.utime(source / rows[0]["mask"], (1, 1))
    for _ in range(2):
        result = ingest(source, dataset, mask_classes=["LV"])
        [(file, detail)] = pl.read_csv(result.ledger).filter(reason="bad mask").select("file", "detail").rows()
        assert (file, "has the value 2" in detail, result.images, result.masks) == (rows[0]["mask"], True, 2, 1)
    shutil.copy(source / rows[0]["mask"], source / rows[1]["mask"])
    with pytest.raises(InputError, match="has the value 2"):
        ingest(source, dataset)


def test_no_id_or_path_enters_the_dataset_and_another_key_is_refused(source, dataset, cineloop_home, monkeypatch):
    write_picture(source / "Doe_Jane" / "a.png", still(0))
    row = {"file": "Doe_Jane/a.png", "patient": "MRN4711", "study": "ACC0815", "name": "Jane Doe", "view": "A5C"}
    write_sheet(source / "labels.csv", [row])
    ingest(source, dataset)
    for path in (path for path in dataset.rglob("*") if path.is_file()):
        text = str(pl.read_parquet(path).rows()) if path.suffix == ".parquet" else path.read_text()
        assert not any(word in f"{path.name} {text}".lower() for word in ("jane", "mrn4711", "acc0815", "/source"))
    assert (cineloop_home / "id.key").stat().st_mode & 0o777 == 0o600

    monkeypatch.setenv("CINELOOP_ID_KEY", "another")
    with pytest.raises(InputError, match="another pseudonym key"):
        ingest(source, dataset)
    monkeypatch.setenv("CINELOOP_ID_KEY", (cineloop_home / "id.key").read_text())
    assert ingest(source, dataset).version == 1


def test_a_stopped_ingest_leaves_the_dataset_whole_and_goes_on_from_there(source, dataset, opened, monkeypatch):
    write_source(source, 2)
    before = ingest(source, dataset)
    write_source(source, 10, seed=1)
    monkeypatch.setattr(plan, "CHUNK_WEIGHT", 200_000)
    monkeypatch.setenv("OMP_NUM_THREADS", "1")
    opened.clear()
    with monkeypatch.context() as patch:
        to_still = decode.to_still

        def interrupt_the_twelfth(frame):
            if len(opened) == 12:
                raise KeyboardInterrupt
            return to_still(frame)

        patch.setattr(decode, "to_still", interrupt_the_twelfth)
        with pytest.raises(KeyboardInterrupt, match="Run the same command"):
            ingest(source, dataset)
    assert Dataset.open(dataset).fingerprint == before.fingerprint
    assert not list(dataset.rglob("*.draft"))
    after = ingest(source, dataset)
    assert (after.images, after.decoded) == (24, 10)


def test_an_ingest_that_is_overtaken_goes_on_top(source, dataset, tmp_path, monkeypatch):
    write_source(source, 2)
    write_source(tmp_path / "other", 3, seed=1)
    write_version = ingestion.write_version

    def overtaken(*arguments, **facts):
        monkeypatch.setattr(ingestion, "write_version", write_version)
        ingest(tmp_path / "other", dataset)
        return write_version(*arguments, **facts)

    monkeypatch.setattr(ingestion, "write_version", overtaken)
    result = ingest(source, dataset)
    assert (result.version, result.patients, len(Dataset.open(dataset, 1).stills())) == (2, 5, 6)


def test_a_dataset_may_lie_in_its_source_and_wrong_places_are_named(source):
    write_source(source, 1)
    assert ingest(source, source / "dataset").files == ingest(str(source), str(source / "dataset")).files == 3
    with pytest.raises(InputError, match="its own source"):
        ingest(source, source)
    with pytest.raises(InputError, match="a part of the source"):
        ingest(source, source / "images")
    with pytest.raises(InputError, match="Name a sheet with --labels"):
        ingest(source, source / "labels.csv")
    with pytest.raises(InputError, match="Check the path"):
        ingest(source, source / "labels.csv" / "dataset")
    with pytest.raises(InputError, match="is a sheet"):
        ingest(source / "labels.csv", source / "dataset")
    with pytest.raises(InputError, match="a dataset already"):
        ingest(source / "dataset", source / "images")
    shutil.rmtree(source)
    with pytest.raises(InputError, match="neither a file nor a folder"):
        ingest(source, source.with_name("dataset"))
