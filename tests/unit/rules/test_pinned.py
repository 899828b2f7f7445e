"""Every pinned case gives its findings, in their order."""

import pytest

from envcheck.core.findings import Outcome
from envcheck.rules.evaluation import evaluate
from tests.support.pinned import PINNED, name_of


@pytest.mark.parametrize("case", PINNED, ids=str)
def test_findings(case):
    findings = evaluate(case.facts, case.matrix, asked_tier=case.asked_tier)

    # Nearly every case leaves a tier out, so only the cases of that rule list it.
    listed = [finding for finding in findings if finding.rule != "tier" or case.rule == "tier"]
    assert list(map(name_of, listed)) == case.findings

    complaints = [
        finding for finding in findings if finding.outcome in (Outcome.FAIL, Outcome.WARN)
    ]
    assert all(finding.fix for finding in complaints)
