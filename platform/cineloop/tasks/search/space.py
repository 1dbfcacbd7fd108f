"""The settings that a user asks a sweep to vary: `LOW:HIGH`, `LOW:HIGH:log` or `A,B,C`."""

from collections.abc import Mapping, Sequence
from itertools import product
from math import prod
from typing import Any

from cineloop.analysis.trials import Range, Space
from cineloop.errors import InputError
from cineloop.tasks.settings import Settings

HOW = "Write NAME=LOW:HIGH, NAME=LOW:HIGH:log or NAME=A,B,C."


def varied(in_yaml: Any, flags: Sequence[str]) -> dict[str, str]:
    """From the `vary` of a YAML file, where a list gives choices, and then from --vary."""
    if not isinstance(in_yaml, Mapping):
        raise InputError("`vary` in the YAML file must hold lines such as `learning_rate: 1e-4:1e-2:log`.")
    pairs = [(name, ",".join(map(str, text)) if isinstance(text, list) else text) for name, text in in_yaml.items()]
    if unquoted := [name for name, text in pairs if not isinstance(text, str)]:  # YAML reads 8:32 as 512
        raise InputError(f'`vary: {unquoted[0]}` in the YAML file must be a list, or a range in quotes such as "8:32".')
    pairs += [flag.partition("=")[::2] for flag in flags]
    return {str(name).replace("-", "_"): text for name, text in pairs}


def space_of(vary: Mapping[str, str], settings: Settings) -> Space:
    """Each value passes through the recipe, which gives it its type and refuses a bad one before anything trains."""
    return {name: _values(name, text, settings) for name, text in vary.items()}


def _values(name: str, text: str, settings: Settings) -> Range | list[Any]:
    def typed(word: str) -> Any:
        return getattr(settings.changed({name: word.strip()}, "--vary"), name)

    if not text:
        raise InputError(f"--vary {name} gives no values. {HOW}")
    if "," in text or ":" not in text.replace(":/", ""):  # models:/ is no range
        return list(dict.fromkeys(map(typed, text.split(","))))
    log = text.endswith(":log")
    ends = [typed(word) for word in text.removesuffix(":log").split(":")]
    if (
        len(ends) != 2
        or not all(type(end) in (int, float) for end in ends)
        or ends[0] >= ends[1]
        or (log and ends[0] <= 0)
    ):
        raise InputError(f"--vary {name}={text} needs two rising numbers, both above 0 for a log scale. {HOW}")
    return Range(ends[0], ends[1], log=log)


def grid_of(space: Space, most: int) -> list[dict[str, Any]]:
    """Every combination, if there are only choices and no more than `most` of those. Otherwise none."""
    choices = [values for values in space.values() if not isinstance(values, Range)]
    if len(choices) < len(space) or prod(map(len, choices)) > most:
        return []
    return [dict(zip(space, each, strict=True)) for each in product(*choices)]


def holds(values: Range | Sequence[Any], value: Any) -> bool:
    if isinstance(values, Range):
        return value is not None and values.low <= value <= values.high
    return value in values
