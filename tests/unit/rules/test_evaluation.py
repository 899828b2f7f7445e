"""What `evaluate` does around the rules."""

import pytest

from envcheck.core.engine import Registry, Rule
from envcheck.core.facts.target import Facts
from envcheck.core.findings import Outcome
from envcheck.matrix import Matrix
from envcheck.rules.builtin import RULES
from envcheck.rules.evaluation import evaluate
from envcheck.rules.loader import faults
from tests.support.pinned import PINNED

WITH_BROKEN_RULE = Registry([Rule("broken", lambda case: {}["key"]), *RULES.values()])


def test_a_rule_that_raises_fails_the_run_and_the_others_still_judge():
    case = PINNED[0]
    findings = evaluate(case.facts, case.matrix, rules=WITH_BROKEN_RULE)
    (broken,) = [finding for finding in findings if finding.rule == "broken"]

    assert (broken.rule, broken.outcome, broken.blocks()) == ("broken", Outcome.UNKNOWN, True)
    assert "KeyError" in broken.message
    assert "--debug" in broken.fix
    assert {finding.rule for finding in findings} > {"broken", case.rule}


def test_saved_facts_take_the_blame_for_an_exception():
    with pytest.raises(KeyError):
        evaluate(Facts(), Matrix(), rules=WITH_BROKEN_RULE, is_saved=True)


def test_the_loaders_faults_are_worked_out_once(monkeypatch):
    case = next(case for case in PINNED if case.rule == "library-shadowed")
    real_fault = faults.Fault
    made = []
    monkeypatch.setattr(
        faults, "Fault", lambda *args, **kwargs: made.append(args) or real_fault(*args, **kwargs)
    )

    evaluate(case.facts, case.matrix)

    assert len(made) == 1
