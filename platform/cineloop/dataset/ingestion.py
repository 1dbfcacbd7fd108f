"""One ingest, from a listed source to the dataset's next version."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

import polars as pl

from cineloop.console import progress
from cineloop.dataset import ledger, plan
from cineloop.dataset.decode import SET_ASIDE, Decoder
from cineloop.dataset.mask_classes import check_anatomy, name_masks
from cineloop.dataset.merge import merge, spare_later_labels
from cineloop.dataset.pseudonyms import KEY_VARIABLE
from cineloop.dataset.reader import Dataset, versions
from cineloop.dataset.splits import assign_splits
from cineloop.dataset.writer import write_version
from cineloop.errors import InputError
from cineloop.labels import Split
from cineloop.schemas.tables import Folds, Images, Stored
from cineloop.sources.labelling import TAGS, settle
from cineloop.sources.listing import Source
from cineloop.sources.problems import Problem, some
from cineloop.sources.spelling import EXPORTED_FROM
from cineloop.sources.stills import Preprocessing

# Runs a decoder on every chunk, yielding for each its number of files and what it set aside.
Runner = Callable[[Decoder, list[pl.DataFrame]], Iterator[tuple[int, pl.DataFrame]]]


@dataclass
class Ingestion:
    source: Source
    decoder: Decoder
    runner: Runner
    shares: dict[str, float]
    seed: int
    mask_classes: Sequence[str]
    whole_cines: bool
    drop_leaks: bool

    decoded: int = 0
    set_aside: pl.DataFrame = field(default_factory=lambda: pl.DataFrame(schema=SET_ASIDE))
    outcomes: pl.DataFrame = field(init=False)
    changed: bool = field(init=False)
    ledger_path: Path = field(init=False)
    problems: list[Problem] = field(init=False)

    def run(self) -> Dataset:
        """Decoded files are kept even if the labels are refused, so a second try starts from there."""
        previous = self._newest()
        jobs = self._decode_what_is_new(previous)
        while not (dataset := self._commit(jobs, previous)):
            previous = self._newest()  # another ingest got there first, so this one goes on top of it
        self.changed = dataset is not previous
        return dataset

    def _newest(self) -> Dataset | None:
        location = self.decoder.store.location
        if not versions(self.decoder.store):
            return None
        dataset = Dataset.open(location)
        if dataset.manifest.key_check != self.decoder.pseudonyms.check:
            raise InputError(
                f"{location} was made with another pseudonym key, so adding to it would split one patient in two. "
                f"Set {KEY_VARIABLE} to the text of id.key in the CINELOOP_HOME that made it, or start a new dataset."
            )
        if dataset.preprocessing != Preprocessing():
            raise InputError(f"{location} was made by a cineloop that crops scans differently. Start a new dataset.")
        return dataset

    def _decode_what_is_new(self, previous: Dataset | None) -> pl.DataFrame:
        """One row a scan, with its receipt, and with `export_of` where it is a still that came from this dataset."""
        stem = pl.col("file").str.extract(r"(?:^|/)(i[0-9a-f]+)\.png$")
        stored = previous.images["image"] if previous else pl.Series(dtype=pl.String)
        jobs = plan.list_jobs(self.source, self.decoder).with_columns(
            export_of=pl.when(stem.is_in(stored.implode())).then(stem)
        )
        sheet, store = self.source.sheet, self.decoder.store
        # A sheet keyed by patient or study meets a DICOM file only once its tags are read, hence a second round.
        needs_tags = bool(sheet and sheet.key != "file")
        for tags_are_read in (False, True) if needs_tags else (True,):
            todo = plan.with_receipts(jobs, store)
            whole = pl.col("mask").is_not_null() | (self.whole_cines or self.source.layout.whole_cines)
            if sheet and tags_are_read:
                scans, _ = self._settle(todo, previous)
                todo = todo.join(scans.filter("excluded"), on="file", how="anti", maintain_order="left")
                if "grade" in scans.columns:
                    whole |= pl.col("file").is_in(scans.drop_nulls("grade")["file"].implode())
            todo = plan.unfinished(todo.filter(pl.col("export_of").is_null()).with_columns(whole=whole))
            chunks = plan.in_chunks(todo.filter(~pl.col("stamp").is_in(self.set_aside["stamp"].implode())))
            del todo
            self._decode(chunks)
        return plan.with_receipts(jobs, store).with_columns(image=pl.coalesce("export_of", "image"))

    def _decode(self, chunks: list[pl.DataFrame]) -> None:
        if not chunks:
            return
        self.decoder.store.make()
        done, set_aside = 0, [self.set_aside]
        with progress("Decoding", sum(map(len, chunks))) as show:
            for files, skipped in self.runner(self.decoder, chunks):
                ledger.keep_previews(self.decoder.store.location, skipped)
                set_aside.append(skipped.with_columns(preview=pl.lit(None, pl.Binary)))
                show(done := done + files)
        self.decoded += done
        self.set_aside = pl.concat(set_aside)

    def _settle(self, jobs: pl.DataFrame, previous: Dataset | None) -> tuple[pl.DataFrame, list[Problem]]:
        images = previous.images if previous else Images.create_empty()
        earlier = images.select("image", earlier_patient="given_patient", earlier_study="given_study")
        tags = jobs.select("file", "image", "patient_tag", "study_tag")
        tags = tags.join(earlier, on="image", how="left", maintain_order="left").select(list(TAGS))
        layout = self.source.layout
        return settle(self.source, tags, partial(self.decoder.pseudonyms.of_id, realm=layout.name * layout.own_ids))

    def _commit(self, jobs: pl.DataFrame, previous: Dataset | None) -> Dataset | None:
        source, store = self.source, self.decoder.store
        scans, problems = self._settle(jobs, previous)
        problems = [*source.problems, *problems]
        earlier = previous.images if previous else Images.create_empty()
        scans, excluded = self._write_ledger(jobs, scans)
        earlier = earlier.filter(~pl.col("image").is_in(excluded.implode()))
        if (as_exported := self._as_exported()) is not None:
            scans, spared = spare_later_labels(scans, as_exported, earlier)
            problems += spared
        if scans["exported"].all() and not source.sheet:
            problems.append(
                Problem(kind="note", message="These stills came from `export`. Name its sheet with --labels.")
            )

        masks_are_named = "mask" in (*source.layout.scans.columns, *(source.sheet.rows.columns if source.sheet else ()))
        images, changes = merge(
            earlier, scans, self.decoder.pseudonyms, source.sheet.name if source.sheet else None, masks_are_named
        )
        images, moves = assign_splits(images, self._open_shares(scans), self.seed)
        self.problems = [*problems, *changes, *moves]

        folds = previous.folds if previous else Folds.create_empty()
        if source.layout.folds is not None:
            new_folds = source.layout.folds.join(scans.select("file", "image"), on="file").select(folds.columns)
            folds = pl.concat([folds.join(new_folds, on=Folds.primary_key(), how="anti"), new_folds])
        layouts = [] if scans["exported"].all() else [source.layout.name]
        mask_classes = self._name_masks(images, scans, previous)
        del scans
        return write_version(
            store,
            previous,
            images,
            folds,
            key_check=self.decoder.pseudonyms.check,
            layouts=tuple(dict.fromkeys([*(previous.layouts if previous else ()), *layouts])),
            synthetic=source.synthetic or bool(previous and previous.synthetic),
            preprocessing=Preprocessing().model_dump(),
            mask_classes=mask_classes,
            drop_leaks=self.drop_leaks or bool(previous and previous.manifest.drop_leaks),
        )

    def _as_exported(self) -> pl.DataFrame | None:
        """The images table that the sheet was exported from, if it says so. It is empty for another dataset's."""
        sheet, store = self.source.sheet, self.decoder.store
        if not sheet or EXPORTED_FROM not in sheet.rows.columns:
            return None
        marks = set(sheet.rows[EXPORTED_FROM])
        earlier = (Dataset.open(store.location, version) for version in versions(store))
        shown = [dataset for dataset in earlier if dataset.mark in marks]
        if len(shown) > 1:
            raise InputError(
                f"{sheet.name} joins exports of versions {shown[0].version} and {shown[1].version} of the dataset, so "
                f"its edits cannot be told from what changed in between. Ingest the rows of each {EXPORTED_FROM} apart."
            )
        return shown[0].images if shown else Images.create_empty()

    def _write_ledger(self, jobs: pl.DataFrame, scans: pl.DataFrame) -> tuple[pl.DataFrame, pl.Series]:
        """The scans to keep, one row an image, and the ids of those that the sheet excludes."""
        jobs = jobs.with_columns(scans["excluded"], exported=pl.col("export_of").is_not_null())
        usable = pl.col("image").is_not_null() & ~pl.col("excluded")
        first_copies = (
            jobs.select("file", "image", "mask", "excluded")
            .filter(usable)
            .sort(pl.col("mask").is_null(), maintain_order=True)
        )
        kept = pl.col("file").is_in(first_copies.unique("image", keep="first")["file"].implode())
        reason = pl.when("excluded").then(pl.lit(ledger.EXCLUDED)).when(usable & ~kept).then(pl.lit(ledger.DUPLICATE))
        jobs = jobs.with_columns(reason=reason.when("exported").then(None).otherwise("reason"), kept=kept)
        self.outcomes = ledger.outcomes(self.source, jobs, self.set_aside)
        self.ledger_path = ledger.write_ledger(self.decoder.store.location, self.outcomes)
        if not jobs["kept"].any():
            counts = ledger.count_skipped(self.outcomes).items()
            found = some(f"{count:,} {reason}" for reason, count in counts) or "it is empty"
            examples = self.outcomes.drop_nulls("detail").head(1).select("file", "detail").rows()
            lines = [f"Nothing in {self.decoder.root} could be kept: {found}.", *map(": ".join, examples)]
            raise InputError("\n".join([*lines, f"Each file's reason is in {self.ledger_path}."]))
        scans = scans.hstack(jobs.select("exported", *Stored.column_names())).filter(jobs["kept"])
        return scans, jobs.filter("excluded").join(scans, on="image", how="anti")["image"].drop_nulls()

    def _open_shares(self, scans: pl.DataFrame) -> dict[str, float]:
        """Where the source names validation or test patients itself, no more are drawn for that split."""
        named = set(scans["split"].unique()) if "split" in scans.columns else set()
        held_out = {split: share for split, share in self.shares.items() if split not in named}
        return {Split.TRAIN.value: 1 - sum(held_out.values())} | held_out

    def _name_masks(self, images: pl.DataFrame, scans: pl.DataFrame, previous: Dataset | None) -> tuple[str, ...]:
        masked, layout = images.drop_nulls("mask_part"), self.source.layout
        others = len(masked.join(scans, on="image", how="anti")) > 0
        earlier = previous.mask_classes if previous else ()
        # Names that the user once gave for a layout hold on a later ingest of it.
        named_before = bool(previous and earlier and layout.name in previous.layouts)
        given = self.mask_classes or (() if named_before or scans["mask_part"].is_null().all() else layout.mask_classes)
        names = name_masks(masked.select(pl.max("mask_top")).item() or 0, given, earlier, others)
        if layout.name == "echocp" and (fault := check_anatomy(self.decoder.store, scans, names)):
            if not self.mask_classes and names == layout.mask_classes:
                raise InputError(f"The masks in {self.decoder.root} disagree with anatomy. {fault}")
            self.problems.append(Problem(kind="note", message=f"The masks disagree with anatomy. {fault}"))
        return names
