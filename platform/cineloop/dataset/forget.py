"""Finding a patient by an id of the source, and writing the version that keeps them out from then on."""

from collections.abc import Collection, Iterable
from dataclasses import dataclass
from typing import Self

import polars as pl
from pydantic import BaseModel

from cineloop.dataset import migration
from cineloop.dataset.erasure import read_receipts, unless_missing
from cineloop.dataset.plan import is_in
from cineloop.dataset.pseudonyms import KEY_VARIABLE, Pseudonyms
from cineloop.dataset.reader import Dataset, versions
from cineloop.dataset.writer import write_version
from cineloop.errors import InputError

TOMBSTONES = "forgotten"
NAMES = ("patient", "patient_tag", "id_tag")
MARKS = ("patient", "patient_tag", "image", "latest_id", "file_hash", "pixel_hash", "other_hashes")


class Tombstone(BaseModel, frozen=True):
    """`forgotten/*.json`: what answers a second `forget` of a patient whose rows have gone. Each hash is keyed."""

    names: set[str]  # the ids that they go by
    traces: set[str]  # what a model that met them holds
    images: int


@dataclass(frozen=True)
class Register:
    """Whose each image is, over all versions. The newest version that has an image decides."""

    dataset: Dataset
    pseudonyms: Pseudonyms
    rows: pl.DataFrame  # of every version and receipt, with `owner`
    tombstones: dict[str, Tombstone]

    @classmethod
    def read(cls, location: str, pseudonyms: Pseudonyms) -> Self:
        dataset = Dataset.open(location)
        if dataset.manifest.key_check != pseudonyms.check:
            raise InputError(
                f"{location} was made with another pseudonym key, so its patients cannot be found. Set {KEY_VARIABLE} "
                "to the text of id.key in the CINELOOP_HOME that made it."
            )
        store, columns = dataset.store, (*MARKS, "study", "origin")
        rows = dataset.records.select(*columns, owner="patient")
        for version in sorted(set(versions(store)) & set(range(dataset.version)), reverse=True):
            with unless_missing():
                rows = _with_earlier(rows, Dataset.open(location, version).records.select(columns))
        rows = _with_receipts(rows, read_receipts(store).values())
        stones = {name: Tombstone.model_validate_json(store.read(name)) for name in store.names(TOMBSTONES, ".json")}
        return cls(dataset, pseudonyms, rows, stones)

    def find(self, text: str) -> str:
        """The name of the tombstone of the one patient who has this id, or had it before they were forgotten."""
        if text in self.rows["owner"] or self._file(text) in self.tombstones:  # a pseudonym
            return self._file(text)
        names = self._pseudonyms_of(text)
        live = self.rows.filter(is_in(names, *NAMES)).unique("owner", keep="first").sort("owner")
        found = {
            self._file(owner): f"{owner}, whose image {image} is in the ledger" if image else owner
            for owner, image in live.select("owner", "image").rows()
        }
        gone = [file for file, stone in self.tombstones.items() if stone.names & self._keyed(names)]
        found |= dict.fromkeys(gone, "one who is forgotten already")
        if not found:
            raise InputError(
                f"{self.dataset.location} has no patient {text!r}, so nothing was removed. Give the id as the label "
                "sheet, the DICOM PatientID or the data set's file names have it."
            )
        if len(found) > 1:
            raise InputError(
                f"{text!r} is the id of {len(found)} patients in {self.dataset.location}, so nothing was removed. Give "
                "the pseudonym of the one you mean in its place:\n" + "\n".join(f"- {it}" for it in found.values())
            )
        return min(found)

    def bury(self, files: Collection[str]) -> Dataset | None:
        """The version without these patients, or None if an ingest wrote the next one first."""
        dataset, owners = self.dataset, self.rows["owner"].unique()
        leaving = [owner for owner in owners if self._file(owner) in files]
        others, marks = self.rows.filter(~is_in(leaving, "owner")), set(dataset.manifest.forgotten)
        for owner in leaving:
            theirs = self.rows.filter(owner=owner)
            own = _values(theirs, *MARKS) - _values(others, *MARKS) | {owner}
            marks |= self._keyed(own | _values(theirs, "study"))
            tags = (tag[1:] for tag in own & _values(theirs, "patient_tag"))  # as in tasks/seen.py
            traces = {digest[:16] for digest in (*_values(theirs, "pixel_hash", "other_hashes"), *tags)}
            before = self.tombstones.get(file := self._file(owner), Tombstone(names=set(), traces=set(), images=0))
            self.tombstones[file] = Tombstone(
                names=before.names | self._keyed(_values(theirs, *NAMES)),
                traces=before.traces | self._keyed(traces),
                images=max(before.images, theirs.drop_nulls("patient")["image"].n_unique()),
            )
            dataset.store.write(file, self.tombstones[file].model_dump_json().encode())
        records = dataset.records.filter(~is_in(leaving, "patient"))
        return write_version(dataset.store, dataset, records, dataset.folds, forgotten=tuple(sorted(marks)))

    def _pseudonyms_of(self, text: str) -> set[str]:
        """A public data set's numbers are its own, so one id may have a pseudonym for each layout."""
        realms = ("", *self.dataset.layouts)
        return set(filter(None, (self.pseudonyms.of_id("patient", text, realm) for realm in realms)))

    def _keyed(self, values: Iterable[str]) -> set[str]:
        return {self.pseudonyms.of("forgotten", value) for value in values}

    def _file(self, owner: str) -> str:
        return f"{TOMBSTONES}/{self.pseudonyms.of('forgotten', owner)}.json"


