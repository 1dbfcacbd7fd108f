"""One ingest, from a listed source to the dataset's next version."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path

import polars as pl

from cineloop.console import progress
from cineloop.dataset import identity, ledger, mask_classes, plan
from cineloop.dataset.basis import Basis, in_use
from cineloop.dataset.decode import FORGOTTEN, SET_ASIDE, Decoder
from cineloop.dataset.exclusions import IS_EXCLUDED, apply_exclusions
from cineloop.dataset.merge import MASK_COLUMNS, merge, spare_later_labels, with_stored_classes
from cineloop.dataset.plan import is_in
from cineloop.dataset.reader import Dataset, versions
from cineloop.dataset.splits import assign_splits, unsettle_pool
from cineloop.dataset.writer import write_version
from cineloop.errors import InputError
from cineloop.labels import GRADE, READY_MADE, Label, Split
from cineloop.schemas.tables import Folds, Images, Stored
from cineloop.sources.labelling import Settled, settle
from cineloop.sources.listing import Source
from cineloop.sources.matching import VISIT_TAGS
from cineloop.sources.problems import Problem, counted, some
from cineloop.sources.skipped import Reason
from cineloop.sources.spelling import EXPORTED_FROM
from cineloop.sources.stills import Preprocessing

# Runs a decoder on every chunk, yielding for each its number of files and what it set aside.
Runner = Callable[[Decoder, list[pl.DataFrame]], Iterator[tuple[int, pl.DataFrame]]]
EXPORTED_ID = pl.col("file").str.extract(r"(?:^|/)(i[0-9a-f]{19})\.png$")
WITHDRAWN = "no longer in the dataset"


@dataclass
class Draft:
    """The next version, but for its splits. `jobs` has one row a file, and `scans` one an image of this source."""

    jobs: pl.DataFrame
    scans: pl.DataFrame
    records: pl.DataFrame
    labels: list[Label]
    mask_names: list[str]
    bad_masks: pl.DataFrame
    problems: list[Problem]


@dataclass
class Ingestion:
    source: Source
    basis: Basis
    decoder: Decoder
    runner: Runner
    sheet_path: str | None
    shares: dict[str, float]
    seed: int
    redraw_splits: bool
    mask_classes: Sequence[str]
    whole_cines: bool
    drop_leaks: bool

    decoded: int = 0
    set_aside: pl.DataFrame = field(default_factory=lambda: pl.DataFrame(schema=SET_ASIDE))
    outcomes: pl.DataFrame = field(init=False)
    ledger_path: Path = field(init=False)
    labels: tuple[Label, ...] = field(init=False)  # those that this source gives
    problems: list[Problem] = field(init=False)

    def run(self) -> Dataset:
        """Decoded files are kept even if the labels are refused, so a second try starts from there."""
        files = plan.list_jobs(self.source, self.decoder)
        while True:
            self._decode(self._first_needs(self._jobs(files)))
            draft = self._draft(self._jobs(files))
            # Only now is it known whose each DICOM file is, and so whether it is graded, or no longer excluded.
            if self._decode(self._needs(draft.jobs, draft.records)):
                draft = self._draft(self._jobs(files))
            if dataset := self._commit(draft):
                return dataset
            self.basis = Basis(self.decoder.store, self.decoder.pseudonyms)  # another writer got there first

    def _jobs(self, files: pl.DataFrame) -> pl.DataFrame:
        """With their receipts, and with `export_of` where one is a still that came from this dataset."""
        jobs = plan.with_receipts(files, self.basis.receipts(), self.basis.broken)
        jobs = jobs.with_columns(export_of=EXPORTED_ID)
        is_stored, shown = is_in(self.basis.records["image"], "export_of"), self._as_exported()
        has_left = is_in(shown["image"] if shown is not None else (), "export_of") & ~is_stored
        forgotten = self._forgotten(jobs, "export_of", "stamp") | is_in(
            self.set_aside.filter(reason=FORGOTTEN)["stamp"], "stamp"
        )
        reason = pl.when(forgotten).then(pl.lit(FORGOTTEN)).when(has_left).then(pl.lit(WITHDRAWN))
        return jobs.with_columns(
            received=pl.col("received") | is_stored | reason.is_not_null(),
            image=pl.when(reason.is_null()).then("image"),
            reason=reason.when(~is_stored).then("reason"),
            export_of=pl.when(is_stored).then("export_of"),
        )

    def _first_needs(self, jobs: pl.DataFrame) -> pl.DataFrame:
        """Files with no receipt. A sheet keyed by file says already which to store, and which of them whole."""
        sheet = self.source.sheet
        jobs = jobs.with_columns(keep=True, whole=self._is_whole("origin"))
        if sheet and sheet.key == "file" and not jobs["received"].all():
            scans = self._settle(jobs).scans
            graded = scans[GRADE.name].is_not_null() if GRADE.name in scans.columns else False
            jobs = jobs.with_columns(keep=~scans["excluded"], whole=pl.col("whole") | graded)
            jobs = jobs.filter(~self._forgotten(scans, "patient"))
        elif self.basis.forgotten:  # a folder's name may show that a file is a forgotten patient's
            jobs = jobs.with_columns(keep=False)
        return jobs.filter(~pl.col("received"))

    def _needs(self, jobs: pl.DataFrame, records: pl.DataFrame) -> pl.DataFrame:
        graded = is_in(records.drop_nulls(GRADE.name)["image"], "image")
        keep = is_in(records.filter(~IS_EXCLUDED)["image"], "image") & pl.col("export_of").is_null()
        return plan.unfinished(jobs.with_columns(keep=keep, whole=self._is_whole("image") | graded)).filter("received")

    def _is_whole(self, by: str) -> pl.Expr:
        """A cine that is stored whole stays so when it must be decoded again."""
        stale = (pl.col("preprocessing") < Preprocessing().version) | is_in(self.basis.broken, "video_part")
        again = is_in(self.basis.records.drop_nulls("video_part").filter(stale)[by], by)
        return pl.col("mask").is_not_null() | again | (self.whole_cines or self.source.layout.whole_cines)

    def _decode(self, jobs: pl.DataFrame) -> int:
        chunks = plan.in_chunks(jobs.filter(~is_in(self.set_aside["stamp"], "stamp")))
        if not chunks:
            return 0
        self.decoder.store.make()
        namesakes = frozenset(self.basis.records["patient_tag"].drop_nulls() if self.basis.forgotten else ())
        decoder = replace(self.decoder, forgotten=self.basis.forgotten, namesakes=namesakes)
        done, set_aside = 0, [self.set_aside]
        with progress("Decoding", sum(map(len, chunks))) as show:
            for files, skipped in self.runner(decoder, chunks):
                ledger.keep_previews(decoder.store.location, skipped)
                set_aside.append(skipped.with_columns(preview=pl.lit(None, pl.Binary)))
                show(done := done + files)
        self.decoded += done
        self.set_aside = pl.concat(set_aside)
        return done

    def _forgotten(self, table: pl.DataFrame, *columns: str) -> pl.Expr:
        is_forgotten = partial(self.decoder.pseudonyms.is_forgotten, forgotten=self.basis.forgotten)
        return pl.any_horizontal(is_forgotten(table[column]) for column in columns)

    def _settle(self, jobs: pl.DataFrame) -> Settled:
        # A patient id that only echoed the tag does not hold against a tag that now tells two people apart.
        told = pl.when(pl.col("given_patient").ne_missing(pl.col("patient_tag"))).then("given_patient")
        earlier = self.basis.records.select("image", earlier_patient=told, earlier_study="given_study")
        opened = pl.when(pl.col("image").is_not_null())
        tags = jobs.select("file", "image", opened.then("patient_tag"), "study_tag", *VISIT_TAGS)
        tags = tags.join(earlier, on="image", how="left", maintain_order="left")
        layout = self.source.layout
        return settle(self.source, tags, partial(self.decoder.pseudonyms.of_id, realm=layout.name * layout.own_ids))

    def _draft(self, jobs: pl.DataFrame) -> Draft:
        source, keyed, previous = self.source, self.decoder.pseudonyms, self.basis.dataset
        earlier = self.basis.records
        jobs = identity.with_stored_ids(jobs, earlier, lambda jobs: self._settle(jobs).scans["patient"])
        jobs = identity.with_namesakes(jobs, earlier, keyed)
        if not jobs["image"].count() and self._refused(jobs).is_empty():
            self._write_ledger(jobs.with_columns(patient="patient_tag"))
            raise self._nothing_kept()
        settled = self._settle(jobs)
        jobs = jobs.with_columns(
            settled.scans["excluded"], patient=pl.coalesce(settled.scans["patient"], "patient_tag")
        )
        forgotten = self._forgotten(jobs, "patient", "patient_tag", "image", "file_hash", "pixel_hash")
        jobs = jobs.with_columns(
            image=pl.when(~forgotten).then("image"),
            reason=pl.when(forgotten).then(pl.lit(FORGOTTEN)).otherwise("reason"),
        )
        mask_names = self._name_masks(jobs)
        jobs, bad_masks = _without_bad_masks(jobs, mask_names)
        jobs = _with_first_copies(jobs, earlier)
        stored = jobs.select(
            "excluded", "latest_id", *Stored.column_names(), _exported=pl.col("export_of").is_not_null()
        )
        scans = settled.scans.with_columns(stored).filter(jobs["first_copy"])

        refused, remarks = self._refused(jobs), []
        if len(refused):
            earlier = earlier.join(refused, on="image", how="anti")
            remarks.append(
                f"{counted(len(refused), 'image')} that earlier preprocessing kept would now be set aside, and left "
                "the dataset. The ledger gives each file's reason."
            )
        self.labels = settled.labels
        known = previous.labels if previous else {label.name: label for label in READY_MADE}
        labels = list((known | {label.name: label for label in settled.labels}).values())
        if (as_exported := self._as_exported()) is not None:
            scans, spared = spare_later_labels(scans, as_exported, earlier, labels)
            remarks += spared
        if len(scans) and scans["_exported"].all() and not source.sheet:
            remarks.append("These stills came from `export`. Name its sheet with --labels.")

        sheet = keyed.of("label sheet", source.sheet.name) if source.sheet else None
        masks_are_named = "mask" in (*source.layout.scans.columns, *(source.sheet.rows.columns if source.sheet else ()))
        pooled = unsettle_pool(earlier, list(known.values()))
        records, changes = merge(pooled, scans, labels, keyed, sheet, masks_are_named)
        records, put_away = apply_exclusions(records, earlier, scans, sheet, keyed.of("label sheet", self.sheet_path))
        problems = [*source.problems, *settled.problems, *_notes(*remarks, *changes, *put_away)]
        return Draft(jobs, scans, records, labels, mask_names, bad_masks, problems)

    def _refused(self, jobs: pl.DataFrame) -> pl.DataFrame:
        """The images that earlier preprocessing made of files which are now set aside."""
        causes = self.set_aside.filter(pl.col("reason") != Reason.UNREADABLE.value)
        files = jobs.filter(pl.col("image").is_null(), pl.col("reason").is_not_null() | is_in(causes["stamp"], "stamp"))
        ids = files.select(identity.known_as(pl.col("outdated_id"), self.basis.records)).to_series()
        outdated = pl.col("preprocessing") < Preprocessing().version
        return self.basis.records.filter(outdated, is_in(ids, "image"), ~is_in(jobs["image"], "image")).select("image")

    def _commit(self, draft: Draft) -> Dataset | None:
        source, previous, scans = self.source, self.basis.dataset, draft.scans
        put_away = pl.col("excluded") | is_in(draft.records.filter(IS_EXCLUDED)["image"], "image")
        copy = pl.col("image").is_not_null() & ~pl.col("first_copy")
        reason = pl.when(put_away & pl.col("reason").ne_missing(FORGOTTEN)).then(pl.lit(ledger.EXCLUDED))
        jobs = draft.jobs.with_columns(reason=reason.when(copy).then(pl.lit(ledger.DUPLICATE)).otherwise("reason"))
        self._write_ledger(jobs, draft.bad_masks)
        # A file that could not be read this time, after it was known, has no pixels to add.
        lacking = draft.records.filter(~IS_EXCLUDED, pl.col("still_part").is_null())["image"]
        records = draft.records.filter(~is_in(lacking, "image"))
        if not previous and records.filter(~IS_EXCLUDED).is_empty():
            raise self._nothing_kept()

        shares = self._open_shares(records if self.redraw_splits else self._newly_given(scans))
        records, moves = assign_splits(records, draft.labels, shares, self.seed, self.redraw_splits)
        damage = self.basis.remarks(records, self.decoded)
        names = mask_classes.stored_names(records.select(pl.max("mask_top")).item(), draft.mask_names)
        self.problems = [*_notes(*damage), *draft.problems, *_notes(*moves, *self._check_anatomy(scans, names))]

        folds = self.basis.folds
        if source.layout.folds is not None:
            new = source.layout.folds.join(scans.select("file", "image"), on="file").drop("file")
            folds = pl.concat([folds.join(new, on=Folds.primary_key(), how="anti"), new], how="diagonal")
        # Only its sheet, or a lost race, showed these to be a forgotten patient's: `erase` needs their ids.
        late = draft.jobs.filter(reason=FORGOTTEN)["latest_id"].drop_nulls()
        forgotten = self.basis.forgotten.union(self.decoder.pseudonyms.of_each(FORGOTTEN, late))
        layouts = [] if scans["_exported"].all() else [source.layout.name]
        return write_version(
            self.decoder.store,
            previous,
            records,
            folds,
            key_check=self.decoder.pseudonyms.check,
            labels=tuple(with_stored_classes(label, records) for label in in_use(draft.labels, records)),
            layouts=tuple(dict.fromkeys([*(previous.layouts if previous else ()), *layouts])),
            synthetic=source.synthetic or bool(previous and previous.synthetic),
            preprocessing=Preprocessing().model_dump()
            | {"version": records["preprocessing"].max() or Preprocessing().version},
            mask_classes=names,
            forgotten=tuple(sorted(forgotten)),
            drop_leaks=self.drop_leaks or bool(previous and previous.manifest.drop_leaks),
        )

    def _as_exported(self) -> pl.DataFrame | None:
        """The images table that the sheet was exported from, if it says so. It is empty for another dataset's."""
        sheet, store = self.source.sheet, self.decoder.store
        if not sheet or EXPORTED_FROM not in sheet.rows.columns:
            return None
        marks = set(sheet.rows[EXPORTED_FROM])
        earlier = (Dataset.open(store.location, version) for version in versions(store))
        shown = [dataset for dataset in earlier if marks.intersection(dataset.marks)]
        if len(shown) > 1:
            raise InputError(
                f"{sheet.name} joins exports of versions {shown[0].version} and {shown[1].version} of the dataset, so "
                f"its edits cannot be told from what changed in between. Ingest the rows of each {EXPORTED_FROM} apart."
            )
        return shown[0].images if shown else Images.create_empty()

    def _write_ledger(self, jobs: pl.DataFrame, *more_set_aside: pl.DataFrame) -> None:
        self.outcomes = ledger.outcomes(self.source, jobs, pl.concat([self.set_aside, *more_set_aside]))
        self.ledger_path = ledger.write_ledger(self.decoder.store.location, self.outcomes)

    def _nothing_kept(self) -> InputError:
        found = some(f"{count:,} {reason}" for reason, count in ledger.count_skipped(self.outcomes).items())
        examples = self.outcomes.filter(pl.col("detail") != "").head(1).select("file", "detail").rows()
        lines = [f"Nothing in {self.decoder.root} could be kept: {found or 'it is empty'}.", *map(": ".join, examples)]
        return InputError("\n".join([*lines, f"Each file's reason is in {self.ledger_path}."]))

    def _newly_given(self, scans: pl.DataFrame) -> pl.DataFrame:
        """The splits that this source gives. An export's cells give one only where they were edited."""
        if "split" not in scans.columns:
            return Images.create_empty()
        as_they_are = scans.filter("_exported").join(self.basis.records, on=["image", "split"], how="semi")
        return scans.join(as_they_are, on="image", how="anti").select(given_split="split")

    def _open_shares(self, given: pl.DataFrame) -> dict[str, float]:
        """Where the source names validation or test patients itself, no more are drawn for that split."""
        named = set(given["given_split"].unique())
        held_out = {split: share for split, share in self.shares.items() if split not in named}
        return {Split.TRAIN.value: 1 - sum(held_out.values())} | held_out

    def _name_masks(self, jobs: pl.DataFrame) -> list[str]:
        previous, layout = self.basis.dataset, self.source.layout
        earlier = previous.mask_classes if previous else ()
        others = self.basis.records.filter(~is_in(jobs["image"], "image"))["mask_part"].count() > 0
        # Names that the user once gave for a layout hold on a later ingest of it.
        named_before = bool(previous and earlier and layout.name in previous.layouts)
        given = self.mask_classes or (() if named_before or not jobs["mask_part"].count() else layout.mask_classes)
        return mask_classes.name_masks(given, earlier, others)

    def _check_anatomy(self, scans: pl.DataFrame, names: Sequence[str]) -> Iterator[str]:
        layout = self.source.layout
        if layout.name == "echocp" and (fault := mask_classes.check_anatomy(self.decoder.store, scans, names)):
            if not self.mask_classes and names == layout.mask_classes:
                raise InputError(f"The masks in {self.decoder.root} disagree with anatomy. {fault}")
            yield f"The masks disagree with anatomy. {fault}"


