"""`envcheck init`: a matrix from a working target.

`choices` says what is worth asking for. Each line is then tried on the target, so the matrix adds no complaint,
and it has no waiver, so it takes none away.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from datetime import date

from envcheck import run
from envcheck.core.facts import Facts
from envcheck.core.findings import Finding, Outcome
from envcheck.matrix import Matrix
from envcheck.matrix.hosts import with_hosts
from envcheck.report.model import Report
from envcheck.rules import evaluate
from envcheck.rules.waivers import apply_waivers
from envcheck.starter.choices import host_lines, propose
from envcheck.starter.lines import Line, applied
from envcheck.targets import Progress

_ENTRY_POINTS = (("", "imports"), ("", "commands"))


@dataclass(frozen=True)
class Draft:
    lines: tuple[Line, ...]
    matrix: Matrix  # that they load to
    facts: Facts
    report: Report  # of validating the target against it


def draft(name: str, options: run.Options, progress: Progress, everything: bool = False) -> Draft:
    """A matrix that extends `options.matrix` and declares `options.hosts`. Raises TargetError or UsageError."""
    extended = replace(options, hosts=()).load_matrix()
    hosts = host_lines(with_hosts(extended, options.hosts), extended)
    base = applied(extended, hosts)
    target = run.inspect(name, options, base, progress)
    facts = target.facts
    assert facts is not None
    tier = options.tier or (facts.asked.tier if facts.asked else None)

    def validate(lines: Sequence[Line]) -> Report:
        """A declared entry point is looked at more closely, so only a second look shows that the target passes."""
        matrix = applied(base, lines)
        if not target.origin:
            return run.validate([name], options, matrix, progress)
        findings = evaluate(facts, matrix, target=target.name, asked_tier=tier)  # saved facts may come through a pipe
        return Report((target,), tuple(apply_waivers(findings, matrix.waive, date.today())), options.strict)

    lines = tried(facts, base, propose(facts, base, everything), saved=bool(target.origin))
    report = validate(lines)
    new = _new(_blocking(report), evaluate(facts, base, asked_tier=tier))
    if new and report.verdict != "error" and any(line[:2] in _ENTRY_POINTS for line in lines):
        fewer = [line.left_out(new[0]) if line[:2] in _ENTRY_POINTS else line for line in lines]
        if len(_blocking(second := validate(fewer))) < len(_blocking(report)):
            lines, report = fewer, second
    return Draft((*lines, *hosts), applied(base, lines), facts, report)


def _blocking(report: Report) -> list[Finding]:
    return [found for found in report.findings if found.blocks(report.strict)]


def tried(facts: Facts, base: Matrix, proposed: Sequence[Line], saved: bool = False) -> list[Line]:
    """The lines, with each that would cause a complaint on these facts left out."""
    facts = facts if saved else replace(facts, asked=None)  # a live target can be asked for more
    before = evaluate(facts, base)
    if not _new(evaluate(facts, applied(base, proposed)), before):
        return list(proposed)
    lines: list[Line] = []
    for line in proposed:
        new = _new(evaluate(facts, applied(base, [*lines, line])), before)
        # To require NCCL also asks that Horovod be built with it. A row of [[allow]] holds the version alone.
        row = line._replace(table="allow")
        movable = new and line.table == "require" and not base.allow
        if movable and not _new(evaluate(facts, applied(base, [*lines, row])), before):
            lines.append(row)
        else:
            lines.append(line.left_out(new[0]) if new else line)
    return lines


def _new(findings: Iterable[Finding], before: Iterable[Finding]) -> list[Finding]:
    known = {(found.rule, found.subject, found.host, found.blocks()) for found in before if _complains(found)}
    return [f for f in findings if _complains(f) and (f.rule, f.subject, f.host, f.blocks()) not in known]


def _complains(found: Finding) -> bool:
    return found.outcome not in (Outcome.PASS, Outcome.SKIP)
