import shutil

import pytest

from cineloop.dataset.leaks import find_leaks, refuse_leaks
from cineloop.dataset.reader import Dataset
from cineloop.errors import InputError
from cineloop.workflows.ingest import ingest
from cineloop.workflows.inspect import inspect
from tests.builders import build_dataset, files_of, write_sheet, write_source


@pytest.fixture
def leaking(tmp_path):
    """Patient 0 is in test, and unlabelled patient 3 has a copy of their still. Patients 1 and 2 share one in train."""
    source = tmp_path / "source"
    rows = [row | {"split": "train"} for row in write_source(source, 3, unlabelled=1)]
    rows[0]["split"] = rows[1]["split"] = "test"
    shutil.copy(source / rows[0]["file"], source / rows[6]["file"])
    shutil.copy(source / rows[2]["file"], source / rows[4]["file"])
    write_sheet(source / "labels.csv", rows)
    return source, rows, ingest(source, tmp_path / "dataset")


def test_leaks_and_duplicates_are_listed_and_training_is_refused(leaking):
    _, rows, ingested = leaking
    ids, result = dict(files_of(ingested).rows()), inspect(ingested.dataset)
    assert [(set(leak.images), leak.splits) for leak in result.leaks] == [
        ({ids[rows[0]["file"]], ids[rows[6]["file"]]}, ["test", "train"])
    ]
    assert [set(repeat.images) for repeat in result.duplicates] == [{ids[rows[2]["file"]], ids[rows[4]["file"]]}]
    assert ids[rows[6]["file"]] in result.report.read_text()
    assert "Leaks between splits: 1. Duplicates within a split: 1" in result.summary()
    assert "1 leak between" in ingested.summary()
    with pytest.raises(InputError, match="--drop-leaks"):
        refuse_leaks(Dataset.open(ingested.dataset))


@pytest.mark.parametrize(("mend", "images"), [("exclude", 7), ("drop", 6)])
def test_a_leak_is_mended_as_the_message_says(leaking, mend, images):
    source, rows, ingested = leaking
    if mend == "exclude":
        rows[6]["split"] = "exclude"
        write_sheet(source / "labels.csv", rows)
    dataset = Dataset.open(ingest(source, ingested.dataset, drop_leaks=mend == "drop").dataset)
    refuse_leaks(dataset)
    assert (len(dataset.stills()), len(dataset.stills().filter(split="test"))) == (images, 2)


def test_a_patient_in_two_splits_is_a_leak(tmp_path):
    stills = build_dataset(tmp_path, 1).stills()
    stills[0, "split"] = "val"
    assert [(leak.kind, leak.splits) for leak in find_leaks(stills)] == [("patient", ["train", "val"])]


def test_the_page_has_counts_pictures_and_no_markup_of_the_users(tmp_path):
    write_source(tmp_path / "source", masks=True, unlabelled=1)
    ingest(tmp_path / "source", tmp_path / "dataset", mask_classes=["<b>"])
    result = inspect(tmp_path / "dataset", out=tmp_path / "page.html")
    assert (result.patients, result.studies, result.images, result.videos, result.leaks) == (11, 11, 22, 0, [])
    page = result.report.read_text()
    assert page.count("data:image/jpeg") == 22 + 10
    assert "&lt;b&gt;" in page
    assert "<b>" not in page
