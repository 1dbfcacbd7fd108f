"""What is left of a patient is looked for in every byte, and in every Parquet cell and page picture once decoded."""

import base64
import io
import itertools
import os
import re
import shutil
from pathlib import Path

import numpy as np
import polars as pl
import pyarrow.parquet as pq
import pytest

import cineloop
from cineloop.dataset import ledger
from cineloop.dataset.reader import Dataset, versions
from cineloop.dataset.storage import Store
from cineloop.errors import InputError
from cineloop.report.page import picture_uri
from cineloop.tasks.job import Job
from tests.builders import files_of, still, write_picture, write_sheet, write_source
from tests.s3 import serving_s3
from tests.sources import dicoms, screens
from tests.stored_home import stored_home

pytestmark = pytest.mark.slow


def holdings(dataset, rows):
    """The stills, clips, frames and masks of these images, as bytes by image."""
    found = {image: [pixels.tobytes()] for image, pixels in zip(rows, dataset.pixels(rows), strict=True)}
    for image, clip in zip(rows, dataset.clips(rows).pixels, strict=True):
        found[image] += [frame.tobytes() for frame in clip]
    for image in set(rows) & set(dataset.videos()["image"]):
        found[image] += [frame.tobytes() for frames in dataset.frames(image) for frame in frames]
    masks = dataset.masks().filter(pl.col("image").is_in(list(rows)))
    for image, (frame, mask) in zip(masks["image"], dataset.annotated(masks), strict=True):
        found[image] += [frame.tobytes(), mask.tobytes() + frame.tobytes()]
    return found


def every_version(location, patient):
    """What must go of that patient, and for each version the others' rows and pixels."""
    theirs, others = set(), []
    for version in versions(Store(str(location))):
        dataset = Dataset.open(location, version)
        own, rest = dataset.images.filter(patient=patient), dataset.images.filter(pl.col("patient") != patient)
        theirs |= {pixels for each in holdings(dataset, own["image"]).values() for pixels in each}
        theirs |= {cell.encode() for name in ("image", "patient", "study", "pixel_hash") for cell in own[name]}
        theirs |= {base64.b64decode(picture_uri(pixels).split(",")[1]) for pixels in dataset.pixels(own["image"])}
        others.append((rest.rows(), holdings(dataset, rest["image"])))
    return theirs, others


def left_in(files, needles):
    found = set()
    for name, content in files.items():
        cells = [content]
        if name.endswith(".parquet") and content:
            columns = pq.read_table(io.BytesIO(content)).columns
            cells += [
                cell if isinstance(cell, bytes) else str(cell).encode() for it in columns for cell in it.to_pylist()
            ]
        cells += map(base64.b64decode, re.findall(rb"base64,([\w+/=]+)", content) if name.endswith(".html") else ())
        whole = b"".join(cells)
        found |= {(name, needle[:24]) for needle in needles if needle in whole}
    return found


def files_in(*folders):
    return {str(path): path.read_bytes() for folder in folders for path in Path(folder).rglob("*") if path.is_file()}


def patient_of(made, file):
    image = files_of(made).filter(file=file)["image"].item()
    return Dataset.open(made.dataset).images.filter(image=image)["patient"].item()


def write_dicom(path, seed, patient, frames=1, **tags):
    path.parent.mkdir(parents=True, exist_ok=True)
    pixels = np.stack([screens.as_bytes(screens.heart(10 * seed + frame)[0])[::2, ::2] for frame in range(frames)])
    ids = {"PatientID": patient, "SOPInstanceUID": f"1.2.{seed}", "StudyInstanceUID": f"1.3.{seed}"}
    dicoms.save(dicoms.dataset(pixels, **ids, **tags), path)


@pytest.fixture
def source(tmp_path):
    """Four patients with masks. The sheet calls one 0417, and has a cine of theirs whose DICOM id is MRN-9."""
    rows = write_source(folder := tmp_path / "source", 4, masks=True)
    for row in rows[:2]:
        row["patient"] = "0417"
    for name, patient, tag in (("Doe Jane", "0417", "MRN-9"), ("Roe", "P0-1", "MRN-8")):
        write_dicom(folder / name / "cine.dcm", len(name), tag, frames=4)
        (folder / name / "letter.txt").write_text("Dear colleague")
        rows.append({"file": f"{name}/cine.dcm", "patient": patient})
    write_picture(folder / "Doe Jane/blank.png", np.zeros((112, 112), np.uint8))
    write_sheet(folder / "labels.csv", rows)
    return folder


