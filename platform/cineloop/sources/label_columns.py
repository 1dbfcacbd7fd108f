"""From a column of a sheet to a label: its name, its kind, and each cell's value."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

from cineloop.errors import InputError
from cineloop.labels import DIAGNOSIS, GRADE, MANEUVER, READY_MADE, VIEW, Label, find_label, letters
from cineloop.schemas import tables
from cineloop.sources.classes import MAX_CLASS_LENGTH, MAX_CLASSES, obvious_order, read_classes
from cineloop.sources.dates import readings
from cineloop.sources.headers import COLUMNS, meaning, never_a_label, words_of
from cineloop.sources.label_spec import Spec
from cineloop.sources.numbers import AMBIGUOUS, read_numbers
from cineloop.sources.spelling import EXPORTED_FROM, class_key, class_reader, is_blank

Counts = Mapping[str, int]

# A label is a column of the dataset's tables and of predictions.csv, beside these.
RESERVED = {
    *tables.Images.column_names(),
    *tables.Receipts.column_names(),
    *COLUMNS,
    *f"row status reason frame pixels scheme hidden opened excluded included has_row in_doubt is_stored "
    f"whole_patient {EXPORTED_FROM} exported files images images_used deciding_file "
    "earlier_patient earlier_study".split(),
} - {label.name for label in READY_MADE}
RESERVED_FORMS = r"(source|given|mask|p)_.*"
MAX_NAME_LENGTH = 64
RENAME = "Rename the column, or name the label in --label-spec:\n  another_name: {column: ITS HEADER}"
OF_A_PATIENT = r"\b(sex|gender|genotype|ethnicity|race)$"
LOOKS = {
    "ids": r"\D{0,8}\d{5,}[\w.-]*|[A-Za-z]{1,8}[-_ ]?0\d{2,}|0\d{3,}|\d+(\.\d+){3,}|\S+@\S+\.\w+|[0-9a-fA-F-]{16,}",
    "names": r"\w[\w' -]*\^[\w'^ -]+|[A-Z][\w'-]+, ?[A-Z][\w'. -]*|(Dr|Mr|Mrs|Ms|Prof)\.? [A-Z][a-z].*",
}


class Column(NamedTuple):
    label: Label
    values: Mapping[str, str | float]  # by the cell's text
    faults: Mapping[str, str]  # why each other text gives none
    is_new: bool = False  # so that its level is still open


@dataclass(frozen=True)
class Wanted:
    """A label to look for in a sheet: one that the user names, or that the dataset has."""

    name: str
    known: Label | None
    spec: Spec | None
    required: bool

    @property
    def headers(self) -> list[str]:
        if self.spec and self.spec.column:
            return [self.spec.column, self.name]
        return [self.name, *([self.known.column] if self.known and self.known.column else [])]


def wanted_labels(columns: Sequence[str], specs: Mapping[str, Spec], known: Sequence[Label]) -> list[Wanted]:
    """Each label once, whichever of the three name it and however they spell it."""
    named = {letters(spec.column or name): name for name, spec in specs.items()} | {letters(n): n for n in specs}
    flagged = {named.get(letters(column), column) for column in columns}
    wanted: dict[str, Wanted] = {}
    for text in (*specs, *(named.get(letters(column), column) for column in columns), *(it.name for it in known)):
        label = find_label(known, text)
        name = label.name if label else next((it.name for it in READY_MADE if it.name == letters(text)), text)
        is_usual = bool(label) or (name in COLUMNS and not (text in specs and specs[text].column))
        wanted.setdefault(letters(name), Wanted(name, label, specs.get(text), text in flagged or not is_usual))
    return list(wanted.values())


def read_column(wanted: Wanted, header: str, counts: Counts, sheet: str) -> Column:
    """`counts` has each cell's text and how often it occurs."""
    spec, label = wanted.spec or Spec(), wanted.known
    where = f"{sheet}, column {header!r}"
    counts = _filled(counts, spec, label)
    numbers, faults = read_numbers(counts)
    unsure = sorted(text for text, fault in faults.items() if fault == AMBIGUOUS)
    if (
        unsure
        and not (spec.classes or spec.order)
        and (label.kind == "number" if label else len(numbers) + len(unsure) > len(counts) / 2)
    ):
        # Left out, they would be just the large values.
        raise InputError(
            f"{where}: {unsure[0]} {AMBIGUOUS}. Write the numbers with no mark for thousands, and with a decimal point."
        )
    if ready := _ready_made(wanted, header, counts):
        is_doubtful = label and label.classes == ready.classes and wanted.required and ready in (DIAGNOSIS, GRADE)
        if is_doubtful and not _ready_made(replace(wanted, known=None), header, counts):
            raise InputError(f"{where} is another finding than the dataset's {ready.name}. {RENAME}")
        # Today's spellings, under any that the dataset was given.
        label = label or ready
        spellings = ready.spellings if label.classes == ready.classes or (ready is VIEW and not label.closed) else {}
        spellings = {name: words for name, words in spellings.items() if name in label.classes or not label.closed}
        label = label.model_copy(update={"spellings": _joined(spellings, label.spellings)})
    if label:
        column = _read(_with_spec(label, spec, where), counts)
        if not ready and not label.closed and label.kind != "number":
            known = class_reader(label)
            _refuse_private(where, {text: n for text, n in counts.items() if not known(text)}, spec, 5)
        return column

    if what := never_a_label(header):
        raise InputError(f"{where} holds {what}, which is never stored as a label. Leave it out of the labels.")
    _refuse_private(where, counts, spec)
    name = _name(wanted.name if wanted.name not in COLUMNS or spec.column else _name_in(header), where)
    label = Label(
        name=name,
        kind="number" if not (spec.classes or spec.order or spec.spellings) and _are_numbers(counts) else "class",
        level="patient" if re.search(OF_A_PATIENT, words_of(name)) else "study",
        column=header if letters(header) != letters(name) else None,
    )
    label = label.model_copy(update={"kind": spec.kind or label.kind})
    column = _read(_with_spec(label, spec, where), counts)
    if label.kind != "number" and not column.label.closed:
        column = _with_obvious_order(column, spec, where)
    if not column.values:
        example = "".join(f": {text!r} {fault}" for text, fault in list(column.faults.items())[:1])
        raise InputError(f"{where} has no value that can be read{example}. Fill it in, or leave it out of the labels.")
    return column._replace(is_new=not spec.level and label.level != "patient")


