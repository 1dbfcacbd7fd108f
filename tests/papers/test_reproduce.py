import pytest

import cineloop
from cineloop.analysis.intervals import Estimate
from cineloop.dataset.reader import Dataset
from cineloop.errors import InputError
from cineloop.papers import echocp, tmed2
from cineloop.papers.experiment import Cell, Results, work_in_words
from cineloop.tasks.selection import Selection
from tests.builders import build_dataset, write_sheet, write_source


@pytest.fixture(scope="module")
def phantom(tmp_path_factory):
    folder = tmp_path_factory.mktemp("tmed2")
    cineloop.phantom(folder / "source", layout="tmed2", patients=20)
    return Dataset.open(cineloop.ingest(folder / "source", folder / "dataset").dataset)


def exactly(value):
    return Estimate(value, value, value)


@pytest.mark.slow
def test_the_full_plan_is_the_papers(phantom):
    cells = [cell for cell in tmed2.plan(phantom, None, quick=False, gpu=True) if cell.column == "paper"]
    assert [cell.networks["diagnosis"].gamma for cell in cells] == [3, 1, 1] * 3
    assert work_in_words(cells) == f"27 network(s) to train: {27 * 53_250:,} steps, on {9 * 53_250 * 510:,} images"


def test_tmed2s_table_3_counts_each_set(tmp_path):
    rows = write_source(tmp_path / "source", 5, ("PLAX", "A4C"), unlabelled=2, diagnoses=("none",))
    for index, row in enumerate(rows[:10]):
        row["split"] = ("train", "train", "val", "test", "train")[index // 2]
    del rows[0]["view"], rows[8]["diagnosis"], rows[9]["diagnosis"]
    write_sheet(tmp_path / "source" / "labels.csv", rows)
    dataset = Dataset.open(cineloop.ingest(tmp_path / "source", tmp_path / "dataset").dataset)
    (table,) = tmed2.describe_data(Selection(dataset)).tables
    assert [row[2] for row in table.rows] == ["2 / 3 / 1", "1 / 2 / 0", "1 / 2 / 0", "1 / 2 / 0", "2 / 0 / 4"]
    assert "5 patients have a label" in table.note


def test_tmed2s_tables_put_each_figure_in_its_column():
    scores = {"paper": (0.6, 0.7, 0.8), "default": (0.9, 0.9, 0.9)}
    finished = [
        (
            Cell(column, Selection(None, f"DEV479-fold{fold}"), {}),
            Results(metrics={"stenosis/fixmatch/thresholds": exactly(value)}),
        )
        for column, values in scores.items()
        for fold, value in enumerate(values)
    ]
    means, first_fold = tmed2.describe(finished).tables
    assert (479, "FixMatch view model, thresholds", "0.708", "0.700 ± 0.100", "0.900 ± 0.000") in means.rows
    assert ("FixMatch view model, thresholds", "0.730", exactly(0.6), exactly(0.9)) in first_fold.rows


def test_echocps_tables_put_each_figure_in_its_column():
    confusions = {maneuver: [[1, 0, 0, 0, 0]] * 4 for maneuver in ("rest", "valsalva")}
    finished = [
        (Cell(column, None, {}), Results(metrics={"grade_precision/3/valsalva": exactly(value)}, confusions=confusions))
        for column, value in {"default": 0.9, "paper": 0.5}.items()
    ]
    described = echocp.describe(finished)
    assert ("Grade 3 precision", "0.88", exactly(0.5), exactly(0.9)) in described.tables[1].rows
    assert len(described.figures) == 4


@pytest.mark.slow
def test_tmed2_goes_on_where_it_stopped_and_scores_outside_data(tmp_path, monkeypatch):
    monkeypatch.setitem(tmed2.QUICK_SETTINGS, "steps", 4)
    data = build_dataset(tmp_path, 20, ("PLAX", "A4C"), diagnoses=("none", "significant")).location
    outside = build_dataset(tmp_path / "outside", 5, ("A4C",), seed=1).location
    with pytest.raises(InputError, match="no outside test"):
        cineloop.reproduce("tmed2", data=data, quick=True, outside=data)
    carry_out, begun = tmed2.carry_out, []

    def interrupted_once(cell, *others):
        begun.append(cell.column)
        if len(begun) == 2:
            raise KeyboardInterrupt
        return carry_out(cell, *others)

    monkeypatch.setattr(tmed2, "carry_out", interrupted_once)
    with pytest.raises(KeyboardInterrupt, match="unfinished"):
        cineloop.reproduce("tmed2", data=data, quick=True, outside=outside)
    done = cineloop.reproduce("tmed2", data=data, quick=True, outside=outside)
    assert begun == ["default", "paper", "paper"]
    assert {"outside/fixmatch", *(f"stenosis/{name}" for name in tmed2.STRATEGIES)} <= set(done.results["paper-479-0"])
    assert not done.comparable
    page = done.report.read_text(encoding="utf-8")
    for part in ("not the TMED-2 release, so our columns cannot be compared", "(Table 3)", "D.1)", "E.1): our default"):
        assert part in page


@pytest.mark.slow
def test_echocp_finishes_on_the_phantom(tmp_path, monkeypatch):
    monkeypatch.setitem(echocp.QUICK_SETTINGS, "steps", 4)
    cineloop.phantom(tmp_path / "source", layout="echocp", patients=3)
    data = cineloop.ingest(tmp_path / "source", tmp_path / "dataset").dataset
    done = cineloop.reproduce("echocp", data=data, quick=True)
    assert all({"dice", "grade_accuracy"} <= set(metrics) for metrics in done.results.values())
    page = done.report.read_text(encoding="utf-8")
    for part in ("This data is synthetic", "(Table 2)", "(Figure 1)", "(Figure 4): our default", "Labelled grade"):
        assert part in page
