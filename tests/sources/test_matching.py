"""Rows that name a study by accession number, or by patient and date. Most of the files here are empty."""

from datetime import date, datetime

import openpyxl
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st

from cineloop.dataset.reader import Dataset
from cineloop.errors import InputError
from cineloop.sources.dates import read_dates
from cineloop.sources.labelling import TAGS, identify, settle
from cineloop.sources.listing import list_source
from cineloop.sources.matching import VISIT_TAGS, Tags, visit_tags
from cineloop.sources.sheet import LabelRequest
from cineloop.sources.spelling import plain_id
from cineloop.workflows.ingest import ingest
from tests.builders import files_of
from tests.sources import dicoms, screens

# Patient 1 came twice, 2 once, and 3 twice on one day.
FILES = {
    "a": Tags("1", "1.1", None, "A11", date(2021, 3, 4)),
    "b": Tags("1", "1.2", None, "A12", date(2021, 4, 3)),
    "c": Tags("2", "2.1", None, "0021", date(2022, 1, 25)),
    "d": Tags("3", "3.1", None, "A31", date(2022, 5, 6)),
    "e": Tags("3", "3.2", None, "A32", date(2022, 5, 6)),
}
MILD, SEVERE = "early", "significant"


def alias(kind, text):
    return plain_id(text)


@pytest.fixture
def listed(tmp_path):
    def listed(sheet, files=FILES, columns=()):
        for file in files:
            (tmp_path / file).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / file).touch()
        if sheet:
            (tmp_path / "labels.csv").write_text(sheet.replace(" | ", "\n"))
        return list_source(tmp_path, request=LabelRequest(columns))

    return listed


@pytest.fixture
def settled(listed):
    def settled(sheet, files=FILES, columns=()):
        rows = [
            {"file": file, "image": file, "study_tag": tags.study_id, **visit_tags(tags, alias)}
            | {"patient_tag": tags.patient_id and tags.patient_id + (tags.issuer or "")}
            for file, tags in files.items()
        ]
        return settle(listed(sheet, files, columns), pl.DataFrame(rows, TAGS | VISIT_TAGS), alias)

    return settled


@pytest.mark.parametrize(
    "sheet",
    [
        "mrn,accession_number,study_date,diagnosis | 1,A12,2021-04-03,mild | 2,21,2022-01-25,severe",
        "Accession #,diagnosis | a12,mild | 21.0,severe",
        "study,diagnosis | A12,mild | 0021,severe",
        "patient,study,diagnosis | 1,A12,mild | 2,2.1,severe",
        "patient,date,diagnosis | 1,2021-04-03 14:30:00,mild | 2,20220125,severe",
        "patient,Echo date,diagnosis | 1,03/04/2021,mild | 2,25/01/2022,severe",
        "patient,Date,diagnosis | 1,4/3/21 2:30 PM,mild | 2,1/25/22,severe",
        "patient,Date (dd/mm/yyyy),diagnosis | 1,03/04/2021,mild | 2,,severe",
        "patient,date,diagnosis | 1,44289,mild | 2,44586.6,severe",
        'patient,date,diagnosis | 1,3-Apr-21,mild | 2,"Tuesday, January 25th, 2022",severe',
        "mrn,Order accession,diagnosis | 1,A12,mild | 2,21,severe",
        "patient,accession,date,diagnosis | 1,RIS7,2021-04-03,mild | 2,RIS8,2022-01-25,severe",
        "patient,accession,date,diagnosis | 1,,2021-04-03,mild | 2,,,severe",
        "patient,accession,date,diagnosis | 1,A12,03/04/2021,mild | 2,21,,severe",
    ],
)
def test_a_label_lands_on_its_study_alone(settled, sheet):
    result = settled(sheet)
    assert result.scans["diagnosis"].to_list() == [None, MILD, SEVERE, None, None]
    assert result.scans["study"].to_list() == [tags.study_id for tags in FILES.values()]
    assert [problem.kind for problem in result.problems] == ["file without row"]


def test_a_workbooks_dates_match(settled, tmp_path):
    book = openpyxl.Workbook()
    for line in (["MRN", "Date", "EF"], [1, datetime(2021, 4, 3, 9, 5), 41.5], [1, date(2021, 3, 4), 60]):
        book.active.append(line)
    book.save(tmp_path / "labels.xlsx")
    assert settled(None, columns=["EF"]).scans["EF"].to_list() == [60, 41.5, None, None, None]


@pytest.mark.parametrize(
    ("sheet", "cause"),
    [
        ("patient,diagnosis | 1,mild | 2,severe", "the patient has several studies."),
        ("patient,date,diagnosis | 3,2022-05-06,mild | 2,2022-01-25,severe", "several studies on that day"),
        ("patient,date,diagnosis | 1,spring,mild | 2,2022-01-25,severe", "date cannot be read"),
        ("patient,date,diagnosis | 1,2020-01-01,mild | 2,2022-01-25,severe", "no file matches"),
        ("patient,accession,diagnosis | 1,A31,mild | 2,21,severe", "another patient's"),
        ("patient,accession,date,diagnosis | 1,A13,2021-03-04,mild | 2,21,,severe", "no file matches"),
    ],
)
def test_a_row_that_names_no_one_study_stores_nothing_and_says_why(settled, sheet, cause):
    result = settled(sheet)
    assert result.scans["diagnosis"].to_list() == [None, None, SEVERE, None, None]
    assert result.scans["has_row"].to_list() == [False, False, True, False, False]
    assert result.scans["patient"].to_list() == list("11233")
    assert [cause in problem.message for problem in result.problems if problem.rows == [2]] == [True]