def is_another_finding(label: Label, counts: Counts) -> bool:
    """Whether the cells under a bare `Diagnosis`, `Severity` or `Grade` are on another scale than the label's.

    Among "normal", "amyloid" and "HCM", "normal" does not mean that there is no aortic stenosis.
    """
    _, values, _ = read_classes(label.model_copy(update={"closed": False, "kind": "class"}), counts)
    known = class_reader(label)
    foreign = {text: counts[text] for text in values if not known(text)}
    findings = sum(counts[text] for text in counts if known(text) not in (None, label.classes[0]))
    telling = sum(n for text, n in foreign.items() if re.search(r"^(grade)?(4|iv)|trace|trivial", class_key(text)))
    return sum(foreign.values()) > findings or telling >= max(2, 0.03 * sum(counts.values()))


def is_full_name(text: str) -> bool:
    return bool(re.fullmatch(r"\D{2,} \D{2,}", text)) and len(text.split()) < 4 and (text.istitle() or text.isupper())


def _filled(counts: Counts, spec: Spec, known: Label | None) -> Counts:
    """Without the words for an empty cell, unless the lab has such a class, or a minus stands beside a plus."""
    said = [*spec.order, *spec.classes, *(word for name, words in spec.spellings.items() for word in (name, *words))]
    classes = {*map(class_key, (*said, *(known.classes if known else ()))), *["-"] * ("+" in counts)}
    return {text: n for text, n in counts.items() if not is_blank(text) or class_key(text) in classes}


