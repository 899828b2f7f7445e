"""The files and directories that could not be read."""

from collections.abc import Iterator

from envcheck.core.filesystem import is_within
from envcheck.core.findings import Evidence, Finding, Outcome, file_line, line
from envcheck.model.case import Case
from envcheck.model.wording import format_list
from envcheck.rules.engine.define import finding, rule
from envcheck.rules.engine.tags import Tag
from envcheck.rules.loader.fault_findings import group_faults, report_groups
from envcheck.rules.loader.faults import Fault
from envcheck.rules.python.other_pythons import report_unchecked_frameworks

_MAX_EVIDENCE_LINES = 20


@rule("not-inspected", tags=[Tag.LOADING])
def not_inspected(case: Case) -> Iterator[Finding]:
    """Part of the target could not be inspected.

    Cause: A directory or file is unreadable or damaged, or a framework belongs to another Python
    than the job's. This counts as a warning, and fails the run where it hides something that the
    matrix declares.

    Fix: Make it readable, or name the Python and the entry points that matter.
    """
    yield from report_groups(case, group_faults(case, "not-inspected"), _describe_faults)
    yield from _report_gaps(case)
    yield from report_unchecked_frameworks(case)


def _describe_faults(case: Case, group: list[Fault]) -> tuple[str, list[Evidence], str]:
    """Return the message, evidence and fix for a needed file that cannot be read."""
    fault = group[0]
    reason = fault.problem.detail.removesuffix(".")

    message = f"Cannot determine whether {fault.entry.label} loads: {reason}."
    evidence = [file_line("file", fault.problem.path)]
    return message, evidence, "Make the file readable, or reinstall it if it is damaged."


def _report_gaps(case: Case) -> Iterator[Finding]:
    """Yield one finding for everything unread that is not reported with an entry point."""
    denied_paths = []
    for entry in case.entry_points:
        denied_paths += [problem.denied_path for problem in entry.problems if problem.denied_path]

    reasons = {}
    for gap in case.facts.gaps:
        is_reported = any(is_within(gap.subject, path) for path in denied_paths)
        if gap.topic != "frameworks" and not is_reported:
            reasons[gap.subject] = gap.reason
    if not reasons:
        return

    evidence = [
        line("unread", f"{subject}: {reason}", paths=[subject])
        for subject, reason in reasons.items()
    ]
    yield finding(
        subject="files",
        outcome=Outcome.UNKNOWN,
        message=f"Cannot determine what {format_list(list(reasons))} contains.",
        evidence=evidence[:_MAX_EVIDENCE_LINES],
        fix="Make it readable by the user that runs the job and by the one that runs envcheck.",
    )
