"""Checks that the files which a load mapped find their symbol versions and their symbols."""

from __future__ import annotations

import contextlib
from typing import Iterator, NamedTuple

from envcheck.core.compat import Literal
from envcheck.core.filesystem import Unreadable
from envcheck.core.formats.elf import ElfError
from envcheck.core.formats.elf_symbols import Reference
from envcheck.core.loader.binaries import Binary
from envcheck.core.loader.host_libraries import is_host_provided, is_host_symbol
from envcheck.core.loader.process import LoadResult, MappedFile, Process

# The text of an assertion in `check_match` of elf/dl-lookup.c. glibc 2.36 has it and 2.41 does not,
# so the loader's own file is searched for it.
_UNVERSIONED_ASSERTION = rb"version->filename == NULL"

# Why ld.so stops on an assertion, though the provider is mapped
AbortReason = Literal[
    "",  # it does not
    "token",  # the versions are asked of a name with `$ORIGIN` in it
    "unversioned",  # the provider has no version table at all
]


class Unbound(NamedTuple):
    """The versions or symbols that one file needs and does not get."""

    consumer: MappedFile
    provider: MappedFile | None = None  # the file that should have the versions
    versions: tuple[str, ...] = ()
    references: tuple[Reference, ...] = ()
    lazy: bool = False  # the references are bound at their first call
    abort_reason: AbortReason = ""


class DamagedFileError(Exception):
    """The symbol tables of a mapped file cannot be read."""

    def __init__(self, mapped: MappedFile, reason: str) -> None:
        super().__init__(reason)
        self.mapped = mapped


class Binder:
    """Binds symbols. It remembers who supplied each, since most extensions need the same ones."""

    def __init__(self) -> None:
        self._suppliers: dict[tuple[str, str], Binary] = {}  # by the symbol's name and version
        self._parsed: set[Binary] = set()

    def find_unbound(self, process: Process, load: LoadResult, now: bool) -> list[Unbound]:
        """Return what the newly mapped files of a load do not get, or raise Damaged.

        `now` is RTLD_NOW, which Python's import and ctypes both use.
        """
        for mapped in load.mapped + load.scope:
            if mapped.binary not in self._parsed:
                with _blaming_damage_on(mapped):
                    mapped.binary.references  # noqa: B018 (parses the tables)
                self._parsed.add(mapped.binary)

        missing_versions: list[Unbound] = []
        for mapped in load.mapped:
            missing_versions += _find_missing_versions(process, mapped)

        # The loader stops at a missing file or version, and nobody knows which symbols that would
        # have brought.
        absent = [name for mapped in load.scope for name in mapped.absent]
        if missing_versions or not all(map(is_host_provided, absent)):
            return missing_versions

        now = now or bool(process.search.env.get("LD_BIND_NOW"))
        results: list[Unbound] = []
        for mapped in load.mapped:
            failures = list(_find_unversioned_providers(process, mapped, load))
            missing_symbols = self._find_missing_symbols(mapped, load, absent)
            if missing_symbols:
                failures.append(Unbound(mapped, references=missing_symbols))

            for failure in failures:
                results += _split_by_binding_time(failure, now)

        return results

    def _find_missing_symbols(
        self, consumer: MappedFile, load: LoadResult, absent: list[str]
    ) -> tuple[Reference, ...]:
        """Return the references that neither the scope nor an absent host library satisfies."""
        in_scope = {mapped.binary for mapped in load.scope}
        wanted = {
            reference
            for reference in consumer.binary.references
            if reference.copied
            or self._suppliers.get((reference.name, reference.version)) not in in_scope
        }

        # Whether any file supplies a symbol does not depend on the order, so the likely go first.
        for provider in consumer.needs:
            name = provider.library.name
            linked = {reference for reference in wanted if reference.library == name}
            wanted -= self._bind(provider, linked)

        largest_first = sorted(consumer.needs, key=lambda need: -need.binary.symbols.count)
        for provider in dict.fromkeys(largest_first + load.scope):
            if not wanted:
                break
            if provider is not consumer:
                wanted -= self._bind(provider, wanted)

        missing = []
        for reference in sorted(wanted):
            if not any(is_host_symbol(library, reference.name) for library in absent):
                missing.append(reference)

        return tuple(missing)

    def _bind(self, provider: MappedFile, references: set[Reference]) -> set[Reference]:
        """Return the references that a file supplies, and remember that it does."""
        supplied = _select_supplied(provider, references)
        for reference in supplied:
            self._suppliers[reference.name, reference.version] = provider.binary
        return supplied