def _ready_made(wanted: Wanted, header: str, counts: Counts) -> Label | None:
    """A lab may name a `diagnosis` of its own, and that is not aortic stenosis."""
    ready = next((label for label in READY_MADE if label.name == wanted.name), None)
    if not ready or wanted.known or not (wanted.required or wanted.spec):
        return ready
    spec = wanted.spec or Spec()
    if not spec.column and (meaning(header) or ("",))[0] != ready.name:
        return None
    if ready is DIAGNOSIS and (spec.kind == "number" or (spec.order or spec.classes or ready.classes) != ready.classes):
        return None
    spelled = ready.model_copy(update={"spellings": _joined(ready.spellings, spec.spellings)})
    is_foreign = spec.spellings.keys() - set(ready.classes) or is_another_finding(spelled, counts)
    return None if ready in (DIAGNOSIS, GRADE) and is_foreign else ready


def _name_in(header: str) -> str:
    return letters(header) if letters(header) in COLUMNS else header


def _name(text: str, where: str) -> str:
    """Fit for a column, a metric and a registered model."""
    name = re.sub(r"[^\w-]+", "_", text).strip("_-")
    taken = {*RESERVED, GRADE.name, MANEUVER.name}
    if not name or len(name) > MAX_NAME_LENGTH or name.lower() in taken or re.fullmatch(RESERVED_FORMS, name):
        cause = (
            "cineloop has a column of that name" if 0 < len(name) <= MAX_NAME_LENGTH else "a name has 1 to 64 letters"
        )
        raise InputError(f"{where} cannot be the label {name!r}: {cause}. {RENAME}")
    return name


def _joined(first: Mapping[str, Sequence[str]], then: Mapping[str, Sequence[str]]) -> dict[str, tuple[str, ...]]:
    """A word in `then` loses the meaning that `first` gave it."""
    moved = {class_key(word): name for name, words in then.items() for word in (name, *words)}
    kept = {
        name: [word for word in words if moved.get(class_key(word), name) == name]
        for name, words in first.items()
        if moved.get(class_key(name), name) == name
    }
    return {name: tuple(dict.fromkeys((*kept.get(name, ()), *then.get(name, ())))) for name in {**kept, **then}}


def _with_spec(label: Label, spec: Spec, where: str) -> Label:
    classes = spec.order or spec.classes
    kind = spec.kind or ("ordered" if spec.order else label.kind)
    if (label.kind == "number") != (kind == "number" and not classes):
        raise InputError(f"{where}: {label.name} is {label.describe()}. To store another kind, give it another name.")
    if label.name in (GRADE.name, MANEUVER.name) and classes not in ((), label.classes):
        raise InputError(f"{where}: {label.name} is a bubble study's. To store other classes, give them another name.")
    if label.closed and not classes and (strays := spec.spellings.keys() - {*label.classes, *spec.super_classes}):
        raise InputError(f"{where}: --label-spec spells {min(strays)!r}, but {label.name} is {label.describe()}.")
    if kind == "ordered" != label.kind and label.classes and not classes:
        classes = obvious_order(label.classes) or _no_order(where)
    spellings, super_classes = label.spellings, label.super_classes
    if classes:
        super_classes = {name: members for name, members in super_classes.items() if set(members) <= set(classes)}
        own, usual = {class_key(name): name for name in classes}, class_reader(label)
        own = {usual(name) or name: name for name in classes if own.get(class_key(usual(name) or name), name) == name}
        own |= {name: name for name in super_classes}
        spellings = {own[name]: (name, *words) for name, words in spellings.items() if name in own}
    return label.model_copy(
        update={
            "kind": kind,
            "level": spec.level or label.level,
            "classes": classes or label.classes,
            "spellings": _joined(spellings, spec.spellings),
            "super_classes": super_classes | spec.super_classes,
            "closed": label.closed or bool(classes),
            "column": spec.column or label.column,
        }
    )


