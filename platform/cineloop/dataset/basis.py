"""What an ingest builds on: the newest version and the receipts, as far as they can be read."""

from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import partial

import polars as pl

from cineloop.dataset import migration
from cineloop.dataset.parts import READERS, is_whole, read_table
from cineloop.dataset.pseudonyms import KEY_VARIABLE, Pseudonyms
from cineloop.dataset.reader import Dataset, versions
from cineloop.dataset.storage import Store
from cineloop.errors import InputError, UnreadableFile
from cineloop.labels import READY_MADE, Label
from cineloop.schemas.tables import Folds, Images, label_type
from cineloop.sources.problems import counted, some
from cineloop.sources.stills import Preprocessing

PARTS = ("still_part", "clip_part", "video_part", "mask_part")


class Basis:
    """`records` are the images, excluded or not. `broken` are the parts found so far to be missing or cut off."""

    def __init__(self, store: Store, pseudonyms: Pseudonyms) -> None:
        self.store = store
        self.dataset = dataset = Dataset.open(store.location) if versions(store) else None
        if dataset and dataset.manifest.key_check != pseudonyms.check:
            raise InputError(
                f"{store.location} was made with another pseudonym key, so adding to it would split one patient in "
                f"two. Set {KEY_VARIABLE} to the text of id.key in the CINELOOP_HOME that made it, or start a new "
                "dataset."
            )
        if dataset and dataset.preprocessing.version > Preprocessing().version:
            raise InputError(f"{store.location} was made by a newer cineloop. Upgrade this one to add to it.")
        self.forgotten = frozenset(dataset.manifest.forgotten if dataset else ())
        self.broken: set[str] = set()
        self._checked: set[str] = set()
        self._lost_receipts: set[str] = set()
        self._notes: list[str] = []
        labels = {label.name: label_type(label) for label in dataset.manifest.labels} if dataset else {}
        tables = [Images.create_empty(), pl.DataFrame(schema=labels), *self._table("excluded"), *self._table("images")]
        self.records = pl.concat(tables, how="diagonal", rechunk=False)
        if self._notes:  # tables of two versions may both have an image
            self.records = self.records.unique("image", keep="first", maintain_order=True)
        if dataset and (dataset.manifest.format_version == 1 or self._notes):  # its exclusions may be unrecorded
            self.records = migration.with_excluded(self.records, self._earlier_images(dataset))
        self.folds = next(self._table("folds"), Folds.create_empty())
        self._check(self.records)

    @property
    def labels(self) -> list[Label]:
        return in_use(self.dataset.labels.values(), self.records) if self.dataset else []

    def receipts(self) -> pl.DataFrame:
        tables = []
        for name in self.store.names("receipts", ".parquet"):
            try:
                tables.append(read_table(self.store, name))
            except UnreadableFile:
                self._lost_receipts.add(name)
        receipts = migration.receipts(tables)
        self._check(receipts)
        return receipts

    def remarks(self, records: pl.DataFrame, decoded: int) -> Iterator[str]:
        """What was damaged, given the records after an ingest."""
        yield from self._notes
        before, after = (self.broken & _parts_of(table) for table in (self.records, records))
        if mended := sorted(before - after):
            yield f"Mended from the source what was missing or cut off: {some(mended)}. Earlier versions still lack it."
        if after:
            yield (
                f"{counted(len(after), 'part')} cannot be read, and this source does not mend that: "
                f"{some(sorted(after))}. Ingest each source again, with the sheet that names its masks."
            )
        if self._lost_receipts and decoded:
            yield f"Passed over damaged receipts, which are safe to delete: {some(sorted(self._lost_receipts))}."

    def _table(self, kind: str) -> Iterator[pl.DataFrame]:
        """The newest version's, or else the latest copy that can be read."""
        if not self.dataset:
            return
        for version in range(self.dataset.version, 0, -1):
            try:
                dataset = (
                    self.dataset if version == self.dataset.version else Dataset.open(self.store.location, version)
                )
                table = getattr(dataset, kind)
                break
            except UnreadableFile as error:
                if error.cause == "access is denied":
                    raise
        else:
            version, table = 0, None
        if version != self.dataset.version:
            self._notes.append(
                f"{getattr(self.dataset.manifest, kind)} was missing or damaged, and is rebuilt from this source"
                f"{f' and version {version}' * bool(version)}. Ingest again whatever other sources and sheets "
                f"{'came after that' if version else 'the dataset had'}."
            )
        if table is not None:
            yield table

    def _earlier_images(self, dataset: Dataset) -> Iterator[pl.DataFrame]:
        for version in range(dataset.version - 1, 0, -1):
            with suppress(InputError):
                yield Dataset.open(dataset, version).images

    def _check(self, table: pl.DataFrame) -> None:
        parts = list(_parts_of(table) - self._checked)
        with ThreadPoolExecutor(4 * READERS) as threads:
            found = threads.map(partial(is_whole, self.store), parts)
            self.broken |= {part for part, whole in zip(parts, found, strict=True) if not whole}
        self._checked.update(parts)


def in_use(labels: Iterable[Label], records: pl.DataFrame) -> list[Label]:
    """Without the ready-made labels that no image has, whose names a lab may use for its own."""
    return [label for label in labels if label not in READY_MADE or records[label.name].count()]


def _parts_of(table: pl.DataFrame) -> set[str]:
    return {part for column in PARTS for part in table[column].drop_nulls().unique()}
