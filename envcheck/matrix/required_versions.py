"""Reads `--require`: a version that CI knows, such as that of the release being built."""

import re
from collections.abc import Sequence
from dataclasses import replace

from packaging.version import InvalidVersion, Version

from envcheck.core.components.table import BY_NAME_OR_ALIAS
from envcheck.core.version import ANY_BUILD
from envcheck.matrix.location import KeyLocation
from envcheck.matrix.model import Matrix, When
from envcheck.matrix.version_tables import read_components, read_packages

# NAME=RANGE, or a name and a range with its operator, as pip takes them
_REQUIREMENT = re.compile(r"\s*(?P<name>[\w.+-]+)\s*(?:=(?!=)|(?=[=<>!~]))\s*(?P<range>.*)")
# One version with more than numbers in it, such as 1.2.0rc1 or 2.6.0+cu124
_FULL_VERSION = re.compile(r"(?:==)?\s*v?(?P<version>\d[\d.]*(?:[a-wA-W+-][\w.+-]*))")


def with_required_versions(matrix: Matrix, requirements: Sequence[str]) -> Matrix:
    """Return the matrix with these versions required besides its own. Raises UsageError."""
    blocks = [When(condition={}, then=_read_requirement(text)) for text in requirements]
    return replace(matrix, when=(*matrix.when, *blocks))


def _read_requirement(text: str) -> Matrix:
    location = KeyLocation("--require", text)

    match = _REQUIREMENT.fullmatch(text)
    if match is None:
        raise location.error("expected a name and a version, such as vllm=0.23.0 or 'nccl>=2.19'")
    if not match["range"].strip("=<>!~v "):
        raise location.error("the version is empty; if a variable gives it, that is not set")

    name, wanted = match["name"], match["range"].strip()
    component = BY_NAME_OR_ALIAS.get(name.lower())

    # A library does not know the revision of its package, so 2.21.5-1 would never match.
    if component is None or component.source == "distribution":
        wanted = _make_exact_if_needed(wanted)

    location = KeyLocation("--require")
    if component is None:
        return Matrix(packages=read_packages({name: wanted}, location))
    return Matrix(require=read_components({name: wanted}, location))


def _make_exact_if_needed(text: str) -> str:
    """Return a range for a version as a build names it. Plain ranges compare only numbers."""
    match = _FULL_VERSION.fullmatch(text)
    if match is None:
        return text

    try:
        version = Version(match["version"])  # the tag 1.2.0-rc.1 is built as 1.2.0rc1
    except InvalidVersion:
        return f"==={match['version']}"

    return f"==={version}" if version.local else f"==={version}{ANY_BUILD}"