def test_a_split_and_a_patients_label_hold_for_every_study(settled):
    sheet = "patient,date,sex,ef,split | 1,,F,55,test | 2,2022-01-25,M,40,val | 3,2001-01-01,F,35,val"
    result = settled(sheet, columns=["sex", "ef"])
    assert [(label.name, label.level) for label in result.labels] == [("sex", "patient"), ("ef", "study")]
    assert result.scans.select("sex", "ef", "split").rows() == [
        *[("F", None, "test")] * 2,
        ("M", 40, "val"),
        *[("F", None, "val")] * 2,
    ]


@pytest.mark.parametrize(
    ("sheet", "message"),
    [
        ("study,diagnosis | B7,mild", "No row of labels.csv matches a file.*AccessionNumber"),
        ("patient,date,view | 1,2020-01-01,A4C", "No row.*remove the date column"),
        ("file,view | z.png,A4C", "No row.*'z.png'"),
        ("patient,date,view | 1,03/04/2021,A4C", "row 2: 03/04/2021 may be 2021-03-04 or 2021-04-03"),
        ("patient,date,view | 1,03/04/2021,A4C | 2,25/01/2022,A4C | 3,05/26/2022,A4C", "does not settle"),
    ],
)
def test_a_sheet_that_cannot_be_placed_is_an_error(settled, sheet, message):
    with pytest.raises(InputError, match=message):
        settled(sheet)


@given(st.lists(st.dates(date(1971, 1, 1), date(2060, 1, 1)), min_size=1), st.sampled_from(["%d/%m/%Y", "%m-%d-%y"]))
def test_a_date_is_never_misread(days, form):
    read = read_dates(day.strftime(form) for day in days)
    assert all(day in read[day.strftime(form)] for day in days)
    if any(day.day > 12 for day in days):
        assert all(len(meanings) == 1 for meanings in read.values())


def test_two_people_with_one_id_are_told_apart_or_get_nothing(settled, listed):
    files = {"a": Tags("1", "1.1", None, "A1"), "b": Tags("1", "1.2", "north", "A2"), "c": Tags("2", "2.1")}
    scans = settled("patient,split | 1,test | 2,val", files).scans
    assert scans.select("patient", "split").rows() == [("1", None), ("1north", None), ("2", "val")]
    sheet = "patient,accession,split | 1,A2,test"
    assert settled(sheet, files).scans.select("patient", "split").rows()[:2] == [("1", None), ("1north", "test")]
    files["a"] = files["a"]._replace(issuer="south")
    assert identify(listed(sheet, files), files)["patient"].to_list() == ["1 (SOUTH)", "1 (NORTH)", "2"]


@pytest.mark.parametrize(
    "sheet",
    [
        "file,patient,date,diagnosis | x,1,2021-03-04,mild | y,1,2021-04-03,severe",
        "file,patient,accession,diagnosis | x,1,A11,mild | y,1,A12,severe",
        "patient,date,diagnosis | 1,4 March 2021,mild | 1,3 April 2021,severe",
        "patient,accession,diagnosis | 1,A11,mild | 1,A12,severe",
    ],
)
def test_files_with_no_tags_get_their_studies_from_the_sheet_or_folders(settled, listed, sheet):
    files = dict.fromkeys(["1/2021-03-04/A11/x.mp4", "1/20210403/A12/y.mp4"], Tags())
    assert settled(sheet, files).scans["diagnosis"].to_list() == [MILD, SEVERE]
    assert identify(listed(sheet, files), files).select(pl.col("patient", "study").n_unique()).row(0) == (1, 2)


def test_a_date_that_the_files_cannot_check_serves_a_patient_with_one_row(settled):
    files = dict.fromkeys(["1/a.png", "2/a.png"], Tags())
    sheet = "patient,date,diagnosis | 1,03/04/2021,mild | 2,03/04/2021,mild | 2,05/04/2021,"
    assert settled(sheet, files).scans["diagnosis"].to_list() == [MILD, None]


def test_an_unlabelled_visit_in_a_patients_folder_keeps_the_patient_and_split(settled):
    files = dict.fromkeys(["p1/A11/x.mp4", "p1/A12/y.mp4"], Tags())
    scans = settled("patient,accession,diagnosis,split | p1,A11,mild,test", files).scans
    assert scans.select("patient", "diagnosis", "split").rows() == [("p1", MILD, "test"), ("p1", None, "test")]


def test_a_sheets_own_patient_numbers_do_not_reach_whoever_has_that_id(settled):
    scans = settled("study,patient,split | 2.1,r2,val | 9.9,1,test").scans
    assert scans["split"].to_list() == [None, None, "val", None, None]


