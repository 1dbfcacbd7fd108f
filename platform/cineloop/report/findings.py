"""A page of findings, figures and tables, as a sweep or a reproduction leaves."""

from collections.abc import Mapping, Sequence

from matplotlib.figure import Figure

from cineloop.report.page import page_files
from cineloop.report.table import Table


def findings_files(
    title: str,
    warnings: Sequence[str],
    findings: Sequence[str],
    figures: Mapping[str, Figure],
    tables: Sequence[Table],
    links: Mapping[str, str],
    galleries: Mapping[str, Sequence[tuple[str, str]]] | None = None,
) -> dict[str, bytes]:
    parts = {"findings": findings, "tables": tables, "galleries": galleries or {}}
    return page_files("findings.html", figures, title=title, warnings=warnings, links=links, **parts)