@pytest.mark.parametrize("place", ["disk", "s3", "s3 without the right to delete"])
def test_nothing_of_the_patient_is_left_or_comes_back(source, tmp_path, cineloop_home, monkeypatch, place):
    monkeypatch.setenv("CINELOOP_LEDGERS", str(tmp_path / "copies") if place == "disk" else "s3://lab/copies")
    with serving_s3() as s3:
        s3.fault = lambda method, key: (403, "AccessDenied") if method == "DELETE" and "delete" in place else None
        location = str(tmp_path / "data") if place == "disk" else f"s3://lab/{len(place)}"
        made = cineloop.ingest(source, location, whole_cines=True)
        page = cineloop.inspect(location).report
        write_picture(source / "images/0-0_0.png", still(99))  # the first picture is then in version 1 alone
        cineloop.ingest(source, location)
        theirs, others = every_version(location, patient := patient_of(made, "Doe Jane/cine.dcm"))
        theirs |= {b"Doe Jane", b"0-0_"}
        store = Store(location)
        for part in [name for name in store.walk() if not name.startswith(("manifests", "receipts"))]:
            store.write(part.replace(".parquet", "0.parquet"), store.read(part))  # as a killed ingest leaves
            if place == "disk":
                Path(location, f"{part}.1.draft").write_bytes(store.read(part))

        def left():
            return left_in(files_in(cineloop_home, tmp_path / "data", tmp_path / "copies") | s3.objects, theirs)

        assert {Path(name).suffix for name, _ in left()} >= {".parquet", ".csv", ".html"}
        done = cineloop.forget(location, "417.0" if place == "disk" else " mrn-9")
        assert (done.patients, done.images, done.models, left()) == (1, 4, [], set())
        assert every_version(location, patient) == (set(), [*others, others[-1]])
        assert b"Roe/letter.txt" in made.ledger.read_bytes()
        assert page.read_text().count("data:image/jpeg") >= 7

        again = cineloop.ingest(source, location, whole_cines=True)
        assert (again.patients, again.changed, again.skipped["forgotten"] >= 3, left()) == (3, False, True, set())
        assert cineloop.forget(location, "0417", "MRN-9") == done


def test_a_kill_before_any_write_is_mended_by_running_it_again(source, tmp_path, monkeypatch):
    made = cineloop.ingest(source, data := tmp_path / "data", whole_cines=True)
    theirs, others = every_version(data, patient := patient_of(made, "Doe Jane/cine.dcm"))
    folders = {each: shutil.copytree(each, tmp_path / f"{each.name}-kept") for each in (data, made.ledger.parent)}
    for place in itertools.count():
        count, write = itertools.count(), os.fsync

        def dying(descriptor, count=count, place=place, write=write):
            if os.path.isdir(descriptor) and next(count) == place:  # noqa: PTH112  it follows each change of a name
                raise KeyboardInterrupt
            write(descriptor)

        with monkeypatch.context() as patch:
            patch.setattr(os, "fsync", dying)
            try:
                cineloop.forget(data, "417")
                break
            except KeyboardInterrupt:
                assert every_version(data, patient)[1][0] == others[0]
        assert cineloop.forget(data, "417").images == 3
        assert left_in(files_in(*folders), theirs | {b"Doe Jane"}) == set(), place
        assert Dataset.open(data, 1).fingerprint != made.fingerprint
        for folder, kept in folders.items():
            shutil.rmtree(folder)
            shutil.copytree(kept, folder)
    assert place > 10


@pytest.mark.parametrize("moment", ["receipts/", "tables/images"])
def test_an_ingest_that_is_running_keeps_the_others_and_not_the_patient(source, tmp_path, monkeypatch, moment):
    made = cineloop.ingest(source, data := tmp_path / "data")
    theirs, _ = every_version(data, patient := patient_of(made, "Doe Jane/cine.dcm"))
    for seed, name in enumerate(("late-theirs", "late-other")):
        write_picture(tmp_path / "more" / f"{name}.png", still(50 + seed))
    rows = [{"file": "late-theirs.png", "patient": "417"}, {"file": "late-other.png", "patient": "New"}]
    write_sheet(tmp_path / "more/labels.csv", rows)
    writing = Store.writing

    def interrupted(store, name):
        if name.startswith(moment):
            monkeypatch.setattr(Store, "writing", writing)
            cineloop.forget(data, "417")
        return writing(store, name)

    monkeypatch.setattr(Store, "writing", interrupted)
    assert cineloop.ingest(tmp_path / "more", data).patients == 4
    assert Store.writing is writing
    assert left_in(files_in(data, made.ledger.parent), theirs | {still(50).tobytes(), b"late-theirs"}) == set()
    assert any(still(51).tobytes() in each for each in every_version(data, patient)[1][-1][1].values())


