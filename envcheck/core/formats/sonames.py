"""Splits the file name of a shared library into its parts."""

from __future__ import annotations

import functools
import re
from typing import NamedTuple

# auditwheel and PyTorch's builds put eight hex digits into the name of a copy that they bundle.
_LIBRARY_NAME = re.compile(r"(.+?)([.-][0-9a-f]{8})*\.so(?:\.(\d[\w.+-]*))?", re.DOTALL)
_NOT_LIBRARY_SUFFIXES = (".py", ".debug", ".hmac", ".txt")


class LibraryName(NamedTuple):
    """The parts of a name such as libnccl.so.2.21.5."""

    stem: str  # libnccl
    suffix: str  # 2.21.5
    private: bool  # renamed, so that only its own package loads it


@functools.lru_cache(maxsize=1 << 12)
def library_name(path: str) -> LibraryName | None:
    """Return the parts of a file's name, or None if it is not that of a shared library."""
    match = _LIBRARY_NAME.fullmatch(path.rpartition("/")[2])
    if not match or path.endswith(_NOT_LIBRARY_SUFFIXES):
        return None

    base, bundle_hash, suffix = match.groups(default="")
    return LibraryName(stem=base, suffix=suffix, private=bool(bundle_hash))


def stem(path: str) -> str:
    """Return a library's name without hash and suffix, such as "libnccl", or "" if it is none."""
    name = library_name(path)
    return name.stem if name else ""


def is_private(path: str) -> bool:
    """Return whether a library was renamed, so that only the package that bundles it loads it."""
    name = library_name(path)
    return name is not None and name.private
