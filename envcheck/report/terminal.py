"""The report on a terminal: failures first, then the stack, what was not checked, and the verdict."""

import contextlib
import os
import re
import textwrap
import time
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Literal, TextIO

from rich.console import Console
from rich.text import Text

from envcheck.core.components.spec import ComponentSpec
from envcheck.core.components.table import COMPONENTS
from envcheck.core.facts.components import Installation
from envcheck.core.facts.target import Facts
from envcheck.core.findings import Outcome, format_line
from envcheck.model.components import effective_installations
from envcheck.model.mpi import summary
from envcheck.model.progress import Progress
from envcheck.model.report import Inspected, Report
from envcheck.model.rule_names import EVERYTHING, HOST_NEEDS, NODE_DIFFERS
from envcheck.model.wording import count, listed, route
from envcheck.node_names import ranges
from envcheck.report.folding import Section, Shared, sections
from envcheck.report.text import details, printable, short_path

MOST_NAMED = 8  # of the libraries in one subject; Abseil alone has eighty
QUIET_SECONDS = 5.0  # in a log, progress is shown only once the work has taken this long
MOST_RANGES = 8  # in one list of names, unless --verbose
_SLOW = re.compile(r"(^|: )(pulling|exporting) |^importing ")
_WELL = (Outcome.PASS, Outcome.SKIP)
_STYLES = {
    "fail": "bold red",
    "error": "bold red",
    "unknown": "bold magenta",
    "warn": "bold yellow",
    "pass": "bold green",
}


def console(stream: TextIO) -> Console:
    """Long lines are left to the terminal, so that a path can be copied whole."""
    # Under NO_COLOR, rich by itself would still embolden and dim.
    colours: Literal["auto"] | None = None if os.environ.get("NO_COLOR") else "auto"
    return Console(
        file=stream,
        color_system=colours,
        soft_wrap=True,
        markup=False,
        emoji=False,
        highlight=False,
    )


@contextlib.contextmanager
def showing_progress(out: Console, quiet: bool = False) -> Iterator[Progress]:
    """One line that is erased afterwards or, in a log, a line for each step of slow work."""
    started = time.monotonic()

    def log(step: str) -> None:
        elapsed = time.monotonic() - started
        if not quiet and (elapsed >= QUIET_SECONDS or _SLOW.search(step)):
            out.print(f"[{elapsed:3.0f} s] {printable(step)}")

    # FORCE_COLOR makes a terminal of a CI log, which has no cursor to move.
    if quiet or not out.file.isatty() or out.color_system is None:
        yield log
        return
    with out.status(Text("starting")) as status:
        yield lambda step: status.update(Text(printable(step), no_wrap=True, overflow="ellipsis"))


def show_report(out: Console, report: Report, verbose: bool = False, quiet: bool = False) -> None:
    """`quiet` leaves what fails the run, and the verdict."""
    for section in sections(report):
        if not quiet:
            _show_section(out, report, section, verbose)
        elif failing := [each for each in section.shared if each.finding.blocks(report.strict)]:
            _show_title(out, section, verbose)
            _show_findings(out, report, section, failing, verbose)
    findings = report.findings
    tally = Counter(found.outcome for found in findings)
    counts = ", ".join(f"{tally[outcome]} {outcome.value}" for outcome in Outcome if tally[outcome])
    strict = (
        " (--strict: warnings fail)"
        if report.verdict == "fail" and not any(f.blocks() for f in findings)
        else ""
    )
    out.print(
        Text.assemble((report.verdict.upper(), _STYLES[report.verdict]), f"  {counts}{strict}")
    )


def show_heading(out: Console, target: Inspected) -> None:
    about = [
        (target.id or "").removeprefix("sha256:")[:12],
        f"tier {target.facts.tier}" if target.facts else "",
        f"saved facts of {target.origin}"
        if target.origin not in (None, target.name)
        else "saved" * bool(target.origin),
    ]
    _show_line(out, target.name, about)