def test_exclude_and_include_say_whom_they_mean(settled):
    scans = settled("patient,accession,split | 1,A11,exclude | 2,,Include | 3,,exclude").scans
    assert scans["excluded"].to_list() == [True, False, False, True, True]
    assert scans["included"].to_list() == [False, False, True, False, False]
    assert scans["whole_patient"].to_list() == [False, False, True, True, True]
    assert scans["split"].null_count() == 5


@pytest.mark.parametrize(
    ("cells", "level", "stored"),
    [("xx.yy.xx.", "study", "xxxyyyxxx"), ("xy.yy.xx.", "file", "xy.yy.xx."), ("x..y..x..", "file", "x..y..x..")],
)
def test_a_label_is_a_studys_only_where_the_sheet_shows_it(settled, cells, level, stored):
    files = {f"f{n}": Tags(str(n // 3), str(n // 3)) for n in range(9)}
    sheet = " | ".join(["file,finding", *(f"f{n},{cell.strip('.')}" for n, cell in enumerate(cells))])
    result = settled(sheet, files, ["finding"])
    assert (result.labels[0].level, "".join(result.scans["finding"].fill_null("."))) == (level, stored)


def test_a_name_repeated_over_a_patients_files_is_no_label(settled):
    files = {f"f{n}": Tags(str(n // 3)) for n in range(30)}
    sheet = " | ".join(["file,who", *(f"f{n},{'ABCDEFGHIJ'[n // 3] * 4}" for n in range(30))])
    with pytest.raises(InputError, match="nearly every patient"):
        settled(sheet, files, ["who"])


@pytest.mark.parametrize(
    "rows", ["A11,1 | 0021,2 | A31,3", "A11,ANN LEE | 0021,Bo Wu", "A11,Ng | A12,Ng | 0021,Wu | A31,Ito | A41,Roy"]
)
def test_a_few_ids_or_names_are_no_label(settled, rows):
    with pytest.raises(InputError, match="nearly every patient"):
        settled(f"accession,who | {rows}", FILES | {"f": Tags("4", "4.1", None, "A41")}, ["who"])


@pytest.mark.parametrize("header", ["study_dt", "DOS", "Date of service", "Date performed", "TTE exam date/time"])
def test_a_visits_date_is_known_by_its_usual_headers(settled, header):
    assert settled(f"mrn,{header},diagnosis | 1,2021-04-03,mild").scans["diagnosis"].to_list()[:2] == [None, MILD]


def test_an_exclusion_that_matches_nothing_has_a_remark_of_its_own(settled):
    assert "row 3: `exclude` matches nothing" in settled("accession,split | A11,test | B9,exclude").problems[-1].message


def test_a_long_id_is_found_in_a_folder_at_any_depth(settled):
    files = dict.fromkeys(["70001/a", "2/b", "old/70003/c", "old/2/d"], Tags())
    scans = settled("mrn,diagnosis | 70001,mild | 2,mild | 70003,severe", files | {"4/e": Tags()}).scans
    assert scans["diagnosis"].to_list() == [MILD, MILD, SEVERE, None, None]


@pytest.mark.slow
def test_an_export_is_labelled_by_visit_and_keeps_no_accession_number_or_date(tmp_path):
    (source := tmp_path / "export").mkdir()
    for seed, (file, tags) in enumerate(FILES.items()):
        ids = {"PatientID": tags.patient_id, "StudyInstanceUID": tags.study_id, "SOPInstanceUID": f"1.9.{seed}"}
        visit = {"AccessionNumber": f"ECHO{tags.accession}", "StudyDate": f"{tags.study_date:%Y%m%d}"}
        dicoms.dataset(screens.as_bytes(screens.heart(seed)[0])[None], **ids, **visit).save_as(
            source / file, enforce_file_format=True
        )

    def diagnoses(name, sheet):
        (tmp_path / name).write_text(sheet.replace(" | ", "\n"))
        result = ingest(source, tmp_path / "dataset", labels=tmp_path / name)
        return (
            files_of(result).join(Dataset.open(result.dataset).stills(), on="image").sort("file")["diagnosis"].to_list()
        )

    sheet = "mrn,accession_number,study_date,diagnosis | 1,,03/04/2021,mild | 2,,25/01/2022,severe | 3,ECHOA31,,mild"
    expected = [None, MILD, SEVERE, MILD, None]
    assert diagnoses("visits.csv", sheet) == expected
    assert diagnoses("patients.csv", "mrn,diagnosis | 1,severe") == expected
    with pytest.raises(InputError, match="No row"):
        diagnoses("visits.csv", "study,diagnosis | ECHO9,none")
    assert Dataset.open(tmp_path / "dataset").images["diagnosis"].count() == 3
    for path in (path for path in (tmp_path / "dataset").rglob("*") if path.is_file()):
        text = str(pl.read_parquet(path).rows()) if path.suffix == ".parquet" else path.read_text()
        assert not any(word in text.lower() for word in ("echoa", "2021-04-03", "20210403", "03/04/2021"))
