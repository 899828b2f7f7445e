"""`[files]`: what must be there, and what must not."""

from collections.abc import Iterator
from functools import partial

from envcheck.core.facts.files import FileSearch
from envcheck.core.facts.target import Facts
from envcheck.core.findings import Finding, file_line
from envcheck.model.case import Case
from envcheck.rules.engine.define import rule
from envcheck.rules.requirements.answers import Answer, judge_table


@rule("file")
def file(case: Case) -> Iterator[Finding]:
    """A path or pattern under [files] matches something, or nothing, as the matrix asks.

    Cause: A required file was not copied in, is a dangling link, or lies in a directory that is
    closed to the job's user or that a mount covers. Or a forbidden file was left behind.

    Fix: Copy the file in, or keep it out of the image. A file that a later layer deletes still lies
    in the earlier one, so remove a secret in the step that made it.
    """
    return judge_table(case.matrix, lambda matrix: matrix.files, partial(_judge, case.facts))


def _judge(facts: Facts, pattern: str, is_required: bool) -> Answer:
    verb = "requires" if is_required else "forbids"
    demand = f"The matrix {verb} {pattern}"

    search = facts.files.get(pattern)
    if search is None:
        message = f"{demand}, and these facts do not include it."
        return Answer(None, message, fix="Collect the facts again with this matrix.")

    if search.unseen and not search.matches:
        message = f"{demand}, and it could not be searched for ({search.unseen})."
        fix = "Narrow the pattern, or check as root if access is denied."
        return Answer(None, message, fix=fix)

    if is_required:
        return _judge_required(demand, search)
    return _judge_forbidden(demand, search)


def _judge_required(demand: str, search: FileSearch) -> Answer:
    if not search.matches:
        fix = "COPY it into the image, or correct the path."
        return Answer(False, f"{demand}, and there is no such file.", fix=fix)

    evidence = tuple(file_line("found", path) for path in search.matches)
    if search.is_hidden:
        message = f"{demand}. It is there, but the job's user cannot reach it."
        fix = "Open the directories above it with chmod a+rX, or put it where no mount covers it."
        return Answer(False, message, evidence, fix)
    return Answer(True, f"{demand}, and it is there.", evidence)


def _judge_forbidden(demand: str, search: FileSearch) -> Answer:
    if not search.matches:
        return Answer(True, f"{demand}, and there is no such file.")

    evidence = tuple(file_line("found", path) for path in search.matches)
    fix = "Keep it out with .dockerignore, or remove it in the RUN that makes it."
    return Answer(False, f"{demand}, and it is there.", evidence, fix)
