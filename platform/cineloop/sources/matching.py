"""Finding the files that a sheet's rows speak of."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Callable, Sequence
from functools import cached_property

import polars as pl

from cineloop.sources.spelling import plain_id

SUFFIX = re.compile(r"(\.nii)?\.[A-Za-z][A-Za-z0-9]{1,4}$")
LINKS = {"row": pl.Int64, "file": pl.String}

# The name to use for a ("patient" or "study", id as written).
Alias = Callable[[str, str], str | None]


def _steps(path: str) -> list[str]:
    return [step for step in re.split(r"[\\/]", unicodedata.normalize("NFC", path)) if step not in ("", ".")]


def _loose_steps(path: str) -> list[str]:
    return [plain_id(step) for step in _steps(SUFFIX.sub("", path))]


class FileFinder:
    """Finds a file by its path from the top of the source, by the end of that path, or by a longer path."""

    def __init__(self, files: Sequence[str], top: str) -> None:
        self._files, self._exact, self._top = files, set(files), plain_id(top)

    def find(self, written: str) -> list[str]:
        """Several files mean that the name is ambiguous. Letter case, the suffix and leading zeros may differ."""
        if (as_written := "/".join(_steps(written))) in self._exact:
            return [as_written]
        steps = [plain_id(step) for step in _steps(written)]
        inside = [steps[n + 1 :] for n, step in enumerate(steps) if step == self._top]
        for path in ("/".join(tail) for tail in (steps, *inside)):
            if found := self._by_ending.get(f"/{path}") or self._by_ending.get(path):
                return found
        return []

    @cached_property
    def _by_ending(self) -> dict[str, list[str]]:
        index = defaultdict(list)
        for file in self._files:
            for steps in {tuple(map(plain_id, _steps(file))), tuple(_loose_steps(file))}:
                for ending in ("/" + "/".join(steps), *("/".join(steps[n:]) for n in range(1, len(steps)))):
                    index[ending].append(file)
        return index


def link_by_id(rows: pl.DataFrame, scans: pl.DataFrame, key: str, alias: Alias) -> tuple[pl.DataFrame, bool]:
    """Pairs of `row` and `file` for a sheet keyed by patient or study, and whether folder names had to be used.

    Both tables hold aliases. A scan answers to its `key`, to its own tag, or failing those to a folder's name.
    """
    links, by_folder = _link(rows, scans, key, alias)
    if key == "study" and "patient" in rows.columns:
        # Where studies are numbered within each patient, the study alone does not say which is meant.
        shared = rows.filter(pl.col("patient").drop_nulls().n_unique().over("study") > 1)["row"].implode()
        tagged = scans.drop_nulls("patient_tag")["file"].implode()
        doubtful = pl.col("row").is_in(shared) | (pl.col("file").is_in(tagged) & pl.lit(by_folder))
        of_patient, _ = _link(rows, scans, "patient", alias)
        links = pl.concat(
            [links.filter(~doubtful), links.filter(doubtful).join(of_patient, on=list(LINKS), how="semi")]
        )
    return links, by_folder


def _link(rows: pl.DataFrame, scans: pl.DataFrame, key: str, alias: Alias) -> tuple[pl.DataFrame, bool]:
    ids = pl.concat([scans.select("file", pl.col(column).alias(key)) for column in (key, f"{key}_tag")]).unique()
    links = rows.join(ids, on=key).select(list(LINKS))
    rest = rows.drop_nulls(key).join(links, on="row", how="anti")
    files = scans.filter(pl.col("opened") & (pl.col(key).is_null() | links.is_empty()))["file"]
    if rest.is_empty() or files.is_empty():
        return links, False
    places = [(file, depth, step) for file in files for depth, step in enumerate(_loose_steps(file))]
    folders = pl.DataFrame(places, ["file", "depth", key], orient="row")
    folders = folders.with_columns(aliased(folders[key], key, alias)).join(rest.select("row", key), on=key)
    if folders.is_empty():
        return links, False
    # One level of the tree holds the ids. At the others, a match such as a series folder named 1 is chance.
    levels = folders.group_by("depth").agg(pl.col(key).n_unique())
    depth = levels.sort(key, "depth", descending=[True, key == "study"])["depth"][0]
    return pl.concat([links, folders.filter(depth=depth).select(list(LINKS))]), True


def aliased(ids: pl.Series, kind: str, alias: Alias) -> pl.Series:
    names = {text: alias(kind, text) for text in ids.drop_nulls().unique(maintain_order=True)}
    return ids.replace_strict(names, default=None, return_dtype=pl.String)
