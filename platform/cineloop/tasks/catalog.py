"""Every task and every recipe by name."""

from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING, Any

import yaml

from cineloop.errors import InputError, no_such
from cineloop.tasks.settings import Settings

if TYPE_CHECKING:
    from cineloop.tasks.model import Model
    from cineloop.tasks.task import Task


@cache
def tasks() -> "dict[str, Task[Any, Any]]":
    """Imported late, since a task may load another's model."""
    from cineloop.tasks.chambers.task import CHAMBERS
    from cineloop.tasks.image.task import IMAGE
    from cineloop.tasks.study.finding.task import FINDING
    from cineloop.tasks.study.task import STUDY

    every: list[Task[Any, Any]] = [IMAGE, STUDY, FINDING, CHAMBERS]
    return {task.model.task: task for task in every}


def task_of(subject: "Settings | Model") -> "Task[Settings, Model]":
    return tasks()[subject.task]


def recipes() -> dict[str, Settings]:
    return {name: settings for task in tasks().values() for name, settings in task.recipes.items()}


def settings_for(recipe: str, config: str | Path | None = None, changes: dict[str, Any] | None = None) -> Settings:
    """The recipe's settings, then those in the YAML file, then the flags."""
    if not (settings := recipes().get(recipe)):
        raise no_such("recipe", recipe, recipes())
    if config:
        settings = settings.changed(read_yaml(config), str(config))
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
