"""What a column is taken to be, with and without a spec."""

import csv
import re

import pytest
from hypothesis import given
from hypothesis import strategies as st

from cineloop.errors import InputError
from cineloop.labels import DIAGNOSIS, Label, find_label
from cineloop.sources.numbers import read_numbers
from cineloop.sources.sheet import LabelRequest, read_sheet
from cineloop.sources.spelling import one_slip


@pytest.fixture
def read(tmp_path):
    def read(header, cells, flag=True, spec=None, known=(), title=()):
        with (tmp_path / "labels.csv").open("w", newline="", encoding="utf-8") as file:
            csv.writer(file).writerows([*title, ("patient", header), *enumerate(cells)])
        (tmp_path / "spec.yaml").write_text(spec or "")
        columns = [header if flag is True else flag] if flag else []
        return read_sheet(tmp_path / "labels.csv", (), LabelRequest(columns, spec and tmp_path / "spec.yaml", known))

    return read


def values(sheet):
    return sheet.rows[sheet.labels[0].name].to_list()


@pytest.mark.parametrize(
    ("cells", "kind", "classes"),
    [
        (["55", "60", "35", "41"], "number", ()),
        ([str(ef) for ef in range(30, 70, 5)] * 20, "number", ()),
        (["2", "0", "1", "3", "2.0"], "ordered", ("0", "1", "2", "3")),
        (["101", "102", "103"] * 9, "class", ("101", "102", "103")),
        (["Severe", "none", "mild", "Moderate", "trace"], "ordered", ("none", "trace", "mild", "Moderate", "Severe")),
        (["Good", "Poor", "Medium", "good ", "GOOD", "Good"], "ordered", ("Poor", "Medium", "Good")),
        (["NYHA III"] * 9 + ["NYHA I", "NYHA II"], "ordered", ("NYHA I", "NYHA II", "NYHA III")),
        (["+", "-"], "class", ("-", "+")),
        (["present", "absent"], "class", ("absent", "present")),
        (["none", "normal", "mild"], "class", ("mild", "none", "normal")),
        (["HFrEF"] * 20 + ["HFpEF"], "class", ("HFpEF", "HFrEF")),
        (["typical"] * 20 + ["atypical"], "class", ("atypical", "typical")),
        (["type A"] * 20 + ["type B"], "class", ("type A", "type B")),
        (["non-ischemic", "Non ischemic", "ischemic"], "class", ("ischemic", "non-ischemic")),
    ],
)
def test_the_kind_and_order_come_from_the_cells(read, cells, kind, classes):
    sheet = read("finding", cells)
    assert (sheet.labels[0].kind, sheet.labels[0].classes, sheet.problems) == (kind, classes, [])
    assert None not in values(sheet)


def test_numbers_as_people_type_them_and_no_guess_at_the_rest(read):
    good = {"55%": 55, "55,5": 55.5, "60 ": 60, "41 %": 41, "35": 35, "62": 62, "48": 48, "20": 20, "57": 57}
    bad = ["50-55", "<20", "normal", "55ish", "0,55", "999"]
    sheet = read("LVEF (%)", [*good, *bad, "n/a"], flag="lvef")
    assert values(sheet) == [*good.values(), *[None] * 7]
    assert [problem.rows for problem in sheet.problems] == [[row] for row in range(11, 17)]
    assert sheet.read_as == {"patient": "patient", "LVEF (%)": "lvef"}


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        (["1,234", "12.5"], [1234, 12.5]),
        (["1,234", "12,5"], [1.234, 12.5]),
        (["1.234", "12,5", "2.345,5"], [1234, 12.5, 2345.5]),
        (["1,234", "12"], [None, 12]),
        (["1.234", "12"], [1.234, 12]),
        (["\u221218.5", "-20", "1 200", "1e999"], [-18.5, -20, 1200, None]),
        (["4.1 m/s", "3.2m/s", "410 cm/s", "2"], [4.1, 3.2, None, 2]),
    ],
)
def test_the_column_settles_marks_and_units(cells, expected):
    assert list(map(read_numbers(dict.fromkeys(cells, 1))[0].get, cells)) == expected


@given(
    st.lists(st.integers(-90_000, 90_000).filter(lambda n: abs(n) > 100 and n % 100), min_size=1), st.sampled_from(".,")
)
def test_numbers_survive_either_decimal_mark(hundredths, mark):
    cells = {f"{n / 100:.2f}".replace(".", mark): n / 100 for n in hundredths}
    assert read_numbers(dict.fromkeys(cells, 1)) == (cells, {})


@given(st.text("abc", max_size=4), st.text("abc", max_size=4))
def test_one_slip_is_one_edit(typed, meant):
    cuts = [(meant[:n], meant[n:]) for n in range(len(meant) + 1)]
    edits = {a + new + b[drop:] for a, b in cuts for new in ("", *"abc") for drop in (0, 1)}
    edits |= {a + b[1::-1] + b[2:] for a, b in cuts}
    assert one_slip(typed, meant) == (typed in edits - {meant})


