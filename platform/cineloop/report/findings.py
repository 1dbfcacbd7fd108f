"""A page of findings, figures and tables, as a sweep or a reproduction leaves."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from matplotlib.figure import Figure

from cineloop.report.page import data_uri, figure_png, render_page


@dataclass(frozen=True)
class Table:
    title: str
    columns: Sequence[str]
    rows: Sequence[Sequence[object]]
    note: str = ""


def findings_files(
    title: str,
    warnings: Sequence[str],
    findings: Sequence[str],
    figures: Mapping[str, Figure],
    tables: Sequence[Table],
    links: Mapping[str, str],
    galleries: Mapping[str, Sequence[tuple[str, str]]] | None = None,
) -> dict[str, bytes]:
    """`report.html`, which needs no other file, and each of its figures."""
    pictures = {name: figure_png(figure) for name, figure in figures.items()}
    sources = {name: data_uri(content, "image/png") for name, content in pictures.items()}
    parts = {"findings": findings, "figures": sources, "tables": tables, "galleries": galleries or {}}
    page = render_page("findings.html", title=title, warnings=warnings, links=links, **parts)
    return {"report.html": page.encode()} | {f"{name}.png": content for name, content in pictures.items()}
