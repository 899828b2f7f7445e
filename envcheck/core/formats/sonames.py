"""What the name of a library file says."""

from __future__ import annotations

import functools
import re
from typing import NamedTuple

# auditwheel and PyTorch's builds put eight hex digits into the name of a copy that they bundle.
_NAME = re.compile(r"(.+?)([.-][0-9a-f]{8})*\.so(?:\.(\d[\w.+-]*))?", re.DOTALL)


class LibraryName(NamedTuple):
    stem: str  # libnccl
    suffix: str  # 2.21.5
    private: bool  # renamed, so that only its own package loads it


@functools.lru_cache(maxsize=1 << 12)
def library_name(path: str) -> LibraryName | None:
    found = _NAME.fullmatch(path.rpartition("/")[2])
    if not found or path.endswith((".py", ".debug", ".hmac", ".txt")):
        return None
    return LibraryName(found.group(1), found.group(3) or "", bool(found.group(2)))


def stem(path: str) -> str:
    name = library_name(path)
    return name.stem if name else ""


def is_private(path: str) -> bool:
    name = library_name(path)
    return name is not None and name.private
