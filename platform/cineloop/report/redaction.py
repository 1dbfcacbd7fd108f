"""Taking a forgotten patient out of reports that are already written."""

import re
from collections.abc import Callable, Collection

import polars as pl

ID = re.compile(r"\b[ips][0-9a-f]{19}\b")  # of an image, a patient or a study
SCAN = re.compile(r'<img\b[^>]*"data:image/jpeg;[^>]*>|<video\b.*?</video>', re.DOTALL)  # charts are PNG
FIGURE_OR_SCAN = re.compile(rf"<figure\b.*?</figure>|{SCAN.pattern}", re.DOTALL)
FINGERPRINT = re.compile(r"[Ff]ingerprint (?:<code>)?([0-9a-f]{12})")
REMOVED = '<span class="note">(Removed by cineloop forget.)</span>'

IsForgotten = Callable[[pl.Series], pl.Series]


def is_about(page: str, fingerprints: Collection[str], runs: Collection[str]) -> bool:
    """A page names the fingerprint of its data, or links to its run."""
    if named := FINGERPRINT.search(page):
        return any(each.startswith(named[1]) for each in fingerprints)
    return any(run in runs for run in re.findall(r"/runs/([0-9a-f]{32})", page))


def redacted_page(page: str, is_forgotten: IsForgotten) -> str:
    """A scan's picture stays only if its caption shows that it is someone else's."""
    theirs = _forgotten_ids(page, is_forgotten)

    def shown(found: re.Match[str]) -> str:
        ids = set(ID.findall(found[0]))
        return REMOVED if ids & theirs or (not ids and SCAN.search(found[0])) else found[0]

    return ID.sub(lambda found: "forgotten" if found[0] in theirs else found[0], FIGURE_OR_SCAN.sub(shown, page))


def redacted_table(text: str, is_forgotten: IsForgotten) -> str:
    """Of a CSV file with a row for each image or study."""
    theirs = _forgotten_ids(text, is_forgotten)
    rows = re.findall(r'(?:"[^"]*"|[^\n])*\n?', text)
    return "".join(row for row in rows if theirs.isdisjoint(ID.findall(row))) if theirs else text


def _forgotten_ids(text: str, is_forgotten: IsForgotten) -> set[str]:
    ids = pl.Series(list(set(ID.findall(text))), dtype=pl.String)
    return set(ids.filter(is_forgotten(ids)))
