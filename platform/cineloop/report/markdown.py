"""Markdown, which MLflow's pages show."""

import re

from jinja2 import Environment, PackageLoader, StrictUndefined


def as_text(value: object) -> str:
    """Whatever is filled in stays text, and on its line. None leaves a cell empty."""
    text = "" if value is None else " ".join(str(value).split())
    return re.sub(r"[\\`*\[\]<>|&~]|(?<![^\W_])_|_(?![^\W_])", r"\\\g<0>", text)


_templates = Environment(
    loader=PackageLoader("cineloop.report"), finalize=as_text, undefined=StrictUndefined, trim_blocks=True
)


def render_markdown(template: str, /, **values: object) -> str:
    return _templates.get_template(template).render(values) + "\n"
