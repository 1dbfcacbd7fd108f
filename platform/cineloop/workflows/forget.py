"""`cineloop forget`."""

from collections.abc import Collection
from functools import partial
from os import PathLike
from pathlib import Path
from tempfile import TemporaryDirectory

import polars as pl
import safetensors.numpy

from cineloop.dataset.erasure import erase
from cineloop.dataset.forget import Register
from cineloop.dataset.ledger_erasure import erase_from_ledgers
from cineloop.dataset.parts import write_table
from cineloop.dataset.pseudonyms import Pseudonyms
from cineloop.dataset.reader import Dataset, versions
from cineloop.dataset.storage import Store, write_file
from cineloop.errors import CineloopError, InputError
from cineloop.home import home
from cineloop.report.redaction import IsForgotten, is_about, redacted_page, redacted_table
from cineloop.sources.problems import counted
from cineloop.tasks.description import run_store
from cineloop.tasks.model import SEEN
from cineloop.tracking import registry
from cineloop.tracking.run import rewrite_files, runs_on
from cineloop.tracking.store import has_store
from cineloop.workflows.result import Result

REDACTED = {".html": redacted_page, ".csv": redacted_table}


class Forgotten(Result, frozen=True):
    """`models` trained on these patients. In `tuned_models` they only chose a checkpoint or thresholds."""

    patients: int
    images: int
    models: list[str]
    tuned_models: list[str]
    unchecked_models: list[str]
    unfinished_runs: list[str]
    dataset: str
    version: int

    def summary(self) -> str:
        lists = {
            "Trained on them, and left as they are": self.models,
            "Used them only to choose a checkpoint or thresholds": self.tuned_models,
            "Could not be checked, since their files are gone": self.unchecked_models,
            "Unfinished runs, which can no longer be resumed": self.unfinished_runs,
        }
        return "\n".join(
            [
                f"Erased {counted(self.patients, 'patient')} and {counted(self.images, 'image')} from every version "
                f"of {self.dataset}, from its ledgers and from the reports in {home()}.",
                *(f"{title}: {', '.join(names)}" for title, names in lists.items() if names),
                *["No registered model trained on them."] * (not self.models),
                "Later ingests leave them out. The source, other datasets, backups and what you wrote with export or "
                "--out still hold them.",
            ]
        )


def forget(dataset: str | PathLike[str], patient: str, /, *others: str) -> Forgotten:
    """Erase patients from every version of a dataset, for good, and name the models that trained on them.

    It does not ask first. If it is cut short, run it again.

    Args:
        dataset: A local path or an s3:// URI.
        patient: The patient's id in the source or the label sheet, or their pseudonym.
        others: More patients.
    """
    location, pseudonyms = Dataset.open(dataset).location, Pseudonyms.load()
    ids, newest = [str(each) for each in (patient, *others)], None
    while not newest:  # an ingest may get in first, with more of their files
        register = Register.read(location, pseudonyms)
        found = {register.find(each) for each in ids}
        newest = register.bury(found)
    tombstones = [register.tombstones[each] for each in found]
    is_forgotten = partial(pseudonyms.is_forgotten, forgotten=newest.manifest.forgotten)
    try:
        erase(newest.store, pseudonyms)
        erase_from_ledgers(newest, pseudonyms, ids)
        runs = _erase_from_reports(newest, is_forgotten)
        traces = {trace for each in tombstones for trace in each.traces}
        models = _models_that_met(partial(pseudonyms.is_forgotten, forgotten=traces))
    except (KeyboardInterrupt, CineloopError) as error:
        error.add_note("The erasure is unfinished. Run the same command again.")
        raise
    return Forgotten(
        patients=len(found),
        images=sum(each.images for each in tombstones),
        models=models["trained"],
        tuned_models=models["tuned"],
        unchecked_models=models["unchecked"],
        unfinished_runs=[run for run, finished in runs.items() if not finished],
        dataset=location,
        version=newest.version,
    )


def _erase_from_reports(dataset: Dataset, is_forgotten: IsForgotten) -> dict[str, bool]:
    """Returns the runs on versions that held a forgotten patient, and whether each has finished."""
    manifests = [Dataset.open(dataset.location, version).manifest for version in versions(dataset.store)]
    former = {fingerprint for each in manifests for fingerprint in each.former_fingerprints}
    any_version = former | {each.fingerprint for each in manifests}  # `inspect` also shows what was set aside

    def redacted(name: str, content: bytes) -> bytes:
        text = content.decode(errors="surrogateescape")
        return REDACTED[Path(name).suffix](text, is_forgotten).encode(errors="surrogateescape")

    def redact_home(runs: Collection[str]) -> None:
        for page in home().rglob("*.html"):
            fingerprints = any_version if page.name.startswith("inspect-") else former
            is_demo = page.parent == home() / "demo" == Path(dataset.location).parent
            if is_demo or is_about(page.read_text("utf-8", "replace"), fingerprints, runs):
                tables = page.parent.glob("*.csv") if page.name == "report.html" else ()
                for path in (*tables, page):
                    if (left := redacted(path.name, content := path.read_bytes())) != content:
                        write_file(path, left)

    redact_home(())  # first what needs no MLflow, which may be down
    runs = runs_on(former) if has_store() else {}
    if runs:
        redact_home(runs)
    for run in runs:
        rewrite_files(run, tuple(REDACTED), redacted)
        _erase_from_answers(run_store(run), is_forgotten)
    Store(str(home())).remove_abandoned_drafts()
    return runs


def _erase_from_answers(store: Store, is_forgotten: IsForgotten) -> None:
    """Beside its checkpoints, a cross-validation keeps each fold's labels and answers."""
    for name in (name for name in store.walk() if name.endswith(".parquet")):
        rows = pl.read_parquet(store.read(name))
        if "patient" in rows.columns and (theirs := is_forgotten(rows["patient"])).any():
            write_table(store, name, rows.filter(~theirs))


def _models_that_met(is_theirs: IsForgotten) -> dict[str, list[str]]:
    """Whatever dataset they met them in, and also through the model that they started from."""
    models: dict[str, list[str]] = {"trained": [], "tuned": [], "unchecked": []}
    names = registry.names() if has_store() else []
    for version in (version for name in names for version in registry.versions(name) if version.kind):
        try:
            with TemporaryDirectory() as folder:
                seen = safetensors.numpy.load_file(registry.download(version.model, Path(folder), [SEEN]) / SEEN)
        except (InputError, safetensors.SafetensorError):
            models["unchecked"].append(version.model)
            continue
        for use in ("trained", "tuned"):
            if is_theirs(pl.Series([f"{trace:016x}" for trace in seen[use].tolist()], dtype=pl.String)).any():
                models[use].append(version.model)
                break
    return models
