"""Markdown for a pull request or a job summary, failures first.

Text from a target stands in code, where GitHub and GitLab make no links, mentions, references or emoji. Escaping
with backslashes would not do, since they look for those after rendering. Only plain words are left as prose.
"""

import re
from collections.abc import Iterable, Iterator, Sequence

from envcheck.core.findings import Outcome
from envcheck.model.wording import count
from envcheck.release import VERSION
from envcheck.report.folding import ranges
from envcheck.report.overview import Cell, Item, Overview
from envcheck.report.terminal import stack_rows
from envcheck.report.text import printable

# GitHub takes 65,536 characters in a comment, and 1 MiB in a job summary. The parts add up to less, in bytes.
_ROOM = {"failures": 34_000, "grid": 8_000, "warnings": 7_000, "stacks": 6_000, "unchecked": 3_000}
_MOST_HOSTS, _MOST_EVIDENCE = 8, 12
_MARKS = {"pass": "✅", "fail": "❌", "error": "❌", "unknown": "❓", "warn": "⚠️", "waived": "☑️"}
_WORD = re.compile(r"(\(?)(`[^`]+`|\S+?)([,.;:)]{0,3})(?= |$)")
_PLAIN = re.compile(r"(?![0-9a-fA-F]{7})(?:[A-Za-z]+(?:-[a-z]+|'s)?|\d+(?:\.\d+){0,2})", re.ASCII)


def render(overview: Overview) -> str:
    items = overview.items
    mild = [
        item
        for item in items
        if not item.blocks and item.finding.outcome not in (Outcome.PASS, Outcome.SKIP)
    ]
    skipped = (item.finding.message for item in items if item.finding.outcome is Outcome.SKIP)
    several = len(overview.report.targets) > 1
    failures = _fitted(
        [_finding(item, several) for item in items if item.blocks], "failures", "failure"
    )
    warnings = _fitted([_finding(item, several) for item in mild], "warnings", "finding")
    stacks = _fitted(list(_stacks(overview)), "stacks", "stack")
    unchecked = _fitted(
        [f"- SKIP {_prose(text)}\n" for text in dict.fromkeys(skipped)], "unchecked", "note"
    )
    tally = ", ".join(f"{number} {outcome}" for outcome, number in overview.tally.items())
    parts = [
        f"## {_MARKS[overview.verdict]} envcheck: {overview.verdict.upper()} {_code(overview.title)}\n",
        f"{overview.sentence} Findings: {tally or 'none'}.\n",
        failures,
        _grid(overview),
        _folded(f"Warnings and waivers ({len(mild)})", warnings),
        _folded("Stack", stacks),
        _folded("Not checked", unchecked),
        f"<sub>envcheck {VERSION}</sub>\n",
    ]
    return "\n".join(filter(None, parts))


def _finding(item: Item, with_target: bool) -> str:
    found = item.finding
    places = [f"in {_code(item.where)}"] * bool(
        with_target and item.where not in ("", found.subject)
    )
    places += [f"on {_code(found.host)}"] if found.host else []
    heading = [
        _MARKS[found.outcome.value],
        found.outcome.value.upper(),
        _code(found.rule),
        _code(found.subject),
    ]
    paragraphs = [f"#### {' '.join([*heading, *places])}", f"**Cause:** {_prose(found.message)}"]
    if found.evidence:
        more = len(found.evidence) - _MOST_EVIDENCE
        paragraphs.append(
            _block([*found.evidence[:_MOST_EVIDENCE], *[f"... and {more} more"] * (more > 0)])
        )
    if found.fix:
        paragraphs.append(f"**Fix:** {_prose(found.fix)}")
    return "\n\n".join(paragraphs) + "\n\n"


def _grid(overview: Overview) -> str:
    hosts, lines = overview.hosts, overview.lines
    if not hosts and len(lines) < 2:
        return ""
    if len(hosts) > _MOST_HOSTS:
        head = ["Target", "Host", "Verdict"]
        pairs = [
            (line, *pair)
            for line in lines
            for pair in line.on_hosts.items() or [("", line.overall)]
        ]
        pairs.sort(key=lambda each: each[2].verdict == "pass")
        rows = [[_code(line.name), _code(host), _cell(cell)] for line, host, cell in pairs]
    else:
        head = ["Target", "Overall", *map(_code, hosts)]
        rows = [
            [_code(line.name), *map(_cell, [line.overall, *map(line.on_hosts.get, hosts)])]
            for line in lines
        ]
    return _fitted([_row(head) + _row("---" for _ in head), *map(_row, rows)], "grid", "row")


def _cell(cell: Cell | None) -> str:
    return f"{_MARKS[cell.verdict]} {cell.verdict}" if cell else ""


def _stacks(overview: Overview) -> Iterator[str]:
    """Nodes that differ only in their findings share a table."""
    holders: dict[str, list[str]] = {}
    for fold in (fold for section in overview.sections for fold in section.folds):
        if facts := fold.first.facts:
            names = [("id", fold.first.id), ("digest", fold.first.digest), ("tier", facts.tier)]
            about = ", ".join(f"{label} {_code(value)}" for label, value in names if value)
            rows = "".join(_row(map(_code, row)) for row in stack_rows(facts))
            table = f"{about}\n\n| Component | Version | Where |\n|---|---|---|\n{rows}\n"
            holders.setdefault(table, []).extend(target.name for target in fold.targets)
    return (f"Target {_code(ranges(names))}: {table}" for table, names in holders.items())


def _fitted(blocks: Sequence[str], part: str, noun: str) -> str:
    """Whole blocks, as many as there is room for, and how many are left out."""
    room = _ROOM[part]
    kept: list[str] = []
    for block in blocks:
        room -= len(block.encode())
        if room < 0:
            kept.append(
                f"\n**{count(len(blocks) - len(kept), f'more {noun}')} did not fit.** See the other reports.\n"
            )
            break
        kept.append(block)
    return "".join(kept).strip("\n") + "\n" if kept else ""


def _folded(title: str, body: str) -> str:
    return body and f"<details><summary>{title}</summary>\n\n{body}\n</details>\n"


def _row(cells: Iterable[str]) -> str:
    """Renderers disagree on a bar that follows a backslash, so none is left in a cell."""
    return "| " + " | ".join(cell.replace("|", r"\x7c") for cell in cells) + " |\n"


def _prose(text: str) -> str:
    """Never for the start of a line, where a number would begin a list."""

    def word(found: re.Match[str]) -> str:
        before, middle, after = found.groups()
        unquoted = middle[1:-1] if re.fullmatch("`[^`]+`", middle) else middle
        return before + (middle if _PLAIN.fullmatch(middle) else _code(unquoted, 1000)) + after

    return _WORD.sub(word, " ".join(_clipped(text, 1000).split()))


def _code(text: str, most: int = 200) -> str:
    """cmark gives up on long runs of backticks, so a longer delimiter would not be safe."""
    inside = _clipped(text, most).replace("`", r"\x60").strip()
    return f"`{inside}`" if inside else ""


def _block(lines: Iterable[str]) -> str:
    return "\n".join(
        ["```text", *(_clipped(line, 300).replace("``", r"\x60\x60") for line in lines), "```"]
    )


def _clipped(text: str, most: int) -> str:
    shown = printable(text)
    return shown if len(shown) <= most else shown[: most - 1] + "…"
