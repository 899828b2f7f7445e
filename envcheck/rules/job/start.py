"""Whether the job's command starts."""

import posixpath
from collections.abc import Iterator

from envcheck.core.facts.job import Job, StartProblem
from envcheck.core.findings import Evidence, Finding, Outcome, file_line, line
from envcheck.model.case import Case
from envcheck.model.job import describe_command, name_source
from envcheck.model.wording import format_list
from envcheck.rules.engine.define import finding, rule
from envcheck.rules.engine.tags import Tag
from envcheck.rules.job.wording import describe_problem, find_environment_with

_STATE_THE_JOB = "State the job with --command, or `command` under [job] in the matrix."
_SEARCHED_VARIABLES = {"no-program": ["PATH"], "no-module": ["PATH", "PYTHONPATH"]}


@rule("job-start", tags=[Tag.BACKGROUND])
def job_start(case: Case) -> Iterator[Finding]:
    """The job's command cannot start, or could not be followed.

    Cause: ENTRYPOINT and CMD, Apptainer's runscript or `--command` lead to a program, script,
    directory or module that is absent, cannot be run, or is closed to the job's user. The scripts
    and the application's own files are read, and never run. A step whose failure its script
    survives is a warning. What a mount or an earlier step may provide is listed as not checked, and
    so is a command that cannot be followed.

    Fix: Repair what the finding names. If the cluster runs another command, state it with
    `--command`, or with `command` under `[job]` in the matrix.
    """
    job = case.facts.job
    problems = [problem for problem in job.problems if not _is_reported_as_command(case, problem)]

    for group in _group_problems(case, [problem for problem in problems if not problem.doubt]):
        yield _report_failure(case, group)

    if any(problem.is_fatal for problem in job.problems):
        return

    doubtful = [problem for problem in problems if problem.doubt]
    if doubtful or job.unfollowed:
        yield _report_not_checked(case, doubtful)
    elif job.main and not job.problems:
        message = f"{name_source(job)} leads to {job.main}."
        yield finding("job", Outcome.PASS, message, evidence=[_describe_job(job)])


def _is_reported_as_command(case: Case, problem: StartProblem) -> bool:
    """Return whether the rule `command`, or one of the loader, has the same cause to report."""
    if problem.kind == "no-program":
        return problem.name in case.matrix.commands
    if problem.kind == "no-module":
        return problem.name in case.declared_imports and not problem.near

    entries = [*case.entries_of_kind("command"), *case.entries_of_kind("interpreter")]
    return any(problem.cause in entry.problems for entry in entries)


def _group_problems(case: Case, problems: list[StartProblem]) -> list[list[StartProblem]]:
    """Return the problems by cause. The modules of one environment that is off PATH have one."""
    groups: dict[object, list[StartProblem]] = {}
    for problem in sorted(problems, key=lambda problem: problem.is_survived):
        waivers = case.matrix.find_waivers("job-start", problem.name)
        cause = find_environment_with(problem) or problem.name
        groups.setdefault((cause, waivers), []).append(problem)

    return list(groups.values())


def _report_failure(case: Case, group: list[StartProblem]) -> Finding:
    problem = group[0]
    cause, fix = describe_problem(case, problem)

    evidence = [_describe_job(case.facts.job), *_list_evidence(problem)]
    others = list(dict.fromkeys(other.name for other in group if other.name != problem.name))
    if others:
        evidence.append(line("affects", format_list(others, most=5)))

    if problem.is_survived:
        outcome = Outcome.WARN
        message = f"A step of the job fails, and its script goes on without it: {cause}."
    else:
        outcome = Outcome.FAIL
        message = f"The job cannot start: {cause}."

    return finding(
        subject=problem.name,
        outcome=outcome,
        message=message,
        evidence=evidence,
        fix=fix.text,
        repair=fix.lines,
        subjects=[problem.name, *others],
        paths=[problem.name] if posixpath.isabs(problem.name) else [],
        variables=_SEARCHED_VARIABLES.get(problem.kind, []),
    )


def _report_not_checked(case: Case, doubtful: list[StartProblem]) -> Finding:
    job = case.facts.job
    reasons = []
    for problem in doubtful:
        cause, _ = describe_problem(case, problem)
        reasons.append(f"{cause}, but {problem.doubt}")
    first, *others = dict.fromkeys([*reasons, *job.unfollowed])

    # The terminal shows only the message of what was not checked.
    if job.source == "--command":
        fix = "Name what it needs with `imports` and `commands` in the matrix."
    else:
        fix = _STATE_THE_JOB

    opening = f"{name_source(job)} was not followed to its end"
    if doubtful and doubtful[0].kind == "failed-import":
        opening = "One of the job's imports was not checked"
        fix = "To be sure, start the job on a machine that has all it needs."

    return finding(
        subject="job",
        outcome=Outcome.SKIP,
        message=f"{opening}: {first}. {fix}",
        evidence=[_describe_job(job), *(line("also", reason) for reason in others)],
        fix=fix,
    )


def _describe_job(job: Job) -> Evidence:
    return line("job", describe_command(job))


def _list_evidence(problem: StartProblem) -> Iterator[Evidence]:
    if problem.needed_by:
        yield line("for", problem.needed_by)
    if problem.kind == "no-program" and problem.detail:
        yield line("PATH", problem.detail, variables=["PATH"])
    for path in problem.near:
        yield file_line("found", path)
