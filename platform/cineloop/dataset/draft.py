"""What a source's files and sheet make of the dataset's records. Nothing here decodes or writes."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property, partial

import polars as pl

from cineloop.dataset import identity, mask_classes, migration, plan
from cineloop.dataset.basis import Basis
from cineloop.dataset.decode import FORGOTTEN
from cineloop.dataset.exclusions import apply_exclusions
from cineloop.dataset.export import EXPORTED_ID, as_exported, spare_later_labels
from cineloop.dataset.merge import merge
from cineloop.dataset.plan import is_in
from cineloop.dataset.pseudonyms import Pseudonyms
from cineloop.dataset.splits import unsettle_pool
from cineloop.labels import READY_MADE, Label
from cineloop.schemas.tables import Stored
from cineloop.sources.labelling import Settled, settle
from cineloop.sources.listing import Source
from cineloop.sources.matching import ELSEWHERE, VISIT_TAGS
from cineloop.sources.problems import Problem, counted

WITHDRAWN = "no longer in the dataset"


@dataclass
class Draft:
    """The next version, but for its splits. `jobs` has one row a file, and `scans` one an image of this source."""

    jobs: pl.DataFrame
    scans: pl.DataFrame
    records: pl.DataFrame
    labels: list[Label]
    given_labels: list[str]  # by this source
    mask_names: list[str]
    bad_masks: pl.DataFrame
    problems: list[Problem]


@dataclass(frozen=True)
class Drafter:
    source: Source
    basis: Basis
    pseudonyms: Pseudonyms
    sheet_path: str | None
    mask_classes: Sequence[str]

    def jobs(self, files: pl.DataFrame, set_aside: pl.DataFrame) -> pl.DataFrame:
        """The files with their receipts, and with `export_of` where one is a still that came from this dataset."""
        jobs = plan.with_receipts(files, self.basis.receipts(), self.basis.broken).with_columns(export_of=EXPORTED_ID)
        is_stored = is_in(self.basis.records["image"], "export_of")
        has_left = is_in(() if self._exported is None else self._exported["image"], "export_of") & ~is_stored
        forgotten = self.forgotten(jobs, "export_of") | is_in(set_aside.filter(reason=FORGOTTEN)["stamp"], "stamp")
        reason = pl.when(forgotten).then(pl.lit(FORGOTTEN)).when(has_left).then(pl.lit(WITHDRAWN))
        return jobs.with_columns(
            received=pl.col("received") | is_stored | reason.is_not_null(),
            image=pl.when(reason.is_null()).then("image"),
            reason=reason.when(~is_stored).then("reason"),
            export_of=pl.when(is_stored).then("export_of"),
        )

    def forgotten(self, table: pl.DataFrame, *columns: str) -> pl.Expr:
        return pl.any_horizontal(self.pseudonyms.is_forgotten(table[it], self.basis.forgotten) for it in columns)

    def settle(self, jobs: pl.DataFrame) -> Settled:
        # A patient id that only echoed the tag does not hold against a tag that now tells two people apart.
        told = pl.when(pl.col("given_patient").ne_missing(pl.col("patient_tag"))).then("given_patient")
        earlier = self.basis.records.select("image", earlier_patient=told, earlier_study="given_study", is_stored=True)
        opened = pl.when(pl.col("image").is_not_null())
        tags = jobs.select("file", "image", opened.then("patient_tag"), "study_tag", *VISIT_TAGS)
        tags = tags.join(earlier, on="image", how="left", maintain_order="left")
        layout = self.source.layout
        alias = partial(self.pseudonyms.of_id, realm=layout.name * layout.own_ids)
        return settle(self.source, tags, alias, self._elsewhere(jobs))

    def _elsewhere(self, jobs: pl.DataFrame) -> pl.DataFrame:
        """The dataset's other images, whose studies a row may mean as well. Only a receipt knows a study's date."""
        is_replaced = is_in(jobs["origin"], "origin") & pl.col("patient_tag").is_null()
        others, sheet = self.basis.records.filter(~is_in(jobs["image"], "image"), ~is_replaced), self.source.sheet
        if others.is_empty() or not sheet or sheet.key == "file":
            return ELSEWHERE
        others = others.join(self._visits, left_on="latest_id", right_on="image", how="left")
        # A sheet that lies in its source is of that hospital's patients, whatever ids another uses.
        is_shared = (pl.col("sheet") == self._keyed(sheet.name)) & (sheet.name not in self.source.entries["file"])
        id_tag = pl.when(is_shared).then(pl.coalesce("id_tag", "patient_tag"))
        names = pl.concat_list("given_patient", "patient_tag")  # a sheet may have renamed them
        others = others.select("date_tag", "patient_tag", id_tag=id_tag, patient=names, study="given_study")
        return others.explode("patient").unique()

    def _keyed(self, sheet: str | None) -> str:
        return self.pseudonyms.of("label sheet", sheet)

    @cached_property
    def _visits(self) -> pl.DataFrame:
        return self.basis.receipts().select("image", "date_tag", "id_tag")

    def draft(self, jobs: pl.DataFrame, set_aside: pl.DataFrame) -> Draft:
        source, previous, earlier = self.source, self.basis.dataset, self.basis.records
        jobs, settled = self._identified(jobs)
        mask_names = self._mask_names(jobs)
        jobs, bad_masks = mask_classes.without_unnamed_values(jobs, mask_names)
        jobs = identity.with_first_copies(jobs, earlier)
        stored = jobs.select("excluded", "latest_id", *Stored.column_names(), _exported=jobs["export_of"].is_not_null())
        scans = settled.scans.with_columns(stored).filter(jobs["first_copy"])

        remarks = []
        if len(refused := identity.now_set_aside(jobs, earlier, set_aside)):
            earlier = earlier.filter(~is_in(refused, "image"))
            remarks.append(
                f"{counted(len(refused), 'image')} that earlier preprocessing kept would now be set aside, and left "
                "the dataset. The ledger gives each file's reason."
            )
        known = previous.labels if previous else {label.name: label for label in READY_MADE}
        labels = list((known | {label.name: label for label in settled.labels}).values())
        if self._exported is not None:
            scans, spared = spare_later_labels(scans, self._exported, earlier, labels)
            remarks += spared
        if len(scans) and scans["_exported"].all() and not source.sheet:
            remarks.append("These stills came from `export`. Name its sheet with --labels.")

        sheet, path = self._keyed(source.sheet.name) if source.sheet else None, self._keyed(self.sheet_path)
        for name in sorted(source.sheet.not_ours if source.sheet else ()):
            earlier, removed = migration.without_misread(earlier, name, scans["image"], sheet)
            remarks += removed
        masks_are_named = "mask" in (*source.layout.scans.columns, *(source.sheet.rows.columns if source.sheet else ()))
        # A split scheme holds patients out too, so models may have trained on the pool beside it.
        pooled = unsettle_pool(earlier, list(known.values())) if self.basis.folds.is_empty() else earlier
        records, changes = merge(pooled, scans, labels, self.pseudonyms, sheet, masks_are_named)
        records, put_away = apply_exclusions(records, earlier, scans, sheet, path)
        absent = is_in(settled.excluded_elsewhere, "given_patient", "patient_tag").any().over("patient")
        records = records.with_columns(pl.col("excluded_by").fill_null(pl.when(absent).then(pl.lit(path))))
        problems = [*source.problems, *settled.problems, *notes(*remarks, *changes, *put_away)]
        given = [label.name for label in settled.labels]
        return Draft(jobs, scans, records, labels, given, mask_names, bad_masks, problems)

    @cached_property
    def _exported(self) -> pl.DataFrame | None:
        return as_exported(self.source.sheet, self.basis.store) if self.source.sheet else None

    def _identified(self, jobs: pl.DataFrame) -> tuple[pl.DataFrame, Settled]:
        """The jobs with their stored ids, `patient` and `excluded`. A forgotten patient's have no `image`."""
        jobs = identity.with_stored_ids(jobs, self.basis.records, lambda jobs: self.settle(jobs).scans["patient"])
        jobs = identity.with_namesakes(jobs, self.basis.records, self.pseudonyms)
        settled = self.settle(jobs)
        patient = pl.coalesce(settled.scans["patient"], "patient_tag")
        jobs = jobs.with_columns(settled.scans["excluded"], patient=patient)
        forgotten = self.forgotten(jobs, "patient", "patient_tag", "image", "file_hash", "pixel_hash")
        reason = pl.when(forgotten).then(pl.lit(FORGOTTEN)).otherwise("reason")
        return jobs.with_columns(image=pl.when(~forgotten).then("image"), reason=reason), settled

    def _mask_names(self, jobs: pl.DataFrame) -> list[str]:
        previous, layout = self.basis.dataset, self.source.layout
        earlier = previous.mask_classes if previous else ()
        others = self.basis.records.filter(~is_in(jobs["image"], "image"))["mask_part"].count() > 0
        # Names that the user once gave for a layout hold on a later ingest of it.
        named_before = bool(previous and earlier and layout.name in previous.layouts)
        given = self.mask_classes or (() if named_before or not jobs["mask_part"].count() else layout.mask_classes)
        return mask_classes.name_masks(given, earlier, others)


def notes(*remarks: str) -> list[Problem]:
    return [Problem(kind="note", message=remark) for remark in remarks]
