"""The file names under which an interpreter imports extension modules: its `EXTENSION_SUFFIXES`.

CPython compiles them in as strings (Python/dynload_shlib.c), so they can be read from its program
or its libpython. Distributions change the list, which is why the release is only the fallback.
"""

from __future__ import annotations

import posixpath
import re
from typing import Sequence

from envcheck.core.facts.loading import OTHER_PYTHON_PREFIX
from envcheck.core.loader.binaries import Binary
from envcheck.core.version import version_numbers

_EMBEDDED_SUFFIX = rb"\.(?:cpython-\d{2,3}[a-z]{0,3}|abi3t?)(?:-[\w-]{1,80})?\.so\0"
# The start of a suffix such as .cpython-313t-x86_64-linux-gnu.so
_CPYTHON_TAG = re.compile(
    r"\.cpython-(?P<major>\d)(?P<minor>\d+)(?P<flags>[a-z]*)(?:-(?P<platform>[\w-]+))?\."
)
# A suffix that ties a file to some interpreters. A bare .so does not.
_TAGGED_SUFFIX = re.compile(
    r"\.(?:cpython-|abi3|pypy|graalpy|pyston)[\w-]*\.so$|(?:\.[\w-]+)?\.pyd$"
)

_TRIPLET_CPUS = {"ppc64le": "powerpc64le"}
_ABI_FLAGS = {"t": "free-threaded", "d": "debug", "m": "pymalloc"}


def read_embedded(binaries: Sequence[Binary]) -> tuple[str, ...]:
    """Return the suffixes in a program or its libpython, in the order that CPython tries them."""
    for binary in binaries:
        suffixes = {match.rstrip(b"\0").decode() for match in binary.search_all(_EMBEDDED_SUFFIX)}
        if any(map(parse_release, suffixes)):
            return (*sorted(suffixes, key=_rank_suffix), ".so")

    return ()


def predict(release: str, program: Binary | None) -> tuple[str, ...]:
    """Return the usual suffixes of a release such as 3.13t, or none if they cannot be told."""
    version = version_numbers(release.rstrip("t"))
    if program is None or version < (3, 5):
        return ()

    platform = _predict_platform(program)
    tag = release.replace(".", "")
    if version < (3, 8):
        tag += "m"

    suffixes = [f".cpython-{tag}-{platform}.so"]
    if version < (3, 15) or not release.endswith("t"):
        # Debian has had this one since 3.13, and CPython since 3.15 (gh-122931).
        if version >= (3, 13):
            suffixes.append(f".abi3-{platform}.so")
        suffixes.append(".abi3.so")

    if version >= (3, 15):
        suffixes += [f".abi3t-{platform}.so", ".abi3t.so"]
    return (*suffixes, ".so")


def parse_release(suffix: str) -> str:
    """Return the release that a suffix names, such as 3.11 or 3.13t. The stable ABI names none."""
    tag = _CPYTHON_TAG.match(suffix)
    if tag is None:
        return ""

    release = f"{tag['major']}.{tag['minor']}"
    if "t" in tag["flags"]:
        release += "t"
    return release


def find_tagged_suffix(path: str) -> str:
    """Return the suffix that ties a file to some interpreters, or nothing if it has none."""
    suffix = _TAGGED_SUFFIX.search(posixpath.basename(path))
    return suffix.group() if suffix else ""


def explain_misfit(path: str, suffixes: Sequence[str]) -> str:
    """Say why an interpreter with these suffixes does not import a file, or nothing if it does."""
    suffix = find_tagged_suffix(path)
    if suffix.endswith(".pyd"):
        return f"{OTHER_PYTHON_PREFIX} on Windows"
    if not suffix or not suffixes or suffix in suffixes:
        return ""

    file_tag = _CPYTHON_TAG.match(suffix)
    job_tag = _CPYTHON_TAG.match(suffixes[0])
    if file_tag is None or job_tag is None:
        accepted = ", *".join(suffixes)
        return (
            f"{OTHER_PYTHON_PREFIX} builds that import *{suffix}, and the job's imports *{accepted}"
        )

    built_for = _describe_build(file_tag)
    job_has = _describe_build(job_tag)
    if file_tag["platform"] != job_tag["platform"]:
        built_for += f" on {file_tag['platform'] or 'an unnamed platform'}"
        job_has += f" on {job_tag['platform'] or 'an unnamed platform'}"

    return f"{OTHER_PYTHON_PREFIX} {built_for}, and the job's is {job_has}"


def _predict_platform(program: Binary) -> str:
    """Return the triplet in a program's suffixes, such as x86_64-linux-gnu."""
    cpu = _TRIPLET_CPUS.get(program.machine, program.machine)
    if "ld-musl" in (program.elf.interpreter or ""):
        return f"{cpu}-linux-musl"
    return f"{cpu}-linux-gnu"


def _describe_build(tag: re.Match[str]) -> str:
    release = f"{tag['major']}.{tag['minor']}"
    traits = [word for flag, word in _ABI_FLAGS.items() if flag in tag["flags"]]
    if not traits:
        return release
    return f"{release} ({', '.join(traits)})"


def _rank_suffix(suffix: str) -> tuple[bool, bool, int, str]:
    """Return the key that sorts CPython's own tag first, then abi3, then abi3t.

    Within each, the more specific name comes first, and that is the longer.
    """
    return suffix.startswith(".abi3"), suffix.startswith(".abi3t"), -len(suffix), suffix
