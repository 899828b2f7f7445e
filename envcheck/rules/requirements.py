"""What a matrix asks for: `[require]`, `[packages]`, `[env]` and `[[allow]]`.

Every question here has three answers: True, False, and None for "cannot be told".
"""

import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from typing import NamedTuple, TypeVar

from envcheck.core.facts import HIDDEN, Component, Facts, Installation
from envcheck.core.findings import Finding, Outcome
from envcheck.core.knowledge.components import BY_NAME
from envcheck.core.version import Range
from envcheck.matrix import ANY, Matrix, Versions, When, spell
from envcheck.rules.case import Case
from envcheck.rules.registry import finding, rule
from envcheck.rules.wording import route

T = TypeVar("T")
_OUTCOMES = {True: Outcome.PASS, False: Outcome.FAIL, None: Outcome.UNKNOWN}
_LOOK_AGAIN = "Remove what kept envcheck from looking, or waive this finding."
_PRESENT = Range.parse("*")


class Answer(NamedTuple):
    holds: bool | None
    message: str
    evidence: tuple[str, ...] = ()
    fix: str = ""


def judged(facts: Facts, name: str) -> tuple[tuple[Installation, ...], str]:
    """The copies of a component that count, and why they do: loaded, default, installed or absent."""
    copies = facts.components.get(name, Component()).installations
    named = {entry.label for entry in facts.entry_points if entry.origin != "discovered"}
    choices = (
        (tuple(copy for copy in copies if named.intersection(copy.loaded_by)), "loaded"),
        (tuple(copy for copy in copies if copy.loaded_by), "loaded"),
        (tuple(copy for copy in copies if copy.default), "default"),
        (copies, "installed"),
    )
    return next((choice for choice in choices if choice[0]), ((), "absent"))


def satisfied(facts: Facts, name: str, wanted: Range | None) -> bool | None:
    """Whether a component is in a range or, for None, absent."""
    copies, basis = judged(facts, name)
    unseen = _unseen(facts, name)
    if not copies:
        return None if unseen else wanted is None
    if wanted is None:
        return False
    answers = [_accepts(name, wanted, copy) for copy in copies]
    if basis == "loaded":
        return every(answers)
    # A copy out of sight may be the one that satisfies, or be found ahead of one that is merely installed.
    if unseen and wanted != _PRESENT and (basis == "installed" or True not in answers):
        return None
    return _some(answers)


def every(answers: Iterable[bool | None]) -> bool | None:
    given = set(answers)
    return False if False in given else None if None in given else True


def state(facts: Facts, name: str) -> str:
    """What the target has of a component, as a clause: "import torch loads NCCL 2.21.5"."""
    copies, basis = judged(facts, name)
    title, unseen = BY_NAME[name].title, "; ".join(_unseen(facts, name))
    if not copies:
        return f"{title} could not be looked for ({unseen})" if unseen else f"{title} is not installed"
    if basis == "loaded":
        return " and ".join(f"{_loaders(facts, copy)} {title} {_version(copy)}" for copy in copies)
    versions = " and ".join(dict.fromkeys(_version(copy) for copy in copies))
    searched = basis == "default" and BY_NAME[name].source == "library"
    clause = f"{'the default search finds' if searched else 'the target has'} {title} {versions}"
    return f"{clause}, and there may be more ({unseen})" if unseen else clause


@rule("component-version")
def component_version(case: Case) -> Iterator[Finding]:
    """A component under [require] has the version that the matrix asks for.

    Cause: The copy that counts is outside the range, missing, or there although it must be absent. The copies
    that entry points load count; if there are none, those that the default search finds; then all the rest.

    Fix: Install a version in the range. If one is installed and loses, change the setting that the finding
    names.
    """
    return _findings(case.matrix, lambda part: part.require, partial(_component, case.facts))


@rule("package-version")
def package_version(case: Case) -> Iterator[Finding]:
    """A Python distribution under [packages] has the version that the matrix asks for.

    Cause: The copy that comes first on the job's sys.path is outside the range, missing, or there although it
    must be absent.

    Fix: Install a version in the range with the job's interpreter, or name the right one with --python.
    """
    return _findings(case.matrix, lambda part: part.packages, partial(_package, case.facts))


@rule("environment-variable")
def environment_variable(case: Case) -> Iterator[Finding]:
    """A variable under [env] is set as the matrix asks.

    Cause: The job's environment gives it another value, lacks it, or has it although it must be unset. The
    value of a variable that looks secret is never collected, so it cannot be compared.

    Fix: Set it in the image with ENV or, if the job's launcher sets it, pass it with --env.
    """
    return _findings(case.matrix, lambda part: part.env, partial(_variable, case.facts))


@rule("version-matrix")
def version_matrix(case: Case) -> Iterator[Finding]:
    """The components together match one [[allow]] row.

    Cause: In every row, at least one component is not as the row states.

    Fix: Change what differs from the nearest row, or add a row for this combination once it is tested.
    """
    layers = [layer for layer in case.matrix.layers if layer.then.allow]
    subjects = numbered(f"allow if {layer.label}" if layer.condition else "allow" for layer in layers)
    for subject, layer in zip(subjects, layers, strict=True):
        yield _finding(subject, _rows(case.facts, layer.then.allow), layer)


