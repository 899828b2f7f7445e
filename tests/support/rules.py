"""Runs single rules on facts."""

from envcheck.model.case import Case
from envcheck.rules.builtin import RULES
from envcheck.rules.engine.errors import raise_unless_plugin
from envcheck.rules.evaluation import start_evaluation


def findings_of(names, facts, matrix, asked_tier=None):
    """Return the findings of the rules of these names. An exception in one fails the test."""
    evaluation = start_evaluation(Case(facts, matrix, asked_tier), on_error=raise_unless_plugin)
    return [finding for name in names for finding in evaluation.findings_of(RULES[name])]
