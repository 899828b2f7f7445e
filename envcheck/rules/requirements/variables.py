"""`[env]`: the job's variables."""

import posixpath
import re
from collections.abc import Iterator
from fnmatch import fnmatchcase
from functools import partial

from envcheck.core.facts.target import Facts
from envcheck.core.findings import Finding, Outcome, line
from envcheck.core.redaction.names import HIDDEN
from envcheck.matrix import ANY
from envcheck.matrix.model import Contains, Setting, expand, references
from envcheck.model.case import Case
from envcheck.model.wording import listed
from envcheck.rules.engine.define import rule
from envcheck.rules.requirements.answers import Answer, per_name


def _rests_on(facts: Facts, finding: Finding) -> list[str]:
    """A pass rests on the variable's value just as a failure does."""
    if finding.outcome in (Outcome.PASS, Outcome.FAIL):
        return [finding.subject, *finding.variables]
    return []


@rule("environment-variable", rests_on=_rests_on)
def environment_variable(case: Case) -> Iterator[Finding]:
    """A variable under [env] is set as the matrix asks.

    Cause: The job's environment gives it another value, lacks it, or has it although it must be unset. A
    value may refer to another variable, as $NAME, and a path may have to contain an element. The value of a
    variable that looks secret is never collected, so it cannot be compared.

    Fix: Set it in the image with ENV or, if the job's launcher sets it, pass it with --env.
    """
    return per_name(case.matrix, lambda part: part.env, partial(_variable, case.facts))


def _variable(facts: Facts, name: str, wanted: Setting) -> Answer:
    answer = _compare(facts, name, wanted)._replace(variables=tuple(references(wanted)))
    if answer.holds is False and wanted is not None and HIDDEN in facts.env.get(name, ""):
        message = f"Part of {name} looks secret and was not collected, so it cannot be held to the matrix."
        return Answer(None, message, (), f'Ask only that it is set, with {name} = "*".')
    return answer


def _compare(facts: Facts, name: str, wanted: Setting) -> Answer:
    value = facts.env.get(name)
    asks = f"The matrix requires {name} {_expected(value, wanted)}"
    doubt = _doubt(facts, name, "it", compared=wanted not in (None, ANY))
    for other in references(wanted) if value is not None else ():
        doubt = doubt or _doubt(facts, other, other, compared=True)
    if doubt:
        return doubt._replace(message=f"{asks}; {doubt.message}.")
    has = "unset" if value is None else "set" if value == HIDDEN else f'"{value}"'
    if wanted is None:
        return Answer(
            value is None,
            f"{asks}; it is {has}.",
            (),
            f"Remove the ENV line, module or script that sets {name}.",
        )
    unset = [other for other in references(wanted) if other not in facts.env]
    if unset and (value is not None or _is_public(wanted)):
        fix = f"Load the module or add the ENV line that sets {unset[0]}, then set {name} from it."
        return Answer(False, f"{asks}; it is {has}, and {unset[0]} is unset.", (), fix)
    if isinstance(wanted, Contains):
        lacking = _lacking(value or "", [expand(element, facts.env) for element in wanted.elements])
        wanting = [
            f"a folder that matches {text}" if re.search(r"[*?\[]", text) else text
            for text in lacking
        ]
        return Answer(not lacking, f"{asks}; it is {has}.", (), f"Add {listed(wanting)} to {name}.")
    holds = value is not None and (wanted == ANY or value == expand(wanted, facts.env))
    others = [
        f'{other} is "{facts.env[other]}"' for other in references(wanted) if other not in unset
    ]
    fix = f"Set {name} as the matrix has it, with ENV in the image or, if the launcher sets it, with --env."
    return Answer(holds, f"{asks}; {', and '.join([f'it is {has}', *others])}.", (), fix)


def _expected(value: str | None, wanted: Setting) -> str:
    if wanted is None or wanted == ANY:
        return "to be set" if wanted else "to be unset"
    if isinstance(wanted, Contains):
        return f"to contain {listed(wanted.elements)}"
    # The expected value is shown only beside a visible one: an unset variable may be a secret as well.
    return (
        "to have a certain value"
        if value in (None, HIDDEN) and not _is_public(wanted)
        else f'to be "{wanted}"'
    )


def _is_public(wanted: str | Contains) -> bool:
    """A path, or another variable's value, is no secret that the matrix holds."""
    return (
        isinstance(wanted, Contains)
        or re.fullmatch(r"\$\{?[A-Z_][A-Z_0-9]*\}?(/.*)?", wanted) is not None
    )


def _doubt(facts: Facts, name: str, called: str, compared: bool) -> Answer | None:
    """Why the value that the job has is not known, if it is not."""
    value = facts.env.get(name)
    if value is None and name not in facts.variables:
        fix = "Validate the target itself, or save its facts again with this matrix."
        return Answer(None, f"these facts do not record {called}", (), fix)
    if lines := _unapplied(facts, name):
        fix = f"Pass the value that the job has with --env {name}=VALUE, or set it with ENV alone."
        return Answer(
            None,
            f"the ENTRYPOINT changes {called}, and was not run",
            tuple(line("line", text) for text in lines),
            fix,
        )
    if value == HIDDEN and compared:
        fix = f'Ask only that it is set, with {name} = "*".'
        return Answer(
            None, f"{called} is set, but looks secret, so its value was not collected", (), fix
        )
    return None


def _lacking(value: str, wanted: list[str]) -> list[str]:
    elements = [posixpath.normpath(element) for element in value.split(":") if element]
    patterns = {text: posixpath.normpath(text) for text in wanted}
    return [
        text
        for text, pattern in patterns.items()
        if not any(e == pattern or fnmatchcase(e, pattern) for e in elements)
    ]


def _unapplied(facts: Facts, name: str) -> tuple[str, ...]:
    """The lines of an ENTRYPOINT that was not run which set or unset this variable."""
    lines = facts.unapplied.evidence if facts.unapplied else ()
    changes = re.compile(rf"\b{re.escape(name)}=|\bunset\b.*\b{re.escape(name)}\b")
    return tuple(text for text in lines if changes.search(text))
