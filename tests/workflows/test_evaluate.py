"""Tables of results, from models whose answers are planted."""

import numpy as np
import openpyxl
import polars as pl
import pytest
import torch

import cineloop
from cineloop.errors import InputError
from cineloop.labels import Label
from cineloop.tasks.answers import evaluate_answers
from cineloop.tasks.chambers.model import ChambersModel
from cineloop.tasks.model import Origin, Seen, short_hashes
from cineloop.tasks.outputs import answers_csv
from cineloop.tasks.outside import Outside
from cineloop.tasks.scorecard import Scorecard
from tests.builders import write_picture, write_sheet, write_source
from tests.untrained import untrained

pytestmark = pytest.mark.usefixtures("module_home")  # which has the ledger

SITES = "=HYPERLINK(1)", "<b>Hôpital"


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("résultats")


@pytest.fixture(scope="module")
def data(folder, module_home):
    """Twelve patients, each with an A2C, and the first four with an A4C. Every mask has an LA and no LV."""
    rows = write_source(folder / "source", 12, masks=True)
    for place, row in enumerate(rows):
        row |= {"site": SITES[place >= 8], "split": "test", "view": "A4C" if place < 8 and place % 2 else "A2C"}
        write_picture(folder / "source" / row["mask"], np.pad(np.full((12, 12), 2, np.uint8), 50))
    write_sheet(folder / "source/labels.csv", rows)
    return cineloop.ingest(folder / "source", folder / "data", keep_columns=["site"], mask_classes=["LV", "LA"]).dataset


def always(view, folder, **attributes):
    model = untrained(views=("A2C", "A4C"))
    with torch.no_grad():
        model.network.head.weight.zero_()
        model.network.head.bias.copy_(torch.eye(2)[model.classes.index(view)])
    vars(model).update(attributes)
    model.save(folder)
    return str(folder)


@pytest.fixture(scope="module")
def models(folder):
    drawn = Origin(recipe="fixmatch", settings={"labeled_studies": 5}, synthetic=True)
    return always("A2C", folder / "first"), always("A4C", folder / "second", origin=drawn)


def test_models_stand_side_by_side_with_their_paired_difference(data, models):
    done = cineloop.evaluate(*models, data=data, by="site")
    first, second = done.models
    assert (done.metrics, first.difference) == (first.metrics, {})
    assert [each.metrics["accuracy"].value for each in done.models] == pytest.approx([20 / 24, 4 / 24])
    assert second.difference["accuracy"].value == pytest.approx(-16 / 24)
    assert first.class_patients == {"recall/A2C": 12, "recall/A4C": 4}
    assert [note.partition(" patients")[0] for note in done.notes] == [
        "The model has learnt nothing that these",
        "Fewer than 10",
        f"{models[1]}: The model's training data was synthetic: these figures say nothing about real",
    ]

    tables, numbers = openpyxl.load_workbook(done.table)
    rows = [row[:5] for row in tables.values]
    assert ("recall/A4C", "0.000 (0.000 to 0.602)", "1.000 (0.398 to 1.000)", "0.000", 4) in rows
    assert ("labeled studies", "not recorded", 5, None, None) in rows
    assert {cell.data_type for sheet in (tables, numbers) for row in sheet for cell in row} == {"s", "n"}
    plain = pl.DataFrame(list(numbers.values)[1:], next(numbers.values), orient="row", infer_schema_length=None)
    assert (
        plain.filter(pl.col("minus").is_null(), model=models[0], group=SITES[0], metric="accuracy")["value"].item()
        == 0.5
    )
    (difference,) = plain.filter(minus=models[0], metric="accuracy")["value", "low", "high"].rows()
    assert difference == pytest.approx(tuple(vars(second.difference["accuracy"]).values()))
    for shown in (done.summary(), done.report.read_text()):
        assert all(part in shown for part in (str(second.difference["accuracy"]), "Hôpital"))
    assert SITES[1] not in done.report.read_text()


def test_a_folder_gets_the_figures_for_print(data, models, tmp_path):
    done = cineloop.evaluate(models[0], data=data, out=tmp_path)
    assert {path.name for path in tmp_path.iterdir()} == {
        "report.html",
        "results.xlsx",
        "predictions.csv",
        "confusion_matrix.pdf",
        "roc.pdf",
        "calibration.pdf",
    }
    assert b"/Type3" not in (tmp_path / "confusion_matrix.pdf").read_bytes()
    assert f"fingerprint {cineloop.open_dataset(data).fingerprint[:12]}" in done.report.read_text()


def test_any_model_that_trained_on_these_patients_is_named(data, models, tmp_path):
    seen = Seen(short_hashes(cineloop.open_dataset(data).stills()["pixel_hash"][:1]))
    with pytest.raises(InputError, match="unfair was trained on 1 of the 12"):
        cineloop.evaluate(models[0], always("A2C", tmp_path / "unfair", seen=seen), data=data)


def test_what_cannot_be_scored_or_compared_is_refused(data, tmp_path):
    (ventricle := untrained("chambers")).save(tmp_path / "LV")
    ChambersModel(ventricle.spec.model_copy(update={"classes": ("LV", "LA")})).save(tmp_path / "both")
    with pytest.raises(InputError, match="do not compare"):
        cineloop.evaluate(tmp_path / "LV", tmp_path / "both", data=data)
    assert "for each file" in untrained().why_incomparable(untrained("stenosis"))
    with pytest.raises(InputError, match="nothing to score"):
        cineloop.evaluate(tmp_path / "LV", data=data)
    with pytest.raises(InputError, match="no split 'validation'"):
        cineloop.evaluate(tmp_path / "LV", data=data, split="validation")