def numbered(subjects: Iterable[str]) -> Iterator[str]:
    """The subjects, with a number after each repeat, since no two findings may have the same name."""
    seen: Counter[str] = Counter()
    for subject in subjects:
        seen[subject] += 1
        yield subject if seen[subject] == 1 else f"{subject} ({seen[subject]})"


def _findings(
    matrix: Matrix, table: Callable[[Matrix], dict[str, T]], judge: Callable[[str, T], Answer]
) -> Iterator[Finding]:
    """One finding for each name, however many layers ask for it: the worst, and of equals the last."""
    for name in table(matrix):
        asking = [layer for layer in reversed(matrix.layers) if name in table(layer.then)]
        found = [_finding(name, judge(name, table(layer.then)[name]), layer) for layer in asking]
        yield min(found, key=lambda each: list(Outcome).index(each.outcome))


def _finding(subject: str, answer: Answer, layer: When) -> Finding:
    message, fix = answer.message + layer.note, "" if answer.holds else answer.fix
    return finding(subject, _OUTCOMES[answer.holds], message, answer.evidence, fix, declared=True)


def _some(answers: Iterable[bool | None]) -> bool | None:
    given = set(answers)
    return True if True in given else None if None in given else False


def _asks(title: str, wanted: Range | None) -> str:
    return f"The matrix forbids {title}" if wanted is None else f"The matrix requires {_named(title, wanted)}"


def _named(title: str, wanted: Range) -> str:
    return title if wanted == _PRESENT else f"{title} {wanted.text}"


def _version(copy: Installation) -> str:
    return copy.version or "(version unknown)"


def _unseen(facts: Facts, name: str) -> tuple[str, ...]:
    return facts.components[name].unseen if name in facts.components else ("these facts do not cover it",)


def _accepts(name: str, wanted: Range, copy: Installation) -> bool | None:
    return wanted.accepts(copy.version, complete=BY_NAME[name].source == "distribution")


def _loaders(facts: Facts, copy: Installation) -> str:
    """Who loads a copy, with its verb. An entry point that was not merely discovered is named first."""
    discovered = {entry.label for entry in facts.entry_points if entry.origin == "discovered"}
    first, more = min(copy.loaded_by, key=discovered.__contains__), len(copy.loaded_by) - 1
    return f"{first} and {more} more load" if more else f"{first} loads"


def _route(facts: Facts, copy: Installation) -> str:
    """The setting that makes entry points take this copy, if it is known."""
    entries = sorted(facts.entry_points, key=lambda entry: entry.origin == "discovered")
    taken = (library.copy for entry in entries for library in entry.libraries)
    return next((route(each) for each in taken if each.path == copy.path), "")


def _listing(facts: Facts, name: str, copy: Installation) -> str:
    if copy.loaded_by:
        status, how = "loads", [f"{_loaders(facts, copy)} it", _route(facts, copy)]
    elif BY_NAME[name].source != "library":
        status, how = "found", []
    else:
        status, how = ("default", ["no entry point loads it"]) if copy.default else ("unused", [])
    return f"{status:8} {copy.path}  {_version(copy)}  {'; '.join(filter(None, how))}".rstrip()


def _component(facts: Facts, name: str, wanted: Range | None) -> Answer:
    holds = satisfied(facts, name, wanted)
    copies = facts.components.get(name, Component()).installations
    evidence = [_listing(facts, name, copy) for copy in copies]
    evidence += [f"unseen   {reason}" for reason in _unseen(facts, name)]
    message = f"{_asks(BY_NAME[name].title, wanted)}; {state(facts, name)}."
    fix = _doubt_fix(facts, name) if holds is None else "" if holds else _component_fix(facts, name, wanted)
    return Answer(holds, message, tuple(evidence), fix)


def _doubt_fix(facts: Facts, name: str) -> str:
    if name not in facts.components:
        return "Validate the target itself, or save its facts again with this version of envcheck."
    if _unseen(facts, name) and judged(facts, name)[1] != "loaded":
        return _LOOK_AGAIN
    title = BY_NAME[name].title
    return f'Ask for no more digits than are known (or "*"), or install a {title} that states its version.'


def _component_fix(facts: Facts, name: str, wanted: Range | None) -> str:
    title, copies = BY_NAME[name].title, facts.components[name].installations
    if wanted is None:
        return f"Uninstall {title}: {', '.join(copy.path for copy in copies)}."
    counted, _ = judged(facts, name)
    wrong = next((copy for copy in counted if _accepts(name, wanted, copy) is False), None)
    right = next((copy for copy in copies if _accepts(name, wanted, copy)), None)
    if wrong is None:
        return f"Install {_named(title, wanted)}."
    if right and right.soname == wrong.soname:
        setting = _route(facts, wrong) or "the default search"
        return f"Remove {wrong.path}, or put {right.path} ahead of it (it is found by {setting})."
    if right and wrong.loaded_by:
        return f"Install a build of what needs {wrong.soname} that is made for {_named(title, wanted)}."
    return f"Install {_named(title, wanted)} in place of {wrong.path}, or change the matrix."


