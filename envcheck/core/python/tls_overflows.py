"""Finds the imports that run out of static TLS, alone or after the job's earlier imports."""

from __future__ import annotations

import re
from dataclasses import replace
from typing import Iterable, Iterator

from envcheck.core.context import TargetContext
from envcheck.core.facts.loading import EntryPoint
from envcheck.core.facts.one_process import TlsOverflow
from envcheck.core.loader.binaries import Binary
from envcheck.core.loader.simulation import LoadSimulation
from envcheck.core.loader.static_tls import StaticTls
from envcheck.core.python.job_process import JobProcess

# The words of `_dl_allocate_static_tls` in glibc's elf/dl-reloc.c
_LOADER_ERROR = re.compile(r"(?<!\S)(/\S+): cannot allocate memory in static TLS block")


def find_tls_overflows(
    context: TargetContext,
    interpreter: LoadSimulation,
    entries: Iterable[EntryPoint],
    job: JobProcess,
) -> tuple[TlsOverflow, ...]:
    """Return the first overflow in the job's process, and that of each other import."""
    imports = {entry.name: entry for entry in entries if entry.kind == "import"}

    processes = [job.imports]
    in_job = set(job.imports)
    for name, entry in imports.items():
        if name not in in_job:
            processes.append((*entry.after, name))

    at_start = [mapped.binary for mapped in interpreter.process.mapped]
    untouched = StaticTls(context.tree, context.env, at_start)

    overflows: dict[str, TlsOverflow] = {}
    for names in processes:
        with context.gap_on_error("libraries", "static TLS"):
            in_order = [imports[name] for name in names if name in imports]
            for overflow in _replay(context, untouched.fork(), in_order, job):
                overflows.setdefault(overflow.module, overflow)

    return tuple(overflows.values())


def _replay(
    context: TargetContext, area: StaticTls, entries: list[EntryPoint], job: JobProcess
) -> Iterator[TlsOverflow]:
    """Yield the overflow at which a process stops. A real import overrules the prediction."""
    for entry in entries:
        refused = area.load(_list_binaries(context, entry, job))

        holders = {binary.path: size for binary, size in area.holders.items()}
        overflow = TlsOverflow(entry.name, library="", reserve=area.reserve, holders=holders)

        observed_path = _find_refused_path(context, entry)
        if observed_path:
            binary = context.binaries.get(observed_path)
            size = area.read_block(binary).size if binary else 0
            holders.pop(observed_path, None)
            yield replace(overflow, library=observed_path, size=size)
            return

        was_run_to_its_end = entry.probe is not None and entry.probe.result == "ok"
        if refused is not None and not was_run_to_its_end:
            yield replace(overflow, library=refused.path, size=area.read_block(refused).size)
            return


def _list_binaries(context: TargetContext, entry: EntryPoint, job: JobProcess) -> list[Binary]:
    """Return the libraries that an import loads, without those of its first use."""
    libraries = [*job.indirect_libraries.get(entry.name, ()), *entry.libraries]
    paths = [library.copy.path for library in libraries if not library.late]
    return [binary for binary in map(context.binaries.get, paths) if binary]


def _find_refused_path(context: TargetContext, entry: EntryPoint) -> str:
    """Return the library for which the real loader found no room, or ""."""
    match = _LOADER_ERROR.search(entry.probe.error) if entry.probe else None
    if match is None:
        return ""
    return context.tree.realpath(match.group(1)) or match.group(1)
