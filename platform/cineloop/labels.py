"""The words that an echo lab labels with."""

from collections.abc import Iterable
from enum import IntEnum, StrEnum
from typing import Literal

from pydantic import BaseModel


class Label(BaseModel, frozen=True, extra="forbid"):
    """Something that a model can learn. A dataset's manifest holds its labels, and a model the one that it learnt."""

    name: str
    level: Literal["file", "study", "patient"] = "file"
    kind: Literal["class", "ordered", "number"] = "class"
    classes: tuple[str, ...] = ()  # from least to most, if they are ordered
    spellings: dict[str, tuple[str, ...]] = {}  # other ways to write a class
    super_classes: dict[str, tuple[str, ...]] = {}  # values that say only "one of these classes"

    def members(self, value: str) -> tuple[str, ...]:
        """The classes that a value allows."""
        return self.super_classes.get(value, (value,))

    def in_order(self, values: Iterable[str]) -> tuple[str, ...]:
        """Each of these values once: classes first, then super-classes."""
        found = set(values)
        return tuple(value for value in (*self.classes, *self.super_classes) if value in found)

    def classes_of(self, values: Iterable[str]) -> tuple[str, ...]:
        return self.in_order(member for value in set(values) for member in self.members(value))


VIEW = Label(
    name="view",
    classes=("PLAX", "PSAX", "A2C", "A4C", "Other"),
    super_classes={"A4CorA2CorOther": ("A2C", "A4C", "Other")},
)
DIAGNOSIS = Label(name="diagnosis", level="study", kind="ordered", classes=("none", "early", "significant"))
GRADE = Label(name="grade", kind="ordered", classes=("0", "1", "2", "3"))
MANEUVER = Label(name="maneuver", classes=("rest", "valsalva"))
READY_MADE = (VIEW, DIAGNOSIS, GRADE, MANEUVER)


class View(StrEnum):
    PLAX = "PLAX"
    PSAX = "PSAX"
    A2C = "A2C"
    A4C = "A4C"
    OTHER = "Other"
    NOT_PARASTERNAL = "A4CorA2CorOther"

    @property
    def members(self) -> tuple["View", ...]:
        """The views that this label allows: three for TMED-2's super-class, otherwise itself."""
        return (View.A2C, View.A4C, View.OTHER) if self is View.NOT_PARASTERNAL else (self,)


AORTIC_VALVE_VIEWS = (View.PLAX, View.PSAX)


class Severity(StrEnum):
    """Aortic stenosis, in TMED-2's three levels."""

    NONE = "none"
    EARLY = "early"
    SIGNIFICANT = "significant"


class Grade(IntEnum):
    """A right-to-left shunt, by the most bubbles seen in one frame of the left ventricle."""

    NONE = 0
    MINOR = 1
    MODERATE = 2
    SEVERE = 3


class Maneuver(StrEnum):
    REST = "rest"
    VALSALVA = "valsalva"


class Structure(StrEnum):
    LV = "LV"
    MYO = "MYO"
    LA = "LA"
    RA = "RA"
    RV = "RV"


class Split(StrEnum):
    TRAIN = "train"
    VAL = "val"
    TEST = "test"
