"""`envcheck init`: a matrix from a working target.

`choices` says what is worth asking for. Each line is then tried on the target, so the matrix adds no complaint,
and it has no waiver, so it takes none away.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace

from envcheck.core.facts.target import Facts
from envcheck.core.findings import Finding, Outcome
from envcheck.init.choices import host_lines, propose
from envcheck.init.lines import MatrixLine, applied
from envcheck.matrix import Matrix
from envcheck.matrix.hosts import with_hosts
from envcheck.model.progress import Progress
from envcheck.model.report import Report
from envcheck.plugins.loading import load_plugins
from envcheck.rules.evaluation import evaluate
from envcheck.run import pipeline


@dataclass(frozen=True)
class Draft:
    lines: tuple[MatrixLine, ...]
    matrix: Matrix  # that they load to
    facts: Facts
    report: Report  # of validating the target against it


def draft(
    name: str, options: pipeline.Options, progress: Progress, everything: bool = False
) -> Draft:
    """A matrix that extends `options.matrix` and declares `options.hosts`. Raises TargetError or UsageError."""
    extended = replace(options, hosts=()).load_matrix()
    hosts = host_lines(with_hosts(extended, options.hosts), extended)
    base = applied(extended, hosts)
    target = pipeline.inspect(name, options, base, progress)
    facts = target.facts
    assert facts is not None
    with pipeline.blame_saved_facts([target]):
        lines = tried(facts, base, propose(facts, base, everything))
    matrix = applied(base, lines)
    if not target.origin and (target.group or matrix.job or name.startswith("slurm://")):
        report = pipeline.validate(
            [name], options, matrix, progress
        )  # what is judged of a job is not in the facts
    else:
        report = pipeline.judge(target, options, matrix)
    return Draft((*lines, *hosts), matrix, facts, report)


def tried(facts: Facts, base: Matrix, proposed: Sequence[MatrixLine]) -> list[MatrixLine]:
    """The lines, with each that would cause a complaint on these facts left out."""
    before = _evaluate(facts, base)
    if not _new(_evaluate(facts, applied(base, proposed)), before):
        return list(proposed)
    lines: list[MatrixLine] = []
    for line in proposed:
        new = _new(_evaluate(facts, applied(base, [*lines, line])), before)
        # To require NCCL also asks that Horovod be built with it. A row of [[allow]] holds the version alone.
        row = line._replace(table="allow")
        movable = new and line.table == "require" and not base.allow
        if movable and not _new(_evaluate(facts, applied(base, [*lines, row])), before):
            lines.append(row)
        else:
            lines.append(line.left_out(new[0]) if new else line)
    return lines


def _evaluate(facts: Facts, matrix: Matrix) -> list[Finding]:
    return evaluate(facts, matrix, rules=load_plugins().rules)


def _new(findings: Iterable[Finding], before: Iterable[Finding]) -> list[Finding]:
    known = {
        (found.rule, found.subject, found.host, found.blocks())
        for found in before
        if _complains(found)
    }
    return [
        f
        for f in findings
        if _complains(f) and (f.rule, f.subject, f.host, f.blocks()) not in known
    ]


def _complains(found: Finding) -> bool:
    return found.outcome not in (Outcome.PASS, Outcome.SKIP)
