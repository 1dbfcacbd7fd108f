"""The words that an echo lab labels with."""

import re
import unicodedata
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
    closed: bool = False  # whether a sheet is kept from adding classes
    column: str | None = None  # the header that it was read from, where that is not its name

    def describe(self) -> str:
        if self.kind == "number":
            return f"a number of each {self.level}"
        if self.kind == "ordered":
            return f"an ordered class of each {self.level}: {' < '.join(self.classes)}"
        return f"a class of each {self.level}: {', '.join(self.classes)}"

    def members(self, value: str) -> tuple[str, ...]:
        """The classes that a value allows."""
        return self.super_classes.get(value, (value,))

    def in_order(self, values: Iterable[str]) -> tuple[str, ...]:
        """Each of these values once: classes first, then super-classes."""
        found = set(values)
        return tuple(value for value in (*self.classes, *self.super_classes) if value in found)

    def classes_of(self, values: Iterable[str]) -> tuple[str, ...]:
        return self.in_order(member for value in set(values) for member in self.members(value))


def _words(**spellings: str) -> dict[str, tuple[str, ...]]:
    return {name: tuple(words.split()) for name, words in spellings.items()}


def _apical(digit: int, word: str) -> str:
    forms = "a#c a#ch ap# ap#c ap#ch #c #ch #chamber @chamber apical# apical#c apical#ch apical#chamber apical@chamber"
    return forms.replace("#", str(digit)).replace("@", word)


# The views that only `spellings` names become classes in a dataset that has them.
VIEW = Label(
    name="view",
    classes=("PLAX", "PSAX", "A2C", "A4C", "Other"),
    spellings=_words(
        PLAX="pslax pslx parasternallong parasternallongaxis parasternallax",
        PSAX="pssax psaxav psaxaov parasternalshort parasternalshortaxis parasternalsax",
        A2C=_apical(2, "two"),
        A4C=_apical(4, "four"),
        Other="others",
        A3C=_apical(3, "three") + " alax aplax apicallax apicallong apicallongaxis",
        A5C=_apical(5, "five"),
        Subcostal="sc subx subxiphoid subxyphoid sc4c sc4ch s4c subcostal4c subcostal4ch subcostal4chamber "
        "subcostalfourchamber",
        IVC="scivc subcostalivc inferiorvenacava",
        Suprasternal="ssn suprasternalnotch",
        RVIT="rvinflow rvinflowtract rightventricularinflow plaxrvinflow",
        RVOT="rvoutflow rvoutflowtract rightventricularoutflow plaxrvoutflow",
        A4CorA2CorOther="a2cora4corother a4ca2cother a2ca4cother",
    ),
    super_classes={"A4CorA2CorOther": ("A2C", "A4C", "Other")},
)
DIAGNOSIS = Label(
    name="diagnosis",
    level="study",
    kind="ordered",
    classes=("none", "early", "significant"),
    spellings=_words(
        none="no normal absent",
        early="mild mildtomod mildtomoderate mildmod mildmoderate",
        significant="moderate mod severe moderatetosevere modtosevere moderatesevere modsevere verysevere critical",
    ),
    closed=True,
)
GRADE = Label(
    name="grade",
    kind="ordered",
    classes=("0", "1", "2", "3"),
    spellings=_words(
        **{
            "0": "o none no negative nopfo noshunt",
            "1": "i minor mild small",
            "2": "ii moderate medium",
            "3": "iii severe large",
        }
    ),
    closed=True,
)
MANEUVER = Label(
    name="maneuver", classes=("rest", "valsalva"), spellings=_words(rest="r resting atrest", valsalva="v"), closed=True
)
READY_MADE = (VIEW, DIAGNOSIS, GRADE, MANEUVER)


def letters(text: str) -> str:
    """What is compared of a label's name: its letters and digits, in lower case."""
    return re.sub(r"[\W_]", "", unicodedata.normalize("NFKC", text).casefold())


def find_label(labels: Iterable[Label], text: str) -> Label | None:
    """By its name, or else by the header that it was read from, in any case and spacing."""
    labels, wanted = list(labels), letters(text)
    by_name = (label for label in labels if letters(label.name) == wanted)
    by_header = (label for label in labels if label.column and letters(label.column) == wanted)
    return next(by_name, None) or next(by_header, None)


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
