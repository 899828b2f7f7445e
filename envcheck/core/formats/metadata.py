"""The text files in which packages and systems describe themselves."""

from __future__ import annotations

import ast
import csv
import re
from typing import Any, Dict, Iterator, List, NamedTuple, Tuple

from envcheck.core.facts.python import Distribution

MAX_SOURCE = 1 << 20  # a syntax tree takes up to 500 times the memory of its text


class Recorded(NamedTuple):
    """A line of a wheel's RECORD."""

    path: str
    digest: str  # as "sha256=...", or empty
    size: int | None


def normalise(name: str) -> str:
    """PEP 503."""
    return re.sub(r"[-_.]+", "-", name).lower()


def headers(text: str) -> dict[str, list[str]]:
    """The fields before the first empty line of METADATA, PKG-INFO or a dpkg stanza, by lower-case name."""
    fields: dict[str, list[str]] = {}
    for name, value in re.findall(
        r"(?m)^([\w-]+):[ \t]*(.*?)\r?$", re.split(r"\r?\n\r?\n", text, maxsplit=1)[0]
    ):
        fields.setdefault(name.lower(), []).append(value.strip())
    return fields


def egg_requirements(text: str) -> Iterator[str]:
    """requires.txt, whose `[extra:marker]` headings become markers."""
    marker = ""
    for line in filter(None, map(str.strip, text.splitlines())):
        if line.startswith("["):
            extra, _, condition = line.strip("[]").partition(":")
            marker = " and ".join(
                filter(None, (condition and f"({condition})", extra and f'extra == "{extra}"'))
            )
        else:
            yield f"{line} ; {marker}" if marker else line


def recorded_libraries(text: str) -> Iterator[Recorded]:
    for line in text.splitlines():
        if ".so" not in line:
            continue
        try:
            path, digest, size = [*next(csv.reader([line])), "", ""][:3]
        except csv.Error:
            continue
        if re.search(r"\.so(\.\d[\d.]*)?$", path):
            yield Recorded(path, digest, int(size) if size.isdecimal() and len(size) < 20 else None)


def recorded_modules(text: str) -> tuple[str, ...]:
    """The top-level packages and modules that a RECORD installs."""
    names = set(re.findall(r"(?m)^([A-Za-z_]\w*)(?:/|\.py,|(?:\.[\w-]+)?\.so,)", text))
    return tuple(sorted(names - {"__pycache__"}))


def dpkg_versions(status: str) -> dict[str, str]:
    """The version of each installed package in /var/lib/dpkg/status."""
    stanzas = (headers(stanza) for stanza in status.split("\n\n"))
    return {
        fields["package"][0]: fields["version"][0]
        for fields in stanzas
        if "package" in fields
        and "version" in fields
        and fields.get("status", ["installed"])[0].split()[-1:] == ["installed"]
    }


def upstream_version(debian: str) -> str:
    """Without the epoch, the revision and a repacking suffix."""
    return re.sub(r"^\d+:|[+~](dfsg|ds).*$|-[^-]*$", "", debian)


def settings(text: str) -> dict[str, str]:
    """`key = value` lines, as in os-release and pyvenv.cfg."""
    pairs = (line.partition("=") for line in text.splitlines() if not line.lstrip().startswith("#"))
    return {key.strip(): value.strip().strip("\"'") for key, equals, value in pairs if equals}


def macros(header: str) -> dict[str, str]:
    """The `#define`s of a C header that are one number or one string."""
    return dict(re.findall(r'(?m)^[ \t]*#[ \t]*define[ \t]+(\w+)[ \t]+[("]*([\w.+]+)', header))


def literals(source: str) -> dict[str, Any]:
    """The constants that a Python module assigns at its top level. Nothing is run."""
    try:
        statements = ast.parse(source).body if len(source) <= MAX_SOURCE else []
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        return {}
    found = {}
    for statement in statements:
        if isinstance(statement, (ast.Assign, ast.AnnAssign)) and statement.value is not None:
            target = statement.targets[0] if isinstance(statement, ast.Assign) else statement.target
            try:
                found[getattr(target, "id", "")] = ast.literal_eval(statement.value)
            except (ValueError, TypeError, RecursionError):
                continue
    return found


Claims = Dict[str, List[Tuple[Distribution, Recorded]]]
