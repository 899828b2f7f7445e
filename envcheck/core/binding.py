"""Whether what a load mapped finds its symbol versions and its symbols."""

from __future__ import annotations

from typing import Iterator, NamedTuple

from envcheck.core.binaries import Binary
from envcheck.core.formats.elf import ElfError
from envcheck.core.formats.elf_symbols import Reference
from envcheck.core.knowledge.drivers import is_host_provided, is_host_symbol
from envcheck.core.loader import Load, Mapped, Process
from envcheck.core.tree import Unreadable


class Unbound(NamedTuple):
    """What one file needs and does not get."""

    consumer: Mapped
    provider: Mapped | None = None  # of the versions
    versions: tuple[str, ...] = ()
    references: tuple[Reference, ...] = ()
    lazy: bool = False  # the references are bound at their first call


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
            try:
                mapped.binary.references  # noqa: B018 (parses the tables)
            except (ElfError, Unreadable) as error:
                raise Damaged(mapped, str(error)) from None
        versions = [found for mapped in load.mapped for found in _missing_versions(process, mapped)]
        absent = [name for mapped in load.scope for name in mapped.absent]
        # The loader stops at a missing file or version, and which symbols it would have brought is not known.
        if versions or not all(map(is_host_provided, absent)):
            return versions
        return [found for mapped in load.mapped for found in self._missing_symbols(mapped, load, absent, now)]

    def _missing_symbols(self, mapped: Mapped, load: Load, absent: list[str], now: bool) -> Iterator[Unbound]:
        in_scope = {other.binary for other in load.scope}
        wanted = {r for r in mapped.binary.references if self._supplier.get(r[:2]) not in in_scope}
        # Whether any file supplies a symbol does not depend on the order, so try the likely ones first.
        for other in mapped.needs + load.scope:
            if not wanted:
                return
            for reference in other.binary.supplies(wanted):
                self._supplier[reference[:2]] = other.binary
                wanted.remove(reference)
        missing = sorted(r for r in wanted if not any(is_host_symbol(name, r.name) for name in absent))
        if not missing:
            return
        at_load, at_call = mapped.binary.relocated()
        if now or mapped.binary.elf.bind_now:
            at_load |= at_call
        for lazy, positions in ((False, at_load), (True, at_call - at_load)):
            references = tuple(reference for reference in missing if reference.position in positions)
            if references:
                yield Unbound(mapped, references=references, lazy=lazy)


def _missing_versions(process: Process, mapped: Mapped) -> Iterator[Unbound]:
    lacking: dict[Mapped, list[str]] = {}
    for need in mapped.binary.symbols.needs.values():
        provider = process.by_name.get(need.library)
        if provider is not None and not need.weak and provider.binary.lacks_version(need.version):
            lacking.setdefault(provider, []).append(need.version)
    for provider, versions in lacking.items():
        yield Unbound(mapped, provider, tuple(versions))
