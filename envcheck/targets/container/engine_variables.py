"""Sets variables in a container.

Their values reach neither a command line nor the environment of the engine's client.
"""

from __future__ import annotations

import re
import shlex
from collections.abc import Mapping, Sequence

from envcheck.errors import UsageError

_VARIABLE_NAME = re.compile(r"[^\s#=][^\s=]*")
_LINE_AND_BREAKS = re.compile(r"([^\r\n]*)([\r\n]+|\Z)")


def format_env_file(env: Mapping[str, str]) -> str:
    """Return the text for --env-file. No value may hold a line break."""
    lines = []
    for name, value in env.items():
        if not _VARIABLE_NAME.fullmatch(name):
            raise UsageError(f"{name!r} cannot be the name of a variable in a container.")
        lines.append(f"{name}={value}\n")

    return "".join(lines)


def split_multiline_variables(
    argv: Sequence[str], env: Mapping[str, str]
) -> tuple[list[str], dict[str, str]]:
    """Return an equivalent command, with variables that an env file can hold.

    A value with line breaks travels as one variable for each line. The container's shell joins the
    lines before it starts `argv`.
    """
    variables: dict[str, str] = {}
    script = ""
    for name, value in env.items():
        if "\n" not in value and "\r" not in value:
            variables[name] = value
            continue

        expression = ""
        line_variables = []
        for line, breaks in _LINE_AND_BREAKS.findall(value):
            line_variable = f"ENVCHECK_LINE_{len(variables)}"
            variables[line_variable] = line
            line_variables.append(line_variable)
            expression += f"${{{line_variable}}}{breaks}"

        script += f'export {shlex.quote(name)}="{expression}"; unset {" ".join(line_variables)}; '

    if not script:
        return list(argv), variables
    return ["/bin/sh", "-c", script + 'exec "$@"', "sh", *argv], variables
