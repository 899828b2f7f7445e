"""The parameter files and lists of Open MPI and UCX. Like their own readers, these pass over what they cannot parse."""

from __future__ import annotations

import re
from typing import Iterable, Mapping

_MCA_LINE = re.compile(
    r"""(?:\#|//)[^\n]*
      | /\*.*?(?:\*/|\Z)
      | --?mca[ \t]+(?P<option>[\w.-]+)[ \t]+(?P<argument>"[^"\n]*"|'[^'\n]*'|\S+)
      | -x[ \t][^\n]*
      | (?P<key>[\w.-]+)(?:[ \t]*=[ \t]*(?P<value>[^\n]*))?""",
    re.VERBOSE | re.DOTALL,
)
_TRUE, _FALSE = ("true", "t", "enabled", "yes", "y"), ("false", "f", "disabled", "no", "n", "")


def mca_parameters(text: str) -> dict[str, str]:
    """The last line for a name counts. A value runs to the end of its line, even through a "#"."""
    found = {}
    for match in _MCA_LINE.finditer(text):
        if match.group("option"):
            found[match.group("option")] = match.group("argument").strip("\"'")
        elif match.group("value") is not None:
            found[match.group("key")] = match.group("value").rstrip(" \t")
    return found


def mca_boolean(value: str) -> bool | None:
    """None for what Open MPI refuses, such as "on" and "True"."""
    value = value.lstrip()
    if re.fullmatch(r"[+-]?[0-9]+", value):
        return bool(value.strip("+-0"))
    return True if value in _TRUE else False if value in _FALSE else None


def is_nonzero(value: str) -> bool:
    """As `atoi` reads it."""
    return re.match(r"\s*[+-]?0*[1-9]", value) is not None


def selects(value: str, name: str) -> bool:
    """Whether a list such as "a,b" or "^a,b" leaves a name in."""
    return admits(value, name, {})


def admits(
    value: str, name: str, aliases: Mapping[str, Iterable[str]], negation: bool = True
) -> bool:
    """As `selects`, for UCX_TLS. A backslash turns an alias off, and "name:aux" admits it for set-up only."""
    negated = negation and value.startswith("^")
    words = [word.strip() for word in value[negated:].split(",")]
    if words == [""] or "all" in words:
        return not negated
    return (
        any(word in (name, "\\" + name) or name in aliases.get(word, ()) for word in words)
        != negated
    )


def ucx_parameters(text: str) -> dict[str, str]:
    """ucx.conf, without the sections that hold only on some CPUs or boards."""
    found = {}
    conditional = False
    for line in text.splitlines():
        key, equals, value = (part.strip() for part in line.partition(" ;")[0].partition("="))
        if key.startswith("["):
            conditional = False
        elif equals and not key.startswith(("#", ";")):
            conditional = conditional or not key.startswith("UCX_")
            if not conditional:
                found[key] = value
    return found
