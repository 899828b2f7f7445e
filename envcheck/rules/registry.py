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

from envcheck.core.findings import Evidence, Finding, Outcome, parse_line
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
    evidence: Iterable[Evidence | str] = (),
    fix: str = "",
    *,
    declared: bool = False,
    host: Host | None = None,
    subjects: Iterable[str] = (),
    paths: Iterable[str] = (),
    variables: Iterable[str] = (),
    packages: Iterable[str] = (),
    explains: Iterable[str] = (),
) -> Finding:
    """Return a finding of the rule that yields it. One about a declared host is itself declared."""
    lines = [evidence] if isinstance(evidence, str) else evidence
    details = tuple(map(as_evidence, lines))

    all_paths = [*paths, *(path for detail in details for path in detail.paths)]
    all_variables = [*variables, *(name for detail in details for name in detail.variables)]

    return Finding(
        rule="",
        subject=subject,
        outcome=outcome,
        message=message,
        details=details,
        fix=fix,
        declared=declared or (host is not None and bool(host.source)),
        host=host.name if host else None,
        subjects=tuple(subjects),
        paths=tuple(dict.fromkeys(all_paths)),
        variables=tuple(dict.fromkeys(all_variables)),
        packages=tuple(dict.fromkeys(packages)),
        explains=tuple(dict.fromkeys(explains)),
    )


def as_evidence(item: Evidence | str) -> Evidence:
    if isinstance(item, str):
        return parse_line(item)
    if not isinstance(item, Evidence):
        raise TypeError(f"expected a string, not {item!r}")
    return item
