"""`--label-spec`: a YAML file that says what a sheet's cells cannot."""

import reprlib
from pathlib import Path
from typing import Annotated, Literal, Self

import yaml
from pydantic import AliasChoices, BaseModel, BeforeValidator, Field, ValidationError, model_validator

from cineloop.errors import InputError, likely_meant
from cineloop.sources.spelling import class_key

MAX_BYTES = 2**20
EXAMPLE = "such as\n  quality: {level: study, order: [poor, medium, good]}"

Words = Annotated[tuple[str, ...], BeforeValidator(lambda words: [words] if isinstance(words, str) else words)]


class Spec(BaseModel, frozen=True, extra="forbid"):
    """One label's entry. What it leaves out is read from the data."""

    column: str | None = None
    kind: Literal["class", "ordered", "number"] | None = None
    level: Literal["file", "study", "patient"] | None = None
    classes: tuple[str, ...] = ()
    order: tuple[str, ...] = ()  # `classes` and `kind: ordered` in one
    spellings: dict[str, Words] = {}
    super_classes: dict[str, Words] = Field({}, validation_alias=AliasChoices("super_classes", "super-classes"))

    @model_validator(mode="after")
    def _is_consistent(self) -> Self:
        classes = self.order or self.classes
        if self.order and self.classes:
            raise ValueError("give either order or classes")
        if self.kind == "number" and (classes or self.spellings or self.super_classes):
            raise ValueError("a number has no classes, order or spellings")
        if len(classes) == 1 or not all(map(str.strip, classes)):
            raise ValueError("name two classes or more, and no empty one")
        names = [*classes, *self.super_classes]
        if len(set(map(class_key, names))) < len(names):
            raise ValueError("a class is named twice")
        members = [member for members in self.super_classes.values() for member in members]
        if classes and (strays := [name for name in (*self.spellings, *members) if name not in names]):
            raise ValueError(f"{strays[0]!r} is not one of its classes, {', '.join(classes)}")
        meanings = {class_key(name): name for name in (*names, *self.spellings)}
        for name, word in ((name, word) for name, words in self.spellings.items() for word in words):
            if (other := meanings.setdefault(class_key(word), name)) != name:
                raise ValueError(f"{word!r} would mean both {other} and {name}")
        return self


def read_spec(path: Path) -> dict[str, Spec]:
    try:
        if path.stat().st_size > MAX_BYTES:
            raise InputError(f"{path} is over 1 MB, so it is no label spec. Give a YAML file, {EXAMPLE}")
        entries = yaml.load(path.read_bytes(), yaml.BaseLoader)  # all text: `no` and `010` are classes as written
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}.") from None
    except yaml.YAMLError as error:
        raise InputError(f"{path} is not valid YAML: {' '.join(str(error).split())}") from None
    if isinstance(entries, dict) and list(entries) == ["labels"]:
        entries = entries["labels"]
    if not isinstance(entries, dict) or not all(isinstance(entry or {}, dict) for entry in entries.values()):
        raise InputError(f"{path} must give each label's name and then its settings, {EXAMPLE}")
    return {name: _spec(path, name, entry or {}) for name, entry in entries.items()}


def _spec(path: Path, name: str, entry: dict[str, object]) -> Spec:
    try:
        return Spec.model_validate(entry)
    except ValidationError as error:
        fault = error.errors()[0]
        key, fields = ".".join(map(str, fault["loc"])), list(Spec.model_fields)
        if fault["type"] == "extra_forbidden":
            cause = f"there is no setting {key!r}. {likely_meant(key, fields)}Choose from {', '.join(fields)}"
        else:
            cause = fault["msg"].removeprefix("Value error, ").replace("a valid tuple", "a list, such as [a, b]")
            cause = f"{key} is {reprlib.repr(fault['input'])}. {cause}" if key else cause
        raise InputError(f"{path}, label {name!r}: {cause}.") from None
