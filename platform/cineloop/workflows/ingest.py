"""`cineloop ingest`."""

import re
import shlex
from collections.abc import Iterator, Sequence
from os import PathLike
from pathlib import Path

import polars as pl

from cineloop.cluster import cluster_is_configured
from cineloop.cluster.ingest import decode_chunks
from cineloop.dataset import cohort
from cineloop.dataset.basis import Basis
from cineloop.dataset.decode import Decoder
from cineloop.dataset.ingestion import Ingestion
from cineloop.dataset.leaks import find_leaks
from cineloop.dataset.ledger import count_skipped, write_problems
from cineloop.dataset.mask_classes import UNNAMED
from cineloop.dataset.pseudonyms import Pseudonyms
from cineloop.dataset.reader import (
    AT_VERSION,
    FOLDERS,
    MASK_COLUMNS,
    STILL_COLUMNS,
    VIDEO_COLUMNS,
    Dataset,
    is_dataset,
    versions,
)
from cineloop.dataset.remote import list_remote_source
from cineloop.dataset.storage import S3, Store, absolute
from cineloop.errors import InputError
from cineloop.home import home
from cineloop.labels import Split
from cineloop.sources.layouts.tmed2_schemes import DEFAULT_SCHEME
from cineloop.sources.listing import list_source
from cineloop.sources.problems import Problem, counted, some
from cineloop.sources.sheet import LabelRequest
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
    changed: bool
    fingerprint: str
    layout: str
    patients: int
    studies: int
    images: int
    videos: int
    masks: int
    splits: dict[str, int]
    reserve: int  # unlabelled patients, among those of val and test
    labels: dict[str, dict[str, int]]
    label_kinds: dict[str, str]  # of the labels that this source gives
    read_columns: dict[str, str]
    unread_columns: list[str]
    problems: list[Problem]
    problems_file: Path | None

    def summary(self) -> str:
        more = f"{len(self.problems) - PROBLEMS_SHOWN:,} more remarks. " * (len(self.problems) > PROBLEMS_SHOWN)
        version = self.version if self.changed else f"{self.version} as before"
        reserve = f" (val and test hold {self.reserve:,} in reserve, unlabelled)" * bool(self.reserve)
        columns = "; ".join(it if it == header else f"{header} as {it}" for header, it in self.read_columns.items())
        lines = [
            f"{self.dataset}, version {version}, from the {self.layout} layout",
            f"Files: {self.files:,}, of which {self.kept:,} kept; {self.decoded:,} decoded in this run",
            *([f"Skipped: {cohort.counts_in_words(self.skipped)}"] if self.skipped else []),
            f"Dataset: {cohort.totals_in_words(**dict(self))}",
            f"Patients: {cohort.counts_in_words(self.splits)}{reserve}",
            *(
                f"Label {name}: {', '.join(f'{it} ({n:,})' for it, n in counts.items())}"
                for name, counts in self.labels.items()
            ),
            *([f"Columns read: {columns}"] if columns else []),
            *(f"  {name} is {kind}" for name, kind in self.label_kinds.items()),
            *([f"Columns not read: {some(self.unread_columns)}"] if self.unread_columns else []),
            *(f"- {problem.message}" for problem in self.problems[:PROBLEMS_SHOWN]),
            *([f"{more}Remarks in full: {self.problems_file}"] if self.problems else []),
            f"Ledger: {self.ledger}",
            f"Next: cineloop inspect {shlex.quote(self.dataset)}",
        ]
        return "\n".join(lines)


