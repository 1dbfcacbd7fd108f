import base64
import json

import numpy as np
import pandas as pd
import pytest
from mlflow.exceptions import MlflowException
from mlflow.models import Model as Description
from mlflow.pyfunc import PyFuncModel
from mlflow.pyfunc.scoring_server import invocations

from cineloop.tracking.served import ServedModel
from tests.builders import still, write_picture
from tests.untrained import untrained

STILLS = np.stack([still(0), still(1) * 2])


@pytest.fixture(scope="module")
def model():
    return untrained()


@pytest.fixture
def files(tmp_path):
    for index, pixels in enumerate(STILLS):
        write_picture(tmp_path / f"{index}.png", pixels)
    return [base64.b64encode((tmp_path / f"{index}.png").read_bytes()).decode() for index in range(2)]


def post(model, body):
    """Through MLflow's own parsing, as its server does."""
    served = PyFuncModel(Description(flavors={"python_function": {"loader_module": ""}}), ServedModel(model))
    answer = invocations(json.dumps(body), "application/json", served, None).response
    return json.loads(answer, parse_constant=pytest.fail)["predictions"]


def test_every_form_of_request_gives_the_models_own_answer(model, files):
    expected = [{"status": "ok", "reason": "", **row} for row in model.predict(STILLS)]
    assert expected[0] != expected[1]
    bodies = [
        {"inputs": STILLS.tolist()},
        {"instances": STILLS.tolist()},
        {"inputs": np.stack([STILLS] * 3, axis=-1).tolist()},
        {"inputs": np.stack([STILLS, STILLS], axis=1).tolist()},
        {"inputs": files},
        {"inputs": {"file": files}},
        {"inputs": [{"file": file} for file in files]},
        {"instances": [{"b64": file} for file in files]},
        {"dataframe_records": [{"file": file} for file in files]},
    ]
    assert [post(model, body) for body in bodies] == [expected] * len(bodies)
    for batch in (STILLS, list(STILLS), [base64.b64decode(file) for file in files], pd.DataFrame({"file": files})):
        assert ServedModel(model).predict(batch).to_dict("records") == expected


def test_mirror_exchanges_left_and_right(model):
    mirrored = ServedModel(model).predict(STILLS, {"mirror": True})
    assert mirrored.equals(ServedModel(model).predict(STILLS[..., ::-1]))
    assert not mirrored.equals(ServedModel(model).predict(STILLS))


def test_an_unusable_file_gets_a_row_and_does_not_stop_the_others(model, files):
    first, cut, last = post(model, {"inputs": [files[0], files[1][:400], files[1]]})
    assert [first, last] == post(model, {"inputs": files})
    assert (cut["status"], cut["reason"][:7], cut["p_PLAX"]) == ("skipped", "corrupt", None)


@pytest.mark.parametrize(
    ("inputs", "message"),
    [
        ([], "0 items"),
        (7, "not a batch"),
        (None, "not a batch"),
        (["AAAA"] * 1025, "1 to 1,024"),
        (STILLS[0].tolist(), r"Item 0 is int64 of shape \(112,\)"),
        ([[[1, None]]], "Item 0 is object"),
        ([[[0, 256]]], "0 to 255"),
        ([[[0.5, float("nan")]]], "0 to 255"),
        (np.zeros((1, 112, 112), int).tolist(), "all black"),
        (["no image"], "not base64"),
        (["AAAA" * 5000], "not an image"),
        ({"a": [1], "b": [2]}, "2 named inputs"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_request_is_a_400_that_says_why_and_does_not_quote_it(model, inputs, message):
    with pytest.raises(MlflowException, match=message) as refused:
        post(model, {"inputs": inputs})
    assert refused.value.get_http_status_code() == 400
    assert len(refused.value.serialize_as_json()) < 400


def test_a_path_is_never_opened(model, files, tmp_path):
    for inputs in ([str(tmp_path / "0.png")], str(tmp_path / "0.png")):
        with pytest.raises(MlflowException, match=r"not its path|not a batch"):
            post(model, {"inputs": inputs})
