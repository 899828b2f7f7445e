"""The rule engine, on rules that are made for each test."""

from enum import Enum

import pytest

from envcheck.core.engine import Evaluation, Registry, Rule, with_subject
from envcheck.core.findings import Finding, Outcome


class Tag(Enum):
    DISK = "disk"


def found(subject, outcome=Outcome.FAIL, **fields):
    return Finding(rule="", subject=subject, outcome=outcome, message="", **fields)


def on_error(rule, error):
    return found(type(error).__name__, Outcome.UNKNOWN)


def run(*rules):
    evaluation = Evaluation(Registry(rules), "case", may_explain=Finding.blocks, on_error=on_error)
    return [(finding.rule, finding.subject) for finding in evaluation.all_findings()]


def unless_explained(case, causes):
    if not causes.first_failure(about=with_subject("/data")):
        yield found("write")


@pytest.mark.parametrize("selector", ["full", Tag.DISK])
@pytest.mark.parametrize(
    ("cause", "is_explained"),
    [(found("/data"), True), (found("/data", Outcome.WARN), False), (found("/tmp"), False)],
)
def test_only_a_failure_about_the_same_thing_explains(selector, cause, is_explained):
    consequence = Rule("write", unless_explained, explained_by=(selector,))
    full = Rule("full", lambda case: [cause], tags=(Tag.DISK,))

    assert (("write", "write") not in run(consequence, full)) is is_explained


def test_a_rule_runs_once_however_many_it_explains():
    calls = []
    cause = Rule("cause", lambda case: calls.append(case) or [found("/data")])
    consequences = [Rule(name, unless_explained, explained_by=("cause",)) for name in "ab"]

    assert run(*consequences, cause) == [("cause", "/data")]
    assert calls == ["case"]


def test_a_finding_explains_the_entry_points_that_it_lists():
    def imports(case, causes):
        return [
            found(label)
            for label in ("import a", "import b")
            if not causes.reports_entry_point(label)
        ]

    library = Rule("library", lambda case: [found("liba.so", explains=("import a",))])

    assert run(Rule("import", imports, explained_by=("library",)), library)[0] == (
        "import",
        "import b",
    )


@pytest.mark.parametrize("error", [KeyError, SystemExit, RecursionError])
def test_a_rule_that_raises_keeps_its_findings_and_stops_no_other(error):
    def broken(case):
        yield found("first")
        raise error

    findings = run(Rule("broken", broken), Rule("sound", lambda case: [found("last")]))

    assert findings == [("broken", "first"), ("broken", error.__name__), ("sound", "last")]


def test_a_rule_cannot_ask_for_a_cause_that_it_did_not_declare():
    def curious(case, causes):
        return causes.findings("other")

    rules = [
        Rule("curious", curious, explained_by=("own",)),
        Rule("own", None),
        Rule("other", None),
    ]

    assert run(*rules) == [("curious", "ValueError")]


@pytest.mark.parametrize(
    ("rules", "words"),
    [
        ([Rule("a", None), Rule("a", None)], "two rules are named a"),
        ([Rule("a", None, explained_by=("typo",))], "typo"),
        ([Rule("a", None, explained_by=(Tag.DISK,))], "DISK"),
        (
            [Rule("a", None, explained_by=("b",)), Rule("b", None, explained_by=("a",))],
            "each other: a, b",
        ),
    ],
)
def test_a_registry_refuses_rules_that_do_not_fit_together(rules, words):
    with pytest.raises(ValueError, match=words):
        Registry(rules)
