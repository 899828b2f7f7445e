"""`envcheck init`: a matrix from a working target.

`choices` says what is worth asking for. Each line is then tried on the target, so the matrix adds no complaint,
and it has no waiver, so it takes none away.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace

from envcheck import run
from envcheck.core.facts import Facts
from envcheck.core.findings import Finding, Outcome
from envcheck.matrix import Matrix
from envcheck.report.model import Report
from envcheck.rules import evaluate
from envcheck.starter.choices import host_lines, propose
from envcheck.starter.lines import Line, applied
from envcheck.targets import Progress

_ENTRY_POINTS = (("", "imports"), ("", "commands"))


@dataclass(frozen=True)
class Draft:
    lines: tuple[Line, ...]
    facts: Facts
    report: Report  # of validating the target against it


def draft(name: str, options: run.Options, progress: Progress, everything: bool = False) -> Draft:
    """A matrix that extends `options.matrix` and declares `options.hosts`. Raises TargetError or UsageError."""
    extended = replace(options, hosts=()).load_matrix()
    hosts = host_lines(options.load_matrix(), extended)
    base = applied(extended, hosts)
    facts = run.inspect(name, options, base, progress).facts
    assert facts is not None
    lines = tried(facts, base, propose(facts, base, everything))
    # A declared entry point is looked at more closely, so only a second look shows that the target passes.
    report = run.validate([name], options, applied(base, lines), progress)
    blocking = [found for found in report.findings if found.blocks()]
    new = _new(blocking, evaluate(facts, base, asked_tier=options.tier))
    if new and report.verdict != "error" and any(line[:2] in _ENTRY_POINTS for line in lines):
        fewer = [line.left_out(new[0]) if line[:2] in _ENTRY_POINTS else line for line in lines]
        second = run.validate([name], options, applied(base, fewer), progress)
        if sum(found.blocks() for found in second.findings) < len(blocking):
            lines, report = fewer, second
    return Draft((*lines, *hosts), facts, report)


def tried(facts: Facts, base: Matrix, proposed: Sequence[Line]) -> list[Line]:
    """The lines, with each that would cause a complaint on these facts left out."""
    before = evaluate(facts, base)
    if not _new(evaluate(facts, applied(base, proposed)), before):
        return list(proposed)
    lines: list[Line] = []
    for line in proposed:
        new = _new(evaluate(facts, applied(base, [*lines, line])), before)
        lines.append(line.left_out(new[0]) if new else line)
    return lines


def _new(findings: Iterable[Finding], before: Iterable[Finding]) -> list[Finding]:
    known = {(found.rule, found.subject, found.host, found.blocks()) for found in before if _complains(found)}
    return [f for f in findings if _complains(f) and (f.rule, f.subject, f.host, f.blocks()) not in known]


def _complains(found: Finding) -> bool:
    return found.outcome not in (Outcome.PASS, Outcome.SKIP)
