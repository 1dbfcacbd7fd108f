"""`cineloop models`."""

from collections.abc import Iterator

from pydantic import BaseModel

from cineloop.tracking.decisions import Entry
from cineloop.tracking.history import History
from cineloop.tracking.registry import Version, names, versions
from cineloop.workflows.result import Result

FOOTNOTE = (
    "Scores are on each version's own validation split. Times are UTC.\n"
    "For test scores side by side: cineloop evaluate MODEL MODEL... --data DATASET"
)


class Registered(BaseModel, frozen=True):
    name: str
    champion: int | None
    versions: list[Version]
    history: list[Entry]

    def lines(self) -> Iterator[str]:
        yield f"{self.name}: {f'the champion is version {self.champion}' if self.champion else 'no champion'}"
        told = [{(k, str(v)) for k, v in each.training.items()} for each in self.versions if each.training]
        common = set.intersection(*told) if told else set()
        for each in self.versions:
            score = next((f"{metric} {estimate}" for metric, estimate in each.metrics.items()), "")
            mark = "*" if each.version == self.champion else " "
            facts = [f"{k} {v}" for k, v in each.training.items() if (k, str(v)) not in common and k != "recipe"]
            how = ", ".join([each.recipe, *facts, *["synthetic"] * each.synthetic])
            yield f" {mark}{each.version:>3}  {each.created:%Y-%m-%d %H:%M}  {score}  {how}"
        yield from ["  History:"] * bool(self.history)
        yield from (f"    {entry.at:%Y-%m-%d %H:%M}  {entry}" for entry in self.history)


class Models(Result, frozen=True):
    models: list[Registered]

    def summary(self) -> str:
        if not self.models:
            return "No model is registered yet. `cineloop train` registers one."
        shown = ["\n".join(each.lines()) for each in self.models]
        return "\n\n".join([*shown, FOOTNOTE])


def models(name: str | None = None, /) -> Models:
    """List registered models with their versions, scores and history of promotions.

    Args:
        name: Only this model.
    """
    return Models(models=[_registered(each) for each in (names() if name is None else [name])])


def _registered(name: str) -> Registered:
    history = History(name)
    return Registered(name=name, champion=history.champion, versions=versions(name), history=history.entries)
