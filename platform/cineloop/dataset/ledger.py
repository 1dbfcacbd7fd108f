"""What became of each source file. It names real files, so it stays out of the dataset and MLflow."""

import hashlib
import os
import time
import uuid
from collections import defaultdict
from pathlib import Path

import polars as pl

from cineloop.dataset.decode import FORGOTTEN, PREVIEWS_A_REASON
from cineloop.dataset.spreadsheet import csv_bytes
from cineloop.dataset.storage import Store, absolute, write_file
from cineloop.home import former_homes, home
from cineloop.sources.listing import MASK, Source
from cineloop.sources.problems import Problem
from cineloop.sources.skipped import Reason
from cineloop.sources.spelling import FORMULA_STARTS, as_text

DUPLICATE, EXCLUDED = "duplicate", "excluded by the sheet"
PROBLEMS, PLACE = ".problems.csv", ".dataset"  # the second says where the dataset lay, for `forget`
LEDGERS_VARIABLE = "CINELOOP_LEDGERS"


def ledger_copies() -> Store | None:
    """For a machine that may not last, such as a cluster's head."""
    return Store(absolute(location)) if (location := os.environ.get(LEDGERS_VARIABLE)) else None


def _folder_name(location: str, key: str) -> str:
    return f"{Path(location).name[:40]}-{hashlib.sha256(os.fsencode(key)).hexdigest()[:8]}"


def folder_names(location: str) -> list[str]:
    """Of a dataset's ledgers and previews: today's name first. A dataset inside the home keeps them if that moves."""
    if not Path(location).is_relative_to(home()):
        return [_folder_name(location, location)]
    inside = Path(location).relative_to(home())
    return [_folder_name(location, str(key)) for key in (inside, location, *(old / inside for old in former_homes()))]


def _folder(kind: str, location: str) -> Path:
    return home(kind, folder_names(location)[0])


def _files(kind: str, location: str, pattern: str) -> list[Path]:
    return sorted(path for name in folder_names(location) for path in (home(kind) / name).glob(pattern))


def outcomes(source: Source, jobs: pl.DataFrame, set_aside: pl.DataFrame) -> pl.DataFrame:
    """One row a source file: `file`, `outcome`, `reason`, `id`, `detail` and `patient`. A mask has its image's id."""
    causes = set_aside.select("stamp", cause="reason", detail="detail").unique("stamp")
    scans = jobs.select("file", "stamp", "reason", id="image", patient="patient").join(causes, on="stamp", how="left")
    masks = (
        jobs.drop_nulls("mask")
        .select(
            file="mask",
            stamp="mask_stamp",
            reason=pl.when(pl.col("reason") == FORGOTTEN)
            .then("reason")
            .when(pl.col("reason").is_not_null() | pl.col("image").is_null())
            .then(pl.lit("mask of a skipped file"))
            .when(pl.col("mask_part").is_null())
            .then(pl.lit(Reason.BAD_MASK.value)),
            id="image",
            patient="patient",
        )
        .join(causes, on="stamp", how="left")
        .sort(pl.col("reason").is_not_null())
        .unique("file", keep="first")
    )
    decoded = pl.concat([scans, masks]).select(
        "file", "id", "detail", "patient", late=pl.coalesce("reason", "cause"), seen=True
    )
    reason = pl.when("seen").then("late").otherwise(pl.col("reason").replace(MASK, "mask of a skipped file"))
    return (
        source.entries.select("file", "reason")
        .join(decoded, on="file", how="left", maintain_order="left")
        .with_columns(reason=reason)
        .select(
            "file",
            outcome=pl.when(pl.col("reason").is_null()).then(pl.lit("kept")).otherwise(pl.lit("skipped")),
            reason="reason",
            id=pl.when(pl.col("reason").is_null() | (pl.col("reason") == DUPLICATE)).then("id"),
            detail="detail",
            patient="patient",
        )
    )


