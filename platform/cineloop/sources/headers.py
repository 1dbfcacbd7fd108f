"""What a sheet's header means. One that may mean something else is not read."""

import re
import unicodedata
from collections.abc import Mapping, Sequence

from cineloop.labels import DIAGNOSIS, GRADE, letters
from cineloop.sources.cells import Line

Names = Mapping[str, Sequence[str]]

KEYS = ("file", "study", "accession", "patient")
IDS = (*KEYS, "date")
# Of several headers for one column, the one that comes first here is read.
COLUMNS = {
    column: tuple(words.split())
    for column, words in {
        "file": "file filename filepath path imagefile videofile image video clip",
        "patient": "patient patientid patientno patientnumber subjectid subject mrn patientmrn medicalrecordnumber "
        "hospitalnumber ptid",
        "study": "study studyinstanceuid studyuid studyid",
        "accession": "accession accessionnumber accessionno accno accnum acc",
        "date": "studydate echodate examdate date datetime dos",
        "view": "view viewlabel",
        "diagnosis": "asseverity aorticstenosis diagnosis diagnosislabel severity",
        "grade": "pfograde shuntgrade pfolevel grade",
        "maneuver": "maneuver manoeuvre maneuvre manoeuver",
        "split": "split",
        "mask": "mask maskfile maskpath",
    }.items()
}
# Left unread, such a column would let a row fall on another visit. These rank after the other names but `date`.
VISIT = "(study|echo|tte|tee|toe|exam|examination|scan|acquisition|procedure|visit|service|imaging)"
VISIT_HEADERS = {
    "accession": rf"({VISIT}|order|pacs|ris)?accession(number|no|num|nr|id)?",
    "date": rf"{VISIT}+(date|dt|dttm)(time)?|date(time)?((of)?{VISIT}+|performed)|performed(date|on)",
}
# These headers fit any finding, so the words around them, or else the cells, must fit ours.
GENERIC = ("diagnosis", "diagnosislabel", "severity", "grade")
SUBJECTS = {
    "diagnosis": r"\b(aortic (valve )?stenosis|av stenosis|as(?! (per|in|on|reported)\b))\b",
    "grade": r"\b((right to left )?shunt|pfo|rls|bubbles?( study)?|patent foramen ovale)\b",
}
OTHER_FINDINGS = r"mitral|tricuspid|pulmon|regurg|diastolic|amyloid|hypertroph|effusion|\b(mr|tr|ar|ms|lvh|hcm)\b"
NEUTRAL = (
    "required optional mandatory label labels final overall scale score level levels class classes category of to or "
    "and e g eg i the a an from by per in on is if for with see list choose select pick one any known blank leave "
    "report reported echo tte study consensus reader expert cardiologist visual truth ground reference indicates means "
    "as yes y n percent pct years ml cm mm mmhg m s ms kg"
)
NEUTRAL_WORDS = set(NEUTRAL.split()).union(
    *(words for label in (DIAGNOSIS, GRADE) for words in (label.classes, *label.spellings.values()))
)
# In a remark after an id or a view, these make it another thing: Patient (name), Image (quality), Date (of birth).
OTHER_THINGS = (
    "birth age sex gender quality type description predicted prediction confidence count death surgery previous prior "
    "history planned expected suspected"
)
IDENTIFYING = re.compile(
    r"^(patients?|pt|subject|full|first|last|given|family|sur|fore)?name$|^dob$|birth(?!weight)|^accession"
)
NEVER_LABELS = {
    "an id": r"\b(id|uid|uuid|mrn|ssn|nhs|identifier|pseudonym)$|^(pt|pid|person|participant)$|"
    r"\b(patient|pat|pt|subject|participant|record|chart|hospital|nhs|study|case) (no|nr|num|number|code|key)\b",
    "a date": r"\b(date|datetime|timestamp|dos)\b",
    "a name or an address": r"\b((patient|pt|last|first|family)( s)? name|initials|address|phone|telephone|e ?mail|"
    r"postcode|zip( code)?|physician|doctor|sonographer|cardiologist|operator)( name)?$",
    "free text": r"\b(comments?|notes?|remarks?|text|narrative|history)$",
}


