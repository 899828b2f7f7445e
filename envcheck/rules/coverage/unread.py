"""What could not be read."""

from collections.abc import Iterator

from envcheck.core.filesystem import within
from envcheck.core.findings import Evidence, Finding, Outcome, file_line, line
from envcheck.model.case import Case
from envcheck.model.wording import listed
from envcheck.rules.engine.define import finding, rule
from envcheck.rules.engine.tags import Tag
from envcheck.rules.loader.fault_findings import grouped, report
from envcheck.rules.loader.faults import Fault
from envcheck.rules.python.other_pythons import report_unchecked_frameworks


@rule("not-inspected", tags=[Tag.LOADING])
def not_inspected(case: Case) -> Iterator[Finding]:
    """Part of the target could not be looked at.

    Cause: A folder or file may not be read, or is damaged, or a framework belongs to another Python than
    the job's. This counts as a warning, and fails the run where it hides something that the matrix declares.

    Fix: Make it readable, or name the Python and the entry points that matter.
    """

    def wording(case: Case, group: list[Fault]) -> tuple[str, list[Evidence], str]:
        problem = group[0].problem
        path = problem.path
        message = f"Whether {group[0].entry.label} loads cannot be told: {problem.detail.removesuffix('.')}."
        return (
            message,
            [file_line("file", path)],
            "Make the file readable, or reinstall it if it is damaged.",
        )

    yield from report(case, grouped(case, "not-inspected"), wording)
    gaps = case.facts.gaps
    denied = [problem.denied_path for entry in case.entry_points for problem in entry.problems]
    new = [gap for gap in gaps if not any(within(gap.subject, path) for path in denied if path)]
    unread = {gap.subject: gap.reason for gap in new if gap.topic != "frameworks"}
    if unread:
        evidence = [
            line("unread", f"{subject}: {reason}", paths=[subject])
            for subject, reason in unread.items()
        ]
        message = f"What {listed(list(unread))} holds is not known."
        yield finding(
            "files",
            Outcome.UNKNOWN,
            message,
            evidence[:20],
            "Make it readable by the user that runs the job and by the one that runs envcheck.",
        )
    yield from report_unchecked_frameworks(case)