def write_ledger(location: str, rows: pl.DataFrame) -> Path:
    """A new file each time: an earlier ledger may be the only link to another source's files."""
    path = _folder("ledgers", location) / f"{time.strftime('%Y%m%d-%H%M%S')}-{uuid.uuid4().hex[:4]}.csv"
    if (forgotten := rows["reason"].eq_missing(FORGOTTEN)).any():
        rows = rows.filter(~with_neighbours(rows, forgotten))
    runs_as_formula = pl.col("file").str.head(1).is_in(FORMULA_STARTS)
    content = csv_bytes(rows.with_columns(file=pl.when(runs_as_formula).then("./" + pl.col("file")).otherwise("file")))
    write_file(path, content)
    write_file(path.parent / PLACE, os.fsencode(location))
    if copies := ledger_copies():
        copies.make()
        copies.write(f"{path.parent.name}/{path.name}", content)
    return path


def is_nobodys(rows: pl.DataFrame) -> pl.Expr:
    return pl.all_horizontal(pl.col(name).is_null() for name in ("id", "patient") if name in rows.columns)


def with_neighbours(rows: pl.DataFrame, theirs: pl.Series) -> pl.Series:
    """These lines, and those of nobody's files in a folder that holds no other patient's. Its name may be theirs."""
    lines = rows.select("file", theirs=theirs, nobodys=is_nobodys(rows))
    parts = pl.col("file").str.strip_prefix("./").str.split("/")
    found = theirs
    for depth in range(1, lines.filter(theirs).select(parts.list.len().max()).item() or 0):
        folder = pl.when(parts.list.len() > depth).then(parts.list.head(depth).list.join("/"))
        alone = pl.col("theirs").any() & (pl.col("theirs") | pl.col("nobodys")).all()
        found |= lines.select(alone.over(folder) & folder.is_not_null()).to_series()
    return found


def count_skipped(rows: pl.DataFrame) -> dict[str, int]:
    """By reason, the commonest first."""
    return dict(rows["reason"].drop_nulls().value_counts().sort("count", "reason", descending=[True, False]).rows())


def _ledgers(location: str) -> list[Path]:
    """The oldest first."""
    paths = [path for path in _files("ledgers", location, "*.csv") if not path.name.endswith(PROBLEMS)]
    return sorted(paths, key=lambda path: path.stat().st_mtime_ns)


def _read(ledger: Path, *columns: str) -> pl.DataFrame:
    return pl.read_csv(ledger.read_bytes(), columns=list(columns), infer_schema=False)


def latest_skipped(location: str) -> dict[str, int]:
    return count_skipped(_read(ledgers[-1], "reason")) if (ledgers := _ledgers(location)) else {}


def files_and_ids(location: str) -> pl.DataFrame:
    """`file` and `id` of all that ingests with this CINELOOP_HOME kept. A file has the id that it had last."""
    empty = pl.DataFrame(schema={"file": pl.String, "id": pl.String})
    rows = pl.concat([empty, *(_read(path, "file", "id") for path in _ledgers(location))]).drop_nulls()
    return rows.with_columns(pl.col("file").str.strip_prefix("./")).unique("file", keep="last", maintain_order=True)


def write_problems(ledger: Path, problems: list[Problem]) -> Path:
    """Beside the ledger, with a line for every row and file that a problem concerns."""
    lines = [
        (problem.kind, row, file and as_text(file), as_text(problem.message))
        for problem in problems
        for row, file in [*((row, None) for row in problem.rows), *((None, file) for file in problem.files)]
        or [(None, None)]
    ]
    path = ledger.with_suffix(PROBLEMS)
    schema = {"kind": pl.String, "row": pl.Int64, "file": pl.String, "message": pl.String}
    return write_file(path, csv_bytes(pl.DataFrame(lines, schema, orient="row")))


def keep_previews(location: str, set_aside: pl.DataFrame) -> None:
    for (reason,), rows in set_aside.drop_nulls("preview").group_by("reason"):
        folder = _folder("set-aside", location) / reason
        folder.mkdir(exist_ok=True)
        room = max(0, PREVIEWS_A_REASON - len(list(folder.iterdir())))
        for stamp, jpeg in rows.select("stamp", "preview").head(room).iter_rows():
            write_file(folder / f"{stamp}.jpg", jpeg)


def previews(location: str) -> dict[str, list[bytes]]:
    """Some JPEGs of what ingests with this CINELOOP_HOME set aside, by reason."""
    found = defaultdict(list)
    for path in _files("set-aside", location, "*/*.jpg"):
        found[path.parent.name].append(path.read_bytes())
    return dict(found)