def _package(facts: Facts, name: str, wanted: Range | None) -> Answer:
    asks, python = _asks(name, wanted), facts.python
    found = python.distribution(name) if python else None
    gaps = [f"{gap.subject}: {gap.reason}" for gap in facts.gaps if gap.topic in ("python", "distributions")]
    if gaps and not found:
        return Answer(None, f"{asks}; it could not be looked for ({gaps[0]}).", tuple(gaps), _LOOK_AGAIN)
    if python is None:
        fix = f"Install Python and {name}, or name the job's interpreter with --python."
        return Answer(wanted is None, f"{asks}; the target has no Python.", (), fix)
    copies = [each for each in python.distributions if each.name == name]
    evidence = tuple(f"{'found' if c.active else 'hidden':8} {c.location}  {c.version}" for c in copies)
    if wanted is None:
        holds: bool | None = found is None
        fix = f"Uninstall {name} from {python.path}."
    else:
        holds = wanted.accepts(found.version, complete=True) if found else False
        fix = f"Install {_named(name, wanted)} for {python.path}, or name another interpreter with --python."
        if found and any(wanted.accepts(each.version, complete=True) for each in copies):
            fix = f"Uninstall {found.location}, which hides a version that would do."
    has = f"has {name} {found.version or '(version unknown)'}" if found else "does not have it"
    return Answer(holds, f"{asks}; {python.path} {has}.", evidence, fix)


def _variable(facts: Facts, name: str, wanted: str | None) -> Answer:
    value = facts.env.get(name)
    # The expected value is shown only beside a visible one: an unset variable may be a secret as well.
    expected = "to have a certain value" if value in (None, HIDDEN) else f'to be "{wanted}"'
    expected = {None: "to be unset", ANY: "to be set"}.get(wanted, expected)
    asks = f"The matrix requires {name} {expected}"
    if value is None and name not in facts.variables:
        fix = "Validate the target itself, or save its facts again with this matrix."
        return Answer(None, f"{asks}; these facts do not record it.", (), fix)
    if lines := _unapplied(facts, name):
        fix = f"Pass the value that the job has with --env {name}=VALUE, or set it with ENV alone."
        return Answer(None, f"{asks}; the ENTRYPOINT changes it, and was not run.", lines, fix)
    if value == HIDDEN and wanted not in (None, ANY):
        fix = f'Ask only that it is set, with {name} = "*".'
        return Answer(None, f"{asks}; it is set, but looks secret, so its value was not collected.", (), fix)
    has = "unset" if value is None else "set" if value == HIDDEN else f'"{value}"'
    fix = f"Set {name} as the matrix has it, with ENV in the image or, if the launcher sets it, with --env."
    if wanted is None:
        fix = f"Remove the ENV line, module or script that sets {name}."
    return Answer(value is not None if wanted == ANY else value == wanted, f"{asks}; it is {has}.", (), fix)


def _unapplied(facts: Facts, name: str) -> tuple[str, ...]:
    """The lines of an ENTRYPOINT that was not run which set or unset this variable."""
    lines = facts.activation.evidence if facts.activation and not facts.activation.applied else ()
    changes = re.compile(rf"\b{re.escape(name)}=|\bunset\b.*\b{re.escape(name)}\b")
    return tuple(line for line in lines if changes.search(line))


def _rows(facts: Facts, rows: tuple[Versions, ...]) -> Answer:
    answers = [{name: satisfied(facts, name, wanted) for name, wanted in row.items()} for row in rows]
    holds = _some(every(row.values()) for row in answers)
    nearest = min(range(len(rows)), key=lambda index: _distance(answers[index]))
    row, label = rows[nearest], f"row {nearest + 1} ({spell(rows[nearest])})"
    evidence = tuple(f"row {n + 1:<4} {spell(rows[n])}  {_verdict(each)}" for n, each in enumerate(answers))
    off = [name for name, answer in answers[nearest].items() if answer is holds]
    found = "; ".join(state(facts, name) for name in off)
    if holds:
        return Answer(True, f"The target matches [[allow]] {label}: {found}.", evidence)
    if holds is None:
        message = f"Whether the target matches [[allow]] {label} cannot be told: {found}."
        return Answer(None, message, evidence, _doubt_fix(facts, off[0]))
    fix = f"Change the target to have {spell({name: row[name] for name in off})}, or add a row that it matches."
    return Answer(False, f"No [[allow]] row matches. The nearest is {label}, but {found}.", evidence, fix)


def _distance(answers: dict[str, bool | None]) -> tuple[int, int, int]:
    counts = Counter(answers.values())
    return counts[False], counts[None], -counts[True]


def _verdict(answers: dict[str, bool | None]) -> str:
    holds = every(answers.values())
    names = ", ".join(name for name, answer in answers.items() if answer is holds)
    return "matches" if holds else f"cannot tell {names}" if holds is None else f"differs in {names}"