def _with_earlier(rows: pl.DataFrame, earlier: pl.DataFrame) -> pl.DataFrame:
    """A former name stays the patient's, unless their images went to someone who was there beside them."""
    earlier = earlier.join(rows.select("image", "owner").unique("image"), on="image", how="left")
    renamed = pl.when(~pl.col("owner").is_in(earlier["patient"].implode())).then("owner")
    heir = pl.when(renamed.drop_nulls().n_unique() == 1).then(renamed.max()).over("patient")
    heir = pl.when(~is_in(rows["owner"], "patient")).then(heir)
    earlier = earlier.with_columns(owner=pl.coalesce("owner", heir, "patient"))
    earlier = earlier.with_columns(patient=pl.when(pl.col("owner") == heir).then("patient").otherwise("owner"))
    return pl.concat([rows, earlier]).unique(maintain_order=True)


def _with_receipts(rows: pl.DataFrame, tables: Iterable[pl.DataFrame]) -> pl.DataFrame:
    """They also know files that were set aside or changed, and those of an ingest that was killed."""
    receipts = migration.receipts(list(tables))

    def owner_by(column: str, *keys: str) -> pl.Expr:
        known = pl.concat(rows.select("owner", key=key) for key in keys).drop_nulls().unique()
        known = known.filter(pl.col("key").is_unique())
        return pl.col(column).replace_strict(known["key"], known["owner"], default=None, return_dtype=pl.String)

    untagged = pl.col("patient_tag").is_null()
    owner = pl.coalesce(
        owner_by("image", "image", "latest_id"),
        owner_by("patient_tag", "patient_tag"),
        pl.when(untagged).then(pl.coalesce(owner_by("file_hash", "file_hash"), owner_by("origin", "origin"))),
        pl.when(~is_in(rows["patient_tag"], "patient_tag")).then("patient_tag"),
    )
    # A receipt's tag is the bare id, which namesakes share.
    receipts = receipts.with_columns(owner=owner, id_tag="patient_tag").drop_nulls("owner")
    receipts = receipts.select("owner", "id_tag", "image", "file_hash", "pixel_hash", "other_hashes")
    return pl.concat([rows, receipts], how="diagonal")


def _values(rows: pl.DataFrame, *columns: str) -> set[str]:
    return set(
        pl.concat(
            rows[column].explode() if rows[column].dtype == pl.List else rows[column] for column in columns
        ).drop_nulls()
    )
