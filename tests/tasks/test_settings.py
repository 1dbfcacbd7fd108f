import pytest
import yaml

from cineloop.errors import InputError
from cineloop.tasks.catalog import recipes, settings_for


@pytest.mark.parametrize("recipe", recipes())
def test_a_logged_config_reads_back(recipe, tmp_path):
    changed = settings_for(recipe, changes={"seed": 3, "learning_rate": 1e-5})
    (tmp_path / "config.yaml").write_text(yaml.safe_dump(changed.model_dump(mode="json")))
    assert settings_for(recipe, tmp_path / "config.yaml") == changed


def test_flags_override_the_file_and_the_file_the_recipe(tmp_path):
    (tmp_path / "typed.yaml").write_text("\ufefflearning-rate: 1e-4\r\nseed: 4\r\n")
    settings = settings_for("fixmatch-paper", tmp_path / "typed.yaml", {"seed": 0})
    assert (settings.learning_rate, settings.seed, settings.steps) == (1e-4, 0, 53_250)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("stepz: 3", "stepz is not a setting.*Did you mean steps"),
        ("steps: 0", "steps is 0"),
        ("batch_size: 1000000", "batch_size is 1000000.*16384"),
        ("- 1", "must hold lines"),
        ("a: [", "YAML"),
    ],
)
def test_a_bad_file_is_named_with_its_fault(tmp_path, text, message):
    (tmp_path / "bad.yaml").write_text(text)
    with pytest.raises(InputError, match=f"bad.yaml.*{message}"):
        settings_for("fixmatch", tmp_path / "bad.yaml")