def words_of(text: str) -> str:
    """In lower case with single spaces, from snake_case and CamelCase too."""
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", unicodedata.normalize("NFKC", text))
    return " ".join(re.findall(r"[^\W_]+", spaced.casefold()))


def split_remark(header: str) -> tuple[str, str]:
    """The letters before any bracket, and the words from there on."""
    stem, *remark = re.split(r"[(\[]", unicodedata.normalize("NFKC", header), maxsplit=1)
    return letters(stem), words_of("".join(remark))


def is_neutral(words: str) -> bool:
    return all(word in NEUTRAL_WORDS or word[0].isdigit() for word in words.split())


def names_no_finding(words: str) -> bool:
    """After a severity, MS is mitral stenosis and no unit."""
    return is_neutral(words) and not re.search(OTHER_FINDINGS, words)


def meaning(header: str, names: Names = COLUMNS) -> tuple[str, int] | None:
    """The column that a header names, and its rank among that column's headers."""
    stem, remark = split_remark(header)
    if names is COLUMNS:
        for column, subject in SUBJECTS.items():
            rest, found = re.subn(subject, "", words_of(header))
            rest, is_graded = re.subn(r"\b(severity|grade|diagnosis)\b", "", rest)
            if found and (is_graded or stem == "as") and names_no_finding(rest):
                return column, 0
    for spelled in (letters(header), stem):
        for column, words in names.items():
            if spelled not in words and not re.fullmatch(VISIT_HEADERS.get(column, "$^."), spelled):
                continue
            other = {*OTHER_THINGS.split(), *["name"] * (column == "patient"), *["date"] * (column in KEYS)}
            fits = names_no_finding(remark) if spelled in GENERIC else not other & set(remark.split())
            if fits or spelled != stem:
                return column, words.index(spelled) if spelled in words else 2
    return None


def is_generic(header: str) -> bool:
    """Whether it leaves open which finding it is of."""
    return split_remark(header)[0] in GENERIC and meaning(header) not in [(column, 0) for column in SUBJECTS]


def places_of(line: Line, names: Names) -> dict[str, int]:
    """Where each column lies, if the line is a header."""
    found = sorted((it[1], place, it[0]) for place, cell in enumerate(line) if cell and (it := meaning(cell, names)))
    places = {column: place for _, place, column in reversed(found)}
    return {column: places[column] for column in names if column in places} if places.keys() & KEYS else {}


def place_of(line: Line, headers: Sequence[str], any_remark: bool = False) -> int | None:
    """Where a lab's own column lies. `ef` finds `EF (%)`, but `EF (right ventricle)` only with `any_remark`."""
    cells = {place: cell for place, cell in enumerate(line) if cell}
    for header in headers:
        for same in (str.strip, letters):
            if found := [place for place, cell in cells.items() if same(cell) == same(header) != ""]:
                return found[0]
    stems = {place: split_remark(cell) for place, cell in cells.items()}
    wanted = set(map(letters, headers)) - {""}
    found = [place for place, (stem, remark) in stems.items() if stem in wanted and (any_remark or is_neutral(remark))]
    return found[0] if len(found) == 1 else None


def never_a_label(header: str) -> str | None:
    """What the header says that the column holds, if no model should learn it and no dataset store it."""
    stem = words_of(re.split(r"[(\[]", header)[0])
    if (it := meaning(header)) and it[0] in IDS:
        return "a date" if it[0] == "date" else "an id"
    if IDENTIFYING.search(letters(header)) or IDENTIFYING.search(letters(stem)):
        return "what identifies a patient"
    return next((what for what, pattern in NEVER_LABELS.items() if re.search(pattern, stem)), None)
