"""What a plugin calls. Nothing here registers anything, so a plugin's own tests can import it freely."""

import inspect
import re
import traceback
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace

from packaging.utils import canonicalize_name

from envcheck.core.facts import Facts, Installation
from envcheck.core.findings import Finding, Outcome
from envcheck.core.knowledge.added import AddedComponent
from envcheck.core.knowledge.spec import Source
from envcheck.errors import UsageError
from envcheck.matrix import Matrix
from envcheck.rules.case import Case
from envcheck.rules.registry import Check, Rule, as_evidence, finding
from envcheck.rules.requirements import judged, numbered
from envcheck.rules.requirements.copies import unseen_reasons

__all__ = ["Case", "Facts", "Finding", "Outcome", "component", "copies", "finding", "rule"]


@dataclass(frozen=True)
class AddedRule(Rule):
    package: str = "its package"

    def of(self, package: str) -> "AddedRule":
        return replace(self, package=package, description=f"{self.description}\n\nFrom the plugin {package}.")

    def on(self, facts: Facts) -> list[Finding]:
        """Its findings with no matrix, for a plugin's own tests."""
        return self.findings(Case(facts, Matrix()))

    def findings(self, case: Case) -> list[Finding]:
        """If the rule raises, what it had found stands, and an `unknown` that fails the run follows."""
        found = []
        try:
            for each in self.check(case) if self.check else ():
                found.append(_checked(each))
        except (Exception, SystemExit) as error:
            message = f"The rule {self.name} did not finish: it raised {raised(error)}."
            fix = f"Mend or uninstall {self.package}."
            found.append(finding("plugin", Outcome.UNKNOWN, message, (), fix, declared=True))
        return list(_named_apart(self.name, found))


def rule(name: str) -> Callable[[Check], AddedRule]:
    """Makes a rule of a generator of findings. Its docstring is a summary, then "Cause:" and "Fix:" paragraphs."""
    _name("rule", name)

    def make(check: Check) -> AddedRule:
        description = inspect.getdoc(check) or ""
        if not re.match(r"(?s).+\n\nCause: .+\n\nFix: .+", description):
            raise UsageError(f'the docstring of the rule {name} needs a summary, then "Cause:" and "Fix:" paragraphs')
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
        raise UsageError(f"the component {name} needs exactly one of library, program and distribution")
    if any(".so" in stem or "/" in stem for stem in (library, *_texts(parts))):
        raise UsageError(f'the component {name} must name each library up to its ".so", such as "libnccl"')
    if bool(header) != bool(macros):
        raise UsageError(f"the component {name} needs both of header and macros, or neither")
    try:
        re.compile(_texts([packages])[0])
        if embedded and re.compile(_texts([embedded])[0].encode()).groups != 1:
            raise UsageError(f"the pattern `embedded` of the component {name} needs one group, for the version")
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
    counted, _ = judged(facts, name)
    return None if not counted and unseen_reasons(facts, name) else counted


def raised(error: BaseException) -> str:
    """An exception in one line, with the last place outside envcheck and Python's import machinery."""
    frames = traceback.walk_tb(error.__traceback__)
    places = [
        f" ({frame.f_code.co_filename}:{line})"
        for frame, line in frames
        if str(frame.f_globals.get("__name__")).partition(".")[0] not in ("envcheck", "importlib")
    ]
    return " ".join(f"{type(error).__name__}: {error}{''.join(places[-1:])}".split())


def _name(kind: str, name: object) -> str:
    if not isinstance(name, str) or not re.fullmatch(r"[a-z][a-z0-9]*(-[a-z0-9]+)*", name):
        raise UsageError(f'the name of a {kind} is lower-case words with hyphens, such as "site-{kind}", not {name!r}')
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


def _named_apart(name: str, findings: list[Finding]) -> Iterator[Finding]:
    for host in dict.fromkeys(found.host for found in findings):
        own = [found for found in findings if found.host == host]
        for subject, found in zip(numbered(found.subject for found in own), own, strict=True):
            yield replace(found, rule=name, subject=subject, subjects=found.subjects or (found.subject,))
