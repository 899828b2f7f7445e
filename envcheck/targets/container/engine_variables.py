"""Sets variables in a container. Their values reach neither a command line nor the client's own environment."""

from __future__ import annotations

import re
import shlex
from collections.abc import Mapping, Sequence

from envcheck.errors import UsageError


def as_env_file(env: Mapping[str, str]) -> str:
    """Return the text for --env-file. No value may hold a line break."""
    for name in env:
        if not re.fullmatch(r"[^\s#=][^\s=]*", name):
            raise UsageError(f"{name!r} cannot be the name of a variable in a container.")
    return "".join(f"{name}={value}\n" for name, value in env.items())


def without_line_breaks(
    argv: Sequence[str], env: Mapping[str, str]
) -> tuple[list[str], dict[str, str]]:
    """Return a command and variables that an env file can hold.

    A value with line breaks travels line by line, and the container's shell joins the lines before it starts `argv`.
    """
    variables: dict[str, str] = {}
    script = ""
    for name, value in env.items():
        if "\n" not in value and "\r" not in value:
            variables[name] = value
            continue

        joined, parts = "", []
        for text, line_break in re.findall(r"([^\r\n]*)([\r\n]+|\Z)", value):
            part = f"ENVCHECK_LINE_{len(variables)}"
            variables[part] = text
            parts.append(part)
            joined += f"${{{part}}}{line_break}"
        script += f'export {shlex.quote(name)}="{joined}"; unset {" ".join(parts)}; '

    if not script:
        return list(argv), variables
    return ["/bin/sh", "-c", script + 'exec "$@"', "sh", *argv], variables
