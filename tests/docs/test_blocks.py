"""Each page's code blocks, from top to bottom, as a reader with an empty folder and an empty home would run them."""

import json

import pytest
import yaml

from tests.docs.given import Given
from tests.docs.pages import PAGES, Block, blocks
from tests.docs.terminal import Terminal

pytestmark = pytest.mark.slow
NOT_CODE = {"yaml": yaml.safe_load, "json": json.loads, "text": str}


@pytest.fixture(scope="module")
def given(tmp_path_factory):
    return Given(tmp_path_factory.mktemp("given"))


@pytest.fixture
def terminal(given, tmp_path, monkeypatch, full_precision):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("CINELOOP_ID_KEY", "one key, so that a page can add to the given datasets")
    with Terminal(monkeypatch, given.supply) as terminal:
        yield terminal


def follow(block, terminal):
    if block.language == "sh":
        for words in block.commands():
            print(block.place, *words)
            terminal.type(words, block.runs)
    elif block.language == "python":
        terminal.python(block.text, block.place, block.runs)
    else:
        assert block.language in NOT_CODE, f"{block.place}: fence it as sh, python, {', '.join(NOT_CODE)}"
        NOT_CODE[block.language](block.text)


@pytest.mark.parametrize("page", [page for page in PAGES if blocks(page)], ids=lambda page: page.stem)
def test_a_page_works_as_written(page, terminal):
    for block in blocks(page):
        follow(block, terminal)


@pytest.mark.parametrize(
    ("block", "complaint"),
    [
        (Block("", "", "cineloop models", True), "fence it"),
        (Block("", "sh", "cineloop inspect nowhere", True), "status 2"),
        (Block("", "sh", "cineloop train fixmatch --data data --stesp 3", False), "status 2"),
        (Block("", "sh", "ray job submit -- jobs/fixmatch.py --data data --stesp 3", False), "status 2"),
        (Block("", "sh", "kubectl apply -f infra/missing.yaml", False), "missing.yaml"),
        (Block("", "sh", "kubectl get pods", True), "parsed only"),
        (Block("", "sh", "cinelop models", False), "does not know"),
    ],
)
def test_a_wrong_block_fails(block, complaint, terminal):
    with pytest.raises(AssertionError, match=complaint):
        follow(block, terminal)
