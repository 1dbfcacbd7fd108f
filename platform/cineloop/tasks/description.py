"""What a run was asked for, kept so that it can be taken up again."""

import os
import re
from typing import ClassVar, Self

from pydantic import BaseModel

from cineloop.dataset.reader import Dataset
from cineloop.dataset.storage import Store, absolute
from cineloop.errors import InputError
from cineloop.home import home, moved_with_home


def checkpoints_root() -> str:
    return f"{absolute(os.environ.get('CINELOOP_STORAGE') or home())}/checkpoints"


def run_store(run_id: str) -> Store:
    """Where a run's description and checkpoints lie."""
    return Store(f"{checkpoints_root()}/{run_id}")


class Description(BaseModel, frozen=True):
    """It names the dataset's place, so it lies beside the checkpoints and not in MLflow."""

    file: ClassVar[str]
    noun: ClassVar[str]

    dataset: str
    dataset_version: int
    fingerprint: str

    @classmethod
    def read(cls, run_id: str) -> Self:
        store = run_store(run_id)
        with store.errors():
            if re.fullmatch("[0-9a-f]{32}", run_id) and store.fs.exists(store.path(cls.file)):
                found = cls.model_validate_json(store.read(cls.file))
                return found.model_copy(update={"dataset": moved_with_home(found.dataset)})
        raise InputError(
            f"There is no {cls.noun} at {store.location}. Check the id, and CINELOOP_STORAGE or CINELOOP_HOME."
        )

    def write(self, run_id: str) -> None:
        with run_store(run_id).writing(self.file) as file:
            file.write(self.model_dump_json(indent=2).encode())

    def open_dataset(self) -> Dataset:
        dataset = Dataset.open(self.dataset, self.dataset_version)
        if self.fingerprint in dataset.manifest.former_fingerprints:
            raise InputError(
                f"A patient of {self.dataset} has been forgotten since this {self.noun} began. Begin anew."
            )
        if dataset.fingerprint != self.fingerprint:
            raise InputError(f"{self.dataset} is not the data that this run began with. Put that back, or begin anew.")
        return dataset