def show_table(out: Console, title: str, rows: Sequence[tuple[str, ...]]) -> None:
    """In a window that is too narrow for the columns, a row goes on in further lines."""
    if not rows:
        return
    cells = [[printable(cell) for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    has_room = (
        not out.file.isatty() or 2 + sum(width + 2 for width in widths[:-1]) <= out.width // 2
    )
    out.print(printable(title), style="bold")
    for row in cells:
        text = "  ".join(map(str.ljust, row, widths) if has_room else row).rstrip()
        out.print(
            _wrapped(
                out,
                text,
                2,
                4 if len(row) == 1 or not has_room else 2 + sum(widths[:-1]) + 2 * len(row[1:]),
            )
        )
    out.print()


def show_prose(out: Console, text: str) -> None:
    """Paragraphs of our own, filled anew for a window."""
    paragraphs = (
        _wrapped(out, " ".join(paragraph.split()), 0, 0) for paragraph in text.split("\n\n")
    )
    out.print("\n\n".join(paragraphs) if out.file.isatty() else text)


def _wrapped(out: Console, text: str, first: int, rest: int) -> str:
    """Broken between words, for a window. A word is never broken, so a path stays one line to copy."""
    if not out.file.isatty() or first + len(text) <= out.width:
        return " " * first + text
    wrapper = textwrap.TextWrapper(
        out.width, " " * first, " " * rest, break_long_words=False, break_on_hyphens=False
    )
    return wrapper.fill(text)


def _show_line(out: Console, name: str, about: list[str]) -> None:
    notes = printable(", ".join(filter(None, about)))
    out.print(Text.assemble((printable(name), "bold"), (f"  {notes}" * bool(notes), "dim"), "\n"))


def _show_title(out: Console, section: Section, verbose: bool) -> None:
    targets = section.targets
    if len(targets) == 1 and targets[0].name == section.name:
        show_heading(out, targets[0])
    elif targets:
        names, is_group = _names(targets, verbose), bool(targets[0].group)
        size = count(len(targets), "node" if targets[0].fleet else "target")
        size += " that agree" * _agree(section) + f" ({names})" * (
            is_group and len(section.folds) == 1
        )
        tiers = dict.fromkeys(f"tier {target.facts.tier}" for target in targets if target.facts)
        _show_line(out, section.name if is_group else names, [size, *tiers])
    elif section.name:
        _show_line(out, section.name, [])


def _agree(section: Section) -> bool:
    is_one_fold = (
        len(section.folds) == 1 and len(section.targets) > 1 and section.folds[0].verdict != "error"
    )
    return is_one_fold and all(
        found.subject == EVERYTHING for found in section.findings if found.rule == NODE_DIFFERS
    )


def _show_section(out: Console, report: Report, section: Section, verbose: bool) -> None:
    _show_title(out, section, verbose)
    unwell = [each for each in section.shared if each.finding.outcome not in _WELL]
    _show_findings(out, report, section, unwell, verbose)
    if len(section.folds) > 1:
        show_table(out, "Nodes", list(_nodes(section, verbose)))
    across = [found for found in section.findings if found.outcome is Outcome.PASS]
    across = [
        found
        for found in across
        if verbose or (found.rule, found.subject) != (NODE_DIFFERS, EVERYTHING)
    ]
    show_table(
        out,
        "Together",
        [(text,) for found in across for text in (found.message, *found.evidence * verbose)],
    )
    seen = [fold for fold in section.folds if fold.first.facts]
    for fold in seen if verbose else seen[:1]:
        of = f" of {_names(fold.targets, verbose)}" if len(section.folds) > 1 else ""
        show_table(
            out, f"Stack{of}", list(stack_rows(fold.first.facts)) if fold.first.facts else []
        )
        show_table(out, f"Hosts{of}", list(_hosts(report, fold.first)))
        needs = [
            (text,)
            for found in fold.findings
            if found.rule == HOST_NEEDS
            for text in found.evidence
        ]
        show_table(out, "Needs of a host", needs)
    passed = [
        each
        for each in section.shared
        if each.finding.outcome is Outcome.PASS and each.names and verbose
    ]
    _show_brief(out, "Passed", section, passed)
    _show_brief(
        out,
        "Not checked",
        section,
        [each for each in section.shared if each.finding.outcome is Outcome.SKIP],
    )


def _show_findings(
    out: Console, report: Report, section: Section, findings: list[Shared], verbose: bool
) -> None:
    for found, names in findings:
        outcome = found.outcome.value
        is_one_node = found.subject == found.target and len(section.targets) > 1
        libraries = found.subject.split(", ")
        subject = (
            found.subject
            if verbose or len(libraries) <= MOST_NAMED
            else listed(libraries, MOST_NAMED)
        )
        out.print(
            Text.assemble(
                (outcome.upper(), _STYLES.get(outcome, "bold")),
                f" {found.rule}",
                ("" if is_one_node else f"  {printable(subject)}", "bold"),
                printable(f"  on {found.host}") if found.host else "",
                printable(f"  ({_where(section, names, verbose)})")
                if names and len(section.targets) > 1
                else "",
            )
        )
        out.print(_wrapped(out, printable(found.message), 2, 2))
        # Evidence and fixes hold commands, which a line break would spoil.
        for text in details(found) if found.outcome is not Outcome.WAIVED else ():
            out.print(f"  {text}")
        if len(names) > 1 and not all(
            replace(found, target=name) in report.about(name) for name in names
        ):
            out.print(
                f"  {format_line('as on', printable(found.target))}; --json has each node's own",
                style="dim",
            )
        out.print()


def _show_brief(out: Console, title: str, section: Section, findings: list[Shared]) -> None:
    everywhere = (0, len(section.targets))
    rows = (
        found.message
        + (f" {found.fix}" if found.rule == HOST_NEEDS else "")
        + ("" if len(names) in everywhere else f" ({_where(section, names, False)})")
        for found, names in findings
    )
    show_table(out, title, [(row,) for row in dict.fromkeys(rows)])


def _where(section: Section, names: tuple[str, ...], verbose: bool) -> str:
    if len(names) == len(section.targets):
        return f"all {len(names)}"
    return ranges(names, None if verbose else MOST_RANGES)


def _names(targets: Sequence[Inspected], verbose: bool) -> str:
    return ranges((target.name for target in targets), None if verbose else MOST_RANGES)


def _nodes(section: Section, verbose: bool) -> Iterator[tuple[str, ...]]:
    """A row for each verdict and its causes, which may stand for several folds."""
    rows: dict[tuple[str, str], list[Inspected]] = {}
    for fold in section.folds:
        causes = dict.fromkeys(found.rule for found in fold.findings if found.outcome not in _WELL)
        rows.setdefault((fold.verdict.upper(), listed(list(causes))), []).extend(fold.targets)
    for (verdict, rules), targets in rows.items():
        yield verdict, str(len(targets)), _names(targets, verbose) + f"  ({rules})" * bool(rules)


def _hosts(report: Report, target: Inspected) -> Iterator[tuple[str, ...]]:
    for host in target.hosts:
        verdict, causes = report.on_host(target, host)
        names = dict.fromkeys(
            f"{found.rule} {found.subject}"
            for found in sorted(causes, key=lambda found: not found.host)
        )
        yield (
            host,
            verdict.upper(),
            ("warned: " if verdict == "pass" and names else "") + listed(list(names)),
        )


def stack_rows(facts: Facts) -> Iterator[tuple[str, ...]]:
    gpu_support = {title: note for title, _, note in summary(facts)}
    for spec in COMPONENTS:
        # `inspect` lists build tools, and "MPI" stands for an implementation that has a row of its own.
        if spec.source == "program" or (spec.name == "mpi" and spec.title not in gpu_support):
            continue
        if spec.source == "os":
            yield from [("OS", facts.system.os or "not known", "")] if spec.always_shown else []
            continue
        component = facts.components.get(spec.name)
        copies, basis = effective_installations(facts, spec.name)
        if not copies and spec.always_shown:
            yield (
                spec.title,
                "not seen" if component is None or component.unseen else "not installed",
                "",
            )
        others = len(component.installations) - len(copies) if component else 0
        for copy in copies:
            notes = [
                _why(facts, spec, copy, basis),
                gpu_support.get(spec.title, ""),
                count(others, "other copy", "other copies") if others else "",
            ]
            note = "; ".join(filter(None, notes))
            where = "" if spec.source == "distribution" else short_path(facts, copy.path)
            yield (
                spec.title,
                copy.version or "version unknown",
                where + (f"  ({note})" if note else ""),
            )


def _why(facts: Facts, spec: ComponentSpec, copy: Installation, basis: str) -> str:
    if spec.source != "library":
        return ""
    loaded = (library.copy for entry in facts.entry_points for library in entry.libraries)
    how = next(
        (route(each) for each in loaded if each.path == copy.path and each.via != "cache"), ""
    )
    return {"installed": "on no search path", "default": "no entry point loads it"}.get(basis, how)