def ingest(
    source: str | Path,
    dataset: str | PathLike[str],
    /,
    *,
    labels: str | Path | None = None,
    label_columns: Sequence[str] = (),
    label_spec: str | Path | None = None,
    keep_columns: Sequence[str] = (),
    mask_classes: Sequence[str] = (),
    whole_cines: bool = False,
    val_share: float = 0.2,
    test_share: float = 0.2,
    seed: int = 0,
    redraw_splits: bool = False,
    drop_leaks: bool = False,
    mirror: bool = False,
) -> Ingested:
    """Turn a folder of echo files and labels into a dataset, or add to one.

    Run it again after a change or a kill: only new files are decoded.

    Args:
        source: A PACS export, a folder of pictures, videos or NIfTI files, TMED-2, EchoCP, CAMUS or EchoNet-Dynamic.
        dataset: Where to write. Both are a local path or an s3:// URI.
        labels: A CSV or Excel sheet, keyed by file, study or patient. By default, labels.csv at the top of SOURCE.
        label_columns: Columns of the sheet to store as labels that a model can learn, such as ef or amyloid.
        label_spec: A YAML file for what the data cannot tell of a label: kind, level, order, other spellings.
        keep_columns: Other columns of the sheet to store, such as site or maker. Never names, dates or record numbers.
        mask_classes: Names of the mask values from 1 up, such as LV MYO LA.
        whole_cines: Store every frame of every cine, beside its clip. Those with masks or shunt grades always are.
        val_share: Share of labelled patients drawn for validation, where the sheet gives no split.
        test_share: The same for the test split.
        seed: Seed of that draw.
        redraw_splits: Draw every split anew that no sheet gave. Models are still refused on the patients they have met.
        drop_leaks: Where two splits share pixels, leave out the patients on the training side from now on.
        mirror: Swap left and right in this source, if its four-chamber views show the right heart on the right.
    """
    if not (val_share >= 0 and test_share >= 0 and val_share + test_share < 1):
        raise InputError("--val-share and --test-share must be 0 or more, and under 1 together.")
    if taken := {*STILL_COLUMNS, *VIDEO_COLUMNS, *MASK_COLUMNS, "file"} & set(keep_columns):
        raise InputError(f"A dataset has a column {min(taken)!r} of its own. Rename it in the sheet to keep it.")
    store, root = Store(absolute(dataset)), absolute(source)
    _refuse_wrong_places(root, store)
    if cluster_is_configured():
        from cineloop.tasks.readiness import Needs, require

        require(Needs(reads=[root], writes=[store.location], pseudonyms=True))
    pseudonyms = Pseudonyms.load()
    basis = Basis(store, pseudonyms)
    request = LabelRequest(label_columns, label_spec, basis.labels)
    if root.startswith(S3):
        listed = list_remote_source(root, labels, keep_columns, store.location, request)
    else:
        listed = list_source(source, labels, keep_columns, (Path(store.location), home()), request)
        root = str(listed.root)
    shares = {Split.VAL.value: val_share, Split.TEST.value: test_share}
    ingestion = Ingestion(
        source=listed,
        basis=basis,
        decoder=Decoder(store, pseudonyms, root, listed.real_names, mirror),
        runner=decode_chunks,
        sheet_path=absolute(labels or f"{root}/{listed.sheet.name}") if listed.sheet else None,
        shares=shares,
        seed=seed,
        redraw_splits=redraw_splits,
        mask_classes=mask_classes,
        whole_cines=whole_cines,
        drop_leaks=drop_leaks,
    )
    try:
        made = ingestion.run()
    except KeyboardInterrupt as interrupt:
        interrupt.add_note("What was decoded is kept. Run the same command to go on from there.")
        raise

    used = made.used(DEFAULT_SCHEME if DEFAULT_SCHEME in made.schemes else made.schemes[-1])
    splits = {split: counts["patients"] for split, counts in cohort.by_split(used).items()}
    classes = {name: table for name, label in made.labels.items() if (table := cohort.by_class(used, label))}
    labelled = used.select(pl.col("split").filter(cohort.is_labelled(made.labels.values())).unique())["split"]
    empty = [split for split, share in shares.items() if share and split not in labelled]
    notes = [Problem(kind="note", message=text) for text in _remarks(made, used, classes, empty)]
    problems = [*notes, *ingestion.problems]
    skipped = count_skipped(ingestion.outcomes)
    return Ingested(
        files=len(ingestion.outcomes),
        kept=len(ingestion.outcomes) - sum(skipped.values()),
        skipped=skipped,
        decoded=ingestion.decoded,
        ledger=ingestion.ledger_path,
        dataset=made.location,
        version=made.version,
        changed=made is not ingestion.basis.dataset,
        fingerprint=made.fingerprint,
        layout=listed.layout.name,
        **cohort.totals(made.images),
        splits=splits,
        reserve=cohort.reserve(used),
        labels={
            column: {label: sum(counts.values()) for label, counts in table.items()}
            for column, table in classes.items()
        },
        label_kinds={name: made.labels[name].describe() for name in ingestion.given_labels},
        read_columns=listed.sheet.read_as if listed.sheet else {},
        unread_columns=listed.sheet.unread if listed.sheet else [],
        problems=problems,
        problems_file=write_problems(ingestion.ledger_path, problems) if problems else None,
    )


def _refuse_wrong_places(root: str, store: Store) -> None:
    if f"{root}/".startswith(f"{store.location}/"):
        raise InputError(f"The dataset {store.location} would hold its own source. Give it a folder of its own.")
    if is_dataset(root):
        raise InputError(f"{root} is a dataset already. SOURCE, the folder of raw files, comes first, then DATASET.")
    if (named := re.fullmatch(AT_VERSION, store.location)) and not versions(store) and versions(Store(named[1])):
        raise InputError(f"Ingest adds to the newest version of a dataset. Name it without @{named[2]}.")
    if not store.is_local or not (folder := Path(store.location)).exists():
        return
    if not folder.is_dir():
        raise InputError(f"{folder} is a file, and DATASET is a folder to write to. Name a sheet with --labels.")
    # The listing leaves the dataset out, and would lose any scans that lie there.
    if folder.is_relative_to(root) and not versions(store) and any(it.name not in FOLDERS for it in folder.iterdir()):
        raise InputError(f"{folder} is a part of the source, with files in it. Give the dataset a new folder.")


def _remarks(dataset: Dataset, used: pl.DataFrame, classes: dict[str, dict], empty_splits: list[str]) -> Iterator[str]:
    if nameless := dataset.images["given_patient"].null_count():
        yield (
            f"No patient id for {counted(nameless, 'image')}. Each such study or file counts as a patient of its own, "
            "and is in train unless a sheet gives its split. Give them a patient in the sheet."
        )
    if leaks := find_leaks(used):
        yield f"{counted(len(leaks), 'leak')} between splits, which training refuses. See `cineloop inspect`."
    if not classes and not dataset.mask_classes:
        yield "Nothing has a label. Name a sheet with --labels, or have `cineloop export` write one to fill in."
    elif empty_splits:
        nobody = "No labelled patient" if used["split"].is_in(empty_splits).any() else "No patient"
        yield f"{nobody} is in {' or '.join(empty_splits)}. {cohort.HOW_TO_GROW}"
    yield from cohort.gaps(used, dataset.labels.values())
    is_own = dataset.layouts == ("folder",)  # a public data set may have one view by design
    if is_own and not dataset.mask_classes and {len(table) for table in classes.values()} == {1}:
        only = " and ".join(f"every {column} is {label}" for column, (label,) in classes.items())
        yield f"So far {only}. Training needs two classes or more."
    if dataset.mask_classes[:1] == (f"{UNNAMED}1",):
        yield "The mask values have no names. Ingest again with --mask-classes, such as LV MYO LA."
