"""Explains why a load stops: which library is at fault, and which other copy would do."""

from __future__ import annotations

import posixpath
import re
from dataclasses import replace
from typing import Callable, Iterator

from envcheck.core.components.versions import find_newest_symbol_version
from envcheck.core.context import TargetContext
from envcheck.core.facts.loading import Copy, Problem
from envcheck.core.filesystem import Unreadable
from envcheck.core.formats.elf import ElfError
from envcheck.core.formats.elf_symbols import Reference
from envcheck.core.formats.mangling import find_string_abi_mismatch, is_python_symbol, takes_string
from envcheck.core.formats.sonames import stem
from envcheck.core.frameworks.registry import framework_of, is_framework_library
from envcheck.core.loader.binaries import Binary
from envcheck.core.loader.binding import Unbound
from envcheck.core.loader.host_libraries import is_host_symbol
from envcheck.core.loader.inventory import Inventory
from envcheck.core.loader.other_copies import CopyFinder, resolve_if_readable
from envcheck.core.loader.process import LoadResult, MappedFile, Process

MAX_NAMED_SYMBOLS = 8  # of the symbols or versions that one problem lists
_MIN_PREFIX_LENGTH = 3  # a shorter name, such as libm's, says nothing about a symbol


class LoadErrorAnalyzer:
    """Turns what a load did not get into problems that name a cause."""

    def __init__(
        self, context: TargetContext, inventory: Inventory, configured: tuple[str, ...]
    ) -> None:
        """`configured` are the directories of ld.so.conf."""
        self._context = context
        self._configured = configured
        self._copies = CopyFinder(context, inventory)

    def set_job_sys_path(self, directories: tuple[str, ...]) -> None:
        """Say which Python is the job's. The libraries of any other are never offered as a fix."""
        self._copies.job_sys_path = directories

    def explain_file_problem(self, process: Process, problem: Problem) -> Problem:
        """Add what is known of other copies to the problem of a missing or refused library."""
        name = posixpath.basename(problem.name)
        elsewhere = list(self._copies.find_anywhere(process, name))

        known_paths = {copy.path for copy in problem.better}
        further_copies = tuple(copy for copy in elsewhere if copy.path not in known_paths)
        problem = replace(problem, better=problem.better + further_copies)
        if problem.kind != "missing":
            return problem

        denied = [path for path, reason in problem.passed.items() if reason == "denied"]
        if denied:
            if not self._context.launch.as_job_user:
                return replace(problem, kind="unreadable", detail=f"{denied[0]} is not readable")
            problem = replace(problem, detail=self._find_denied_part(denied[0]))

        passed = dict(problem.passed)
        if name not in process.search.cache:
            for copy in self._select_in_configured_directories(elsewhere):
                passed[copy.path] = "uncached"

        others = self._copies.find_other_sonames(process, name)
        return replace(problem, passed=passed, others=others)

    def explain_unbound(
        self, process: Process, unbound: Unbound, scope: list[MappedFile]
    ) -> Iterator[Problem]:
        """Yield a problem for each library that should have had a file's versions or symbols."""
        if unbound.provider is not None:
            yield self._explain_versions(process, unbound, unbound.provider)
            return

        missing = list(unbound.references)
        if not any(mapped.binary.defines("Py_IsInitialized") for mapped in process.global_scope):
            # The interpreter is behind a wrapper, so what it supplies is not known.
            missing = [reference for reference in missing if not is_python_symbol(reference.name)]
        if not missing:
            return

        for provider, references in self._assign_blame(process, unbound.consumer, missing, scope):
            if references:
                yield self._explain_symbols(
                    process, unbound, provider=provider, references=references, scope=scope
                )

    def find_missing_framework_symbols(
        self, process: Process, load: LoadResult
    ) -> Iterator[Problem]:
        """Yield the problems of the framework's symbols that the opened file would not get.

        With a library missing, the loader never gets to symbols. But unless that library is a
        framework's, it could not have had these.
        """
        if not load.mapped:
            return
        if any(is_framework_library(name) for mapped in load.scope for name in mapped.absent):
            return

        consumer = load.mapped[0]
        missing = {
            reference
            for reference in consumer.binary.references
            if reference.name[0] == "_" and framework_of(reference.name)
        }
        for provider in load.scope:
            missing -= provider.binary.select_supplied(missing)

        unbound = Unbound(consumer, references=tuple(sorted(missing)))
        yield from self.explain_unbound(process, unbound, load.scope)

    def _find_denied_part(self, path: str) -> str:
        """Return the directory that may not be entered on the way to a file, or else the file."""
        try:
            return self._context.tree.realpath(path) or path
        except Unreadable as error:
            return posixpath.dirname(error.path)

    def _select_in_configured_directories(self, copies: list[Copy]) -> list[Copy]:
        tree = self._context.tree
        directories = [resolve_if_readable(tree, directory) for directory in self._configured]
        return [copy for copy in copies if copy.folder in directories]

    def _assign_blame(
        self,
        process: Process,
        consumer: MappedFile,
        missing: list[Reference],
        scope: list[MappedFile],
    ) -> list[tuple[MappedFile | None, list[Reference]]]:
        """Group missing symbols by the library that should have had them.

        The last two groups have no library: Python's own symbols, and those that cannot be traced.
        """
        groups: list[tuple[MappedFile | None, list[Reference]]] = []

        for provider in dict.fromkeys(consumer.needs + scope):
            in_other_copies: set[Reference] = set()
            for copy in self._copies.find_alternatives(process, consumer, provider):
                in_other_copies.update(self._select_supplied(copy, missing))

            is_direct = provider in consumer.needs
            blamed = []
            remaining = []
            for reference in missing:
                if reference in in_other_copies or _belongs_to(reference, provider, is_direct):
                    blamed.append(reference)
                else:
                    remaining.append(reference)

            groups.append((provider, blamed))
            missing = remaining

        of_python = [reference for reference in missing if is_python_symbol(reference.name)]
        untraced = [reference for reference in missing if reference not in of_python]
        return [*groups, (None, of_python), (None, untraced)]

    def _select_supplied(self, copy: Copy, references: list[Reference]) -> set[Reference]:
        try:
            return self._context.binaries.load(copy.path).select_supplied(references)
        except (ElfError, Unreadable):  # a damaged copy is no better one
            return set()

    def _explain_symbols(
        self,
        process: Process,
        unbound: Unbound,
        *,
        provider: MappedFile | None,
        references: list[Reference],
        scope: list[MappedFile],
    ) -> Problem:
        def has_all_symbols(binary: Binary) -> bool:
            return len(binary.select_supplied(references)) == len(references)

        names = [reference.name for reference in references]
        names.sort(key=lambda name: not framework_of(name))  # a framework's come first
        problem = Problem(
            kind="symbol",
            consumer=unbound.consumer.binary.path,
            name="",
            lacks=tuple(names[:MAX_NAMED_SYMBOLS]),
            lacks_count=len(names),
            lazy=unbound.lazy,
        )

        mismatch = _find_string_abi_mismatch(problem.lacks, unbound.consumer, scope)
        if mismatch is not None:
            library_with_other_abi, abi = mismatch
            problem = replace(problem, detail=abi)
            provider = provider or library_with_other_abi

        if provider is None:
            return problem

        better = self._find_better_copies(process, unbound.consumer, provider, has_all_symbols)
        return replace(
            problem, name=provider.library.name, provider=provider.library.copy, better=better
        )

    def _explain_versions(
        self, process: Process, unbound: Unbound, provider: MappedFile
    ) -> Problem:
        versions = unbound.versions
        consumer = unbound.consumer
        library = provider.library

        if unbound.abort_reason == "token":
            return Problem(
                kind="invalid",
                consumer=consumer.binary.path,
                name=library.name,
                provider=library.copy,
                detail=(
                    "ld.so cannot resolve symbol versions from a library name that contains $ORIGIN"
                ),
            )

        def has_all_versions(binary: Binary) -> bool:
            return binary.symbols.has_versions and not any(map(binary.lacks_version, versions))

        better = self._find_better_copies(process, consumer, provider, has_all_versions)
        prefix = versions[0].rstrip("0123456789.")  # such as GLIBCXX_
        return Problem(
            kind="version",
            consumer=consumer.binary.path,
            name=library.name,
            provider=library.copy,
            lacks=versions[:MAX_NAMED_SYMBOLS],
            lacks_count=len(versions),
            lazy=unbound.lazy,
            better=better,
            detail=find_newest_symbol_version(provider.binary, prefix) or "",
        )

    def _find_better_copies(
        self,
        process: Process,
        consumer: MappedFile,
        provider: MappedFile,
        is_sufficient: Callable[[Binary], bool],
    ) -> tuple[Copy, ...]:
        better = []
        for copy in self._copies.find_alternatives(process, consumer, provider):
            with self._context.gap_on_error("libraries", copy.path):
                if is_sufficient(self._context.binaries.load(copy.path)):
                    better.append(copy)

        return tuple(better)


