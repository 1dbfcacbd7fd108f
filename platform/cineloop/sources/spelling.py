"""The ways that people spell labels, ids and column names. What is not listed here is unknown, never guessed."""

import re
import unicodedata
from collections.abc import Callable

from cineloop.labels import Label, Split

EXCLUDE, INCLUDE = "exclude", "include"
BLANKS = frozenset({"", "na", "#na", "nan", "null", "?", "unknown", "notprovided", "missing"})
FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r")
SPLIT = Label(
    name="split",
    classes=(*(split.value for split in Split), EXCLUDE, INCLUDE),
    spellings={
        "train": ("training", "unlabeled", "unlabelled"),
        "val": ("valid", "validation"),
        "test": ("testing",),
        EXCLUDE: ("excluded", "notused"),
        INCLUDE: ("included",),
    },
    closed=True,
)
FILLERS = {
    "view": r"view$",
    "diagnosis": r"(as|aorticstenosis|stenosis)$",
    "grade": r"^(grade|level)",
    "maneuver": r"maneuver$|manoeuvre$",
    "split": r"set$",
}
# `export` notes in this column which version it wrote, so that its blank cells cannot remove later labels.
EXPORTED_FROM = "exported_from"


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


def class_key(text: str) -> str:
    """What is compared of a class: not case, spacing or the marks that join words. -1, 1.5 and 1-2 keep theirs."""
    text = re.sub(r"[\u2010-\u2015\u2212]", "-", plain_id(text))
    text = re.sub(r"[\s_\u200b\ufeff]", "", text)
    text = re.sub(r"(?<=\d),(?=\d)", ".", text)
    return re.sub(r"(?<=[^\W\d])[-/.]+(?=\w)|(?<=\d)[-/.]+(?=[^\W\d])|\.$", "", text) or text


def class_reader(label: Label) -> Callable[[str], str | None]:
    """From a cell to the class or super-class that it spells, or to None if the label does not know it."""
    names = (*label.spellings, *label.super_classes, *label.classes)
    table = {class_key(word): name for name, words in label.spellings.items() for word in words}
    table |= {class_key(name): name for name in names}
    filler = FILLERS.get(label.name, "$^")
    return lambda text: table.get(key := class_key(text)) or table.get(re.sub(filler, "", key))


def one_slip(typed: str, meant: str) -> bool:
    """Whether one letter was added, dropped or changed, or two neighbours were exchanged."""
    start = next((n for n, letter in enumerate(typed) if letter != meant[n : n + 1]), len(typed))
    a, b = typed[start:], meant[start:]
    return a != b and (a[1:] in (b, b[1:]) or a == b[1:] or (a[:2] == b[1::-1] and a[2:] == b[2:]))


def as_text(cell: str) -> str:
    """A cell that no spreadsheet runs as a formula."""
    return f"'{cell}" if cell.lstrip("'").startswith(FORMULA_STARTS) else cell


def from_text(cell: str) -> str:
    """Undoes `as_text`."""
    return cell.removeprefix("'") if cell.lstrip("'").startswith(FORMULA_STARTS) else cell
