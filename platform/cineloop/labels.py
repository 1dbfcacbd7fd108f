"""The words that an echo lab labels with."""

from enum import IntEnum, StrEnum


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
