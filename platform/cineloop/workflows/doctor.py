"""`cineloop doctor`."""

from os import PathLike

from cineloop.cluster import cluster_is_configured
from cineloop.cluster.placement import placed
from cineloop.dataset.reader import Dataset
from cineloop.errors import CineloopError, without_secrets
from cineloop.tasks import readiness
from cineloop.tasks.description import checkpoints_root
from cineloop.tracking.store import tracking_uri
from cineloop.workflows.result import Result


class Examined(Result, frozen=True):
    problems: list[str]
    setup: dict[str, str]

    @property
    def exit_status(self) -> int:
        return 1 if self.problems else 0

    def summary(self) -> str:
        setup = [f"{name.capitalize()}: {value}" for name, value in self.setup.items()]
        problems = ["- " + problem.replace("\n", "\n  ") for problem in self.problems]
        return "\n".join([*setup, f"{len(problems)} problem(s):" if problems else "No problems.", *problems])


def doctor(*, data: str | PathLike[str] | None = None, workers: int = 1) -> Examined:
    """Check the cluster, storage and tracking, as ingest and train do before they start, and say how to mend each.

    Args:
        data: A dataset that every node should be able to read.
        workers: How many training workers there should be room for.
    """
    found: list[CineloopError] = []
    setup, reads = {"tracking": without_secrets(tracking_uri()), "checkpoints": checkpoints_root()}, []
    if data:
        try:
            reads = [Dataset.open(data).location]
            setup["dataset"] = reads[0]
        except CineloopError as error:
            found.append(error)
    try:
        with placed(workers) as placement:
            setup["training"] = f"in {placement}"
    except CineloopError as error:
        found.append(error)
    setup["cluster"] = "the one at RAY_ADDRESS" if cluster_is_configured() else "none, since RAY_ADDRESS is not set"
    needs = readiness.Needs(reads=reads, writes=[checkpoints_root()], tracking=True, pseudonyms=True)
    found += readiness.problems(needs)
    return Examined(problems=list(dict.fromkeys(map(str, found))), setup=setup)
