"""A finding as JSON.

`evidence` is the text that `details` is shown as, for programs that only print it.
"""

from dataclasses import replace
from typing import Any

from envcheck.core.findings import Finding, Outcome, parse_line
from envcheck.core.records import RecordError, decode, encode

NOT_ONE_JOB = "not-one-job"  # the `code` of an all-reduce that nobody asked for

# How release 0.1.0 said what is now data
_NOT_ONE_JOB_MESSAGE = (
    "No all-reduce was run across these targets: nothing says that they are one job."
)
_WAIVER_NOTE_START = " Waived"


def finding_to_json(finding: Finding) -> dict[str, Any]:
    return {**encode(finding), "evidence": list(finding.evidence)}


def finding_from_json(data: Any) -> Finding:
    """Return a finding that any release of envcheck stored, or raise RecordError."""
    finding = decode(Finding, data)
    if "details" in data:
        return finding
    return _migrate(finding, data.get("evidence", []))


def _migrate(finding: Finding, evidence: object) -> Finding:
    """Complete a finding of release 0.1.0 from its text.

    No verdict depends on the text of a later one.
    """
    if not isinstance(evidence, list) or not all(isinstance(text, str) for text in evidence):
        raise RecordError("Finding.evidence should be a list of str")
    finding = replace(finding, details=tuple(map(parse_line, evidence)))

    if finding.message == _NOT_ONE_JOB_MESSAGE:
        finding = replace(finding, code=NOT_ONE_JOB)

    before, start, reasons = finding.message.rpartition(_WAIVER_NOTE_START)
    if finding.outcome is Outcome.WAIVED and before:
        finding = replace(finding, waiver_note=start + reasons)

    return finding
