import json

import numpy as np
import pytest

from cineloop.errors import InputError
from cineloop.networks.shapes import SHAPES
from cineloop.tasks.image.model import ImageModel, ImageSpec
from cineloop.tasks.model import Origin, Seen, read_model

STILLS = np.random.default_rng(0).integers(0, 256, (3, 112, 112), dtype=np.uint8)


@pytest.fixture
def model(tmp_path):
    model = ImageModel(ImageSpec(classes=("A2C", "A4C"), network=SHAPES["tiny"])).ready()
    model.origin, model.seen = Origin(recipe="fixmatch"), Seen(np.array([2**64 - 1], np.uint64))
    model.save(tmp_path)
    return model


def test_a_saved_model_comes_back_whole(model, tmp_path):
    loaded = read_model(tmp_path)
    assert loaded.predict(STILLS) == model.predict(STILLS)
    assert (loaded.origin, loaded.seen.trained.tolist()) == (model.origin, [2**64 - 1])
    assert {path.suffix for path in tmp_path.iterdir()} == {".json", ".safetensors"}


@pytest.mark.parametrize("name", ["model.json", "weights.safetensors", "seen.safetensors"])
def test_a_cut_off_file_is_a_clear_error(model, tmp_path, name):
    (tmp_path / name).write_bytes((tmp_path / name).read_bytes()[:-9])
    with pytest.raises(InputError, match="damaged"):
        read_model(tmp_path)


def test_a_later_format_is_refused(model, tmp_path):
    path = tmp_path / "model.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | {"format_version": 99}))
    with pytest.raises(InputError, match="Upgrade"):
        read_model(tmp_path)
