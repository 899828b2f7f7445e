"""Findings as JSON, of this release and of 0.1.0."""

import json

import pytest

from envcheck.core.findings import Outcome
from envcheck.core.records import RecordError
from envcheck.model.stored_findings import NOT_ONE_JOB, finding_from_json, finding_to_json
from envcheck.rules.evaluation import evaluate
from tests.support.pinned import PINNED
from tests.support.project import PROJECT

STORED = json.loads((PROJECT / "tests/stored/report-1.json").read_text("utf-8"))
OLD = {
    "rule": "job-allreduce",
    "subject": "all-reduce",
    "outcome": "skip",
    "message": "Some.",
    "evidence": [],
}


def test_a_stored_report_keeps_every_field_of_every_finding():
    assert any(stored["evidence"] for stored in STORED["findings"])

    for stored in STORED["findings"]:
        assert stored.items() <= finding_to_json(finding_from_json(stored)).items()


@pytest.mark.parametrize(
    "text", ["loads    /lib/a.so  1.2", "a plugin's own line", "         indented", "x", ""]
)
def test_old_evidence_reads_as_it_did(text):
    assert finding_from_json({**OLD, "evidence": [text]}).evidence == (text,)


def test_old_evidence_gets_its_label():
    (detail,) = finding_from_json({**OLD, "evidence": ["needs it /lib/a.so"]}).details

    assert (detail.label, detail.values) == ("needs it", ("/lib/a.so",))


def test_what_an_old_message_said_becomes_data():
    message = "No all-reduce was run across these targets: nothing says that they are one job."
    waived = finding_from_json(
        {**OLD, "outcome": "waived", "message": "It hung. Waived: slow lab."}
    )

    assert finding_from_json({**OLD, "message": message}).code == NOT_ONE_JOB
    assert finding_from_json(OLD).code == ""
    assert (waived.outcome, waived.waiver_note) == (Outcome.WAIVED, " Waived: slow lab.")


@pytest.mark.parametrize("evidence", ["text", [1], None])
def test_evidence_of_another_shape_is_refused(evidence):
    with pytest.raises(RecordError):
        finding_from_json({**OLD, "evidence": evidence})


def test_todays_findings_come_back_whole():
    findings = [finding for case in PINNED for finding in evaluate(case.facts, case.matrix)]

    assert [
        finding_from_json(json.loads(json.dumps(finding_to_json(each)))) for each in findings
    ] == findings
