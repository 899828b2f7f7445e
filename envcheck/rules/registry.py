"""How a rule is written.

A rule is a generator of findings under `@rule("its-name")`. Its docstring is what `envcheck explain` prints:
a one-line summary, then a paragraph that starts with "Cause:" and one that starts with "Fix:". It reads its
`Case`, opens no file and starts no process. List its module in `envcheck/rules/__init__.py`, and run
`nox -s generate`, which puts it in docs/rules.md.

A rule that reports several libraries or packages in one finding groups them by `Matrix.waivers_of` too, so that a
waiver for one never hides another.
"""

import inspect
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from typing import TypeVar

from envcheck.core.findings import Finding, Outcome
from envcheck.matrix import Host
from envcheck.rules.case import Case

Check = Callable[[Case], Iterator[Finding]]
C = TypeVar("C", bound=Check)


@dataclass(frozen=True)
class Rule:
    name: str
    description: str
    check: Check | None  # None if `evaluate` itself makes the findings

    @property
    def summary(self) -> str:
        return self.description.splitlines()[0]

    def findings(self, case: Case) -> list[Finding]:
        return [replace(found, rule=self.name) for found in self.check(case)] if self.check else []


RULES: dict[str, Rule] = {}


def rule(name: str) -> Callable[[C], C]:
    def register(check: C) -> C:
        RULES[name] = Rule(name, inspect.getdoc(check) or name, check)
        return check

    return register


def describe(name: str, description: str) -> str:
    """Publish a rule whose findings are made outside a check, and return its name."""
    RULES[name] = Rule(name, inspect.cleandoc(description), None)
    return name


def finding(
    subject: str,
    outcome: Outcome,
    message: str,
    evidence: Iterable[str] = (),
    fix: str = "",
    *,
    declared: bool = False,
    host: Host | None = None,
    subjects: Iterable[str] = (),
) -> Finding:
    """A finding of the rule that yields it. One about a declared host is itself declared."""
    declared = declared or (host is not None and bool(host.source))
    lines = (evidence,) if isinstance(evidence, str) else tuple(evidence)

    return Finding(
        rule="",
        subject=subject,
        outcome=outcome,
        message=message,
        evidence=lines,
        fix=fix,
        declared=declared,
        host=host.name if host else None,
        subjects=tuple(subjects),
    )
