"""Running the same work on Ray's workers until it is done, whatever dies meanwhile."""

import time
from collections.abc import Callable, Iterator
from dataclasses import replace

from cineloop.batches.worker import Worker
from cineloop.cluster.attempt import AttemptFailed, NoRoom, Record, attempt_alone
from cineloop.cluster.nodes import Node, answering_nodes
from cineloop.cluster.placement import Placement
from cineloop.console import say
from cineloop.errors import CineloopError

RESTARTS = 3
SECONDS_FOR_A_NODE = 600


def run_workers(work: Callable[[Worker], Iterator[Record]], placement: Placement) -> Iterator[Record]:
    """The first worker's records. When a worker or node dies, `work` is called again, and must find its checkpoint.

    Ray Train's own restarts would wait for ever for a node that is gone. These go on with the workers that still fit.
    """
    restarts, nodes = 0, Node.live()
    while True:
        try:
            yield from _attempt(work, _fitted(placement, nodes))
            return
        except NoRoom:
            say("Waiting for Ray's other jobs to leave room for the workers.")
        except AttemptFailed as failed:
            if (restarts := restarts + 1) > RESTARTS:
                raise CineloopError(f"Training failed again after {RESTARTS} restarts: {failed}") from None
            say(f"A worker failed. Going on from the last checkpoint (restart {restarts} of {RESTARTS}).")
        nodes = answering_nodes()


def _fitted(placement: Placement, nodes: list[Node]) -> Placement:
    give_up = time.monotonic() + SECONDS_FOR_A_NODE
    while not (room := placement.room_on([node.resources for node in nodes])):
        if time.monotonic() > give_up:
            raise CineloopError(f"For {SECONDS_FOR_A_NODE} s, Ray has had no node that can hold a worker. Add one.")
        time.sleep(1)
        nodes = Node.live()
    if room < placement.workers:
        say(f"Ray has lost a node, so {room} of {placement.workers} workers share the same batch.")
    return replace(placement, workers=room)


def _attempt(work: Callable[[Worker], Iterator[Record]], placement: Placement) -> Iterator[Record]:
    if placement.workers == 1:
        return attempt_alone(work, placement)
    from cineloop.cluster.group import attempt_together

    return attempt_together(work, placement)
