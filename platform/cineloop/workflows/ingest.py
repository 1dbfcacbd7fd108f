"""`cineloop ingest`."""

from collections.abc import Sequence
from functools import partial
from pathlib import Path

import polars as pl

from cineloop.cluster import cluster_is_configured
from cineloop.cluster.ingest import Workers
from cineloop.dataset import cohort
from cineloop.dataset.decode import Decoder
from cineloop.dataset.ingestion import Ingestion
from cineloop.dataset.leaks import find_leaks
from cineloop.dataset.ledger import count_skipped, write_problems
from cineloop.dataset.mask_classes import UNNAMED
from cineloop.dataset.pseudonyms import Pseudonyms
from cineloop.dataset.reader import DEV_SIZE, FOLD, MASK_COLUMNS, VIDEO_COLUMNS, Dataset
from cineloop.dataset.remote import list_remote_source
from cineloop.dataset.storage import S3, Store, absolute
from cineloop.errors import InputError
from cineloop.home import home
from cineloop.labels import Split
from cineloop.sources.listing import list_source
from cineloop.sources.problems import Problem
from cineloop.tasks.readiness import Needs, require
from cineloop.workflows.result import Result

PROBLEMS_SHOWN = 12


class Ingested(Result, frozen=True):
    """`files` is `kept` and `skipped` together. The counts from `patients` on are the whole dataset's."""

    files: int
    kept: int
    skipped: dict[str, int]
    decoded: int
    ledger: Path
    dataset: str
    version: int
    fingerprint: str
    layout: str
    patients: int
    studies: int
    images: int
    videos: int
    masks: int
    splits: dict[str, int]
    labels: dict[str, dict[str, int]]
    problems: list[Problem]
    problems_file: Path | None

    def summary(self) -> str:
        lines = [
            f"{self.dataset}, version {self.version}, from the {self.layout} layout",
            f"Files: {self.files:,}, of which {self.kept:,} kept; {self.decoded:,} decoded in this run",
            *([f"Skipped: {_counts(self.skipped)}"] if self.skipped else []),
            f"Dataset: {self.patients:,} patients, {self.studies:,} studies, {self.images:,} stills, "
            f"{self.videos:,} whole cines, {self.masks:,} masks",
            f"Patients: {_counts(self.splits)}",
            *(f"{name.capitalize()}: {_counts(counts)}" for name, counts in self.labels.items()),
            *(f"- {problem.message}" for problem in self.problems[:PROBLEMS_SHOWN]),
            *([f"All {len(self.problems):,} remarks, in full: {self.problems_file}"] if self.problems else []),
            f"Ledger: {self.ledger}",
        ]
        return "\n".join(lines)


def _counts(counts: dict[str, int]) -> str:
    return ", ".join(f"{name} {count:,}" for name, count in counts.items())


def ingest(
    source: str | Path,
    dataset: str | Path,
    /,
    *,
    labels: str | Path | None = None,
    keep_columns: Sequence[str] = (),
    mask_classes: Sequence[str] = (),
    whole_cines: bool = False,
    val_share: float = 0.2,
    test_share: float = 0.2,
    seed: int = 0,
    drop_leaks: bool = False,
    mirror: bool = False,
) -> Ingested:
    """Turn a folder of echo files and labels into a dataset, or add to one.

    Run it again after a change or a kill: only new files are decoded.

    Args:
        source: A PACS export, a folder of pictures, videos or NIfTI files, TMED-2, EchoCP, CAMUS or EchoNet-Dynamic.
        dataset: Where to write. Both are a local path or an s3:// URI.
        labels: A CSV or Excel sheet, keyed by file, study or patient. By default, labels.csv at the top of SOURCE.
        keep_columns: Other columns of the sheet to store, such as site or maker. Never names, dates or record numbers.
        mask_classes: Names of the mask values from 1 up, such as LV MYO LA.
        whole_cines: Store every frame of every cine, and not only of those with masks or shunt grades.
        val_share: Share of labelled patients drawn for validation, where the sheet gives no split.
        test_share: The same for the test split.
        seed: Seed of that draw.
        drop_leaks: Where two splits share pixels, leave out the patients on the training side from now on.
        mirror: Swap left and right in this source, if its four-chamber views show the right heart on the right.
    """
    if not (val_share >= 0 and test_share >= 0 and val_share + test_share < 1):
        raise InputError("--val-share and --test-share must be 0 or more, and under 1 together.")
    if taken := {*VIDEO_COLUMNS, *MASK_COLUMNS, "diagnosis", "file"} & set(keep_columns):
        raise InputError(f"A dataset has a column {min(taken)!r} of its own. Rename it in the sheet to keep it.")
    store, root = Store(absolute(dataset)), absolute(source)
    if root == store.location or root.startswith(f"{store.location}/"):
        raise InputError(f"The dataset {store.location} would hold its own source. Give it a folder of its own.")
    if cluster_is_configured():
        require(Needs(reads=[root], writes=[store.location], pseudonyms=True))
    if root.startswith(S3):
        listing = partial(list_remote_source, root, labels, keep_columns, store.location)
    else:
        listing = partial(list_source, source, labels, keep_columns, (Path(store.location), home()))

    with Workers() as workers:
        listed = listing() if store.names("receipts", ".parquet") else workers.start_if_slow(listing)
        root = root if root.startswith(S3) else str(listed.root)
        decoder = Decoder(store, Pseudonyms.load(), root, listed.real_names, mirror)
        shares = {Split.VAL.value: val_share, Split.TEST.value: test_share}
        ingestion = Ingestion(listed, decoder, workers.run, shares, seed, mask_classes, whole_cines, drop_leaks)
        made = ingestion.run()

    used = made.used(*((DEV_SIZE, FOLD) if (DEV_SIZE, FOLD) in made.schemes else made.schemes[-1]))
    problems = [*(Problem(kind="note", message=text) for text in _remarks(made, used)), *ingestion.problems]
    skipped = count_skipped(ingestion.outcomes)
    classes = {column: cohort.by_class(used, column) for column in cohort.CLASS_UNITS}
    return Ingested(
        files=len(ingestion.outcomes),
        kept=len(ingestion.outcomes) - sum(skipped.values()),
        skipped=skipped,
        decoded=ingestion.decoded,
        ledger=ingestion.ledger_path,
        dataset=made.location,
        version=made.version,
        fingerprint=made.fingerprint,
        layout=listed.layout.name,
        **cohort.totals(made.images),
        splits={split: counts["patients"] for split, counts in cohort.by_split(used).items()},
        labels={
            column: {label: sum(counts.values()) for label, counts in table.items()}
            for column, table in classes.items()
            if table
        },
        problems=problems,
        problems_file=write_problems(ingestion.ledger_path, problems) if problems else None,
    )


def _remarks(dataset: Dataset, used: pl.DataFrame) -> list[str]:
    remarks = []
    if nameless := dataset.images["given_patient"].null_count():
        remarks.append(
            f"{nameless:,} image(s) have no patient id. Each such study or file counts as a patient of its own, and "
            "is in train unless a sheet gives its split. Give them a patient in the sheet."
        )
    if leaks := find_leaks(used):
        remarks.append(f"{len(leaks):,} leak(s) between splits, which training refuses. See `cineloop inspect`.")
    if not (used["split"] == Split.VAL).any():
        remarks.append("No patient is in validation. Label more patients, or give splits in the sheet.")
    if dataset.mask_classes[:1] == (f"{UNNAMED}1",):
        remarks.append("The mask values have no names. Ingest again with --mask-classes, such as LV MYO LA.")
    return remarks
