import openpyxl
import pytest

from cineloop.errors import InputError
from cineloop.sources.sheet import read_sheet

PLAIN = "file,patient,view,site\na.png,007,PLAX,Zürich\nb.png,12,A4C,North\n"
EXPECTED = [("a.png", "007", "PLAX", "Zürich"), ("b.png", "12", "A4C", "North")]


def read(tmp_path, content, keep=()):
    path = tmp_path / "labels.csv"
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return read_sheet(path, keep)


@pytest.mark.parametrize(
    ("content", "rows"),
    [
        (PLAIN, [2, 3]),
        (PLAIN.replace(",", ";").replace("\n", "\r\n").encode("cp1252"), [2, 3]),
        (PLAIN.replace(",", "\t").encode("utf-16"), [2, 3]),
        (PLAIN.encode("utf-8-sig"), [2, 3]),
        ("Echo lab, spring\n\n" + PLAIN.replace("\nb", "\n,,,\n\nb"), [4, 7]),
        (PLAIN.replace("file,patient,view,site", "File Name, Patient ID ,VIEW (2D),Site"), [2, 3]),
        (PLAIN.replace("\nb", "\nfile,patient,view,site\nb"), [2, 4]),
    ],
)
def test_a_csv_as_people_save_it(tmp_path, content, rows):
    sheet = read(tmp_path, content, ["site"])
    assert sheet.rows.drop("row").rows() == EXPECTED
    assert sheet.rows["row"].to_list() == rows
    assert not sheet.problems


def test_a_workbook_with_a_title_numbers_and_a_sheet_of_notes(tmp_path):
    book = openpyxl.Workbook()
    book.active.append(["Read me"])
    labels = book.create_sheet("Labels")
    labels["B2"] = "Bubble studies"
    for line in ([], [None, "Patient", "Grade", "Name"], [None, 123456789012, 2.0, "Doe"], [None, "007", "o", "Roe"]):
        labels.append(line)
    book.save(tmp_path / "labels.xlsx")
    assert read_sheet(tmp_path / "labels.xlsx").rows.rows() == [(5, "123456789012", 2), (6, "007", 0)]


def test_an_unknown_label_is_left_out_and_reported_with_its_rows(tmp_path):
    sheet = read(tmp_path, "file,view\na,A4X\nb,A4C\nc,A4X\nd,n/a\ne,#REF!\n")
    assert sheet.rows["view"].to_list() == [None, "A4C", None, None, None]
    assert [(problem.kind, problem.rows) for problem in sheet.problems] == [("unknown label", [2, 4])]


@pytest.mark.parametrize(
    ("content", "keep", "message"),
    [
        ("", [], "no header row"),
        ("name,view\na,A4C\n", [], "no header row"),
        (bytes(range(256)), [], "no header row"),
        ("file,view,View\na,A4C,A2C\n", [], "two columns named"),
        ("file,split\na,tset\n", [], "row 2: 'tset' is not a split"),
        ("patient,view\n1.23457E+11,A4C\n", [], "row 2.*lost digits"),
        ('file,view\na,"A4C\nb,A2C\nc,A2C\n', [], "row 2.*never closed"),
        (PLAIN, ["maker"], "no column 'maker'"),
        (PLAIN, ["Patient"], "read as an id"),
    ],
)
def test_what_cannot_be_read_safely_is_refused(tmp_path, content, keep, message):
    with pytest.raises(InputError, match=message):
        read(tmp_path, content, keep)


def test_a_missing_or_damaged_workbook(tmp_path):
    with pytest.raises(InputError, match="No such file"):
        read_sheet(tmp_path / "labels.xlsx")
    (tmp_path / "labels.xlsx").write_text(PLAIN)
    with pytest.raises(InputError, match="not a workbook"):
        read_sheet(tmp_path / "labels.xlsx")


def test_unknown_headers_are_shown_and_names_are_never_kept(tmp_path):
    (path := tmp_path / "labels.csv").write_text("Clinic\nPt;Echo result\n1;mild\n")
    with pytest.raises(InputError, match="It has: 'Pt', 'Echo result'"):
        read_sheet(path)
    path.write_text("MRN,Patient Name,Scanner name,Birth weight,view\n1,Doe,Vivid,3200,A4C\n")
    assert read_sheet(path, ["Scanner name", "Birth weight"]).unread == ["Patient Name"]
    with pytest.raises(InputError, match="would identify patients"):
        read_sheet(path, ["Patient Name"])