def _without_bad_masks(jobs: pl.DataFrame, names: Sequence[str]) -> tuple[pl.DataFrame, pl.DataFrame]:
    """The jobs without the masks whose values name no class, and those as a table of SET_ASIDE."""
    wrong, fault = mask_classes.too_high(jobs["mask_top"], names)
    rows = [
        (stamp, Reason.BAD_MASK.value, fault.format(top), None)
        for stamp, top in jobs.filter(wrong).select("mask_stamp", "mask_top").iter_rows()
    ]
    return jobs.with_columns(pl.when(~wrong).then(pl.col(MASK_COLUMNS))), pl.DataFrame(rows, SET_ASIDE, orient="row")


def _with_first_copies(jobs: pl.DataFrame, earlier: pl.DataFrame) -> pl.DataFrame:
    """`first_copy` marks one file an image. Excluding a copy leaves the image, unless that is excluded already."""
    stays_away = is_in(earlier.filter(IS_EXCLUDED)["image"], "image") & pl.col("excluded").any().over("image")
    jobs = jobs.with_columns(pl.col("excluded") | stays_away)
    copies = jobs.select("file", "image", "excluded", unmasked=pl.col("mask").is_null()).drop_nulls("image")
    first = copies.sort("excluded", "unmasked", maintain_order=True).unique("image", keep="first")
    return jobs.with_columns(first_copy=is_in(first["file"], "file"))


def _notes(*remarks: str) -> list[Problem]:
    return [Problem(kind="note", message=remark) for remark in remarks]
