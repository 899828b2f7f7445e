"""Every rule has a case in which it complains, and a healthy twin in which it does not.

A case is a pinned one, a row of tests/support/twins.py, or a call of `assert_complains` or
`assert_quiet` in tests/unit. The calls are found in the source, so any selection of tests will do.
"""

import ast
import functools

import pytest

from envcheck.rules.builtin import RULES
from envcheck.rules.evaluation import evaluate
from tests.support.pinned import PINNED
from tests.support.project import PROJECT
from tests.support.rules import assert_complains, assert_quiet, is_complaint
from tests.support.twins import TWINS

ADVICE = 'Call {}("{}", findings) in a test. See "Adding a rule" in docs/development.md.'


@functools.cache
def rules_passed_to(function):
    """Return the rules that the unit tests name in calls of this function."""
    sources = [path.read_text("utf-8") for path in (PROJECT / "tests/unit").rglob("test_*.py")]
    trees = [ast.parse(source) for source in sources if function in source]

    rules = set()
    for node in (node for tree in trees for node in ast.walk(tree)):
        match node:
            case ast.Call(func=callee, args=[ast.Constant(value=rule), *_]):
                if ast.unparse(callee).rpartition(".")[2] == function:
                    rules.add(rule)

    return rules


def pinned_outcomes(rule):
    """Return the rule's outcomes in each of its own pinned cases."""
    cases = [case for case in PINNED if case.rule == rule]
    return [
        {name.split()[0] for name in case.findings if name.split()[1] == rule} for case in cases
    ]


def findings_in(case):
    return evaluate(case.facts, case.matrix, asked_tier=case.asked_tier)


@pytest.mark.parametrize("rule", RULES)
def test_a_rule_has_a_case_in_which_it_complains(rule):
    outcomes = set().union(*pinned_outcomes(rule))
    is_pinned = any(is_complaint(rule, outcome) for outcome in outcomes)
    is_tested = rule in rules_passed_to("assert_complains")

    assert is_pinned or is_tested, ADVICE.format("assert_complains", rule)


@pytest.mark.parametrize("rule", RULES)
def test_a_rule_has_a_healthy_twin(rule):
    is_pinned = any(outcomes <= {"pass"} for outcomes in pinned_outcomes(rule))
    is_repaired = any(twin.rule == rule for twin in TWINS)
    is_tested = rule in rules_passed_to("assert_quiet")

    assert is_pinned or is_repaired or is_tested, ADVICE.format("assert_quiet", rule)


@pytest.mark.parametrize("twin", TWINS, ids=lambda twin: twin.rule)
def test_a_repair_ends_the_complaint(twin):
    healthy = findings_in(twin.healthy())

    assert_complains(twin.rule, findings_in(twin.broken()))
    assert_quiet(twin.rule, healthy)
