import polars as pl
import pytest

import cineloop
from cineloop import parallel
from cineloop.errors import InputError
from cineloop.tasks import prediction
from cineloop.tasks.image.model import ImageModel
from tests.builders import still, write_picture
from tests.commands import CHECKOUT
from tests.untrained import untrained


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    untrained().save(folder := tmp_path_factory.mktemp("model"))
    return folder


@pytest.fixture
def scans(tmp_path):
    for index in range(5):
        write_picture(tmp_path / "scans" / "study" / f"{index}.png", still(index) + 30 * index)
    return tmp_path / "scans"


def rows(done):
    return pl.read_csv(done.predictions)


@pytest.mark.parametrize("sheet", ["file,patient\n", "file,patient\nx.png,1", "mrn,view\n", "mrn,view\nX,A4C"])
def test_a_sheet_that_matches_nothing_stops_it_only_if_it_was_named(model, scans, tmp_path, sheet):
    (scans / "labels.csv").write_text(sheet)
    assert cineloop.predict(model, scans, out=tmp_path / "out").counts["ok"] == 5
    with pytest.raises(InputError, match=r"No row|no rows"):
        cineloop.predict(model, scans, out=tmp_path / "out", labels=scans / "labels.csv")


@pytest.mark.slow
def test_processes_and_chunks_change_nothing_and_a_bad_file_stops_nothing(model, scans, tmp_path, monkeypatch):
    (scans / "study/2.png").write_bytes((scans / "study/2.png").read_bytes()[:500])
    plain = rows(cineloop.predict(model, scans, out=tmp_path / "out"))
    monkeypatch.setattr(prediction, "FILES_A_CHUNK", 1)
    monkeypatch.setattr(prediction, "CHUNKS_A_PROCESS", 1)
    monkeypatch.setattr(parallel, "core_count", lambda: 2)
    monkeypatch.setattr(prediction.Predictor, "_infer", None)  # so only other processes can do the work
    shared = rows(cineloop.predict(model, scans, out=tmp_path / "out"))
    assert shared["status"].to_list() == ["ok", "ok", "skipped", "ok", "ok"]
    assert (shared["p_PLAX"] - plain["p_PLAX"]).abs().max() < 1e-5 < plain["p_PLAX"].std()


def test_a_scan_that_breaks_the_analysis_is_skipped_alone(model, scans, tmp_path, monkeypatch):
    def fragile(self, batch):
        if any(scan.first_frame.min() == 30 for scan in batch):
            raise IndexError
        return sound(self, batch)

    sound = ImageModel.predict_scans
    monkeypatch.setattr(ImageModel, "predict_scans", fragile)
    assert rows(cineloop.predict(model, scans, out=tmp_path / "out")).filter(status="skipped")["file"].item() == (
        "study/1.png"
    )


def test_large_files_make_small_chunks():
    sizes = [2**30, 1, 10 * 2**20, 10 * 2**20, *[1] * 100]
    table = pl.DataFrame({"file": list(map(str, range(len(sizes)))), "size": sizes})
    assert [len(chunk) for chunk in prediction.in_chunks(table)] == [1, 2, 64, 37]


@pytest.mark.parametrize("inside", [".", "study", "new"])
def test_it_may_write_among_its_input_again_and_again(model, scans, inside):
    before = {path: path.read_bytes() for path in scans.rglob("*.png")}
    for _ in range(2):
        assert cineloop.predict(model, scans, out=scans / inside).counts == {"ok": 5}
    assert {path: path.read_bytes() for path in before} == before


@pytest.mark.parametrize("name", ["predictions.csv", "report.html", "patients.csv", "studies/1.html"])
@pytest.mark.parametrize("earlier_run", [False, True])
def test_a_users_file_or_edit_is_never_overwritten(model, scans, tmp_path, name, earlier_run):
    if earlier_run:
        cineloop.predict(model, scans, out=tmp_path / "out")
    (tmp_path / "out" / "studies").mkdir(parents=True)
    (tmp_path / "out" / name).write_text("my notes")
    with pytest.raises(InputError, match=name):
        cineloop.predict(model, scans, out=tmp_path / "out")
    assert (tmp_path / "out" / name).read_text() == "my notes"


def test_no_stale_result_is_left_beside_a_new_one(model, scans, tmp_path):
    untrained("stenosis").save(tmp_path / "stenosis")
    (out := tmp_path / "out").mkdir()
    (out / "notes.txt").write_text("mine")
    cineloop.predict(tmp_path / "stenosis", scans, out=out)
    assert (out / "studies.csv").exists()
    with pytest.raises(InputError, match=r"Nothing in .* could be used\. notes.txt: not an image"):
        cineloop.predict(model, out / "notes.txt", out=out)
    assert sorted(path.name for path in out.glob("[a-z]*")) == ["notes.txt", "predictions.csv"]


def test_the_usual_mistakes_are_named_and_make_no_folder(model, scans, tmp_path):
    with pytest.raises(InputError, match="is a dataset"):
        cineloop.predict(model, CHECKOUT / "tests/stored/1/dataset", out=tmp_path / "out")
    with pytest.raises(InputError, match="is not a model"):
        cineloop.predict(scans, model, out=tmp_path / "out")
    with pytest.raises(InputError, match="is a file"):
        cineloop.predict(model, scans, out=scans / "study/0.png")
    assert not (tmp_path / "out").exists()
