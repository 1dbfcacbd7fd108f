"""A sheet's dates. Whether the day or the month comes first is read from the column, never assumed."""

import re
import unicodedata
from collections.abc import Iterable
from contextlib import suppress
from datetime import date, timedelta

MONTHS = "january february march april may june july august september october november december"
TIME = r"(?:[t\s,]+|(?<=\d)\s*at\s*)\d{1,2}:\d\d.*$"
WEEKDAY = r"^(mon|tue|wed|thu|fri|sat|sun)[a-z]*"
EXCEL_DAY_ZERO = date(1899, 12, 30)


def readings(text: str) -> tuple[date | None, date | None]:
    """The date if the day comes before the month, and if it comes after. Most ways to write one give the same twice."""
    text = re.sub(f"{TIME}|{WEEKDAY}", "", unicodedata.normalize("NFKC", text).casefold().strip())
    if serial := re.fullmatch(r"([2-6]\d{4})(?:[.,]\d+)?", text):
        return (day := EXCEL_DAY_ZERO + timedelta(int(serial[1]))), day
    if dicom := re.fullmatch(r"(\d{4})(\d\d)(\d\d)(?:[t ]?\d{4,6})?(?:\.\d+)?", text):
        return (found := _date(*dicom.groups())), found
    parts = re.findall(r"\d+|[a-z]+", re.sub(r"(?<=\d)(st|nd|rd|th)\b|\bof\b", "", text))
    if len(parts) != 3:
        return None, None
    if names := [part for part in parts if part.isalpha()]:
        month = next(
            (n for n, name in enumerate(MONTHS.split(), 1) if len(names[0]) > 2 and name.startswith(names[0])), 0
        )
        first, last = [part for part in parts if part.isdigit()] if len(names) == 1 else ("", "")
        found = _date(first, month, last) if len(first) == 4 else _date(last, month, first)
        return found, found
    if len(parts[0]) == 4:
        return (found := _date(*parts)), found
    return _date(parts[2], parts[1], parts[0]), _date(parts[2], parts[0], parts[1])


def _date(year: str, month: str | int, day: str) -> date | None:
    with suppress(ValueError, OverflowError):
        century = 0 if len(year) != 2 else 2000 if int(year) < 70 else 1900
        if 1900 < century + int(year) < 2200:
            return date(century + int(year), int(month), int(day))
    return None


def read_dates(texts: Iterable[str], header: str = "") -> dict[str, set[date]]:
    """What each cell may mean: no date, one, or two if neither the column nor its header settles the order."""
    both = {text: readings(text) for text in texts}
    orders = {pair.index(None) ^ 1 for pair in both.values() if pair.count(None) == 1}
    if not orders and (form := re.search(r"\b(?:d+\W(m+)|m+\Wd+)\Wy+\b", header.casefold())):
        orders = {0 if form[1] else 1}
    return {text: {day for order in orders or (0, 1) if (day := pair[order])} for text, pair in both.items()}