def _no_order(where: str) -> tuple[str, ...]:
    raise InputError(f"{where}: the order of its classes is not obvious. Give it in --label-spec, as order: [a, b, c].")


def _read(label: Label, counts: Counts) -> Column:
    return Column(label, *read_numbers(counts)) if label.kind == "number" else Column(*read_classes(label, counts))


def _are_numbers(counts: Counts) -> bool:
    """Many different numbers are a measurement. A few, each used again and again, are codes or grades."""
    numbers, _ = read_numbers(counts)
    cells, different = sum(counts[text] for text in numbers), set(numbers.values())
    if 2 * cells < sum(counts.values()) and len(different) <= 10:
        return False
    is_scale = all(number in range(11) for number in different)
    return len(different) > 10 or (not is_scale and len(different) > min(5, max(cells / 2, 1)))


def _with_obvious_order(column: Column, spec: Spec, where: str) -> Column:
    """Two classes stay plain ones, so that they are scored by sensitivity and specificity, with the finding last."""
    label, values, faults = column.label, {text: str(name) for text, name in column.values.items()}, column.faults
    whole = [name for name in label.classes if name.isdecimal()]
    strays = {
        text: "is not one grade" for text, name in values.items() if re.fullmatch(r"[<>≤≥~].*|\d+ ?[-–/] ?\d+", name)
    }
    if len(whole) > 1 and strays and not spec.kind:
        values = {text: name for text, name in values.items() if text not in strays}
        label, faults = label.model_copy(update={"classes": tuple(set(values.values()))}), {**faults, **strays}
    order = obvious_order(label.classes)
    if label.kind == "ordered" and not order:
        numbers, _ = read_numbers(dict.fromkeys(label.classes, 1))
        order = tuple(sorted(numbers, key=numbers.__getitem__)) if len(numbers) == len(label.classes) else None
        order = order or _no_order(where)
    kind = spec.kind or ("ordered" if order and len(order) > 2 else "class")
    classes = order or tuple(sorted(label.classes, key=class_key))
    return Column(label.model_copy(update={"kind": kind, "classes": classes}), values, faults)


def _refuse_private(where: str, counts: Counts, spec: Spec, at_least: int = 1) -> None:
    """The message shows no cell. Classes that a spec lists are all that is stored, whatever the column holds."""
    if spec.order or spec.classes or len(counts) < at_least:
        return
    total, different = sum(counts.values()), len(set(map(class_key, counts)))
    numbers, _ = read_numbers(counts)
    is_number = 2 * sum(counts[text] for text in numbers) >= total
    if is_number and spec.kind == "number":
        return
    shares = {what: sum(n for text, n in counts.items() if re.fullmatch(looks, text)) for what, looks in LOOKS.items()}
    shares = {
        "dates": sum(n for text, n in counts.items() if any(readings(text))),
        **shares,
        "free text": sum(n for text, n in counts.items() if len(text) > MAX_CLASS_LENGTH or len(text.split()) > 6),
    }
    what = next((what for what, count in shares.items() if 2 * count > total), None)
    if is_number and different >= max(20, total) and sorted(numbers.values()) == list(range(1, different + 1)):
        what = "row numbers"
    if different > max(3, 0.7 * total) and all(map(is_full_name, counts)):
        what = what or "names"
    if not is_number and (different > MAX_CLASSES or different > max(7, 0.7 * total)):
        what = what or f"ids, names or free text ({different:,} different values in {total:,} cells)"
    if what:
        fix = "kind: number" if is_number else "its classes"
        raise InputError(
            f"{where} looks like {what}, and those are never stored as labels. Leave it out of the labels, or if it "
            f"is one, give {fix} in --label-spec."
        )