def test_a_view_column_holds_any_views_but_no_slips(read):
    views = {"4CH": "A4C", "apical long axis": "A3C", "a5c": "A5C", "SUBCOSTAL": "Subcostal", "RV inflow": "RVIT"}
    views |= {"RV focused": "RV focused", "rv-focused": "RV focused", "PSAX AV": "PSAX", "PSAX-MV": "PSAX-MV"}
    slips = ["PLAXX", "A4X", "4AC", "subcostl", "A4C?", "PLAX/PSAX", "2021-03-04"]
    sheet = read("view", [*views, *slips], flag=False)
    assert values(sheet) == [*views.values(), *[None] * len(slips)]
    assert sheet.labels[0].classes[5:] == ("A3C", "A5C", "PSAX-MV", "RV focused", "RVIT", "Subcostal")
    assert len(sheet.problems) == len(slips)
    assert "'PLAXX' looks like a slip for PLAX" in sheet.problems[0].message


def test_a_slip_in_a_labs_own_class_is_reported_and_spoils_no_order(read):
    sheet = read("mr", ["mild", "moderate", "severe"] * 4 + ["moderat", "sevree", "mild?"])
    assert sheet.labels[0].describe() == "an ordered class of each study: mild < moderate < severe"
    assert [problem.rows for problem in sheet.problems] == [[14], [15], [16]]
    assert values(read("regurgitation", ["0", "1", "2", "1-2"])) == ["0", "1", "2", None]


@pytest.mark.parametrize(
    ("header", "cells", "message"),
    [
        *((header, ["a", "b"], "never stored") for header in ("Patient name", "DOB", "Comments", "Sonographer")),
        *((header, ["1", "2"], "never stored") for header in ("MRN", "accession", "Study date", "ReportID")),
        ("seen", ["2021-03-04", "5 May 2020", "2021-03-04"], "dates"),
        ("seen", ["44259", "44300"], "dates"),
        ("code", ["4711081", "4711082"], "ids"),
        ("code", ["AB00123", "AB00124"] * 9, "ids"),
        ("who", ["Jane Doe", "Bo Li", "Ann B. Poe", "Cy Roe"], "names"),
        ("who", ["Doe, Jane", "Roe^Richard"] * 9, "names"),
        ("who", [f"{first} {last}" for first in ("Ann", "Bo", "Cy") for last in ("Doe", "Li", "Poe")], "names"),
        ("seen", ["The valve is thick and opens poorly, as before"], "free text"),
        *((header, ["a", "b"], "column of that name") for header in ("status", "Reason", "height", "p_x")),
        ("ef", ["", ""], "no value"),
        ("bnp", ["250", "1,180"], "1,180 may have a decimal mark"),
        ("bnp", ["250", "1.180"], "1.180 may have a decimal mark"),
    ],
)
def test_what_is_no_label_is_refused_without_showing_a_cell(read, header, cells, message):
    with pytest.raises(InputError, match=message) as error:
        read(header, cells)
    assert "Doe" not in str(error.value)


def test_a_name_is_safe_and_found_by_its_header(read):
    label = read("=E/e' ratio: <b>", ["a", "b"]).labels[0]
    assert re.fullmatch(r"\w+", label.name)
    assert find_label([DIAGNOSIS, label], "=E/e' ratio: <b>") == label
    with pytest.raises(InputError, match=r"no column 'qualty' to learn\. Did you mean quality"):
        read("quality", ["a", "b"], flag="qualty")


@pytest.mark.parametrize(
    ("header", "label"),
    [
        *((h, "diagnosis") for h in ("Severity", "Severity (0-3)", "Diagnosis (AS)", "AS grade", "Grade (AS)")),
        *((h, "diagnosis") for h in ("Severity (aortic stenosis)", "Diagnosis (none/mild/severe)", "Diagnosis*")),
        *((h, "grade") for h in ("Grade", "Grade (0-3)", "Grade (PFO)", "PFO level (o indicates No PFO)")),
        *((h, None) for h in ("Severity (mitral regurgitation)", "Grade (diastolic dysfunction)", "Severity [MR]")),
        *((h, None) for h in ("Diagnosis (amyloid)", "Severity (aortic regurgitation)", "Severity (AS or MR)")),
        *((h, None) for h in ("Severity (MS)", "Severity (previous echo)")),
    ],
)
def test_a_header_must_mean_the_label(read, header, label):
    sheet = read(header, ["mild", "severe"], flag=False)
    assert ([it.name for it in sheet.labels], sheet.unread) == (([label], []) if label else ([], [header]))
    assert bool(sheet.problems) == (not label)


