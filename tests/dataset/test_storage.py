"""Whole, durable files on a disk and on S3, and what is said when that fails."""

import codecs
import errno
import os
import resource
from pathlib import Path

import polars as pl
import pytest

import cineloop
from cineloop.dataset import ledger
from cineloop.dataset.pseudonyms import Pseudonyms
from cineloop.dataset.spreadsheet import csv_bytes
from cineloop.dataset.storage import Store, write_file
from cineloop.errors import CineloopError, InputError, UnreadableFile
from tests.builders import build_dataset, still, write_picture, write_source
from tests.s3 import serving_s3


@pytest.fixture
def s3():
    with serving_s3() as server:
        yield server


@pytest.mark.parametrize("content", [b"", b" \n", b"\0" * 65, codecs.BOM_UTF8 + b"\r\n"])
def test_a_blank_key_is_refused_and_left_as_it_is(cineloop_home, content):
    (cineloop_home / "id.key").write_bytes(content)
    with pytest.raises(InputError, match=r"id\.key holds no key"):
        Pseudonyms.load()
    assert (cineloop_home / "id.key").read_bytes() == content


def test_every_file_and_its_folder_reach_the_disk_before_the_manifest(cineloop_home, tmp_path, monkeypatch):
    synced = []
    monkeypatch.setattr(os, "fsync", lambda descriptor: synced.append(os.fstat(descriptor).st_ino))
    folder = Path(build_dataset(tmp_path, 3, masks=True).location)
    manifest, key = folder / "manifests/000001.json", cineloop_home / "id.key"
    before = synced[: synced.index(manifest.stat().st_ino)]
    for path in [key, cineloop_home, folder, tmp_path, *folder.glob("*/*.parquet")]:
        assert path.stat().st_ino in before, path
        assert path.is_dir() or path.parent.stat().st_ino in before[before.index(path.stat().st_ino) :], path
    assert manifest.parent.stat().st_ino in synced[len(before) :]
    assert key.stat().st_mode & 0o077 == 0


def test_a_failed_write_leaves_the_good_page_and_no_cut_ledger(cineloop_home, tmp_path):
    location = build_dataset(tmp_path, 3).location
    cineloop.inspect(location)
    before = {path: path.read_bytes() for path in cineloop_home.rglob("*") if path.is_file()}
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (100, limits[1]))
    try:
        with pytest.raises(CineloopError, match="too large"):
            ledger.write_ledger(location, pl.read_csv(next(cineloop_home.glob("ledgers/*/*[0-9a-f].csv"))))
        with pytest.raises(CineloopError, match="too large"):
            cineloop.inspect(location)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert {path: path.read_bytes() for path in cineloop_home.rglob("*") if path.is_file()} == before


def test_a_full_disk_is_called_that(tmp_path, monkeypatch):
    def full(_):
        raise OSError(errno.EDQUOT, "Over")

    monkeypatch.setattr(os, "fsync", full)
    with pytest.raises(CineloopError, match=r"page\.html is full"):
        write_file(tmp_path / "page.html", b"")


@pytest.mark.slow
def test_a_full_disk_under_mlflow_is_not_blamed_on_its_address():
    from sqlalchemy import event

    from cineloop.tracking.run import Run
    from cineloop.tracking.store import tracking

    def no_more_pages(connection, *_):
        connection.execute("PRAGMA max_page_count = 1")

    with tracking() as client:
        engine = client._tracking_client.store.engine
    event.listen(engine, "checkout", no_more_pages)
    with pytest.raises(CineloopError, match="is full") as raised:
        Run.start("large", {f"setting {number}": "x" * 5000 for number in range(50)}, {})
    assert "MLFLOW_TRACKING_URI" not in str(raised.value)


def test_a_byte_order_mark_is_written_only_for_a_cell_that_needs_it(tmp_path):
    assert csv_bytes(pl.DataFrame({"file": ["a.png"]})) == b"file\na.png\n"
    write_picture(tmp_path / "source/Zoë.png", still(0))
    (tmp_path / "source/notes.txt").touch()
    made = cineloop.ingest(tmp_path / "source", tmp_path / "dataset")
    assert made.ledger.read_bytes().startswith(codecs.BOM_UTF8 + b"file,")
    assert "Zoë.png" in pl.read_csv(made.ledger)["file"]
    assert ledger.files_and_ids(made.dataset)["file"].to_list() == ["Zoë.png"]
    assert ledger.latest_skipped(made.dataset) == made.skipped != {}


def test_a_longer_key_is_another_place(s3):
    s3.objects |= {"data-old/a": b"", "data.txt": b"", "file": b"", "folder-1": b"", "folder/a": b""}
    found = [name for name in ("data", "dat", "file", "fil", "folder", "") if Store(f"s3://lab/{name}").exists()]
    assert found == ["file", "folder", ""]


@pytest.mark.parametrize("refusal", [(409, "ConditionalRequestConflict"), (412, "PreconditionFailed")])
def test_an_ingest_that_loses_a_race_on_s3_merges(s3, tmp_path, refusal):
    def rival(method, key):
        if method == "PUT" and "manifests/" in key:
            s3.fault = lambda method, key: None
            cineloop.ingest(tmp_path / "1", "s3://lab/data")
            return refusal
        return None

    for seed in (0, 1):
        write_source(tmp_path / str(seed), 2, seed=seed)
    s3.fault = rival
    made = cineloop.ingest(tmp_path / "0", "s3://lab/data")
    assert (made.version, made.patients) == (2, 4)


def test_a_key_that_may_not_delete_is_no_error(s3):
    (store := Store("s3://lab/run")).write("old", b"1")
    s3.fault = lambda method, key: (403, "AccessDenied") if method == "DELETE" else None
    assert (store.remove("old"), store.read("old")) == (False, b"1")
    s3.fault = lambda method, key: None
    assert (store.remove("old"), store.remove("old"), store.walk()) == (True, True, [])


@pytest.mark.parametrize(
    ("refusal", "costs_one_file"),
    [(None, True), ((403, "AccessDenied"), True), ((403, "InvalidAccessKeyId"), False), ((404, "NoSuchBucket"), False)],
)
def test_one_bad_object_is_told_from_a_bad_service(s3, tmp_path, refusal, costs_one_file):
    s3.fault = lambda method, key: refusal
    with pytest.raises(CineloopError) as raised:
        Store("s3://lab/source").fetch("a.dcm", tmp_path / "a.dcm")
    assert isinstance(raised.value, UnreadableFile) == costs_one_file
