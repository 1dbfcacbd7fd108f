"""What is checked before work starts. `cineloop doctor` reports what the other commands refuse."""

import os
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from cineloop.cluster import cluster_is_configured
from cineloop.cluster.visit import Visit, leave_mark, remove_mark, software, visit
from cineloop.dataset.storage import Store
from cineloop.errors import CineloopError, InputError
from cineloop.home import home
from cineloop.tracking.store import check_store, is_server


@dataclass(frozen=True, kw_only=True)
class Needs:
    """Every node must be able to read, or to write, these absolute locations."""

    reads: Sequence[str] = ()
    writes: Sequence[str] = ()
    tracking: bool = False
    pseudonyms: bool = False  # a key and a ledger


def require(needs: Needs) -> None:
    if found := problems(needs):
        kind = InputError if all(isinstance(each, InputError) for each in found) else CineloopError
        raise kind("\n".join(map(str, found)))


def problems(needs: Needs) -> list[CineloopError]:
    """Each names its cause and its fix."""
    found = list(_tracking_problems()) if needs.tracking else []
    with ExitStack() as cleanup:

        def marked(store: Store) -> str | None:
            try:
                name = leave_mark(store)
            except CineloopError as error:
                found.append(error)
                return None
            cleanup.callback(remove_mark, store, name)
            return store.path(name)

        if needs.pseudonyms:
            from cineloop.dataset.ledger import ledger_copies

            if copies := ledger_copies():
                marked(copies)
        marks = {location: mark for location in needs.writes if (mark := marked(Store(location)))}
        if cluster_is_configured():
            seen = [*needs.reads, *marks.values()]
            try:
                found += _cluster_problems(needs, partial(visit, seen, list(marks), marked(Store(str(home()))) or ""))
            except CineloopError as error:
                found.append(error)
    return found


def _tracking_problems() -> Iterator[CineloopError]:
    try:
        check_store()
    except CineloopError as error:
        yield error


def _cluster_problems(needs: Needs, errand: "partial[Visit]") -> Iterator[CineloopError]:
    from cineloop.cluster.nodes import ask_every_node
    from cineloop.cluster.session import connect

    with connect():
        answers = ask_every_node(errand)
    ours = software()
    nodes_by_problem: dict[tuple[type[CineloopError], str], list[str]] = {}
    for node, answer in answers:
        for problem in node_problems(answer, ours, has_gpu=bool(node.resources.get("GPU"))):
            nodes_by_problem.setdefault((type(problem), str(problem)), []).append(node.name)
    for (kind, message), (first, *others) in nodes_by_problem.items():
        yield kind(f"On node {first}{f' and {len(others)} more' if others else ''}: {message}")

    if "runtime_resources" in home().parts:
        yield InputError("CINELOOP_HOME is in the job's working directory, which Ray deletes. Give an absolute path.")
    elif not all(answer.sees_home for _, answer in answers if isinstance(answer, Visit)):
        yield from lost_with_this_node(needs, home())


def node_problems(answer: Visit | Exception, ours: str, has_gpu: bool) -> Iterator[CineloopError]:
    same_everywhere = "Run the same image, or install the same checkout, on every node."
    if isinstance(answer, Exception):
        cause = str(answer).strip().rpartition("\n")[2]
        yield CineloopError(f"It cannot run cineloop ({cause}). {same_everywhere}")
        return
    if answer.software != ours:
        yield CineloopError(f"It has {answer.software}, and this command has {ours}. {same_everywhere}")
    if has_gpu and answer.torch_build == "cpu":
        yield CineloopError("It has a GPU, and a PyTorch that is built for the CPU alone. Install a CUDA build there.")
    yield from answer.problems


def lost_with_this_node(needs: Needs, folder: Path) -> Iterator[InputError]:
    """What the command would keep in a CINELOOP_HOME that lies on one node's own disk."""
    from cineloop.dataset.ledger import LEDGERS_VARIABLE, ledger_copies
    from cineloop.dataset.pseudonyms import KEY_VARIABLE

    only_here = f"would be kept in {folder}, on this node alone, and be lost with it."
    or_share = "Or put CINELOOP_HOME in a folder that every node mounts."
    if needs.tracking and not is_server():
        yield InputError(f"Runs and models {only_here} Set MLFLOW_TRACKING_URI to an MLflow server. {or_share}")
    if needs.pseudonyms and not os.environ.get(KEY_VARIABLE, "").strip():
        yield InputError(
            f"The pseudonym key {only_here} Set {KEY_VARIABLE} to a long random secret that you keep, or to the "
            f"text of id.key if you have ingested before. {or_share}"
        )
    if needs.pseudonyms and not ledger_copies():
        yield InputError(
            f"The ledger {only_here} Set {LEDGERS_VARIABLE} to a lasting folder or s3:// URI for copies. Ledgers name "
            f"real files, so choose one as private as the source. {or_share}"
        )
