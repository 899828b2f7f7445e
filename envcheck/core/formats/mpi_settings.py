"""Reads the parameter files and the lists of Open MPI and UCX.

Like those projects' own readers, these skip what they cannot parse.
"""

from __future__ import annotations

import re
from typing import Iterable, Mapping

# The alternatives are a line comment, a block comment, `--mca name value`, `-x ...`, and
# `name = value`.
_MCA_LINE = re.compile(
    r"""(?:\#|//)[^\n]*
      | /\*.*?(?:\*/|\Z)
      | --?mca[ \t]+(?P<option>[\w.-]+)[ \t]+(?P<argument>"[^"\n]*"|'[^'\n]*'|\S+)
      | -x[ \t][^\n]*
      | (?P<key>[\w.-]+)(?:[ \t]*=[ \t]*(?P<value>[^\n]*))?""",
    re.VERBOSE | re.DOTALL,
)
_TRUE_WORDS = ("true", "t", "enabled", "yes", "y")
_FALSE_WORDS = ("false", "f", "disabled", "no", "n", "")


def mca_parameters(text: str) -> dict[str, str]:
    """Return the parameters in an MCA file of Open MPI.

    The last line for a name counts. A value runs to the end of its line, even through a "#".
    """
    parameters = {}
    for match in _MCA_LINE.finditer(text):
        if match.group("option"):
            parameters[match.group("option")] = match.group("argument").strip("\"'")
        elif match.group("value") is not None:
            parameters[match.group("key")] = match.group("value").rstrip(" \t")

    return parameters


def mca_boolean(value: str) -> bool | None:
    """Return a value as Open MPI reads a boolean, or None if it refuses it, as "on" and "True"."""
    value = value.lstrip()
    if re.fullmatch(r"[+-]?[0-9]+", value):
        return is_nonzero(value)
    if value in _TRUE_WORDS:
        return True
    if value in _FALSE_WORDS:
        return False
    return None


def is_nonzero(value: str) -> bool:
    """Return whether C's `atoi` reads a value as a number other than zero."""
    return re.match(r"\s*[+-]?0*[1-9]", value) is not None


def mca_list_allows(value: str, name: str) -> bool:
    """Return whether a list such as "a,b", or its negation "^a,b", allows a name."""
    return ucx_list_allows(value, name, aliases={})


def ucx_list_allows(
    value: str, name: str, aliases: Mapping[str, Iterable[str]], negation: bool = True
) -> bool:
    """Return whether a list such as UCX_TLS allows a name, directly or through an alias.

    A backslash turns an alias off, and "name:aux" allows the name for set-up only. Without
    `negation`, a leading "^" has no special meaning.
    """
    is_negated = negation and value.startswith("^")
    if is_negated:
        value = value[1:]

    words = [word.strip() for word in value.split(",")]
    if words == [""] or "all" in words:
        return not is_negated

    is_listed = any(word in (name, "\\" + name) or name in aliases.get(word, ()) for word in words)
    return is_listed != is_negated


def ucx_parameters(text: str) -> dict[str, str]:
    """Return the parameters in ucx.conf, except those that apply only to some CPUs or boards."""
    parameters = {}
    is_conditional = False

    for line in text.splitlines():
        without_comment = line.partition(" ;")[0]
        key, equals, value = without_comment.partition("=")
        key = key.strip()

        if key.startswith("["):
            is_conditional = False
        elif not equals or key.startswith(("#", ";")):
            continue
        elif not key.startswith("UCX_"):
            is_conditional = True  # for the rest of the section
        elif not is_conditional:
            parameters[key] = value.strip()

    return parameters
