"""Reads the text files in which packages and systems describe themselves."""

from __future__ import annotations

import csv
import functools
import re
from typing import Dict, Iterator, List, NamedTuple, Tuple

from envcheck.core.facts.python import Distribution

_MAX_SIZE_DIGITS = 19

_HEADER_FIELD = r"(?m)^([\w-]+):[ \t]*(.*?)\r?$"
_LIBRARY_SUFFIX = r"\.so(\.\d[\d.]*)?$"
# A line of RECORD that starts with a directory, a .py file or an extension. The group is its name.
# It starts with the line break, which `re` finds several times faster than `^`.
_TOP_LEVEL_MODULE = r"\n([A-Za-z_]\w*)(?:/|\.py,|(?:\.[\w-]+)?\.so,)"
_DEBIAN_ADDITIONS = r"^\d+:|[+~](dfsg|ds).*$|-[^-]*$"


class RecordEntry(NamedTuple):
    """A line of a wheel's RECORD."""

    path: str
    digest: str  # as "sha256=...", or empty
    size: int | None


# For the path of a library, the distributions whose RECORD lists it
Claims = Dict[str, List[Tuple[Distribution, RecordEntry]]]


@functools.lru_cache(maxsize=1 << 13)
def normalise_name(name: str) -> str:
    """Return the name of a distribution in the normal form of PEP 503."""
    return re.sub(r"[-_.]+", "-", name).lower()


def parse_headers(text: str) -> dict[str, list[str]]:
    """Return the fields of METADATA, PKG-INFO or a dpkg stanza, by lower-case name.

    They end at the first empty line.
    """
    header = re.split(r"\r?\n\r?\n", text, maxsplit=1)[0]

    fields: dict[str, list[str]] = {}
    for name, value in re.findall(_HEADER_FIELD, header):
        fields.setdefault(name.lower(), []).append(value.strip())

    return fields


def egg_requirements(text: str) -> Iterator[str]:
    """Yield the requirements in a requires.txt, whose `[extra:marker]` headings become markers."""
    marker = ""
    for line in map(str.strip, text.splitlines()):
        if not line:
            continue

        if line.startswith("["):
            marker = _heading_to_marker(line)
        elif marker:
            yield f"{line} ; {marker}"
        else:
            yield line


def _heading_to_marker(heading: str) -> str:
    extra, _, condition = heading.strip("[]").partition(":")

    clauses = []
    if condition:
        clauses.append(f"({condition})")
    if extra:
        clauses.append(f'extra == "{extra}"')

    return " and ".join(clauses)


def recorded_libraries(text: str) -> Iterator[RecordEntry]:
    """Yield the shared libraries that a RECORD lists."""
    for line in text.splitlines():
        if ".so" not in line:
            continue

        try:
            columns = next(csv.reader([line]))
        except csv.Error:
            continue

        path, digest, size = [*columns, "", ""][:3]  # the last two may be left out
        if re.search(_LIBRARY_SUFFIX, path):
            has_size = size.isdecimal() and len(size) <= _MAX_SIZE_DIGITS
            yield RecordEntry(path, digest, int(size) if has_size else None)


def recorded_modules(text: str) -> tuple[str, ...]:
    """Return the top-level packages and modules that a RECORD lists."""
    names = set(re.findall(_TOP_LEVEL_MODULE, "\n" + text))
    return tuple(sorted(names - {"__pycache__"}))


def dpkg_versions(status: str) -> dict[str, str]:
    """Return the version of each installed package in /var/lib/dpkg/status."""
    versions = {}
    for stanza in status.split("\n\n"):
        fields = parse_headers(stanza)
        if "package" not in fields or "version" not in fields:
            continue

        status_words = fields.get("status", ["installed"])[0].split()
        if status_words and status_words[-1] == "installed":
            versions[fields["package"][0]] = fields["version"][0]

    return versions


def upstream_version(debian: str) -> str:
    """Return a Debian version without its epoch, its revision and any repacking suffix."""
    return re.sub(_DEBIAN_ADDITIONS, "", debian)
