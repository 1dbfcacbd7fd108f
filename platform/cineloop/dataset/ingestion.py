"""One ingest, from a listed source to the dataset's next version."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

import polars as pl

from cineloop.console import progress
from cineloop.dataset import identity, ledger, mask_classes, plan
from cineloop.dataset.basis import Basis, in_use
from cineloop.dataset.decode import FORGOTTEN, SET_ASIDE, Decoder
from cineloop.dataset.draft import Draft, Drafter, notes
from cineloop.dataset.erasure import erase
from cineloop.dataset.exclusions import IS_EXCLUDED
from cineloop.dataset.ledger_erasure import erase_from_ledgers
from cineloop.dataset.merge import with_stored_classes
from cineloop.dataset.plan import is_in
from cineloop.dataset.reader import Dataset
from cineloop.dataset.splits import assign_splits
from cineloop.dataset.writer import write_version
from cineloop.errors import InputError
from cineloop.labels import GRADE, Split
from cineloop.schemas.tables import Folds, Images
from cineloop.sources.listing import Source
from cineloop.sources.problems import Problem, some
from cineloop.sources.stills import Preprocessing

# Runs a decoder on every chunk, yielding for each its number of files and what it set aside.
Runner = Callable[[Decoder, list[pl.DataFrame]], Iterator[tuple[int, pl.DataFrame]]]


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
    given_labels: list[str] = field(init=False)
    problems: list[Problem] = field(init=False)

    def run(self) -> Dataset:
        """Decoded files are kept even if the labels are refused, so a second try starts from there."""
        files, forgotten = plan.list_jobs(self.source, self.decoder), self.basis.forgotten
        while True:
            drafter = Drafter(self.source, self.basis, self.decoder.pseudonyms, self.sheet_path, self.mask_classes)
            jobs = drafter.jobs(files, self.set_aside)
            if self._decode(self._first_needs(jobs, drafter)):
                jobs = drafter.jobs(files, self.set_aside)
            draft = drafter.draft(jobs, self.set_aside)
            # Only now is it known whose each DICOM file is, and so whether it is graded, or no longer excluded.
            if self._decode(self._needs(draft.jobs, draft.records)):
                draft = drafter.draft(drafter.jobs(files, self.set_aside), self.set_aside)
            if dataset := self._commit(draft):
                if set(dataset.manifest.forgotten) != forgotten:  # this has stored something of a forgotten patient
                    erase(dataset.store, self.decoder.pseudonyms)
                    erase_from_ledgers(dataset, self.decoder.pseudonyms)
                return dataset
            self.basis = Basis(self.decoder.store, self.decoder.pseudonyms)  # another writer got there first

    def _first_needs(self, jobs: pl.DataFrame, drafter: Drafter) -> pl.DataFrame:
        """Files with no receipt. A sheet keyed by file says already which to store, and which of them whole."""
        sheet = self.source.sheet
        jobs = jobs.with_columns(keep=True, whole=self._is_whole("origin"))
        if sheet and sheet.key == "file" and not jobs["received"].all():
            scans = drafter.settle(jobs).scans
            graded = scans[GRADE.name].is_not_null() if GRADE.name in scans.columns else False
            jobs = jobs.with_columns(keep=~scans["excluded"], whole=pl.col("whole") | graded)
            jobs = jobs.filter(~drafter.forgotten(scans, "patient"))
        elif self.basis.forgotten and (sheet or "patient" in self.source.layout.scans.columns):
            # A folder's name may yet show that a file is a forgotten patient's.
            jobs = jobs.with_columns(keep=False)
        return jobs.filter(~pl.col("received"))

    def _needs(self, jobs: pl.DataFrame, records: pl.DataFrame) -> pl.DataFrame:
        graded = is_in(records.drop_nulls(GRADE.name)["image"], "image")
        keep = is_in(records.filter(~IS_EXCLUDED)["image"], "image") & pl.col("export_of").is_null()
        return plan.unfinished(jobs.with_columns(keep=keep, whole=self._is_whole("image") | graded)).filter("received")

    def _is_whole(self, by: str) -> pl.Expr:
        """A cine that is stored whole stays so when it must be decoded again."""
        stale = identity.is_outdated() | is_in(self.basis.broken, "video_part")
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

    def _write_ledger(self, draft: Draft) -> None:
        put_away = pl.col("excluded") | is_in(draft.records.filter(IS_EXCLUDED)["image"], "image")
        reason = (
            pl.when(put_away & pl.col("reason").ne_missing(FORGOTTEN))
            .then(pl.lit(ledger.EXCLUDED))
            .when(pl.col("image").is_not_null() & ~pl.col("first_copy"))
            .then(pl.lit(ledger.DUPLICATE))
            .otherwise("reason")
        )
        jobs, set_aside = draft.jobs.with_columns(reason=reason), pl.concat([self.set_aside, draft.bad_masks])
        self.outcomes = ledger.outcomes(self.source, jobs, set_aside)
        self.ledger_path = ledger.write_ledger(self.decoder.store.location, self.outcomes)

    def _commit(self, draft: Draft) -> Dataset | None:
        source, previous, scans = self.source, self.basis.dataset, draft.scans
        self._write_ledger(draft)
        # An image that was excluded from the start has no pixels. If it is taken back, its own source brings it.
        records = draft.records.filter(IS_EXCLUDED | pl.col("still_part").is_not_null())
        is_idle = scans.is_empty() and FORGOTTEN not in draft.jobs["reason"] and len(records) == len(self.basis.records)
        if is_idle or not (previous or records["excluded_by"].null_count()):
            raise self._nothing_kept()

        shares = self._open_shares(records if self.redraw_splits else self._newly_given(scans))
        records, moves = assign_splits(records, draft.labels, shares, self.seed, self.redraw_splits)
        damage = self.basis.remarks(records, self.decoded)
        names = mask_classes.stored_names(records.select(pl.max("mask_top")).item(), draft.mask_names)
        self.given_labels = draft.given_labels
        self.problems = [*notes(*damage), *draft.problems, *notes(*moves, *self._check_anatomy(scans, names))]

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

    def _check_anatomy(self, scans: pl.DataFrame, names: Sequence[str]) -> Iterator[str]:
        layout = self.source.layout
        if layout.name == "echocp" and (fault := mask_classes.check_anatomy(self.decoder.store, scans, names)):
            if not self.mask_classes and names == layout.mask_classes:
                raise InputError(f"The masks in {self.decoder.root} disagree with anatomy. {fault}")
            yield f"The masks disagree with anatomy. {fault}"