def _find_string_abi_mismatch(
    symbols: tuple[str, ...], consumer: MappedFile, scope: list[MappedFile]
) -> tuple[MappedFile, str] | None:
    """Return a library that has one of the symbols with the other std::string, and the ABI used."""
    if not any(map(takes_string, symbols)):
        return None

    for mapped in scope:
        # The C++ library itself has both spellings of every function.
        if mapped is consumer or stem(mapped.binary.path) == "libstdc++":
            continue

        abi = find_string_abi_mismatch(symbols, mapped.binary.read_symbol_names())
        if abi:
            return mapped, abi

    return None


def _belongs_to(reference: Reference, provider: MappedFile, is_direct: bool) -> bool:
    """Return whether a symbol's version or name shows that it should come from this library.

    A versioned symbol names its library, and C libraries put their own name first: nccl, cudnn,
    MPI_. C++ libraries use it as their namespace. That counts only if the consumer links the
    library directly.
    """
    library = provider.library.name
    if reference.library:
        return reference.library in (library, provider.binary.elf.soname)
    if is_host_symbol(library, reference.name):
        return True

    prefix = re.sub("^lib", "", stem(library)).lower().replace("cudart", "cuda")
    if not is_direct or len(prefix) < _MIN_PREFIX_LENGTH:
        return False

    # The next word must start after the prefix. cublasLt's symbols are not those of libcublas.
    pattern = rf"_*(?i:{re.escape(prefix)})[A-Z_](?<!cublasL)"
    if re.match(pattern, reference.name):
        return True

    # A framework's namespace is spread over several libraries.
    namespace = rf"_Z(T[ISV])?NK?{len(prefix)}(?i:{re.escape(prefix)})"
    return bool(re.match(namespace, reference.name)) and not framework_of(reference.name)
