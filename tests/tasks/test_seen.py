import pytest

import cineloop
from cineloop.errors import InputError
from cineloop.labels import Split
from cineloop.tasks.evaluation import refuse_trained_on
from cineloop.tasks.seen import patients_seen, traces
from cineloop.tasks.selection import Selection
from tests.builders import still, write_sheet, write_source
from tests.fitting import fitted
from tests.sources import dicoms


def scanned(folder, patients, year, named=False):
    """An A2C and an A4C of each, with pixels of that year's own. The first two train, and the third validates."""
    rows = []
    (folder / "source").mkdir(parents=True)
    for place, (patient, split) in enumerate(zip(patients, ("train", "train", "val"), strict=True)):
        for number, view in enumerate(("A2C", "A4C"), start=10 * year + 2 * place):
            tags = {"PatientID": patient, "SOPInstanceUID": f"1.2.{number}", "StudyInstanceUID": f"1.{year}.{place}"}
            dicoms.save(dicoms.dataset(still(number, 200)[None], **tags), folder / "source" / f"{number}.dcm")
            rows.append({"file": f"{number}.dcm", "view": view, "split": split} | ({"patient": place} if named else {}))
    write_sheet(folder / "source" / "labels.csv", rows)
    return Selection(cineloop.open_dataset(cineloop.ingest(folder / "source", folder / "data").dataset))


@pytest.mark.slow
def test_a_later_scan_of_a_training_patient_is_refused_in_another_dataset(tmp_path, monkeypatch):
    first = scanned(tmp_path / "first", ["MRN1", "MRN2", "MRN3"], 2024)
    model = fitted("supervised", first.dataset, steps=1, network="tiny")
    later = scanned(tmp_path / "later", ["mrn2", "MRN4", "MRN3"], 2025)
    with pytest.raises(InputError, match=r"trained on 1 of the 3 patients.*another CINELOOP_ID_KEY"):
        refuse_trained_on(model, later, list(Split))
    assert patients_seen(model.seen.tuned, later, list(Split)) == set(later.stills(Split.VAL)["patient"])
    with pytest.raises(InputError, match=r"trained on 2 of the 3 patients.*trained with\.$"):
        refuse_trained_on(model, first, list(Split))

    monkeypatch.setenv("CINELOOP_ID_KEY", "another hospital's")
    elsewhere = scanned(tmp_path / "elsewhere", ["MRN1", "MRN2", "MRN3"], 2026)
    assert not patients_seen(model.seen.trained, elsewhere, list(Split))


def test_an_id_that_an_anonymiser_gave_to_everyone_joins_nobody(tmp_path):
    lab = scanned(tmp_path, ["ANON0001"] * 3, 2024, named=True)
    assert lab.cohort()["val patients"] == 1
    assert not patients_seen(traces(lab, lab.stills(Split.TRAIN)), lab, [Split.VAL])


def test_two_labs_sheets_may_number_their_patients_alike(tmp_path):
    def lab(seed):
        rows = write_source(source := tmp_path / f"source {seed}", 3, seed=seed)
        write_sheet(source / "labels.csv", [row | {"patient": row["patient"][-1]} for row in rows])
        return Selection(cineloop.open_dataset(cineloop.ingest(source, tmp_path / str(seed)).dataset))

    ours, theirs = lab(0), lab(1)
    assert set(ours.stills(*Split)["patient"]) == set(theirs.stills(*Split)["patient"])
    assert not patients_seen(traces(ours, ours.stills(*Split)), theirs, list(Split))
