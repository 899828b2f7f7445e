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
from envcheck.matrix.model import Contains, Setting, expand_variables, list_referenced_variables
from envcheck.model.case import Case
from envcheck.model.wording import format_list
from envcheck.rules.engine.define import rule
from envcheck.rules.requirements.answers import Answer, judge_table

_GLOB_CHARACTER = re.compile(r"[*?\[]")
# $NAME or ${NAME}, with or without a path after it.
_VARIABLE_OR_PATH_BELOW_IT = re.compile(r"\$\{?[A-Z_][A-Z_0-9]*\}?(/.*)?")


def _rests_on(facts: Facts, finding: Finding) -> list[str]:
    """Return the variables that a verdict rests on. A pass does so just as a failure does."""
    if finding.outcome in (Outcome.PASS, Outcome.FAIL):
        return [finding.subject, *finding.variables]
    return []


@rule("environment-variable", rests_on=_rests_on)
def environment_variable(case: Case) -> Iterator[Finding]:
    """A variable under [env] is set as the matrix asks.

    Cause: The job's environment gives it another value, lacks it, or has it although it must be
    unset. A value may refer to another variable, as $NAME, and a path may have to contain an
    element. The value of a variable that looks secret is never collected, so it cannot be compared.

    Fix: Set it in the image with ENV or, if the job's launcher sets it, pass it with --env.
    """
    judge = partial(_judge_variable, case.facts)
    return judge_table(case.matrix, lambda matrix: matrix.env, judge)


def _judge_variable(facts: Facts, name: str, wanted: Setting) -> Answer:
    answer = _find_doubt(facts, name, wanted) or _compare_value(facts, name, wanted)

    is_partly_hidden = HIDDEN in facts.env.get(name, "")
    if answer.holds is False and wanted is not None and is_partly_hidden:
        message = (
            f"Part of {name} looks secret and was not collected, so it cannot be checked against "
            "the matrix."
        )
        return Answer(holds=None, message=message, fix=_advise_asking_only_if_set(name))

    demand = _describe_demand(facts.env.get(name), wanted)
    return answer._replace(
        message=f"The matrix requires {name} {demand}; {answer.message}.",
        variables=tuple(list_referenced_variables(wanted)),
    )


def _compare_value(facts: Facts, name: str, wanted: Setting) -> Answer:
    """Return the answer for a variable whose value is known. Its message is only a clause."""
    value = facts.env.get(name)
    clause = f"it is {_describe_value(value)}"

    if wanted is None:
        fix = f"Remove the ENV line, module or script that sets {name}."
        return Answer(holds=value is None, message=clause, fix=fix)

    unset = [other for other in list_referenced_variables(wanted) if other not in facts.env]
    if unset and (value is not None or _is_public(wanted)):
        fix = f"Load the module or add the ENV line that sets {unset[0]}, then set {name} from it."
        return Answer(holds=False, message=f"{clause}, and {unset[0]} is unset", fix=fix)

    if isinstance(wanted, Contains):
        elements = [expand_variables(element, facts.env) for element in wanted.elements]
        missing = _list_missing_elements(value or "", elements)
        additions = format_list(list(map(_describe_element, missing)))
        return Answer(holds=not missing, message=clause, fix=f"Add {additions} to {name}.")

    for other in list_referenced_variables(wanted):
        if other in facts.env:
            clause += f', and {other} is "{facts.env[other]}"'

    holds = value is not None and (wanted == ANY or value == expand_variables(wanted, facts.env))
    fix = (
        f"Set {name} as the matrix specifies, with ENV in the image or, if the launcher sets it, "
        "with --env."
    )
    return Answer(holds=holds, message=clause, fix=fix)


def _describe_value(value: str | None) -> str:
    if value is None:
        return "unset"
    if value == HIDDEN:
        return "set"
    return f'"{value}"'


def _describe_demand(value: str | None, wanted: Setting) -> str:
    if wanted is None:
        return "to be unset"
    if wanted == ANY:
        return "to be set"
    if isinstance(wanted, Contains):
        return f"to contain {format_list(wanted.elements)}"

    # The expected value is shown only beside a visible one: an unset variable may be a secret too.
    if value in (None, HIDDEN) and not _is_public(wanted):
        return "to have a certain value"
    return f'to be "{wanted}"'


def _is_public(wanted: str | Contains) -> bool:
    """Return whether an expected value can be no secret: it is a path, or another variable's."""
    if isinstance(wanted, Contains):
        return True
    return _VARIABLE_OR_PATH_BELOW_IT.fullmatch(wanted) is not None


def _list_missing_elements(search_path: str, wanted: list[str]) -> list[str]:
    """Return the wanted directories or glob patterns that match no element of a search path."""
    elements = [posixpath.normpath(element) for element in search_path.split(":") if element]

    missing = []
    for text in dict.fromkeys(wanted):
        pattern = posixpath.normpath(text)
        if not any(element == pattern or fnmatchcase(element, pattern) for element in elements):
            missing.append(text)
    return missing


def _describe_element(text: str) -> str:
    if _GLOB_CHARACTER.search(text):
        return f"a directory that matches {text}"
    return text


def _find_doubt(facts: Facts, name: str, wanted: Setting) -> Answer | None:
    """Return why a variable, or one that `wanted` refers to, cannot be judged, if that is so."""
    doubt = _explain_unknown_value(facts, name, called="it", is_compared=wanted not in (None, ANY))
    if doubt or name not in facts.env:
        return doubt

    for other in list_referenced_variables(wanted):
        doubt = _explain_unknown_value(facts, other, called=other, is_compared=True)
        if doubt:
            return doubt
    return None


def _explain_unknown_value(
    facts: Facts, name: str, *, called: str, is_compared: bool
) -> Answer | None:
    """Return why the job's value of a variable is not known, or None if it is.

    The message is only a clause, in which `called` stands for the variable.
    """
    value = facts.env.get(name)
    if value is None and name not in facts.variables:
        return Answer(
            holds=None,
            message=f"these facts do not record {called}",
            fix="Validate the target itself, or save its facts again with this matrix.",
        )

    changes = _find_unapplied_changes(facts, name)
    if changes:
        fix = f"Pass the value that the job has with --env {name}=VALUE, or set it with ENV alone."
        return Answer(
            holds=None,
            message=f"the ENTRYPOINT changes {called}, and was not run",
            evidence=tuple(line("line", text) for text in changes),
            fix=fix,
        )

    if value == HIDDEN and is_compared:
        return Answer(
            holds=None,
            message=f"{called} is set, but looks secret, so its value was not collected",
            fix=_advise_asking_only_if_set(name),
        )
    return None


def _find_unapplied_changes(facts: Facts, name: str) -> list[str]:
    """Return the lines that set or unset a variable, in an ENTRYPOINT that was not run."""
    if facts.unapplied is None:
        return []

    escaped = re.escape(name)
    sets_or_unsets = re.compile(rf"\b{escaped}=|\bunset\b.*\b{escaped}\b")
    return [text for text in facts.unapplied.evidence if sets_or_unsets.search(text)]


def _advise_asking_only_if_set(name: str) -> str:
    return f'Require only that it is set, with {name} = "*".'
