"""A column of numbers as people type them. A range, a bound or a doubtful mark gives no number."""

import math
import re
import unicodedata
from collections import Counter
from collections.abc import Mapping
from statistics import median

NUMBER = re.compile(r"([-+]?(?:\d[\d.,' ]*|[.,]\d+)(?:e[-+]?\d{1,3})?)\s*(%|°|[a-zμ]+[23]?(?:/[a-z]+[23]?)*)?")
GROUPED = r"[-+]?[1-9]\d{0,2}(?:MARK\d{3})+"
AMBIGUOUS = "may have a decimal mark or a mark for thousands"
CODES_FOR_MISSING = (999, 9999, -99, -999, -9999)


def read_numbers(counts: Mapping[str, int]) -> tuple[dict[str, float], dict[str, str]]:
    """From each cell and how often it occurs: the numbers, and why each other cell has none."""
    tidy = {text: re.sub(r"[\u2212\u2013]", "-", unicodedata.normalize("NFKC", text).casefold()) for text in counts}
    parts = {
        text: (m[1].strip(), m[2]) for text in counts if (m := NUMBER.fullmatch(tidy[text].replace("\u2019", "'")))
    }
    units = Counter[str]()
    for text, (_, unit) in parts.items():
        units[unit or ""] += counts[text]
    # A lone "55ish" or "5 cm" is no unit of the column. A per cent sign is often typed in only some rows.
    usual = max(units, key=lambda unit: (units[unit] if unit else units[unit] / 10, unit), default="")
    marks = {mark for digits, _ in parts.values() if (mark := _decimal_mark(digits))}

    # Beside 250 and 870, 1.180 is no surer than 1,180.
    has_hundreds = any(re.fullmatch(r"[-+]?\d{3}", digits) for digits, _ in parts.values())

    numbers, faults = {}, dict.fromkeys(counts.keys() - parts.keys(), "is not one number")
    for text, (digits, unit) in parts.items():
        mark = _decimal_mark(digits) or (None if "," in marks and len(marks) > 1 else next(iter(marks), None))
        if unit not in (None, usual, usual or "%"):
            faults[text] = "has another unit than the rest"
        elif not mark and ("," in digits or ("." in digits and (marks or has_hundreds))):
            faults[text] = AMBIGUOUS
        elif (number := _number(digits, mark or ".")) is None:
            faults[text] = "is not one number"
        else:
            numbers[text] = number
    faults |= _out_of_scale(numbers, counts)
    return {text: number for text, number in numbers.items() if text not in faults}, faults


def _decimal_mark(digits: str) -> str | None:
    """The one that this cell proves. 1,234 proves none."""
    marks = re.findall(r"[.,]", digits)
    if len(marks) > 1 and len(set(marks)) == 1:
        return ".,".replace(marks[0], "") if re.fullmatch(GROUPED.replace("MARK", "[.,]"), digits) else None
    return marks[-1] if marks and not re.fullmatch(r"[-+]?[1-9]\d{0,2}[.,]\d{3}", digits) else None


def _number(digits: str, mark: str) -> float | None:
    whole, _, decimals = digits.partition(mark)
    if re.fullmatch(GROUPED.replace("MARK", "[.,' ]"), whole):
        whole = re.sub(r"[.,' ]", "", whole)
    try:
        number = float(f"{whole}.{decimals}" if decimals else whole)
    except ValueError:
        return None
    return number if math.isfinite(number) else None


def _out_of_scale(numbers: Mapping[str, float], counts: Mapping[str, int]) -> dict[str, str]:
    """999 for "missing", and 0.55 among percentages, which is what Excel holds for a cell typed as 55%."""
    rest = {text: number for text, number in numbers.items() if number not in CODES_FOR_MISSING}
    top = max(map(abs, rest.values()), default=math.inf)
    faults = {text: "looks like a code for no value" for text in numbers.keys() - rest if abs(numbers[text]) > 3 * top}
    fractions = [text for text, number in rest.items() if 0.05 <= number < 1]
    percents = [text for text, number in rest.items() if 5 <= number <= 100]
    if (
        fractions
        and percents
        and len(fractions) + len(percents) == len(rest)
        and median(map(rest.__getitem__, percents)) > 20
    ):
        fewer = min(fractions, percents, key=lambda texts: sum(counts[text] for text in texts))
        faults |= dict.fromkeys(fewer, "mixes fractions with percentages")
    return faults
