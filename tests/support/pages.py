"""Reports as a browser and GitHub show them."""

from html.parser import HTMLParser

import cmarkgfm
from cmarkgfm.cmark import Options as Cmark

from envcheck.matrix import Matrix
from envcheck.report import html, markdown
from envcheck.report.overview import Overview
from envcheck.rules.builtin import RULES


class Page(HTMLParser):
    def __init__(self, source):
        super().__init__()
        self.tags, self.text, self.prose, self._in_code = [], "", "", False
        self.feed(source)

    def handle_starttag(self, tag, attributes):
        self.tags.append((tag, *(name for name, _ in attributes)))
        self._in_code |= tag == "code"

    def handle_endtag(self, tag):
        self._in_code &= tag != "code"

    def handle_data(self, data):
        self.text += data
        self.prose += " " if self._in_code else data


def on_github(report, matrix=None):
    """With raw HTML let through, so that none can hide behind the renderer's own filter."""
    source = markdown.render(Overview(report, matrix or Matrix()))
    assert len(source.encode()) < 65536
    return Page(cmarkgfm.github_flavored_markdown_to_html(source, options=Cmark.CMARK_OPT_UNSAFE))


def in_html(report, matrix=None):
    return Page(html.render(Overview(report, matrix or Matrix()), RULES))
