"""`cineloop register`."""

import shlex
import textwrap
from pathlib import Path

from cineloop.errors import InputError
from cineloop.report.markdown import as_text
from cineloop.tasks import registration
from cineloop.tasks.loading import is_registered, load_model
from cineloop.tasks.model import CARD
from cineloop.tracking.registry import check_name, refuse_another_kind
from cineloop.tracking.run import Run, patiently
from cineloop.workflows.result import Result

LONGEST_CARD = 2**18  # bytes


class Registered(Result, frozen=True):
    model: str
    run_id: str

    def summary(self) -> str:
        return (
            f"Registered {self.model}. To make it the champion that later versions must beat:\n"
            f"cineloop promote {shlex.quote(self.model)} --data DATASET"
        )


def register(folder: str | Path, /, *, name: str | None = None) -> Registered:
    """Bring a packaged model into this registry. The code and requirements in its folder are neither run nor kept.

    Args:
        folder: What `cineloop package` wrote, here or elsewhere.
        name: The registered model's name. By default the one that `train` would give it.
    """
    if is_registered(folder):
        raise InputError(f"{folder} is registered already. Give a folder that `cineloop package` wrote.")
    model = load_model(folder)
    check_name(name := name or model.kind)
    refuse_another_kind(name, model.kind)
    with Run.start("register", model.origin.in_brief(), {"received": "true"}).active() as run:
        card = _card(name, Path(folder).expanduser() / CARD)
        return Registered(model=patiently(lambda: registration.register(model, name, run.id, card, {})), run_id=run.id)


def _card(name: str, received: Path) -> str:
    """The sender's card is quoted as plain text, so that MLflow's page loads nothing that it links to."""
    card = (
        f"# Model card: {as_text(name)}\n\n**For research only. It is not a medical device, and is not for patient "
        "care.**\n\nIt came as a package. Score it on your own patients with `cineloop evaluate`.\n"
    )
    if received.is_symlink() or not received.is_file():
        return card
    with received.open("rb") as file:
        lines = file.read(LONGEST_CARD).decode(errors="replace").replace("\0", "").splitlines()
    return f"{card}\nIts own card says:\n\n" + textwrap.indent("\n".join(lines), "    ") + "\n"
