"""Drafts a matrix from a working target.

`choices` says what is worth asking for. Each line is then tried on the target, so the matrix adds
no problem. It has no waiver, so it takes none away.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from envcheck.core.facts.target import Facts
from envcheck.core.findings import Finding, Outcome
from envcheck.init.choices import make_host_lines, make_job_lines, propose_lines
from envcheck.init.lines import MatrixLine, apply_lines
from envcheck.matrix import Matrix
from envcheck.matrix.hosts import with_hosts
from envcheck.model.progress import Progress
from envcheck.model.report import Report
from envcheck.plugins.loading import load_plugins
from envcheck.rules.evaluation import evaluate
from envcheck.run import pipeline
from envcheck.run.options import Options


@dataclass(frozen=True)
class Draft:
    lines: tuple[MatrixLine, ...]
    matrix: Matrix  # that the lines load to
    facts: Facts
    report: Report  # of validating the target against the matrix


def draft_matrix(
    name: str, options: Options, progress: Progress, everything: bool = False
) -> Draft:
    """Return a matrix for a target, which extends `options.matrix` and declares `options.hosts`.

    With `everything`, it also asks for the minor components. Raises TargetError or UsageError.
    """
    extended = replace(options, hosts=()).load_matrix()
    host_lines = make_host_lines(with_hosts(extended, options.hosts), extended)
    base = apply_lines(extended, host_lines)

    target = pipeline.inspect(name, options, base, progress)
    facts = target.facts
    assert facts is not None

    with pipeline.blame_saved_facts([target]):
        lines = try_lines(facts, base, propose_lines(facts, base, everything))

    command = options.read_command(Matrix())
    lines += make_job_lines(facts.job, python=options.python, command=command)
    matrix = apply_lines(base, lines)

    # What is judged of a job is not in the facts, so a live job is validated afresh.
    spans_targets = set(matrix.job) - {"command"}
    is_job = target.group or spans_targets or name.startswith("slurm://")
    if is_job and not target.origin:
        report = pipeline.validate([name], options, matrix, progress)
    else:
        report = pipeline.judge(target, options, matrix)

    return Draft(lines=(*lines, *host_lines), matrix=matrix, facts=facts, report=report)


def try_lines(facts: Facts, base: Matrix, proposed: Sequence[MatrixLine]) -> list[MatrixLine]:
    """Return the proposed lines, with each that would cause a problem on these facts left out."""
    known = set(map(_identify_problem, _find_problems(facts, base)))

    def find_new_problems(lines: Sequence[MatrixLine]) -> list[Finding]:
        problems = _find_problems(facts, apply_lines(base, lines))
        return [problem for problem in problems if _identify_problem(problem) not in known]

    if not find_new_problems(proposed):
        return list(proposed)

    kept: list[MatrixLine] = []
    for line in proposed:
        problems = find_new_problems([*kept, line])
        if not problems:
            kept.append(line)
            continue

        # To require NCCL also asks that Horovod be built with it. A row of [[allow]] asks for the
        # version alone.
        allow_line = line._replace(table="allow")
        can_move = line.table == "require" and not base.allow
        if can_move and not find_new_problems([*kept, allow_line]):
            kept.append(allow_line)
        else:
            kept.append(line.comment_out(problems[0]))

    return kept


def _find_problems(facts: Facts, matrix: Matrix) -> list[Finding]:
    findings = evaluate(facts, matrix, rules=load_plugins().rules)
    return [finding for finding in findings if finding.outcome not in (Outcome.PASS, Outcome.SKIP)]


def _identify_problem(finding: Finding) -> tuple[str, str, str | None, bool]:
    return finding.rule, finding.subject, finding.host, finding.blocks()
