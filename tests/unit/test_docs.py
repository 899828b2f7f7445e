"""The manual's commands are found, its matrices load and its links lead somewhere."""

import os
import re
from pathlib import Path
from urllib.parse import unquote

import pytest

from envcheck.run.options import Options
from tests.support.docs import COMMANDS, PAGES, blocks, commands
from tests.support.docs import here as here
from tests.support.project import PROJECT


def test_commands_are_found_wherever_they_stand():
    text = (
        "$ envcheck a   # b\ncd x && nox -s c \\\n d\n  sh 'envcheck e \"$F\"'\n# by envcheck g\n"
        "envcheck: h"
    )
    assert list(commands(text)) == ["envcheck a", "nox -s c d", "envcheck e '$F'"]
    assert {command.split()[1] for command in COMMANDS} >= {
        "validate",
        "push",
        "init",
        "diff",
        "--envcheck",
        "-s",
    }


@pytest.mark.usefixtures("here")
def test_every_matrix_loads():
    """A block may be a part of one, without the first line."""
    matrices = [(page, text) for page, text in blocks("toml") if "[project" not in text]
    for page, text in matrices:
        Path(page).write_text(
            text if re.search(r"(?m)^schema\b", text) else f"schema = 1\n{text}", "utf-8"
        )
        Options(matrix=[f"./{page}"]).load_matrix()
    assert len(matrices) > 5


def anchors(page):
    """As GitHub makes them of the headings."""
    titles = (
        "".join(child.content for child in title.children)
        for opening, title in zip(PAGES[page], PAGES[page][1:], strict=False)
        if opening.type == "heading_open"
    )
    return {re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-") for title in titles}


def test_every_link_leads_somewhere():
    links = [
        (page, unquote(child.attrs.get("href") or child.attrs["src"]))
        for page, tokens in PAGES.items()
        for token in tokens
        for child in token.children or ()
        if child.type in ("link_open", "image")
    ]
    broken, reached = [], {PROJECT / "README.md"}
    for page, link in (each for each in links if "://" not in each[1]):
        name, _, anchor = link.partition("#")
        place = Path(os.path.normpath(page.parent / name)) if name else page
        reached.add(place)
        if not place.exists() or (anchor and anchor not in anchors(place)):
            broken.append(f"{page.name}: {link}")
    assert (broken, set(PAGES) - reached) == ([], set())
