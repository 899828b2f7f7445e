"""What a plugin calls. Nothing here registers anything, so a plugin's own tests can import it freely."""

import inspect
import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace

from packaging.utils import canonicalize_name

from envcheck.core.components.added import AddedComponent
from envcheck.core.components.spec import Source
from envcheck.core.engine import Rule
from envcheck.core.facts.components import Installation
from envcheck.core.facts.target import Facts
from envcheck.core.findings import Finding, Outcome
from envcheck.errors import UsageError
from envcheck.matrix import Matrix
from envcheck.model.case import Case
from envcheck.model.components import effective_installations, unseen_reasons
from envcheck.rules.engine.define import as_evidence, finding
from envcheck.rules.engine.errors import run_rule

__all__ = ["Case", "Facts", "Finding", "Outcome", "component", "copies", "finding", "rule"]

Check = Callable[[Case], Iterable[Finding]]


@dataclass(frozen=True)
class AddedRule:
    """A plugin's rule, before it is known which package it comes from."""

    name: str
    description: str
    check: Check

    def on(self, facts: Facts) -> list[Finding]:
        """Return its findings with no matrix, for a plugin's own tests."""
        case = Case(facts, Matrix())
        return run_rule(self.as_rule("its package"), lambda: self._checked_findings(case))

    def as_rule(self, package: str) -> Rule:
        description = f"{self.description}\n\nFrom the plugin {package}."
        return Rule(
            name=self.name, check=self._checked_findings, description=description, plugin=package
        )

    def _checked_findings(self, case: Case) -> Iterator[Finding]:
        """Yield the plugin's findings, with a number after a subject that it repeats."""
        repeats: Counter[tuple[str | None, str]] = Counter()

        for result in map(_checked, self.check(case)):
            repeats[result.host, result.subject] += 1
            number = repeats[result.host, result.subject]
            subject = result.subject if number == 1 else f"{result.subject} ({number})"

            yield replace(result, rule=self.name, subject=subject, subjects=result.plain_subjects)


def rule(name: str) -> Callable[[Check], AddedRule]:
    """Makes a rule of a generator of findings. Its docstring is a summary, then "Cause:" and "Fix:" paragraphs."""
    _name("rule", name)

    def make(check: Check) -> AddedRule:
        description = inspect.getdoc(check) or ""
        if not re.match(r"(?s).+\n\nCause: .+\n\nFix: .+", description):
            raise UsageError(
                f'the docstring of the rule {name} needs a summary, then "Cause:" and "Fix:" paragraphs'
            )
        return AddedRule(name, description, check)

    return make


def component(
    name: str,
    title: str = "",
    *,
    library: str = "",
    program: str = "",
    distribution: str = "",
    aliases: Sequence[str] = (),
    parts: Sequence[str] = (),
    embedded: str = "",
    header: str = "",
    macros: Sequence[str] = (),
    packages: str = "",
    release_in_name: bool = True,
) -> AddedComponent:
    """A component that is a library, a program on PATH or a Python distribution. docs/extending.md has the rest."""
    _name("component", name)
    given: dict[Source, str] = {
        "library": library,
        "program": program,
        "distribution": distribution and canonicalize_name(distribution),
    }
    sources = [source for source, value in given.items() if value]
    if len(sources) != 1:
        raise UsageError(
            f"the component {name} needs exactly one of library, program and distribution"
        )
    if any(".so" in stem or "/" in stem for stem in (library, *_texts(parts))):
        raise UsageError(
            f'the component {name} must name each library up to its ".so", such as "libnccl"'
        )
    if bool(header) != bool(macros):
        raise UsageError(f"the component {name} needs both of header and macros, or neither")
    try:
        re.compile(_texts([packages])[0])
        if embedded and re.compile(_texts([embedded])[0].encode()).groups != 1:
            raise UsageError(
                f"the pattern `embedded` of the component {name} needs one group, for the version"
            )
    except re.error as error:
        raise UsageError(f"the component {name} has a bad pattern: {error}") from None
    return AddedComponent(
        name=name,
        title=_texts([title or name])[0],
        source=sources[0],
        names=_texts([given[sources[0]]]),
        aliases=tuple(_name("component", alias) for alias in _texts(aliases)),
        parts=_texts(parts),
        embedded=embedded,
        release_in_name=bool(release_in_name),
        headers=_texts([header] if header else []),
        macros=_texts(macros),
        packages=packages,
    )


def copies(facts: Facts, name: str) -> tuple[Installation, ...] | None:
    """The copies of a component that `[require]` would judge. None if there is none in sight, and may be one."""
    counted, _ = effective_installations(facts, name)
    return None if not counted and unseen_reasons(facts, name) else counted


def _name(kind: str, name: object) -> str:
    if not isinstance(name, str) or not re.fullmatch(r"[a-z][a-z0-9]*(-[a-z0-9]+)*", name):
        raise UsageError(
            f'the name of a {kind} is lower-case words with hyphens, such as "site-{kind}", not {name!r}'
        )
    return name


def _texts(values: Iterable[object]) -> tuple[str, ...]:
    texts = (values,) if isinstance(values, str) else tuple(values)
    for text in texts:
        if not isinstance(text, str):
            raise TypeError(f"expected a string, not {text!r}")
    return tuple(map(str, texts))


def _checked(found: object) -> Finding:
    """Outcomes are compared by identity, so a plain "fail" would not fail the run."""
    if not isinstance(found, Finding):
        raise TypeError(f"a rule yields envcheck.finding(...), not {found!r}")
    _texts([found.subject, found.message, found.fix, found.host or ""])
    return replace(
        found,
        outcome=Outcome(found.outcome),
        details=tuple(map(as_evidence, found.details)),
        paths=_texts(found.paths),
        variables=_texts(found.variables),
        packages=_texts(found.packages),
        explains=_texts(found.explains),
        declared=bool(found.declared),
        subjects=_texts(found.subjects),
    )
