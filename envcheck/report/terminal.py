"""The report on a terminal: failures first, then the stack, what was not checked, and the verdict."""

import contextlib
import posixpath
import time
from collections import Counter
from collections.abc import Iterator
from typing import TextIO

from rich.console import Console
from rich.text import Text

from envcheck.core.facts import Facts, Installation
from envcheck.core.findings import Finding, Outcome
from envcheck.core.knowledge.components import COMPONENTS
from envcheck.core.knowledge.spec import Spec
from envcheck.report.model import Inspected, Report
from envcheck.report.text import details, printable
from envcheck.rules import mpi
from envcheck.rules.needs import NEEDS
from envcheck.rules.requirements import judged
from envcheck.rules.wording import count, listed, route
from envcheck.targets import Progress

QUIET_SECONDS = 5.0  # in a log, progress is shown only once the work has taken this long
_STYLES = {
    "fail": "bold red",
    "error": "bold red",
    "unknown": "bold magenta",
    "warn": "bold yellow",
    "pass": "bold green",
}


def console(stream: TextIO) -> Console:
    """Long lines are left to the terminal, so that a path can be copied whole."""
    return Console(file=stream, soft_wrap=True, markup=False, emoji=False, highlight=False)


@contextlib.contextmanager
def showing_progress(out: Console, quiet: bool = False) -> Iterator[Progress]:
    if quiet:
        yield lambda step: None
        return
    if out.is_terminal:
        with out.status(Text("starting")) as status:
            yield lambda step: status.update(Text(printable(step)))
        return
    started = time.monotonic()

    def log(step: str) -> None:
        elapsed = time.monotonic() - started
        if elapsed >= QUIET_SECONDS or step.startswith(("pulling", "exporting", "importing")):
            out.print(f"[{elapsed:3.0f} s] {printable(step)}")

    yield log


def show_report(out: Console, report: Report, verbose: bool = False, quiet: bool = False) -> None:
    findings = report.ordered()
    for target in report.targets:
        show_heading(out, target)
        own = [found for found in findings if found.target == target.name]
        _show_findings(out, own)
        if target.facts is not None:
            show_table(out, "Stack", list(_stack(target.facts)))
        show_table(out, "Hosts", list(_hosts(report, target)))
        needs = [found for found in own if found.rule == NEEDS]
        show_table(out, "Needs of a host", [(text,) for found in needs for text in found.evidence])
        _show_brief(out, "Passed", own, Outcome.PASS if verbose else None)
        _show_brief(out, "Not checked", own, Outcome.SKIP)
    _show_findings(out, [found for found in findings if not found.target])
    tally = Counter(found.outcome for found in findings)
    counts = ", ".join(f"{tally[outcome]} {outcome.value}" for outcome in Outcome if tally[outcome])
    strict = " (--strict: warnings fail)" if report.verdict == "fail" and not any(f.blocks() for f in findings) else ""
    out.print(Text.assemble((report.verdict.upper(), _STYLES[report.verdict]), f"  {counts}{strict}"))


def show_heading(out: Console, target: Inspected) -> None:
    about = [(target.id or "").removeprefix("sha256:")[:12], f"tier {target.facts.tier}" if target.facts else ""]
    out.print(Text.assemble((printable(target.name), "bold"), ("  " + ", ".join(filter(None, about)), "dim"), "\n"))


def show_table(out: Console, title: str, rows: list[tuple[str, ...]]) -> None:
    if not rows:
        return
    cells = [[printable(cell) for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    out.print(printable(title), style="bold")
    for row in cells:
        out.print(("  " + "  ".join(map(str.ljust, row, widths))).rstrip())
    out.print()


def _show_findings(out: Console, findings: list[Finding]) -> None:
    for found in findings:
        if found.outcome in (Outcome.PASS, Outcome.SKIP):
            continue
        outcome = found.outcome.value
        out.print(
            Text.assemble(
                (outcome.upper(), _STYLES.get(outcome, "bold")),
                f" {found.rule}  ",
                (printable(found.subject), "bold"),
                printable(f"  on {found.host}") if found.host else "",
            )
        )
        out.print(f"  {printable(found.message)}")
        for text in details(found) if found.outcome is not Outcome.WAIVED else ():
            out.print(f"  {text}")
        out.print()


def _show_brief(out: Console, title: str, findings: list[Finding], outcome: Outcome | None) -> None:
    rows = (
        (found.message + (f" {found.fix}" if found.rule == NEEDS else ""),)
        for found in findings
        if found.outcome is outcome
    )
    show_table(out, title, list(dict.fromkeys(rows)))


def _hosts(report: Report, target: Inspected) -> Iterator[tuple[str, ...]]:
    for host in target.hosts:
        verdict, causes = report.on_host(target, host)
        names = dict.fromkeys(
            f"{found.rule} {found.subject}" for found in sorted(causes, key=lambda found: not found.host)
        )
        yield host, verdict.upper(), ("warned: " if verdict == "pass" and names else "") + listed(list(names))


def _stack(facts: Facts) -> Iterator[tuple[str, ...]]:
    gpu_support = {title: note for title, _, note in mpi.summary(facts)}
    for spec in COMPONENTS:
        # `inspect` lists build tools, and "MPI" stands for an implementation that has a row of its own.
        if spec.source == "program" or (spec.name == "mpi" and spec.title not in gpu_support):
            continue
        if spec.source == "os":
            yield from [("OS", facts.system.os or "not known", "")] if spec.always_shown else []
            continue
        component = facts.components.get(spec.name)
        copies, basis = judged(facts, spec.name)
        if not copies and spec.always_shown:
            yield spec.title, "not seen" if component is None or component.unseen else "not installed", ""
        others = len(component.installations) - len(copies) if component else 0
        for copy in copies:
            notes = [
                _why(facts, spec, copy, basis),
                gpu_support.get(spec.title, ""),
                count(others, "other copy", "other copies") if others else "",
            ]
            note = "; ".join(filter(None, notes))
            where = "" if spec.source == "distribution" else _short(facts, copy.path)
            yield spec.title, copy.version or "version unknown", where + (f"  ({note})" if note else "")


def _why(facts: Facts, spec: Spec, copy: Installation, basis: str) -> str:
    if spec.source != "library":
        return ""
    loaded = (library.copy for entry in facts.entry_points for library in entry.libraries)
    how = next((route(each) for each in loaded if each.path == copy.path and each.via != "cache"), "")
    return {"installed": "on no search path", "default": "no entry point loads it"}.get(basis, how)


def _short(facts: Facts, path: str) -> str:
    sites = (site for site in (facts.python.sys_path if facts.python else ()) if site.endswith("-packages"))
    return next((f".../{posixpath.relpath(path, site)}" for site in sites if path.startswith(site + "/")), path)
