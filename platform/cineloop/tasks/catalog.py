"""Every recipe by name, with a user's changes."""

from pathlib import Path
from typing import Any

import yaml

from cineloop.errors import InputError, no_such
from cineloop.tasks.chambers import settings as chambers
from cineloop.tasks.image import settings as view
from cineloop.tasks.settings import Settings
from cineloop.tasks.study import settings as stenosis

RECIPES: dict[str, Settings] = {**view.RECIPES, **stenosis.RECIPES, **chambers.RECIPES}


def settings_for(recipe: str, config: str | Path | None = None, changes: dict[str, Any] | None = None) -> Settings:
    """The recipe's settings, then those in the YAML file, then the flags."""
    if recipe not in RECIPES:
        raise no_such("recipe", recipe, RECIPES)
    settings = RECIPES[recipe].changed(read_yaml(config), str(config)) if config else RECIPES[recipe]
    return settings.changed(changes or {})


def read_yaml(path: str | Path) -> dict[str, Any]:
    """Its `name: value` pairs. A name may be written as its flag is, with hyphens."""
    try:
        with Path(path).expanduser().open("rb") as file:  # so that an error names it
            content = yaml.safe_load(file)
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}. Check the path.") from None
    except yaml.YAMLError as error:
        raise InputError(f"{path} is not valid YAML: {' '.join(str(error).split())}") from None
    if not isinstance(content, dict | None):
        raise InputError(f"{path} must hold lines such as `steps: 2000`.")
    return {str(name).replace("-", "_"): value for name, value in (content or {}).items()}
