"""Self-contained HTML pages."""

import base64
import io
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
from jinja2 import ChoiceLoader, Environment, PackageLoader, StrictUndefined
from PIL import Image

from cineloop.dataset.storage import write_file

if TYPE_CHECKING:
    from matplotlib.figure import Figure

# A task's own templates are named from the folder of tasks, such as `study/templates/cards.html`.
_loader = ChoiceLoader([PackageLoader("cineloop.report"), PackageLoader("cineloop", "tasks")])
_templates = Environment(loader=_loader, autoescape=True, undefined=StrictUndefined, trim_blocks=True)
Gallery = list[tuple[str, str]]  # each picture's data URI and caption


def render_page(template: str, /, **values: object) -> str:
    """Fill a file of `templates/`. Each page extends `page.html`, which needs a `title`."""
    return _templates.get_template(template).render(values)


def write_page(path: Path, template: str, /, **values: object) -> Path:
    return write_file(path, render_page(template, **values).encode())


def page_files(template: str, figures: Mapping[str, "Figure"], /, **values: object) -> dict[str, bytes]:
    """`report.html`, which needs no other file, and each of its figures. The template finds those as `figures`."""
    pictures = {name: figure_png(figure) for name, figure in figures.items()}
    sources = {name: data_uri(content, "image/png") for name, content in pictures.items()}
    page = render_page(template, figures=sources, **values)
    return {"report.html": page.encode()} | {f"{name}.png": content for name, content in pictures.items()}


def data_uri(content: bytes, media_type: str) -> str:
    return f"data:{media_type};base64,{base64.b64encode(content).decode()}"


def picture_uri(pixels: np.ndarray) -> str:
    """Grey (height, width) or RGB (height, width, 3) uint8 pixels, for an `<img>`."""
    buffer = io.BytesIO()
    Image.fromarray(pixels).save(buffer, "JPEG", quality=90)
    return data_uri(buffer.getvalue(), "image/jpeg")


def figure_png(figure: "Figure") -> bytes:
    buffer = io.BytesIO()
    figure.savefig(buffer, format="png", dpi=110)
    return buffer.getvalue()


def figure_pdf(figure: "Figure") -> bytes:
    from matplotlib import rc_context

    with rc_context({"pdf.fonttype": 42}):  # TrueType: many journals refuse the default, Type 3
        figure.savefig(buffer := io.BytesIO(), format="pdf")
    return buffer.getvalue()


def figure_uri(figure: "Figure") -> str:
    return data_uri(figure_png(figure), "image/png")
