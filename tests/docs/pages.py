"""The README and the pages under docs/, taken apart."""

import re
import shlex
from dataclasses import dataclass

from markdown_it import MarkdownIt

from tests.commands import CHECKOUT

PAGES = [CHECKOUT / "README.md", CHECKOUT / "CHANGELOG.md", *sorted(CHECKOUT.glob("docs/**/*.md"))]
PARSED_ONLY = re.compile(r"<!-- parsed only: \S.* -->\s*")


@dataclass(frozen=True)
class Block:
    place: str
    language: str  # empty if the block is indented or names none
    text: str
    runs: bool

    def commands(self):
        lines = self.text.replace("\\\n", " ").splitlines()
        return [words for line in lines if (words := shlex.split(line, comments=True))]


def tokens(page):
    return MarkdownIt().enable("table").parse(page.read_text(encoding="utf-8"))


def blocks(page):
    found = tokens(page)
    return [
        Block(f"{page.name}:{token.map[0] + 1}", token.info, token.content, not PARSED_ONLY.fullmatch(before.content))
        for before, token in zip(found[-1:] + found, found, strict=False)
        if token.type in ("fence", "code_block")
    ]


def inline(page, *kinds):
    return [child for token in tokens(page) for child in token.children or [] if child.type in kinds]


def spans(page):
    """What stands in backticks."""
    return [token.content for token in inline(page, "code_inline")]


def links(page):
    return [token.attrs.get("href") or token.attrs["src"] for token in inline(page, "link_open", "image")]


def anchors(page):
    found = tokens(page)
    headings = [found[index + 1].content for index, token in enumerate(found) if token.type == "heading_open"]
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}
