"""Frameworks in another interpreter than the job's."""

import posixpath
from collections.abc import Iterator
from dataclasses import replace

from envcheck.core.engine import Causes
from envcheck.core.facts.python import BY_FRAMEWORK, OtherPython, Python
from envcheck.core.facts.target import Gap
from envcheck.core.findings import Finding, Outcome, line
from envcheck.core.frameworks.registry import GPU_FRAMEWORKS
from envcheck.matrix import Matrix
from envcheck.model.case import Case
from envcheck.model.wording import listed
from envcheck.rules.engine.define import finding, rule
from envcheck.rules.engine.tags import Tag


@rule("other-python", explained_by=[Tag.IMPORTS, Tag.LOADING])
def other_python(case: Case, causes: Causes) -> Iterator[Finding]:
    """The only framework is installed for another interpreter than the one on PATH or in the command.

    Cause: It is in a venv, a conda environment or another Python that the image does not activate. That
    interpreter is checked too. If nothing shows which Python the job runs, it is checked in full, with a warning.

    Fix: Put the job's Python first on PATH, or name it with `--python`. Then no other is checked.
    """
    python, other = case.facts.python, case.facts.other_python
    if python is not None and python.chosen_by == BY_FRAMEWORK and not case.facts.unapplied:
        yield _report_off_path(case, python)
    if other is not None:
        yield from _judge_imports(case, causes, other)


def _report_off_path(case: Case, python: Python) -> Finding:
    """It fails if the matrix asks for a framework, which the Python that a job gets by default does not have."""
    frameworks = _gpu_frameworks(case)
    default = case.facts.other_python
    lacking = (
        f"The Python on PATH, {default.path}, has none"
        if default
        else "There is no python or python3 on PATH"
    )
    message = f"{python.path} was checked, as only it has a GPU framework ({listed(frameworks)}). {lacking}."
    fix = f"Put {posixpath.dirname(python.path)} first on PATH. If the job names it, pass --python {python.path}."

    matrix = case.matrix
    asked = {name.partition(".")[0] for name in matrix.imports}
    asked.update(
        name for name, wanted in (*matrix.packages.items(), *matrix.require.items()) if wanted
    )
    outcome = Outcome.FAIL if asked.intersection(frameworks) else Outcome.WARN
    return finding("PATH", outcome, message, fix=fix, paths=[python.path])


def _judge_imports(case: Case, causes: Causes, other: OtherPython) -> Iterator[Finding]:
    """Yield the failures that the second interpreter would have as the job's, and that the first does not share."""
    facts = replace(
        case.facts, python=other.python, entry_points=other.entry_points, other_python=None
    )
    other_case = Case(facts, Matrix(accelerator=case.matrix.accelerator))

    failures: dict[str, Finding] = {}
    shared = {known.key for known in causes.findings()}
    other_causes = causes.in_case(other_case)

    # Only a finding with a position is a failure to load. The loader's rules also judge the image as a whole.
    load_failures = [failure for failure in other_causes.findings(Tag.LOADING) if failure.position]
    for failure in (*other_causes.findings(Tag.IMPORTS), *load_failures):
        if failure.outcome is Outcome.FAIL and failure.key not in shared:
            failures.setdefault(failure.subject, failure)

    for subject, failure in failures.items():
        yield finding(
            subject=f"{subject} in {other.path}",
            outcome=Outcome.FAIL,
            message=f"With {other.path}: {failure.message}",
            evidence=(*failure.details, line("rule", failure.rule)),
            fix=f"{failure.fix} If the job never runs that Python, name the job's with --python.",
            subjects=failure.subjects or [subject],
            paths=failure.paths,
            variables=failure.variables,
            packages=failure.packages,
        )


def report_unchecked_frameworks(case: Case) -> Iterator[Finding]:
    """Name the frameworks that were not checked in full. The finding is `unknown` if the job may well use one."""
    gaps = [gap for gap in case.facts.gaps if gap.topic == "frameworks"]
    if not gaps:
        return

    python, other = case.facts.python, case.facts.other_python
    imported = other.python.sys_path if other and other.python else ()

    evidence = []
    for gap in gaps:
        extent = (
            f"only the imports were checked, with {other.path}"
            if other and gap.subject in imported
            else ""
        )
        evidence.append(line("found", f"{gap.reason} in {gap.subject}: {extent or 'not checked'}"))

    job = f"The job's Python is {python.path}" if python else "No Python is on PATH"
    message = f"{job}, and the frameworks in {listed([gap.subject for gap in gaps])} were not checked as the job's."
    fix = "Name the job's Python with --python. To check another, run again and name that one."

    matters = any(_may_be_the_jobs(case, gap, was_imported=gap.subject in imported) for gap in gaps)
    yield finding(
        "frameworks", Outcome.UNKNOWN if matters else Outcome.SKIP, message, evidence, fix
    )


def _may_be_the_jobs(case: Case, gap: Gap, was_imported: bool) -> bool:
    python = case.facts.python
    is_named = python is not None and python.chosen_by == "--python"
    has_own = bool(_gpu_frameworks(case))

    if not set(gap.frameworks).intersection(GPU_FRAMEWORKS):
        return not (has_own or is_named or was_imported)
    return not (has_own and (is_named or case.facts.system.kind == "node"))


def _gpu_frameworks(case: Case) -> list[str]:
    """Return those that are installed for the Python that was checked in full."""
    packages = (entry.package for entry in case.of_kind("import") if entry.origin == "core")
    return [package for package in dict.fromkeys(packages) if package in GPU_FRAMEWORKS]
