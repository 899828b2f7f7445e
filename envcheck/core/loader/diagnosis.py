"""From where a load stops to why: which library is at fault, and which other copy would do."""

from __future__ import annotations

import posixpath
import re
from dataclasses import replace
from typing import Callable, Iterator

from envcheck.core.components.versions import newest_version
from envcheck.core.context import TargetContext
from envcheck.core.facts.loading import Copy, Problem
from envcheck.core.filesystem import Unreadable, within
from envcheck.core.formats.elf import ElfError
from envcheck.core.formats.elf_symbols import Reference
from envcheck.core.formats.mangling import is_python_symbol, other_string_abi, takes_string
from envcheck.core.formats.sonames import library_name, stem
from envcheck.core.frameworks.registry import framework_of, is_framework_library
from envcheck.core.loader.binaries import Binary
from envcheck.core.loader.binding import Unbound
from envcheck.core.loader.host_libraries import is_host_symbol
from envcheck.core.loader.inventory import Inventory
from envcheck.core.loader.process import Load, Mapped, Process

MAX_NAMED = 8
_ENVIRONMENT = re.compile(r".*/(site-packages|dist-packages|envs/[^/]+)(?=/)")


class LoadErrorAnalyzer:
    def __init__(
        self, context: TargetContext, inventory: Inventory, configured: tuple[str, ...]
    ) -> None:
        self._context = context
        self._inventory = inventory
        self._configured = configured
        self.own_folders: tuple[str, ...] = ()  # the job's sys.path

    def of_file(self, process: Process, problem: Problem) -> Problem:
        """For a library that is missing, or whose file the loader refuses."""
        name = posixpath.basename(problem.name)
        elsewhere = list(self._elsewhere(process, name))
        known = {copy.path for copy in problem.better}
        problem = replace(
            problem, better=problem.better + tuple(c for c in elsewhere if c.path not in known)
        )
        if problem.kind != "missing":
            return problem
        denied = [path for path, state in problem.passed.items() if state == "denied"]
        if denied and not self._context.launch.as_job_user:
            return replace(problem, kind="unreadable", detail=f"{denied[0]} may not be read")
        problem = replace(problem, detail=self._barrier(denied[0])) if denied else problem
        passed = dict(problem.passed)
        cached = (
            [self._real(folder) for folder in self._configured]
            if name not in process.search.cache
            else []
        )
        passed.update({c.path: "uncached" for c in elsewhere if c.folder in cached})
        others = [
            path for path in self._inventory.of_stem(stem(name)) if self._usable(process, path)
        ]
        sonames = {self._soname(path): self._real(path) for path in others}
        return replace(
            problem, passed=passed, others=tuple(path for so, path in sonames.items() if so != name)
        )

    def of_symbols(
        self, process: Process, unbound: Unbound, scope: list[Mapped]
    ) -> Iterator[Problem]:
        consumer = unbound.consumer
        if unbound.provider is not None:
            yield self._of_versions(process, unbound, unbound.provider)
            return
        missing = list(unbound.references)
        if not any(mapped.binary.defines("Py_IsInitialized") for mapped in process.global_scope):
            # The interpreter is behind a wrapper, so what it supplies is not known.
            missing = [reference for reference in missing if not is_python_symbol(reference.name)]
        blamed: dict[Mapped | None, list[Reference]] = {}
        for provider in dict.fromkeys(consumer.needs + scope) if missing else ():
            copies = self._alternatives(process, consumer, provider)
            supplied = {found for copy in copies for found in self._supplies(copy, missing)}
            its = [
                r
                for r in missing
                if r in supplied or _belongs(r, provider, provider in consumer.needs)
            ]
            if its:
                blamed[provider] = its
                missing = [reference for reference in missing if reference not in its]

        of_python = [reference for reference in missing if is_python_symbol(reference.name)]
        untraced = [reference for reference in missing if reference not in of_python]
        for culprit, references in (*blamed.items(), (None, of_python), (None, untraced)):
            if references:
                yield self._of_references(process, unbound, culprit, references, scope)

    def of_framework(self, process: Process, load: Load) -> Iterator[Problem]:
        """With a library missing the loader never gets to symbols, but no other could have had a framework's."""
        for mapped in load.mapped[:1]:
            if not any(is_framework_library(name) for each in load.scope for name in each.absent):
                missing = {
                    r for r in mapped.binary.references if r.name[0] == "_" and framework_of(r.name)
                }
                for other in load.scope:
                    missing -= set(other.binary.supplies(missing))
                yield from self.of_symbols(
                    process, Unbound(mapped, references=tuple(sorted(missing))), load.scope
                )

    def _of_references(
        self,
        process: Process,
        unbound: Unbound,
        provider: Mapped | None,
        references: list[Reference],
        scope: list[Mapped],
    ) -> Problem:
        names = sorted(
            (reference.name for reference in references), key=lambda name: not framework_of(name)
        )
        problem = Problem(
            "symbol",
            unbound.consumer.binary.path,
            "",
            None,
            tuple(names[:MAX_NAMED]),
            len(names),
            unbound.lazy,
        )
        # The C++ library itself has both spellings of every function.
        for other in scope if any(map(takes_string, problem.lacks)) else ():
            if other is not unbound.consumer and stem(other.binary.path) != "libstdc++":
                abi = other_string_abi(problem.lacks, other.binary.symbol_names())
                if abi:
                    problem, provider = replace(problem, detail=abi), provider or other
                    break
        if provider is None:
            return problem
        better = self._better(
            process, unbound, provider, lambda b: len(b.supplies(references)) == len(references)
        )
        return replace(
            problem, name=provider.library.name, provider=provider.library.copy, better=better
        )

    def _of_versions(self, process: Process, unbound: Unbound, provider: Mapped) -> Problem:
        versions = unbound.versions or tuple(
            dict.fromkeys(reference.version for reference in unbound.references)
        )
        consumer, library = unbound.consumer.binary.path, provider.library
        if unbound.aborts == "token":
            return Problem(
                "invalid",
                consumer,
                library.name,
                library.copy,
                detail="ld.so cannot take versions from a name with $ORIGIN",
            )
        better = self._better(
            process,
            unbound,
            provider,
            lambda b: b.symbols.has_versions and not any(map(b.lacks_version, versions)),
        )
        newest = (
            newest_version(provider.binary, versions[0].rstrip("0123456789.")) if versions else None
        )
        return Problem(
            "version",
            consumer,
            library.name,
            library.copy,
            versions[:MAX_NAMED],
            len(versions),
            unbound.lazy,
            better,
            detail=newest or "",
        )

    def _better(
        self,
        process: Process,
        unbound: Unbound,
        provider: Mapped,
        would_do: Callable[[Binary], bool],
    ) -> tuple[Copy, ...]:
        better = []
        for copy in self._alternatives(process, unbound.consumer, provider):
            with self._context.looking("libraries", copy.path):
                better += [copy] if would_do(self._context.binaries.load(copy.path)) else []
        return tuple(better)

    def _alternatives(self, process: Process, consumer: Mapped, provider: Mapped) -> list[Copy]:
        """Other files of the provider's name: those the consumer would reach by itself come first."""
        name = posixpath.basename(provider.library.name)
        hits = process.search.hits(name, consumer.requester, process.program)
        copies: dict[str, Copy] = {}
        for copy in (
            *(h.copy for h in hits if h.binary),
            *provider.library.hidden,
            *self._elsewhere(process, name),
        ):
            copies.setdefault(copy.path, copy)
        copies.pop(provider.binary.path, None)
        return list(copies.values())

    def _supplies(self, copy: Copy, references: list[Reference]) -> list[Reference]:
        try:
            return self._context.binaries.load(copy.path).supplies(references)
        except (ElfError, Unreadable):  # a damaged copy is no better one
            return []

    def _elsewhere(self, process: Process, name: str) -> Iterator[Copy]:
        """By soname too: `make install` without `ldconfig` may leave only libx.so.1.2.3."""
        seen = set()
        for path in self._inventory.of_stem(stem(name)):
            if (
                self._usable(process, path)
                and name in (posixpath.basename(path), self._soname(path))
                and self._real(path) not in seen
            ):
                seen.add(self._real(path))
                yield Copy(self._real(path), "elsewhere", posixpath.dirname(path))

    def _usable(self, process: Process, path: str) -> bool:
        """Whether this job could be pointed at a file: not a stub, a private copy, or another Python's."""
        name, environment = library_name(path), _ENVIRONMENT.match(path)
        if name is None or name.private or "/stubs/" in path:
            return False
        if environment and not any(within(own, environment.group()) for own in self.own_folders):
            return False
        binary = self._context.binaries.get(path)
        return binary is not None and binary.machine == process.search.machine

    def _barrier(self, path: str) -> str:
        """The folder that may not be entered on the way to a file, or else the file."""
        try:
            return self._context.tree.real(path) or path
        except Unreadable as error:
            return posixpath.dirname(error.path)

    def _soname(self, path: str) -> str:
        return self._context.binaries.load(path).elf.soname or posixpath.basename(path)

    def _real(self, path: str) -> str:
        try:
            return self._context.tree.real(path) or path
        except Unreadable:
            return path


def _belongs(reference: Reference, provider: Mapped, direct: bool) -> bool:
    """A versioned symbol names its library, and C libraries put their own name first: nccl, cudnn, MPI_."""
    if reference.library:
        return reference.library in (provider.library.name, provider.binary.elf.soname)
    if is_host_symbol(provider.library.name, reference.name):
        return True
    own = re.sub("^lib", "", stem(provider.library.name)).lower().replace("cudart", "cuda")
    return (
        direct
        and len(own) > 2
        and re.match(rf"_*(?i:{re.escape(own)})[A-Z_](?<!cublasL)", reference.name) is not None
    )
