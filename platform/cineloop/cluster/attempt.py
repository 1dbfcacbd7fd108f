"""One attempt at some work on a single Ray worker. Ray Train's own processes would take longer than a small run."""

from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import Any, TypeVar

import ray
import torch

from cineloop.batches.worker import Worker
from cineloop.cluster.placement import Placement
from cineloop.errors import CineloopError

SECONDS_FOR_ROOM = 60

Record = TypeVar("Record")


class AttemptFailed(Exception):
    """A worker raised an error that is not ours, or died."""


class NoRoom(Exception):
    """The workers did not start."""


def attempt_alone(work: Callable[[Worker], Iterator[Record]], placement: Placement) -> Iterator[Record]:
    task = ray.remote(num_cpus=placement.cpus, num_gpus=placement.gpus, max_retries=0)(_serve)
    records: Any = task.remote(work, placement)
    try:
        if not ray.wait([records], timeout=SECONDS_FOR_ROOM)[0]:
            raise NoRoom
        for reference in records:
            record: Any = ray.get(reference)
            if isinstance(record, CineloopError):
                raise record
            if record is not None:
                yield record
    except ray.exceptions.RayError as error:
        raise AttemptFailed(error) from None
    finally:
        with suppress(ray.exceptions.RayError):
            ray.cancel(records, force=True)  # a finished worker is left for the next stage


def _serve(work: Callable[[Worker], Iterator[Any]], placement: Placement) -> Iterator[Any]:
    yield None  # it has started
    torch.set_num_threads(placement.cpus)
    try:
        yield from work(Worker(device=torch.device("cuda" if placement.gpus else "cpu")))
    except CineloopError as error:  # a restart would only meet it again
        yield error
