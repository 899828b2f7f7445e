"""Whether what a load mapped finds its symbol versions and its symbols."""

from __future__ import annotations

import contextlib
from typing import Iterator, NamedTuple

from envcheck.core.filesystem import Unreadable
from envcheck.core.formats.elf import ElfError
from envcheck.core.formats.elf_symbols import Reference
from envcheck.core.loader.binaries import Binary
from envcheck.core.loader.host_libraries import is_host_provided, is_host_symbol
from envcheck.core.loader.process import Load, Mapped, Process

# In `check_match` of elf/dl-lookup.c. glibc 2.36 has it and 2.41 does not, so the loader itself is asked.
_ASSERTION = rb"version->filename == NULL"


class Unbound(NamedTuple):
    """What one file needs and does not get."""

    consumer: Mapped
    provider: Mapped | None = None  # of the versions
    versions: tuple[str, ...] = ()
    references: tuple[Reference, ...] = ()
    lazy: bool = False  # the references are bound at their first call
    # Why ld.so stops on an assertion, though the provider is mapped. "token": the versions are asked of a
    # name with `$ORIGIN` in it. "unversioned": the provider has no version table at all.
    aborts: str = ""


class Damaged(Exception):
    """The symbol tables of a mapped file cannot be read."""

    def __init__(self, mapped: Mapped, reason: str) -> None:
        super().__init__(reason)
        self.mapped = mapped


class Binder:
    """Remembers who supplied each symbol, since most extensions ask for the same ones."""

    def __init__(self) -> None:
        self._supplier: dict[tuple[str, str], Binary] = {}

    def unbound(self, process: Process, load: Load, now: bool) -> list[Unbound]:
        """`now` is RTLD_NOW, which Python's import and ctypes both use. Raises Damaged."""
        for mapped in load.mapped + load.scope:
            with _reading(mapped):
                mapped.binary.references  # noqa: B018 (parses the tables)
        versions = [found for mapped in load.mapped for found in _missing_versions(process, mapped)]
        absent = [name for mapped in load.scope for name in mapped.absent]
        # The loader stops at a missing file or version, and which symbols it would have brought is not known.
        if versions or not all(map(is_host_provided, absent)):
            return versions
        now = now or bool(process.search.env.get("LD_BIND_NOW"))
        found: list[Unbound] = []
        for mapped in load.mapped:
            for unbound in [
                *_unversioned(process, mapped, load),
                *self._missing_symbols(mapped, load, absent),
            ]:
                found.extend(_by_time(unbound, now))
        return found

    def _missing_symbols(self, mapped: Mapped, load: Load, absent: list[str]) -> Iterator[Unbound]:
        in_scope = {other.binary for other in load.scope}
        wanted = {
            r
            for r in mapped.binary.references
            if r.copied or self._supplier.get(r[:2]) not in in_scope
        }
        # Whether any file supplies a symbol does not depend on the order, so try the likely ones first.
        for other in mapped.needs + load.scope:
            if not wanted:
                return
            for reference in _supplied(other, wanted) if other is not mapped else ():
                self._supplier[reference[:2]] = other.binary
                wanted.remove(reference)
        missing = sorted(
            r for r in wanted if not any(is_host_symbol(name, r.name) for name in absent)
        )
        if missing:
            yield Unbound(mapped, references=tuple(missing))


@contextlib.contextmanager
def _reading(mapped: Mapped) -> Iterator[None]:
    try:
        yield
    except (ElfError, Unreadable) as error:
        raise Damaged(mapped, str(error)) from None


def _supplied(mapped: Mapped, references: set[Reference]) -> set[Reference]:
    with _reading(mapped):
        return set(mapped.binary.supplies(references))


def _by_time(unbound: Unbound, now: bool) -> Iterator[Unbound]:
    """The references bound at load, then those that wait for a call. The rest are never looked up."""
    binary = unbound.consumer.binary
    with _reading(unbound.consumer):
        at_load, at_call = binary.relocated()
    if now or binary.elf.bind_now:
        at_load |= at_call
    for lazy, positions in ((False, at_load), (True, at_call - at_load)):
        references = tuple(
            reference for reference in unbound.references if reference.position in positions
        )
        if references:
            yield unbound._replace(references=references, lazy=lazy)


def _missing_versions(process: Process, mapped: Mapped) -> Iterator[Unbound]:
    lacking: dict[tuple[Mapped, str], list[str]] = {}
    for need in mapped.binary.symbols.needs.values():
        provider = process.by_name.get(need.library)
        if provider is None:  # `find_needed` in elf/dl-version.c expands no token
            provider = process.by_name.get(process.needed_name(mapped, need.library))
            if provider is not None:
                lacking.setdefault((provider, "token"), []).append(need.version)
        elif not need.weak and _lacks(provider.binary, need.version):
            lacking.setdefault((provider, ""), []).append(need.version)
    for (provider, aborts), versions in lacking.items():
        yield Unbound(mapped, provider, tuple(versions), aborts=aborts)


def _lacks(binary: Binary, version: str) -> bool:
    return binary.lacks_version(version) and version != binary.symbols.base_version


def _unversioned(process: Process, mapped: Mapped, load: Load) -> Iterator[Unbound]:
    """Versioned symbols that are found in the library they were linked from, which has no version table."""
    loader = process.search.loader
    for library in dict.fromkeys(need.library for need in mapped.binary.symbols.needs.values()):
        provider = process.by_name.get(library)
        if (
            provider is None
            or provider not in load.scope
            or provider.binary.symbols.has_version_table
        ):
            continue
        found = _supplied(provider, {r for r in mapped.binary.references if r.library == library})
        for earlier in load.scope[: load.scope.index(provider)]:
            if earlier is not mapped:
                found -= _supplied(earlier, found)
        if found and loader is not None and loader.search(_ASSERTION):
            versions = tuple(sorted({reference.version for reference in found}))
            yield Unbound(mapped, provider, versions, tuple(sorted(found)), aborts="unversioned")