def test_an_unclear_id_is_refused_before_anything_is_touched(tmp_path, monkeypatch):
    for seed, (patient, issuer) in enumerate([("7", "North"), ("7", "South"), ("8", "North")]):
        write_dicom(tmp_path / f"source/{seed}.dcm", seed, patient, IssuerOfPatientID=issuer)
    made = cineloop.ingest(tmp_path / "source", data := tmp_path / "data")
    twin = cineloop.ingest(tmp_path / "source", tmp_path / "twin")
    before = files_in(data, made.ledger.parent), files_in(twin.dataset, twin.ledger.parent)
    for ids, message in ((["8", "007"], "id of 2 patients"), (["8", "9"], "no patient '9'"), ([""], "no patient")):
        with pytest.raises(InputError, match=message):
            cineloop.forget(data, *ids)
    with monkeypatch.context() as patch, pytest.raises(InputError, match="another pseudonym key"):  # noqa: PT012
        patch.setenv("CINELOOP_ID_KEY", "another")
        cineloop.forget(data, "8")
    assert files_in(data, made.ledger.parent) == before[0]
    for file in ("0.dcm", "1.dcm"):  # whichever of the two has the plain pseudonym
        moved = shutil.copytree(data, tmp_path / f"without {file}")
        left = cineloop.ingest(tmp_path / "source", moved)
        assert cineloop.forget(moved, patient_of(left, file)).images == 1
        assert set(files_of(cineloop.ingest(tmp_path / "source", moved))["file"]) == {"0.dcm", "1.dcm", "2.dcm"} - {
            file
        }
    assert files_in(twin.dataset, twin.ledger.parent) == before[1]
    cineloop.forget(data.rename(tmp_path / "moved"), "8")
    assert files_of(made)["file"].to_list() == ["0.dcm", "1.dcm"]


def test_a_public_data_sets_own_number_and_its_folds(tmp_path):
    cineloop.phantom(tmp_path / "source", layout="tmed2", patients=12)
    made = cineloop.ingest(tmp_path / "source", data := tmp_path / "data")
    listed = files_of(made).join(Dataset.open(data).folds, on="image")["file"][0]
    theirs, _ = every_version(data, patient_of(made, listed))
    cineloop.forget(data, Path(listed).name.partition("s")[0])
    assert left_in(files_in(data, made.ledger.parent), theirs) == set()


def test_a_released_home_with_its_model_and_pages(tmp_path, monkeypatch):
    home = stored_home(tmp_path, monkeypatch)
    data, (page,) = home / "data", home.glob("artifacts/*/artifacts/report.html")
    ids = pl.read_csv(max(home.glob("ledgers/*/*.csv"), key=os.path.getsize))
    image = ids.filter(file="Cy-A4C.png")["id"].item()
    theirs, others = every_version(data, patient := Dataset.open(data).images.filter(image=image)["patient"].item())
    assert "data:image/jpeg" in page.read_text()
    report = cineloop.evaluate("models:/demo-view/1", data=data, split="val").report
    assert image in (report.parent / "predictions.csv").read_text()
    Dataset.open(data).stills().write_parquet(home / "checkpoints" / page.parents[1].name / "rows.parquet")
    done = cineloop.forget(data, "cy")
    assert (done.models, done.tuned_models) == ([], ["models:/demo-view/1"])
    assert left_in(files_in(home), theirs | {b"Cy-A4C"}) == set()
    assert "data:image/jpeg" not in page.read_text()
    assert "data:image/png" in page.read_text()
    assert every_version(data, patient)[1][0] == others[0]
    assert sum(ledger.latest_skipped(str(data)).values()) == 3
    for _ in range(2):
        assert cineloop.forget(data, "Ann").models == ["models:/demo-view/1"]
    with pytest.raises(InputError, match="forgotten since"):
        Job.read(page.parents[1].name).open_dataset()
    assert cineloop.forget(data, "Bob").version == 4
    assert all(Dataset.open(data, version).images.is_empty() for version in range(1, 5))
