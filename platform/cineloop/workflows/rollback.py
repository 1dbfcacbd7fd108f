"""`cineloop rollback`."""

from cineloop.errors import CineloopError, InputError
from cineloop.tracking.decisions import Entry, checked_reason, earlier_champions
from cineloop.tracking.history import History
from cineloop.tracking.registry import versions
from cineloop.workflows.result import Result


class RolledBack(Result, frozen=True):
    champion: int
    previous: int | None
    model: str

    def summary(self) -> str:
        return f"{self.model} is the champion again{f', in place of version {self.previous}' * bool(self.previous)}."


def rollback(name: str, /, *, reason: str = "") -> RolledBack:
    """Give the alias `champion` back to the version that held it before. Run it again to go further back.

    Args:
        name: A registered model, such as view.
        reason: Why, for the history.
    """
    reason, history = checked_reason(reason), History(name)
    kept = {each.version: each.model for each in versions(name)}
    target = next((version for version in earlier_champions(history.entries) if version in kept), None)
    if target is None:
        raise InputError(f"{name} has no earlier champion to go back to. `cineloop models` shows its history.")
    entry = Entry(action="rolled back", version=target, previous=history.champion, reason=reason)
    if not history.append(entry):
        raise CineloopError(f"The champion of {name} changed meanwhile, so nothing was done. See `cineloop models`.")
    return RolledBack(champion=target, previous=entry.previous, model=kept[target])
