"""What the docs name outside their code blocks must exist: pages, headings, files, functions, commands and flags."""

import ast
import contextlib
import io
import re
import shlex
from functools import cache

import pytest

import cineloop
from cineloop.cli import main
from cineloop.tasks.catalog import recipes
from tests.commands import CHECKOUT, as_a_guest
from tests.docs.pages import PAGES, anchors, blocks, links, spans
from tests.docs.terminal import check_script

PACKAGE = CHECKOUT / "platform" / "cineloop"
FLAG = re.compile(r"(?<![\w-])--[a-z][\w-]*")
each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)


def test_the_readme_leads_to_every_page():
    linked = {(CHECKOUT / link.partition("#")[0]) for link in links(PAGES[0])}
    assert set(PAGES[1:]) - linked == set()


@each_page
def test_links_lead_somewhere(page):
    for link in links(page):
        path, _, anchor = link.partition("#")
        if not link.startswith("https://"):
            target = page.parent / path if path else page
            assert target.exists(), link
            assert not anchor or anchor in anchors(target), link


@each_page
def test_source_files_and_the_names_in_them_exist(page):
    """Written as `folder/file.py` or `folder/file.py:name`, from the checkout or the package."""
    for span in spans(page):
        if found := re.fullmatch(r"(\w+/[\w/]+\.py)(?::(\w+))?", span):
            files = [root / found[1] for root in (CHECKOUT, PACKAGE) if (root / found[1]).is_file()]
            assert files, span
            assert not found[2] or found[2] in defined_in(files[0]), span


@pytest.mark.slow
@each_page
def test_commands_and_flags_in_the_text_exist(page):
    others = {flag for block in blocks(page) for flag in FLAG.findall(block.text)}  # of other programs, perhaps
    for span in spans(page):
        program, command, *_ = [*span.split(), ""]
        flags = set(FLAG.findall(span))
        if program == "python" and "benchmarks" in span:
            script, *words = shlex.split(span)[1 + (command == "-m") :]
            check_script(script if command == "-m" else CHECKOUT / script, words)
        elif program == "cineloop" and command.islower() and not command.startswith("-"):
            assert command in cineloop.COMMANDS, span
            assert flags <= flags_of(command), span
        elif program.startswith("--") and page.stem != "CHANGELOG":
            assert flags <= others.union(*map(flags_of, cineloop.COMMANDS)), span


@cache
def flags_of(command):
    shown = io.StringIO()
    for subject in {"train": recipes(), "sweep": ["labeled-size", "gamma"]}.get(command, [None]):
        with as_a_guest(), contextlib.redirect_stdout(shown), pytest.raises(SystemExit):
            main([command, *filter(None, [subject]), "--help"])
    return set(FLAG.findall(shown.getvalue()))


def defined_in(file):
    nodes = ast.parse(file.read_bytes()).body
    assigned = (each for node in nodes if isinstance(node, ast.Assign | ast.AnnAssign) for each in ast.walk(node))
    names = {each.id for each in assigned if isinstance(each, ast.Name) and isinstance(each.ctx, ast.Store)}
    return names | {node.name for node in nodes if isinstance(node, ast.FunctionDef | ast.ClassDef)}
