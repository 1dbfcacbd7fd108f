"""A column of classes: which cells are one class, which are slips, and whether the classes have an order."""

import re
from collections import Counter
from collections.abc import Collection, Mapping

from cineloop.labels import VIEW, Label
from cineloop.sources.dates import readings
from cineloop.sources.spelling import class_key, class_reader, one_slip

MAX_CLASSES = 50
MAX_CLASS_LENGTH = 60
# From least to most. Words joined by | have one rank.
SCALES = (
    "none|no|absent|normal|nil trace|trivial|minimal mild mildtomoderate|mildmoderate|mildtomod|mildmod moderate|mod "
    "moderatetosevere|moderatesevere|modtosevere|modsevere severe verysevere|massive|critical torrential",
    "nondiagnostic|unusable verypoor poor|bad fair|medium|moderate|adequate|average|acceptable|ok good verygood "
    "excellent",
    "none verylow low medium|intermediate|moderate|mid|normal high veryhigh",
    "none|no trace|trivial small medium|moderate large",
    "hyperdynamic normal|preserved mildlyreduced moderatelyreduced reduced severelyreduced",
    "normal mildlydilated moderatelydilated severelydilated",
    "-|no|n|false|absent|negative|neg|normal|control +|yes|y|true|present|positive|pos|abnormal|case",
)
NUMERALS = {"none": 0, "normal": 0, "i": 1, "ii": 2, "iii": 3, "iv": 4, "v": 5} | {str(n): n for n in range(11)}
RANKS = [{word: rank for rank, words in enumerate(scale.split()) for word in words.split("|")} for scale in SCALES]


def obvious_order(classes: Collection[str]) -> tuple[str, ...] | None:
    """From least to most, if they all have their own rank on one usual scale."""
    keys = {
        name: re.sub(r"^(grade|stage|level|nyha(class)?|class)|(?<=\d)\+$", "", class_key(name)) for name in classes
    }
    for scale in (NUMERALS, *RANKS):
        ranks = {name: scale[key] for name, key in keys.items() if key in scale}
        if len(set(ranks.values())) == len(classes):
            return tuple(sorted(ranks, key=ranks.__getitem__))
    return None


def read_classes(label: Label, counts: Mapping[str, int]) -> tuple[Label, dict[str, str], dict[str, str]]:
    """From each cell and how often it occurs: the label with any new classes, each cell's class, and why others have
    none. An ordered label takes only classes whose place in its order is obvious."""
    known = class_reader(label)
    spelled: dict[str, str] = {}
    for text in sorted(counts, key=lambda text: -counts[text]):
        spelled.setdefault(class_key(text), re.sub(r"^(\d+)[.,]0+$", r"\1", " ".join(text.split())))
    values = {text: known(text) or spelled[class_key(text)] for text in counts}
    totals = Counter[str]()
    for text, value in values.items():
        totals[value] += counts[text]

    new = [value for value in totals if not known(value)]
    if label.closed or len(new) > MAX_CLASSES:
        faults = dict.fromkeys(new, f"is not a {label.name}")
    else:
        faults = {value: fault for value in new if (fault := _doubt(label, value, totals))}
    met = totals.keys() - faults.keys() - label.super_classes.keys()
    added = sorted(met.union(*label.super_classes.values()) - set(label.classes), key=class_key)
    classes = (*label.classes, *added)
    if label.kind == "ordered" and label.classes:
        classes = label.classes
        for value in added:
            order = obvious_order((*classes, value))
            if order and tuple(name for name in order if name != value) == classes:
                classes = order
            else:
                faults[value] = f"has no place in the order of {label.name}"
    return (
        label.model_copy(update={"classes": classes}),
        {text: value for text, value in values.items() if value not in faults},
        {text: faults[value] for text, value in values.items() if value in faults},
    )


def _doubt(label: Label, value: str, totals: Counter[str]) -> str | None:
    """Why a value that the label does not know should not become a class."""
    key, count = class_key(value), totals[value]
    if "?" in value or len(value) > MAX_CLASS_LENGTH or any(readings(value)) or not re.search(r"[\w+-]", value):
        return f"is not a {label.name}"
    if label.name == VIEW.name:
        parts = re.split(r"\s+(?:or|and)\s+|\s*[/,;+&]\s*", value)
        if not re.search(r"\w", value) or (len(parts) > 1 and all(map(class_reader(label), parts))):
            return "is not one view"
        for view in (*VIEW.classes, *label.spellings):
            words = (view.lower(), *(word for word in label.spellings.get(view, ()) if len(word) > 6))
            is_common = view in label.classes or totals[view] or len(key) > 6
            if is_common and count < max(5, totals[view] / 2) and any(one_slip(key, word) for word in words):
                return f"looks like a slip for {view}"
    for other in (*totals, *label.classes):
        usual = max(totals[other], 10 * (other in label.classes))
        if 3 * count <= usual and count <= max(2, usual / 10) and _is_typo(value, other):
            return f"looks like a slip for {other}"
    return None


def _is_typo(typed: str, meant: str) -> bool:
    """Not type 1 and type 2, NYHA II and III, type A and type B, RBBB and LBBB, or typical and atypical."""
    a, b = class_key(typed), class_key(meant)
    if not one_slip(a, b) or len(b) < 3:
        return False
    codes = [re.findall(r"\d+|[+-]$|(?<=[\s_-])(?:[ivx]+|[a-z])$", text.casefold()) for text in (typed, meant)]
    is_exchange = sorted(a) == sorted(b)
    is_acronym = len(a) == len(b) and sum(map(str.isupper, meant)) > 2 and len(b) < 6
    return is_exchange or (codes[0] == codes[1] and a != f"a{b}" and b != f"a{a}" and not is_acronym)
