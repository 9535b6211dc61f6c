"""The docs and --help against the product."""

import re
import shlex
from pathlib import Path

import pytest
import typer.main

from profcollect.cli.app import app

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
COMMANDS = typer.main.get_command(app).commands


def examples(text):
    """The command lines in a text, less usage lines, which have placeholders."""
    lines = re.findall(rf"^ *profcollect ((?:{'|'.join(COMMANDS)})\b[^\n|>]*)", text, re.MULTILINE)
    return [shlex.split(line, comments=True) for line in lines if "[" not in line]


def parse(words):
    command = COMMANDS[words[0]]
    return command.make_context(words[0], words[1:]).params


@pytest.mark.parametrize("name", COMMANDS)
def test_each_commands_help_has_examples_that_it_accepts(name):
    found = [words for words in examples(COMMANDS[name].help) if words[0] == name]
    assert found
    assert all(parse(words) is not None for words in found)


def test_the_commands_in_the_docs_are_accepted():
    blocks = [block for page in PAGES for block in page.read_text().split("```")[1::2]]
    parsed = [parse(words) for block in blocks for words in examples(block)]
    assert len(parsed) > 20


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_and_scripts_that_a_page_names_exist(page):
    text = page.read_text()
    prose = "".join(text.split("```")[::2])
    for file, heading in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", prose):
        target = (page.parent / file if file else page).read_text()
        titles = re.findall(r"^#+ (.*)", target, re.MULTILINE)
        assert not heading or heading in [re.sub(r"[^\w -]", "", t).lower().replace(" ", "-") for t in titles]
    assert [name for name in re.findall(r"\bscripts/[\w-]+", text) if not (ROOT / name).exists()] == []
