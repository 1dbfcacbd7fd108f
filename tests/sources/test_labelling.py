"""Listing a source and settling its labels opens no scan, so the files here are empty."""

import os

import polars as pl
import pytest

from cineloop.errors import InputError
from cineloop.sources.labelling import TAGS, identify, settle
from cineloop.sources.listing import list_source
from cineloop.sources.matching import FileFinder, Tags
from cineloop.sources.spelling import plain_id


def listed(folder, files, sheet=None):
    for file in files:
        (folder / file).parent.mkdir(parents=True, exist_ok=True)
        (folder / file).touch()
    if sheet:
        (folder / "labels.csv").write_text(sheet)
    return list_source(folder)


def settled(folder, tags, sheet):
    source = listed(folder, tags, sheet)
    table = pl.DataFrame([(file, file, *ids, None, None) for file, ids in tags.items()], TAGS, orient="row")
    result = settle(source, table, lambda kind, text: plain_id(text))
    return result.scans, [(p.kind, p.rows or p.files) for p in (*source.problems, *result.problems) if p.kind != "note"]


@pytest.mark.parametrize(
    ("written", "found"),
    [
        ("a/001.png", ["a/001.png"]),
        (".\\A\\001.PNG", ["a/001.png"]),
        ("D:\\Echo\\export\\a\\001.png", ["a/001.png"]),
        ("a/1.0", ["a/001.png"]),
        ("cine", ["b/cine.nii.gz"]),
        ("001.png", ["a/001.png", "b/001.png"]),
        ("IM1", ["IM1"]),
        ("c/IM1", []),
        ("a/001.jpg", []),
    ],
)
def test_a_file_is_found_as_people_write_it(written, found):
    assert FileFinder(["IM1", "a/001.png", "b/001.png", "b/IM1", "b/cine.nii.gz"], "export").find(written) == found


def test_every_mismatch_is_reported_with_its_rows(tmp_path):
    files = dict.fromkeys(["a.png", "b.png", "c.png", "x/d.png", "y/d.png"], (None, None))
    sheet = (
        "file,patient,view,diagnosis\na.png,1,A4C,mild\na.png,1,A2C,\nb.png,1,PLAX,severe\nz.png,2,A4C,\nd.png,3,A4C,\n"
    )
    scans, problems = settled(tmp_path, files, sheet)
    assert scans["view"].to_list() == [None, "PLAX", None, None, None]
    assert scans["diagnosis"].null_count() == 5
    assert sorted(problems) == [
        ("ambiguous row", [6]),
        ("conflict", [2, 3]),
        ("conflict", [2, 4]),
        ("file without row", ["c.png", "x/d.png", "y/d.png"]),
        ("row without file", [5]),
    ]


def test_a_diagnosis_is_the_whole_studys(tmp_path):
    tags = {"a": ("1", "s1"), "b": ("1", "s1"), "c": ("1", "s2"), "d": ("2", "s1")}
    scans, _ = settled(tmp_path, tags, "file,diagnosis\na,severe\n")
    assert scans["diagnosis"].to_list() == ["significant", "significant", None, None]


def test_a_patient_is_matched_by_tag_and_never_by_a_chance_folder(tmp_path):
    tags = {"1/a": ("7", None), "1/b": ("8", None)}
    scans, problems = settled(tmp_path, tags, "patient,grade\n007,2\n1,3\n")
    assert scans["grade"].to_list() == [2, None]
    assert problems == [("row without file", [3]), ("file without row", ["1/b"])]


def test_studies_numbered_within_each_patient_are_found_by_folder(tmp_path):
    files = dict.fromkeys(["1/1/a.mp4", "1/2/a.mp4", "2/1/a.mp4", "3/1/a.mp4"], (None, None))
    scans, _ = settled(tmp_path, files, "patient,study,diagnosis\n1,1,none\n1,2,mild\n2,1,severe\n")
    assert scans.select("patient", "study", "diagnosis").rows() == [
        ("1", "1", "none"),
        ("1", "2", "early"),
        ("2", "1", "significant"),
        (None, None, None),
    ]


def test_renaming_one_of_a_patients_files_renames_them_all(tmp_path):
    scans, _ = settled(tmp_path, {"a": ("9", None), "b": ("9", None)}, "file,patient,split\na,r1,test\n")
    assert scans.select("patient", "split").rows() == [("r1", "test")] * 2


def test_a_file_with_no_patient_follows_its_study(tmp_path):
    tags = {"a": ("9", "s"), "b": (None, "s"), "c": (None, None), "d": ("8", None)}
    scans, _ = settled(tmp_path, tags, "patient,split\n9,test\n")
    assert scans.select("patient", "split").rows() == [("9", "test"), ("9", "test"), (None, None), ("8", None)]


@pytest.mark.parametrize(
    ("sheet", "message"),
    [
        ("file,patient,split\na,1,train\nb,01,test\n", "rows 2, 3: one patient is in two splits"),
        ("file,patient\na,1\na,2\n", "rows 2, 3: one file is given to more than one patient"),
    ],
)
def test_what_would_leak_is_an_error(tmp_path, sheet, message):
    with pytest.raises(InputError, match=message):
        settled(tmp_path, dict.fromkeys("ab", (None, None)), sheet)


def test_identify_gives_ids_as_they_are_written(tmp_path):
    source = listed(tmp_path, ["a", "b", "c"], "file,patient,maneuver\na,Ab-01,V\n")
    found = identify(source, {"a": Tags(), "b": Tags("007", "1.2.3"), "c": Tags("Anonymous")})
    assert found.rows() == [("a", "Ab-01", None, "valsalva"), ("b", "007", "1.2.3", None), ("c", None, None, None)]


def test_every_file_is_listed_once_whatever_it_is(tmp_path):
    odd = os.fsdecode(b"M\xfcller.png")
    os.mkfifo(tmp_path / "pipe")
    (tmp_path / "loop").symlink_to(tmp_path)
    (tmp_path / "broken").symlink_to(tmp_path / "nothing")
    source = listed(tmp_path, ["a.png", "a_gt.png", "masks/b.png", "._a.png", odd], "file,mask\na.png,a_gt.png\n")
    assert dict(source.entries.select("file", "reason").rows()) == {
        "a.png": None,
        "M\\xfcller.png": None,
        "a_gt.png": "mask",
        "masks/b.png": "mask of no image",
        "._a.png": "stray file",
        "labels.csv": "sheet",
        "pipe": "not an image",
        "broken": "unreadable",
    }
    assert source.path("M\\xfcller.png").is_file()
    assert list_source(tmp_path / "a.png").scans["file"].to_list() == ["a.png"]
