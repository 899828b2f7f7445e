"""The rule engine, which both `validate` and `health` use.

One cause gives one finding. A rule declares in `explained_by` the rules that can name the cause of
what it sees. Its check is then given their findings as `Causes`, and leaves the reporting to them.
The engine runs each rule once for a case, after the rules that explain it, whatever their order in
the registry.
"""

from __future__ import annotations

from dataclasses import dataclass, replace
from enum import Enum
from typing import Any, Callable, Iterable, Iterator, Mapping, Union

from envcheck.core.findings import Finding

# The name of one rule, or a tag that stands for every rule that has it
Selector = Union[str, Enum]
FindingTest = Callable[[Finding], bool]


@dataclass(frozen=True)
class Rule:
    name: str
    # It is called with the case, and with `Causes` too if anything explains the rule. It is None
    # for a rule whose findings are made outside the engine, because it is about several targets or
    # about other findings.
    check: Callable[..., Iterable[Finding]] | None
    description: str = ""
    explained_by: tuple[Selector, ...] = ()
    tags: tuple[Enum, ...] = ()
    # Given the facts and one of the rule's findings, it returns the variables on whose value that
    # finding rests.
    rests_on: Callable[[Any, Finding], Iterable[str]] | None = None
    plugin: str = ""  # the package that added it

    @property
    def summary(self) -> str:
        return self.description.partition("\n")[0]

    def matches(self, selector: Selector) -> bool:
        return selector == self.name or selector in self.tags


class Registry(Mapping[str, Rule]):
    """Rules by name, in the order in which their findings are listed."""

    def __init__(self, rules: Iterable[Rule]) -> None:
        """Raise ValueError for a repeated name, or an unknown or circular `explained_by`."""
        self._rules: dict[str, Rule] = {}
        for rule in rules:
            if rule.name in self._rules:
                raise ValueError(f"two rules are named {rule.name}")
            self._rules[rule.name] = rule

        for rule in self._rules.values():
            self._check_explanations(rule, path=())

    def __getitem__(self, name: str) -> Rule:
        return self._rules[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._rules)

    def __len__(self) -> int:
        return len(self._rules)

    def select(self, *selectors: Selector) -> list[Rule]:
        """Return the rules that these names and tags stand for, in the order of the selectors."""
        selected = {}
        for selector in selectors:
            for rule in self._rules.values():
                if rule.matches(selector):
                    selected[rule.name] = rule

        return list(selected.values())

    def has_tag(self, name: str, tag: Enum) -> bool:
        """Return whether the rule of this name has a tag.

        A saved report may name a rule that is not here.
        """
        return name in self._rules and tag in self._rules[name].tags

    def _check_explanations(self, rule: Rule, path: tuple[str, ...]) -> None:
        if rule.name in path:
            raise ValueError(f"these rules explain each other: {', '.join(path)}")

        for selector in rule.explained_by:
            causes = self.select(selector)
            if not causes:
                raise ValueError(
                    f"{rule.name} is explained by {selector}, and there is no such rule"
                )

            for cause in causes:
                self._check_explanations(cause, path=(*path, rule.name))


# Given a rule and what it raised, it returns the finding that says so, or raises the error again.
ErrorHandler = Callable[[Rule, BaseException], Finding]


def run_guarded(
    rule: Rule, check: Callable[[], Iterable[Finding]], on_error: ErrorHandler
) -> list[Finding]:
    """Return the findings of a check.

    If it raises, what it had found stands, and the handler's finding follows.
    """
    findings = []
    try:
        for finding in check():
            findings.append(finding)
    except (Exception, SystemExit) as error:
        findings.append(on_error(rule, error))

    return [finding if finding.rule else replace(finding, rule=rule.name) for finding in findings]


class Evaluation:
    """The rules of a registry, applied to one case."""

    def __init__(
        self, registry: Registry, case: object, *, may_explain: FindingTest, on_error: ErrorHandler
    ) -> None:
        """`may_explain` picks the findings that stop the job on this machine, so can be causes."""
        self.registry = registry
        self.may_explain = may_explain
        self._case = case
        self._on_error = on_error
        self._findings: dict[str, list[Finding]] = {}

    def all_findings(self) -> list[Finding]:
        return [finding for rule in self.registry.values() for finding in self.findings_of(rule)]

    def findings_of(self, rule: Rule) -> list[Finding]:
        if rule.name not in self._findings:
            self._findings[rule.name] = run_guarded(rule, lambda: self._run(rule), self._on_error)
        return self._findings[rule.name]

    def with_case(self, case: object) -> Evaluation:
        """Return an evaluation of the same rules on another case."""
        return Evaluation(
            self.registry, case, may_explain=self.may_explain, on_error=self._on_error
        )

    def _run(self, rule: Rule) -> Iterable[Finding]:
        if rule.check is None:
            return ()
        if rule.explained_by:
            return rule.check(self._case, Causes(self, rule))
        return rule.check(self._case)


class Causes:
    """What the rules that explain one rule have found.

    Each method looks at all of those rules, or at the ones that `among` names. It is an error to
    name any other.
    """

    def __init__(self, evaluation: Evaluation, rule: Rule) -> None:
        self._evaluation = evaluation
        self._rule = rule
        self._reported_labels: set[str] | None = None

    def findings(self, *among: Selector) -> list[Finding]:
        """Return their findings, whatever the outcome."""
        registry = self._evaluation.registry
        declared = registry.select(*self._rule.explained_by)
        chosen = registry.select(*among) if among else declared

        if not chosen or any(rule not in declared for rule in chosen):
            raise ValueError(f"{self._rule.name} does not list {among} in explained_by")

        return [finding for rule in chosen for finding in self._evaluation.findings_of(rule)]

    def first_failure(self, *among: Selector, about: FindingTest | None = None) -> Finding | None:
        """Return the first of their findings that can be a cause, and that `about` accepts."""
        for finding in self.findings(*among):
            if self._evaluation.may_explain(finding) and (about is None or about(finding)):
                return finding
        return None

    def reports_entry_point(self, label: str) -> bool:
        """Return whether they already report what is wrong with the entry point of this label."""
        if self._reported_labels is None:
            self._reported_labels = set()
            for finding in self.findings():
                self._reported_labels.update(finding.explains)

        return label in self._reported_labels

    def in_case(self, case: object) -> Causes:
        """Return what the same rules find in another case."""
        return Causes(self._evaluation.with_case(case), self._rule)


def with_subject(*subjects: str) -> FindingTest:
    """Return a test for `Causes.first_failure` that accepts findings about these subjects."""
    return lambda finding: finding.subject in subjects
