"""TMED-2 has a split scheme for each of three sizes and three folds. Other code only passes a scheme's name on."""

import re
from collections.abc import Mapping
from typing import Self

from pydantic import BaseModel, Field, ValidationError

from cineloop.errors import InputError


class SchemeFlags(BaseModel, frozen=True, extra="forbid"):
    """How a user chooses a scheme, wherever a dataset is read."""

    dev_size: int = Field(479, description="Which of TMED-2's labelled sets: 56, 165 or 479.")
    fold: int = Field(0, description="Which of TMED-2's splits: 0, 1 or 2.")

    @classmethod
    def of(cls, scheme: str) -> Self:
        dev_size, fold = map(int, re.findall(r"-?\d+", scheme.replace("-fold", " ")))
        return cls(dev_size=dev_size, fold=fold)

    @property
    def scheme(self) -> str:
        return f"DEV{self.dev_size}-fold{self.fold}"


DEFAULT_SCHEME = SchemeFlags().scheme  # and the only one of any other dataset


def chosen_scheme(flags: Mapping[str, object]) -> str:
    try:
        return SchemeFlags.model_validate(flags).scheme
    except ValidationError as error:
        problem = error.errors()[0]
        raise InputError(f"{problem['loc'][0]} is {problem['input']!r}. {problem['msg']}.") from None


def scheme_in(settings: Mapping[str, object]) -> str:
    """Among a run's other settings."""
    return chosen_scheme({name: settings[name] for name in SchemeFlags.model_fields if name in settings})


def as_flags(scheme: str) -> str:
    """For a message."""
    return " with ".join(f"--{name.replace('_', '-')} {value}" for name, value in SchemeFlags.of(scheme))
