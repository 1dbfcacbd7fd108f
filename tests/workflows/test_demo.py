import html
import re
import shlex
from urllib.parse import unquote

import pytest

import cineloop
from cineloop.workflows import demo
from tests.docs.terminal import Terminal


@pytest.mark.slow
def test_it_ends_on_a_page_whose_pictures_links_and_commands_work(tmp_path, monkeypatch):
    monkeypatch.setenv("CINELOOP_HOME", str(tmp_path / "my hôme"))
    monkeypatch.setattr(demo, "PATIENTS", {"tmed2": 20, "echocp": 3})
    monkeypatch.setattr(demo, "NEW_PATIENTS", {"tmed2": 1, "echocp": 1})
    monkeypatch.setattr(demo, "SETTINGS", {kind: {"steps": 4, "validations": 1} for kind in demo.SETTINGS})
    monkeypatch.setattr(demo, "CANDIDATES", 16)

    report = cineloop.demo().report
    page = report.read_text(encoding="utf-8")
    chapters = page.split("<h2>")[1:]
    assert [re.findall("models:/([\\w/-]+)</code>", chapter) for chapter in chapters] == [
        ["demo-view/1"],
        ["demo-stenosis/2"],
        ["demo-chambers/2"],
    ]
    assert all("<img" in chapter and "<td>" in chapter for chapter in chapters)
    assert [(report.parent / unquote(link)).is_file() for link in re.findall('<a href="([^#].*?)"', page)] == [True] * 8

    commands = html.unescape("\n".join(re.findall("<pre>(.*?)</pre>", page, re.DOTALL))).splitlines()
    assert ["export", f"CINELOOP_HOME={tmp_path / 'my hôme'}"] in map(shlex.split, commands)
    with Terminal(monkeypatch) as terminal:
        for command in commands:
            terminal.type(shlex.split(command))