def test_a_labs_own_label_is_no_built_in_model():
    model = untrained()
    model.spec = model.spec.model_copy(update={"label": Label(name="stenosis")})
    with pytest.raises(InputError, match="needs the built-in stenosis model"):
        cineloop.load_model(model, "stenosis")


def test_each_file_has_a_row_and_groups_differ(data, models):
    done = cineloop.evaluate(models[0], data=data, by="Site")
    rows = pl.read_csv(done.predictions)
    assert (len(rows), rows["view"].unique().item(), (rows["true_view"] == "A4C").sum()) == (24, "A2C", 4)
    assert set(rows["site"]) == {f"'{SITES[0]}", SITES[1]}
    largest, other = done.by["site"]
    assert (largest.difference, other.difference["accuracy"].value) == ({}, -0.5)


def test_seeds_of_one_recipe_are_summarised(data, tmp_path):
    runs = [("A2C", 0, 9), ("A4C", 1, 9), ("A2C", 2, 9), ("A4C", 3, 10)]
    origins = [Origin(recipe="supervised", settings={"seed": seed, "steps": steps}) for _, seed, steps in runs]
    models = [always(view, tmp_path / str(seed), origin=origins[seed]) for view, seed, _ in runs]
    (seeds,) = cineloop.evaluate(*models, data=data).seeds
    accuracies = np.array([20, 4, 20]) / 24
    assert seeds.models == models[:3]
    assert (seeds.mean["accuracy"], seeds.sd["accuracy"]) == pytest.approx((accuracies.mean(), accuracies.std(ddof=1)))


def test_another_tools_answers_are_paired_with_a_model(folder, data, models, tmp_path):
    truth = pl.read_csv(folder / "source/labels.csv")
    theirs = truth.select(Filename=pl.col("file").str.strip_prefix("images/"), View=pl.col("view").str.to_lowercase())
    theirs.with_columns(p_A4C=(truth["view"] == "A4C") * 0.5 + 0.2)[:-2].write_csv(sheet := tmp_path / "tool.csv")
    ours, tool = cineloop.evaluate(models[0], data=data, predictions=sheet).models
    assert (tool.model, tool.metrics["coverage"].value) == ("tool.csv", pytest.approx(22 / 24))
    assert tool.difference["accuracy"].value == pytest.approx(22 / 24 - ours.metrics["accuracy"].value)
    assert tool.metrics["auroc/A4C"].value == pytest.approx(18 / 20)

    again = cineloop.evaluate(data=data, predictions=cineloop.evaluate(models[0], data=data).predictions)
    assert again.metrics["accuracy"] == ours.metrics["accuracy"]


def test_a_row_goes_by_the_first_id_that_it_has(folder, data, tmp_path):
    truth, stored = pl.read_csv(folder / "source/labels.csv", infer_schema=False), cineloop.open_dataset(data).images
    rows = [{"file": str(folder / "source" / truth["file"][0])}, {"patient": truth["patient"][2]}]
    rows += [{"study": stored["study"][0]}, {"study": "another", "patient": truth["patient"][4]}]
    pl.DataFrame(rows).with_columns(view=pl.lit("A2C")).write_csv(sheet := tmp_path / "tool.csv")
    found = Outside.read(sheet, cineloop.open_dataset(data)).by_image
    assert sorted(found["row"]) == [2, 3, 3, 4, 4]


def test_a_label_named_model_keeps_its_column_and_its_small_numbers():
    rows = pl.DataFrame({"study": ["s"], "patient": ["p"], "model": [-4.5e-7]})
    evaluation = evaluate_answers(Label(name="model", kind="number"), rows, pl.DataFrame({"model": [0.5]}), "study")
    written = answers_csv(Scorecard(evaluation).table("ours")).decode().split()
    assert written == ["answered_by,study,patient,true_model,model", "ours,s,p,-4.5e-07,0.500000"]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("file,view\n0-0_0.png,PLAXX", "row 2: 'PLAXX' is no view"),
        ("file,p_A2C,p_A4C\n0-0_0.png,3.2,-1", "probabilities that sum to 1"),
        ("file,view,p_A2C,p_A4C\n0-0_0.png,A2C,1,0\n0-0_1.png,A2C,,", "row 3: the p_CLASS"),
        ("file,p_A2C,p_A4C\n0-0_0.png,0.5,", "row 2: the p_CLASS"),
        ("file,p_A2C\n0-0_0.png,inf", "row 2: 'inf' is not one number"),
        ("file,mask\n0-0_0.png,a.png\n0-0_0.png,b.png", "rows 2.*one file has several masks"),
        ("file,view\nnone.png,A2C", "No file in"),
        ("file,view\n0-0_0.png,A2C\n0-0_0.png,A4C", "rows 2.*one image has several answers"),
        ("file,view,mask\n0-0_0.png,A2C,a.png", "--label"),
    ],
)
def test_answers_that_cannot_be_read_are_refused(data, tmp_path, text, message):
    (tmp_path / "tool.csv").write_text(text)
    with pytest.raises(InputError, match=message):
        cineloop.evaluate(data=data, predictions=tmp_path / "tool.csv")


@pytest.mark.parametrize("with_source", [False, True])
def test_another_tools_masks_are_scored(folder, data, tmp_path, with_source):
    half = np.pad(np.full((12, 12), 2, np.uint8), 50)
    half[:56] = 0
    write_picture(tmp_path / "half.png", half)
    files = pl.read_csv(folder / "source/labels.csv")["file"]
    sheet = write_sheet(tmp_path / "tool.csv", [{"file": file, "mask": "half.png"} for file in files[:-6]])
    done = cineloop.evaluate(data=data, predictions=sheet, source=folder / "source" if with_source else None)
    assert done.metrics["dice/LA"].value == pytest.approx(2 / 3 * 18 / 24)
