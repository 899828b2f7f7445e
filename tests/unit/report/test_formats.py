"""A target's text stays text in the HTML, the Markdown and the JUnit."""

import re
import xml.etree.ElementTree as ElementTree

import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from envcheck.core.findings import Outcome
from envcheck.report import junit
from envcheck.report.text import printable
from tests.support import reports
from tests.support.pages import in_html, on_github
from tests.support.reports import HOSTILE, SHOWN


def test_hostile_text_adds_no_element_to_the_html():
    page = in_html(reports.saying(HOSTILE))
    assert page.tags == in_html(reports.saying("tame")).tags
    assert SHOWN in page.text


PIECES = [
    *"`\\|*_~[]()<>&#@:$!-+=.'\"/ \n\t\xa0",
    "```",
    "1.",
    "www.a.bc",
    "http://a.bc",
    "a@b.cd",
    "GH-1",
    "deadbeef",
]


@settings(max_examples=80, derandomize=True, deadline=None, database=None)
@given(
    st.lists(st.sampled_from([*PIECES, "word", "<b>", "</details>", "&lt;"]), min_size=1).map(
        "".join
    )
)
@example(HOSTILE)
@example("`" * 200 + " <b>")
def test_no_text_becomes_markup_a_link_or_a_mention_on_github(text):
    page, tame = (on_github(reports.saying(each)) for each in (text, "tame"))
    assert [tag for tag in page.tags if tag[0] != "code"] == [
        tag for tag in tame.tags if tag[0] != "code"
    ]
    # GitHub makes mentions, references, emoji and formulas of what is outside code.
    assert not re.search(r"[@#$]|:\w+:|GH-1|deadbeef", page.prose)


@pytest.mark.parametrize("outcome", [Outcome.FAIL, Outcome.WARN, Outcome.SKIP])
def test_hostile_text_in_junit(outcome):
    source = junit.render(reports.saying(HOSTILE, outcome))
    (case,) = ElementTree.fromstring(source.encode()).iter("testcase")
    assert case.get("name") == f"library-missing[{SHOWN} on {SHOWN}]"
    assert SHOWN[:60] in case[0].text
    assert "[[ATTACHMENT|" not in case[0].text


def test_every_character_is_fit_for_xml_and_for_a_terminal():
    shown = printable("".join(map(chr, range(0x10000))))
    element = ElementTree.Element("a")
    element.text = shown
    assert ElementTree.fromstring(ElementTree.tostring(element, encoding="utf-8")).text == shown
    assert shown.splitlines() == [shown]
    assert not set(shown) & set("\x1b\x9b\x08\u202e\u200f")
