"""Counts the static TLS that the libraries of a process take once it has started.

glibc sizes that area at the start, with a small reserve for libraries that are opened later and
have initial-exec variables. See `_dl_tls_static_surplus_init` in elf/dl-tls.c. The count here is a
lower bound: it leaves out padding, and what arm64 and POWER take only to be faster.
"""

from __future__ import annotations

import copy
import re
from typing import Mapping, Sequence

from envcheck.core.filesystem import FileSystem
from envcheck.core.formats import elf_relocations
from envcheck.core.formats.elf_relocations import TlsBlock
from envcheck.core.loader.binaries import Binary

# All sizes are in bytes.
DEFAULT_RESERVE = 1664
_DEFAULT_OPTIONAL = 512  # the part of it that glibc.rtld.optional_static_tls sets
_DEFAULT_NAMESPACES = 4  # glibc.rtld.nns
_MAX_NAMESPACES = 16
_PER_NAMESPACE = 336  # 288 in most releases, and this in the others
_MIN_ALIGNMENT = 64  # of the whole area


class StaticTls:
    """The reserve of one process. Every method may raise ElfError or Unreadable."""

    def __init__(self, tree: FileSystem, env: Mapping[str, str], at_start: list[Binary]) -> None:
        """`at_start` are the program and what is loaded with it. They take none of the reserve."""
        self._tree = tree
        self._at_start = at_start
        self._symbols: dict[Binary, set[str]] = {}  # shared with all forks

        self.reserve = _compute_reserve(env)
        self.holders: dict[Binary, int] = {}  # how much each library has taken

    def fork(self) -> StaticTls:
        """Return a copy, in which more can be loaded."""
        child = copy.copy(self)
        child.holders = dict(self.holders)
        return child

    def load(self, libraries: Sequence[Binary]) -> Binary | None:
        """Give libraries their room, and return the first that gets none."""
        for library in libraries:
            for owner in self._list_static_owners(library, libraries):
                if owner in self.holders or owner in self._at_start:
                    continue

                size = self.read_block(owner).size
                if not self._has_room(size):
                    return owner
                if size:
                    self.holders[owner] = size

        return None

    def read_block(self, library: Binary) -> TlsBlock:
        with self._tree.open(library.path) as blob:
            return elf_relocations.read_tls_block(blob)

    def _has_room(self, size: int) -> bool:
        excess = sum(self.holders.values()) + size - self.reserve
        if excess <= 0:
            return True

        # The area is rounded up to its alignment, which leaves a little more than the reserve.
        alignments = [self.read_block(binary).alignment for binary in self._at_start]
        return excess < max([_MIN_ALIGNMENT, *alignments])

    def _list_static_owners(self, library: Binary, neighbours: Sequence[Binary]) -> list[Binary]:
        """Return the files whose thread-local data a library expects in static TLS."""
        owners = []
        for name in sorted(self._read_symbols(library)):
            if not name:
                owners.append(library)
                continue

            for candidate in (*self._at_start, *self.holders, library, *neighbours):
                if candidate.defines(name):
                    owners.append(candidate)
                    break

        return owners

    def _read_symbols(self, library: Binary) -> set[str]:
        if not elf_relocations.may_use_static_tls(library.elf):
            return set()

        if library not in self._symbols:
            with self._tree.open(library.path) as blob:
                self._symbols[library] = elf_relocations.list_static_tls_symbols(blob, library.elf)
        return self._symbols[library]


def _compute_reserve(env: Mapping[str, str]) -> int:
    """Return the reserve, with what the job's settings add to it."""
    tunables = env.get("GLIBC_TUNABLES", "")
    optional = _read_tunable(tunables, "optional_static_tls", default=_DEFAULT_OPTIONAL)
    namespaces = _read_tunable(tunables, "nns", default=_DEFAULT_NAMESPACES)
    namespaces += len(re.findall("[^:]+", env.get("LD_AUDIT", "")))

    # A lower setting is ignored, as releases before 2.32 have neither tunable.
    more_optional = max(optional - _DEFAULT_OPTIONAL, 0)
    more_namespaces = max(min(namespaces, _MAX_NAMESPACES) - _DEFAULT_NAMESPACES, 0)
    return DEFAULT_RESERVE + more_optional + _PER_NAMESPACE * more_namespaces


def _read_tunable(tunables: str, name: str, default: int) -> int:
    """Return the last value of one of the loader's tunables. It is written as in C."""
    pattern = rf"(?:^|:)glibc\.rtld\.{name}=(0[xX][0-9a-fA-F]{{1,16}}|0[0-7]{{0,22}}|[0-9]{{1,20}})"
    values = re.findall(pattern, tunables)
    if not values:
        return default

    value = values[-1]
    is_octal = value.startswith("0") and value.isdigit()
    return int(value, 8 if is_octal else 0)
