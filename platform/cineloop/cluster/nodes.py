"""The cluster's nodes, and what each says when it is asked."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Self, TypeVar

import ray

SECONDS_TO_ANSWER = 90

Answer = TypeVar("Answer")


@dataclass(frozen=True)
class Node:
    id: str
    name: str
    resources: dict[str, float]

    @classmethod
    def live(cls) -> list[Self]:
        return [
            cls(node["NodeID"], f"{node['NodeManagerHostname']} ({node['NodeManagerAddress']})", node["Resources"])
            for node in ray.nodes()
            if node["Alive"]
        ]


def ask_every_node(question: Callable[[], Answer]) -> list[tuple[Node, Answer | Exception]]:
    """All at once, even where every core is taken."""
    nodes, task = Node.live(), ray.remote(num_cpus=0, max_retries=0)(lambda: question())
    asked = [task.options(label_selector={"ray.io/node-id": node.id}).remote() for node in nodes]
    unanswered = asked
    for _ in range(SECONDS_TO_ANSWER):  # a task for a node that has died would wait for it to come back
        _, unanswered = ray.wait(asked, num_returns=len(asked), timeout=1)
        alive = {node.id for node in Node.live()}
        if not any(node.id in alive and reply in unanswered for node, reply in zip(nodes, asked, strict=True)):
            break
    for reply in unanswered:
        ray.cancel(reply)
    return [
        (node, TimeoutError(f"no answer in {SECONDS_TO_ANSWER} s") if reply in unanswered else _answer(reply))
        for node, reply in zip(nodes, asked, strict=True)
        if node.id in alive
    ]


def _answer(reply: "ray.ObjectRef[Answer]") -> Answer | Exception:
    try:
        return ray.get(reply)
    except ray.exceptions.RayError as error:
        return error
