"""The file names under which an interpreter imports extension modules: its `EXTENSION_SUFFIXES`.

CPython compiles them in as strings (Python/dynload_shlib.c), so they can be read from its program or its libpython.
Distributions change the list, which is why the release alone is only the fallback.
"""

from __future__ import annotations

import posixpath
import re
from typing import Sequence

from envcheck.core.facts.loading import MISFIT
from envcheck.core.loader.binaries import Binary
from envcheck.core.version import numbers

_EMBEDDED = rb"\.(?:cpython-\d{2,3}[a-z]{0,3}|abi3t?)(?:-[\w-]{1,80})?\.so\0"
_CPYTHON = re.compile(
    r"\.cpython-(?P<major>\d)(?P<minor>\d+)(?P<flags>[a-z]*)(?:-(?P<platform>[\w-]+))?\."
)
# A suffix that ties a file to some interpreters. A bare .so does not.
_TAGGED = re.compile(r"\.(?:cpython-|abi3|pypy|graalpy|pyston)[\w-]*\.so$|(?:\.[\w-]+)?\.pyd$")
_TRIPLET_CPUS = {"ppc64le": "powerpc64le"}


def read_embedded(binaries: Sequence[Binary]) -> tuple[str, ...]:
    """Return the suffixes in a program or its libpython, in the order in which CPython tries them."""
    for binary in binaries:
        suffixes = {match.rstrip(b"\0").decode() for match in binary.search_all(_EMBEDDED)}
        if any(map(release_of, suffixes)):
            return (*sorted(suffixes, key=_rank), ".so")

    return ()


def predict(release: str, program: Binary | None) -> tuple[str, ...]:
    """Return the usual suffixes of a release, such as 3.13t. The result is empty if they cannot be told."""
    version = numbers(release.rstrip("t"))
    if program is None or version < (3, 5):
        return ()

    cpu = _TRIPLET_CPUS.get(program.machine, program.machine)
    is_musl = "ld-musl" in (program.elf.interpreter or "")
    platform = f"{cpu}-linux-{'musl' if is_musl else 'gnu'}"
    tag = release.replace(".", "") + ("m" if version < (3, 8) else "")

    suffixes = [f".cpython-{tag}-{platform}.so"]
    if version < (3, 15) or not release.endswith("t"):
        if version >= (
            3,
            13,
        ):  # Debian has had this one since 3.13, and CPython since 3.15 (gh-122931)
            suffixes.append(f".abi3-{platform}.so")
        suffixes.append(".abi3.so")
    if version >= (3, 15):
        suffixes += [f".abi3t-{platform}.so", ".abi3t.so"]
    return (*suffixes, ".so")


def release_of(suffix: str) -> str:
    """Return the release that a suffix names, such as 3.11 or 3.13t. It is empty for the stable ABI."""
    tag = _CPYTHON.match(suffix)
    if tag is None:
        return ""
    return f"{tag['major']}.{tag['minor']}" + ("t" if "t" in tag["flags"] else "")


def tagged_suffix(path: str) -> str:
    """Return the suffix that ties a file to some interpreters, or nothing if it has none."""
    suffix = _TAGGED.search(posixpath.basename(path))
    return suffix.group() if suffix else ""


def explain_misfit(path: str, suffixes: Sequence[str]) -> str:
    """Say why an interpreter with these suffixes does not import a file. The result is empty if it does."""
    suffix = tagged_suffix(path)
    if suffix.endswith(".pyd"):
        return f"{MISFIT} on Windows"
    if not suffix or not suffixes or suffix in suffixes:
        return ""

    built, own = _CPYTHON.match(suffix), _CPYTHON.match(suffixes[0])
    if built is None or own is None:
        return (
            f"{MISFIT} builds that import *{suffix}, and the job's imports *{', *'.join(suffixes)}"
        )

    built_for, job_has = _describe_build(built), _describe_build(own)
    if built["platform"] != own["platform"]:
        built_for += f" on {built['platform'] or 'an unnamed platform'}"
        job_has += f" on {own['platform'] or 'an unnamed platform'}"
    return f"{MISFIT} {built_for}, and the job's is {job_has}"


def _describe_build(tag: re.Match[str]) -> str:
    words = {"t": "free-threaded", "d": "debug", "m": "pymalloc"}
    traits = [word for flag, word in words.items() if flag in tag["flags"]]

    release = f"{tag['major']}.{tag['minor']}"
    return f"{release} ({', '.join(traits)})" if traits else release


def _rank(suffix: str) -> tuple[bool, bool, int, str]:
    """CPython's own tag comes first, then abi3, then abi3t. Within each, the more specific name is the longer."""
    return suffix.startswith(".abi3"), suffix.startswith(".abi3t"), -len(suffix), suffix
