"""One page that needs no network, and no script to be read. Its templates are in `templates/`."""

import base64
import hashlib
from collections.abc import Iterator, Mapping, Sequence
from datetime import datetime, timezone
from importlib import resources
from typing import NamedTuple

import jinja2
from markupsafe import Markup

from envcheck.core.engine import Rule
from envcheck.core.findings import align_evidence
from envcheck.model.report import Inspected
from envcheck.model.wording import count
from envcheck.release import VERSION
from envcheck.report import gpu_coverage, routes
from envcheck.report.overview import Line, Overview
from envcheck.report.terminal import stack_rows
from envcheck.report.text import printable

MOST_DETAILED = 20  # lines of the grid whose stack, GPUs and libraries are shown
MOST_MINOR = 2000  # findings that pass or were skipped
# Each state has a shape and a word, so that none depends on colour.
_MARKS = {
    "fail": "✕",
    "error": "!",
    "unknown": "?",
    "warn": "▲",
    "waived": "≈",
    "skip": "○",
    "pass": "✓",
}
_FITS = {
    "native": ("●", "compiled for it"),
    "supported": ("■", "supported"),
    "ptx": ("◐", "through PTX, from the driver shown"),
    "depends": ("◇", "depends on xnack or sramecc"),
    "unknown": ("?", "cannot be told"),
    "unused": ("·", "not called there"),
    "none": ("✕", "no code"),
}


class Detail(NamedTuple):
    line: Line
    target: Inspected
    stack: list[tuple[str, ...]]
    charts: list[gpu_coverage.Chart]
    choices: list[routes.LibraryChoice]


def render(overview: Overview, rules: Mapping[str, Rule]) -> str:
    style, script = _asset("page.css"), _asset("page.js")
    environment = jinja2.Environment(
        loader=jinja2.FunctionLoader(_asset),
        autoescape=True,
        finalize=_as_text,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.globals.update(
        marks=_MARKS, fits=_FITS, steps=routes.STEPS, rules=rules, count=count
    )
    environment.filters["aligned"] = align_evidence
    inspected = [line for line in overview.lines if line.fold and line.fold.first.facts]
    return environment.get_template("page.html").render(
        view=overview,
        details=list(_details(overview, inspected[:MOST_DETAILED])),
        undetailed=len(inspected[MOST_DETAILED:]),
        most_minor=MOST_MINOR,
        version=VERSION,
        written=f"{datetime.now(timezone.utc):%Y-%m-%d %H:%M} UTC",
        style=Markup(style),
        script=Markup(script),
        policy=f"default-src 'none'; style-src {_hash(style)}; script-src {_hash(script)}; img-src data:; "
        "base-uri 'none'; form-action 'none'",
    )


def _details(overview: Overview, lines: Sequence[Line]) -> Iterator[Detail]:
    for line in lines:
        if line.fold and (facts := line.fold.first.facts):
            charts = gpu_coverage.charts(facts, overview.matrix)
            yield Detail(
                line, line.fold.first, list(stack_rows(facts)), charts, routes.choices(facts)
            )


def _as_text(value: object) -> object:
    """Every value passes through here on its way to being escaped."""
    return printable(value) if isinstance(value, str) and not isinstance(value, Markup) else value


def _asset(name: str) -> str:
    return (resources.files("envcheck.report") / "templates" / name).read_text("utf-8")


def _hash(text: str) -> str:
    return f"'sha256-{base64.b64encode(hashlib.sha256(text.encode()).digest()).decode()}'"