@pytest.mark.parametrize(
    ("header", "cells", "title"),
    [
        ("Diagnosis", ["normal", "amyloid", "HCM", "normal"], []),
        ("Severity", ["mild", "trace", "trace", "severe", "mild"], []),
        ("Grade", ["1", "2", "3", "4", "4"], []),
        ("Severity", ["mild", "severe"], [["Mitral regurgitation audit"]]),
    ],
)
def test_a_bare_header_is_not_ours_where_the_sheet_says_otherwise(read, header, cells, title):
    sheet = read(header, cells, flag=False, title=title)
    assert (sheet.labels, sheet.unread, sheet.rows.columns) == ([], [header], ["row", "patient"])


def test_a_column_that_the_user_names_is_the_labs_own(read):
    assert values(read("Severity", ["mild", "severe"])) == ["mild", "severe"]
    assert read("Diagnosis", ["normal", "amyloid"]).labels == [
        Label(name="diagnosis", level="study", classes=("amyloid", "normal"))
    ]
    assert values(read("diagnosis", ["mild", "severe"])) == ["early", "significant"]
    assert read("Grade (diastolic)", ["1", "2"], flag="grade").labels[0].name == "Grade_diastolic"


def test_a_spec_sets_what_the_cells_cannot_tell(read):
    spec = """
    mr:
      column: Severity (MR)
      level: patient
      order: [no, some, much]
      spellings: {no: [off, 0], much: lots}
      super_classes: {any: [some, much]}
    """
    sheet = read("Severity (MR)", ["OFF", "0.0", "lots", "Any", "other"], flag=False, spec=spec)
    assert values(sheet) == ["no", "no", "much", "any", None]
    assert sheet.labels[0].describe() == "an ordered class of each patient: no < some < much"
    assert sheet.labels[0].members("any") == ("some", "much")
    assert not sheet.new_labels
    assert values(read("score", ["1", "2"], spec="score: {kind: number}")) == [1.0, 2.0]
    assert values(read("x", ["Unknown", "n/a", "a"], spec="x: {classes: [a, unknown]}")) == ["unknown", None, "a"]
    own_views = "view: {classes: [PLAXX, apical], spellings: {apical: [A4C, A2C]}}"
    assert values(read("view", ["plaxx", "A4C", "PSAX"], spec=own_views)) == ["PLAXX", "apical", None]
    assert values(read("diagnosis", ["sclerosis", "mild"], spec="diagnosis: {spellings: {none: sclerosis}}")) == [
        "none",
        "early",
    ]


@pytest.mark.parametrize(
    ("spec", "message"),
    [
        ("x: [a", "not valid YAML"),
        ("- x", "each label's name and then its settings"),
        ("x: {knid: class}", "no setting 'knid'. Did you mean kind"),
        ("x: {level: visit}", "level is 'visit'.*'file', 'study' or 'patient'"),
        ("x: {order: a}", "a list, such as"),
        ("x: {kind: number, order: [a, b]}", "a number has no classes"),
        ("x: {classes: [a, A]}", "named twice"),
        ("x: {classes: [a, b], spellings: {c: d}}", "'c' is not one of its classes"),
        ("x: {spellings: {a: c, b: c}}", "would mean both a and b"),
        ("x: {kind: ordered}", "order of its classes is not obvious"),
        ("x: {kind: number}", "no value that can be read"),
        ("y: {kind: class}", "no column 'y'"),
    ],
)
def test_a_wrong_spec_says_what_is_wrong(read, spec, message):
    with pytest.raises(InputError, match=message):
        read("x", ["a", "b"], spec=spec)


def test_a_later_sheet_needs_no_flag_and_redefines_nothing(read):
    known = [
        read("ef", ["55", "60", "35"]).labels[0],
        read("Severity (MR)", ["none", "mild", "severe"]).labels[0],
        read("cause", ["amyloid", "HCM"]).labels[0],
    ]
    later = read("EF (%)", ["1", "2", "low"], flag=False, known=known)
    assert (later.labels, values(later), later.new_labels) == ([known[0]], [1, 2, None], [])
    later = read("severity (mr)", ["Moderate", "SEVERE", "functional"], flag=False, known=known)
    assert later.labels[0].classes == ("none", "mild", "Moderate", "severe")
    assert values(later) == ["Moderate", "severe", None]
    later = read("cause", ["Fabry", "amyloyd", "hcm"], flag=False, known=known)
    assert (later.labels[0].classes, values(later)) == (("amyloid", "HCM", "Fabry"), ["Fabry", None, "HCM"])
    assert not read("Severity (TR)", ["mild"], flag=False, known=known).labels
    with pytest.raises(InputError, match="another finding than the dataset's diagnosis"):
        read("diagnosis", ["normal", "amyloid"], known=[DIAGNOSIS])
    with pytest.raises(InputError, match="ef is a number"):
        read("ef", ["a", "b"], spec="ef: {classes: [a, b]}", known=known)
