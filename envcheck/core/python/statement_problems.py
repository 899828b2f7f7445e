"""Says which of the application's import statements fail, although their packages import."""

from __future__ import annotations

import re
from typing import Iterable, Iterator, Mapping

from envcheck.core.context import TargetContext
from envcheck.core.facts.job import StartProblem
from envcheck.core.facts.rehearsal import Rehearsal
from envcheck.core.frameworks.ecosystem import NO_GPU_ERROR
from envcheck.core.job_statements import ImportStatement
from envcheck.core.python.environment import PythonEnvironment
from envcheck.core.python.import_results import ImportResult, StatementError
from envcheck.core.python.job_request import find_entry_point
from envcheck.core.python.real_imports import run_process

MAX_PROBLEMS = 20

_TYPE_CHECKING_BLOCK = re.compile(r"^if [\w.]*TYPE_CHECKING:.*\n(?:(?:[ \t].*)?\n)*", re.MULTILINE)


def find_statement_problems(
    environment: PythonEnvironment, results: Mapping[str, ImportResult]
) -> tuple[StartProblem, ...]:
    """Return a problem for each statement that failed after these imports, or in the stdlib."""
    context = environment.context

    # A statement that was tried in several processes may rely on another that one of them lacked.
    errors: dict[str, StatementError] = {}
    for result in (*results.values(), *_try_stdlib_statements(environment)):
        for text, error in result.statement_errors.items():
            if text not in errors or not error.text:
                errors[text] = error

    problems: dict[str, StartProblem] = {}  # by error, since one cause stops many statements
    for text, statement in context.statements.imports.items():
        error = errors.get(text, StatementError("", is_import_error=False))
        own_result = results.get(find_entry_point(context, statement))
        is_reported = own_result is not None and own_result.probe.result != "ok"

        if error.text and not is_reported and error.text not in problems:
            problems[error.text] = StartProblem(
                kind="failed-import",
                name=statement.full_name,
                detail=f"`{text}` fails with {_name_first_cause(error.text)}",
                needed_by=statement.needed_by,
                doubt=_find_doubt(environment, statement, error),
            )

    return tuple(problems.values())[:MAX_PROBLEMS]


def without_rehearsed_doubts(
    context: TargetContext, problems: Iterable[StartProblem], rehearsal: Rehearsal | None
) -> tuple[StartProblem, ...]:
    """Return the problems, but for the statements that work in every rehearsal."""
    if rehearsal is None or not rehearsal.runs:
        return tuple(problems)

    working = set(context.statements.imports)
    for run in rehearsal.runs:
        working &= {item.text for item in run.imports if item.probe.result == "ok"}

    names = {context.statements.imports[text].full_name for text in working}
    return tuple(problem for problem in problems if not problem.doubt or problem.name not in names)


def _try_stdlib_statements(environment: PythonEnvironment) -> Iterator[ImportResult]:
    context = environment.context
    if any(statement.is_in_stdlib for statement in context.statements.imports.values()):
        process = run_process(context, environment.python.path, modules=(), ask=True)
        yield from process.imports.values()


def _name_first_cause(error: str) -> str:
    """Return the first line of the innermost error of a chain."""
    innermost = error.rpartition("\ncaused by ")[2]
    return innermost.partition("\n")[0].rstrip(".")


def _find_doubt(
    environment: PythonEnvironment, statement: ImportStatement, error: StatementError
) -> str:
    """Say why a statement that raised here may work in the job."""
    if re.search(NO_GPU_ERROR, error.text):
        return "there is no GPU here"
    if environment.context.job.may_repair(error.text):
        return "the application's own code may repair that"
    if not error.is_import_error:
        return "it may only lack a GPU, or a setting that the job has"

    if "cannot import name" in error.text and _is_bound_under_condition(environment, statement):
        return f"{statement.module} defines it under a condition, such as that there is a GPU"
    return ""


def _is_bound_under_condition(environment: PythonEnvironment, statement: ImportStatement) -> bool:
    module = environment.importer.find(statement.module)
    if module is None or statement.is_in_stdlib or not statement.name:
        return False

    name = re.escape(statement.name)
    imports = rf"(from +\S+ +)?import +(\*|\([^()]*\b{name}\b|.*\b{name}\b)"
    binding = rf"^[ \t]+({imports}|(def|class) +{name}\b|{name} *=)"
    source = _TYPE_CHECKING_BLOCK.sub("", environment.importer.read_source(module))
    return re.search(binding, source, re.MULTILINE) is not None
