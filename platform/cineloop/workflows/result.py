"""What a command returns."""

from abc import abstractmethod

from pydantic import BaseModel


class Result(BaseModel, frozen=True):
    """Its fields are the keys under `--json`."""

    @abstractmethod
    def summary(self) -> str:
        """A few lines for a person."""

    @property
    def exit_status(self) -> int:
        return 0