@contextlib.contextmanager
def _blaming_damage_on(mapped: MappedFile) -> Iterator[None]:
    try:
        yield
    except (ElfError, Unreadable) as error:
        raise DamagedFileError(mapped, str(error)) from None


def _select_supplied(provider: MappedFile, references: set[Reference]) -> set[Reference]:
    with _blaming_damage_on(provider):
        return provider.binary.select_supplied(references)


def _split_by_binding_time(unbound: Unbound, now: bool) -> Iterator[Unbound]:
    """Yield the references that are bound at load, then those that wait for their first call.

    The rest have no relocation, so they are never looked up.
    """
    binary = unbound.consumer.binary
    with _blaming_damage_on(unbound.consumer):
        at_load, at_call = binary.read_relocated_positions()
    if now or binary.elf.bind_now:
        at_load |= at_call

    for lazy, positions in ((False, at_load), (True, at_call - at_load)):
        references = tuple(
            reference for reference in unbound.references if reference.position in positions
        )
        if references:
            yield unbound._replace(references=references, lazy=lazy)


def _find_missing_versions(process: Process, consumer: MappedFile) -> Iterator[Unbound]:
    """Yield, for each library of a file, the symbol versions that the file cannot get from it."""
    missing: dict[tuple[MappedFile, AbortReason], list[str]] = {}

    for need in consumer.binary.symbols.needs.values():
        provider = process.by_name.get(need.library)
        if provider is None:  # `find_needed` in elf/dl-version.c expands no token
            provider = process.by_name.get(process.expand_needed_name(consumer, need.library))
            if provider is not None:
                missing.setdefault((provider, "token"), []).append(need.version)
        elif not need.weak and _lacks_version(provider.binary, need.version):
            missing.setdefault((provider, ""), []).append(need.version)

    for (provider, aborts), versions in missing.items():
        yield Unbound(consumer, provider, versions=tuple(versions), abort_reason=aborts)


def _lacks_version(binary: Binary, version: str) -> bool:
    return binary.lacks_version(version) and version != binary.symbols.base_version


def _find_unversioned_providers(
    process: Process, consumer: MappedFile, load: LoadResult
) -> Iterator[Unbound]:
    """Yield the versioned symbols that are found in a library without a version table.

    Some loaders abort on such a symbol, if that is the library which it was linked from.
    """
    loader = process.search.loader
    libraries = dict.fromkeys(need.library for need in consumer.binary.symbols.needs.values())

    for library in libraries:
        provider = process.by_name.get(library)
        if provider is None or provider not in load.scope:
            continue
        if provider.binary.symbols.has_version_table:
            continue

        references = _select_bound_to(provider, consumer, library, load.scope)
        if references and loader is not None and loader.search(_UNVERSIONED_ASSERTION):
            versions = {reference.version for reference in references}
            yield Unbound(
                consumer=consumer,
                provider=provider,
                versions=tuple(sorted(versions)),
                references=tuple(sorted(references)),
                abort_reason="unversioned",
            )


def _select_bound_to(
    provider: MappedFile, consumer: MappedFile, library: str, scope: list[MappedFile]
) -> set[Reference]:
    """Return the references linked from `library` that the provider is the first to satisfy."""
    linked = {reference for reference in consumer.binary.references if reference.library == library}
    references = _select_supplied(provider, linked)

    for earlier in scope[: scope.index(provider)]:
        if earlier is not consumer:
            references -= _select_supplied(earlier, references)

    return references
