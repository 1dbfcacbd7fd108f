"""The ways that people spell labels, ids and column names. What is not listed here is unknown, never guessed."""

import re
import unicodedata

from cineloop.labels import Grade, Maneuver, Severity, Split, View

EXCLUDE = "exclude"
BLANKS = frozenset({"", "na", "#na", "nan", "null", "?", "unknown", "notprovided", "missing"})
FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r")


def _spellings(table: dict[str | int, str]) -> dict[str, str | int]:
    return {word: label for label, words in table.items() for word in words.split()}


LABELS = {
    "view": _spellings(
        {
            View.PLAX.value: "plax pslax parasternallong parasternallongaxis",
            View.PSAX.value: "psax pssax psaxav psaxaov parasternalshort parasternalshortaxis",
            View.A2C.value: "a2c a2ch ap2 ap2c 2ch 2chamber twochamber apical2 apical2chamber apicaltwochamber",
            View.A4C.value: "a4c a4ch ap4 ap4c 4ch 4chamber fourchamber apical4 apical4chamber apicalfourchamber",
            View.OTHER.value: "other others",
            View.NOT_PARASTERNAL.value: "a4cora2corother a2cora4corother a4ca2cother a2ca4cother",
        }
    ),
    "diagnosis": _spellings(
        {
            Severity.NONE.value: "none no normal absent",
            Severity.EARLY.value: "early mild mildtomod mildtomoderate mildmod mildmoderate",
            Severity.SIGNIFICANT.value: "significant moderate mod severe moderatetosevere modtosevere moderatesevere "
            "modsevere verysevere critical",
        }
    ),
    "grade": _spellings(
        {
            Grade.NONE.value: "0 o none no negative nopfo noshunt",
            Grade.MINOR.value: "1 i minor mild small",
            Grade.MODERATE.value: "2 ii moderate medium",
            Grade.SEVERE.value: "3 iii severe large",
        }
    ),
    "maneuver": _spellings({Maneuver.REST.value: "r rest resting atrest", Maneuver.VALSALVA.value: "v valsalva"}),
    "split": _spellings(
        {
            Split.TRAIN.value: "train training unlabeled unlabelled",
            Split.VAL.value: "val valid validation",
            Split.TEST.value: "test testing",
            EXCLUDE: "exclude excluded notused",
        }
    ),
}
FILLERS = {
    "view": r"view$",
    "diagnosis": r"(as|aorticstenosis|stenosis)$",
    "grade": r"^(grade|level)",
    "maneuver": r"maneuver$|manoeuvre$",
    "split": r"set$",
}
# A column's own name comes first, and wins over the others.
COLUMNS = {
    "file": ("file", "filename", "filepath", "path", "imagefile", "videofile", "image", "video", "clip"),
    "patient": ("patient", "patientid", "patientno", "patientnumber", "subjectid", "subject", "mrn"),
    "study": ("study", "studyinstanceuid", "studyuid", "studyid"),
    "view": ("view", "viewlabel"),
    "diagnosis": ("diagnosis", "diagnosislabel", "asseverity", "aorticstenosis", "severity"),
    "grade": ("grade", "pfograde", "shuntgrade", "pfolevel"),
    "maneuver": ("maneuver", "manoeuvre", "maneuvre", "manoeuver"),
    "split": ("split",),
    "mask": ("mask", "maskfile", "maskpath"),
}
# `export` notes in this column which version it wrote, so that its blank cells cannot remove later labels.
EXPORTED_FROM = "exported_from"
IDENTIFYING = re.compile(
    r"^(patients?|subject|full|first|last|given|family|sur|fore)?name$|^dob$|birth(?!weight)|^accession"
)


def plain(text: str) -> str:
    """Lower case, with no spaces or joining marks."""
    return re.sub(r"[\s_/.\-–\u2014\u200b\ufeff]", "", unicodedata.normalize("NFKC", text).casefold())


def is_blank(text: str) -> bool:
    """An empty cell, a word for one, or a spreadsheet's error such as #REF!."""
    return plain(text) in BLANKS or bool(re.fullmatch(r"#[A-Z/0]+[!?]", text))


def is_no_id(text: str) -> bool:
    """What anonymisers and forms leave in place of an id. Files that share it are not one patient."""
    return is_blank(text) or plain(text) in ("anon", "anonymous", "anonymized", "anonymised", "none", "noid")


def plain_id(text: str) -> str:
    """One spelling for an id that a spreadsheet may have changed: 007, 7 and 7.0 are one, as are ab1 and AB1."""
    text = unicodedata.normalize("NFKC", text).strip().casefold()
    number = re.fullmatch(r"0*(\d+)(?:[.,]0{1,2})?", text)
    return number[1] if number else text


def label(column: str, text: str) -> str | int | None:
    """The label that `text` spells, or None if it is unknown."""
    if column == "grade" and re.search(r"[-–./]", text := plain_id(text)) and re.search(r"\d", text):
        return None  # -1 and 0.1 must not lose their marks
    return LABELS[column].get(re.sub(FILLERS[column], "", plain(text)))


def as_text(cell: str) -> str:
    """A cell that no spreadsheet runs as a formula."""
    return f"'{cell}" if cell.lstrip("'").startswith(FORMULA_STARTS) else cell


def from_text(cell: str) -> str:
    """Undoes `as_text`."""
    return cell.removeprefix("'") if cell.lstrip("'").startswith(FORMULA_STARTS) else cell
