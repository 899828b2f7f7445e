"""The Cray PE: its release, its compiler suite, and which entry points load its MPI."""

from __future__ import annotations

import posixpath
import re
from typing import Iterator

from envcheck.core.context import TargetContext
from envcheck.core.facts.components import Installation
from envcheck.core.facts.loading import Copy, EntryPoint
from envcheck.core.facts.modules import Cray, Loaded, MpiUser
from envcheck.core.filesystem import Unreadable, absolute_path, is_within
from envcheck.core.formats.modulefiles import parse_cray_release
from envcheck.core.formats.sonames import stem
from envcheck.core.loader.process import Process
from envcheck.core.redaction import redact
from envcheck.core.subjects.context import CollectorContext
from envcheck.core.subjects.modules import data
from envcheck.core.subjects.modules.defaults import DefaultReleaseChecker
from envcheck.core.subjects.modules.system import is_visible_file, split_list

_MAX_FIRST_LINE = 256


def collect_cray(collector: CollectorContext, loaded: tuple[Loaded, ...]) -> Cray:
    context = collector.context
    pe_release, no_release_reason = _find_release(context, loaded)
    prgenv = _find_prgenv(context.env, loaded)
    collector.installations["cray-cdt"] = [pe_release] if pe_release else []
    collector.installations["prgenv"] = [prgenv] if prgenv else []

    checker = DefaultReleaseChecker(collector)
    substitutes = checker.find_substitutes()
    checker.recommend_module_copies()

    mpi_users = tuple(_find_mpi_users(collector))
    is_in_use = bool(pe_release or prgenv or mpi_users or checker.module_directories)

    return Cray(
        present=is_in_use or _has_pe_directory(context),
        no_release=no_release_reason,
        gtl_files=_find_gtl_files(context, checker.module_directories),
        mpi_users=mpi_users,
        compared=checker.has_compared,
        substitutes=substitutes,
    )


def _find_release(
    context: TargetContext, loaded: tuple[Loaded, ...]
) -> tuple[Installation | None, str]:
    """Return the release of the PE that is in use, or else the reason why none was found.

    The default release counts only where nothing selects another.
    """
    rc_files = split_list(context.env.get("MODULERCFILE", ""))
    if rc_files:
        paths = [absolute_path(path, context.launch.workdir) for path in rc_files]
        reasons = []
    else:
        # Under Lmod, the module of a release leaves MODULERCFILE unset.
        for module in reversed(loaded):
            name, _, version = module.name.partition("/")
            if name in data.RELEASE_MODULES and re.match(r"[0-9]+\.[0-9]", version):
                return _installation_from_module(module, version), ""

        paths = list(data.RELEASE_FILES)
        reasons = ["MODULERCFILE is unset"]

    for path in paths:
        try:
            stated_version = _read_release_file(context, path)
        except Unreadable as error:
            reasons.append(str(error))
            continue

        if stated_version:
            return Installation(path, stated_version, ("first line",), default=True), ""
        reasons.append(f'{path} does not start with "#%Module CDT" or "#%Module CPE" and a release')

    return None, redact("; ".join(reasons), context.env)


def _read_release_file(context: TargetContext, path: str) -> str | None:
    """Return the release that the first line of a modulerc file names. Raises Unreadable."""
    if context.tree.stat(path) is None:
        raise Unreadable(path, "no such file")

    with context.tree.open(path) as blob:
        return parse_cray_release(blob.read(0, _MAX_FIRST_LINE).decode("ascii", "replace"))


def _find_prgenv(env: dict[str, str], loaded: tuple[Loaded, ...]) -> Installation | None:
    """Return the compiler suite that is in use."""
    for module in reversed(loaded):
        match = re.match(r"PrgEnv-([^/]+)", module.name, re.IGNORECASE)
        if match:
            return _installation_from_module(module, match.group(1).lower())

    # At some sites, their own modules take the place of PrgEnv's.
    if re.fullmatch(r"[\w-]+", env.get("PE_ENV", "")):
        return Installation("PE_ENV", env["PE_ENV"].lower(), ("variable PE_ENV",), default=True)
    return None


def _installation_from_module(module: Loaded, version: str) -> Installation:
    evidence = (f"module {module.name}",)
    return Installation(module.file or module.name, version, evidence, default=True)


def _has_pe_directory(context: TargetContext) -> bool:
    try:
        return context.tree.is_directory(data.CRAY_PE)
    except Unreadable:
        return True


def _find_mpi_users(collector: CollectorContext) -> Iterator[MpiUser]:
    """Yield the entry points that load Cray MPICH, with its GPU transport layer (GTL), if any."""
    for entry in collector.entries:
        simulation = collector.simulation_of(entry)
        if simulation is None or entry.kind == "interpreter" or entry.unknown:
            continue

        process = simulation.process
        mpi = _find_cray_mpi(entry, process)
        if not mpi:
            continue

        gtl = _find_loaded_gtl(process)
        links_gtl = gtl is not None or _is_gtl_missing(process)
        yield MpiUser(entry=entry.label, mpi=mpi, gtl=gtl, links_gtl=links_gtl)


def _find_cray_mpi(entry: EntryPoint, process: Process) -> str | None:
    """Return the Cray MPICH that an entry point loads, or that one of its libraries needs."""
    entry_paths = {library.copy.path for library in entry.libraries}
    for mapped in process.mapped:
        if mapped.binary.path not in entry_paths:
            continue

        for candidate in (mapped, *mapped.needs):
            if _is_cray_mpi(candidate.library.name, candidate.binary.path):
                return candidate.binary.path

    return None


def _is_cray_mpi(name: str, path: str) -> bool:
    if stem(name) == "libmpi" and is_within(path, data.MPI_DIRECTORY):
        return True
    return bool(data.MPI_LIBRARY.fullmatch(stem(name)) or data.MPI_LIBRARY.fullmatch(stem(path)))


def _find_loaded_gtl(process: Process) -> Copy | None:
    for mapped in process.mapped:
        if _is_gtl(mapped.binary.elf.soname or mapped.binary.path):
            return mapped.library.copy
    return None


def _is_gtl_missing(process: Process) -> bool:
    return any(_is_gtl(name) for mapped in process.mapped for name in mapped.absent)


def _is_gtl(name: str) -> bool:
    return data.GTL_LIBRARY.fullmatch(stem(name)) is not None


def _find_gtl_files(context: TargetContext, module_directories: list[str]) -> tuple[str, ...]:
    """Return the GTL libraries of the loaded module, or else those of the default release."""
    directories = list(module_directories)
    mpich_root = context.env.get("CRAY_MPICH_ROOTDIR")
    if mpich_root:
        directories.append(f"{mpich_root}/gtl/lib")
    directories.append(data.DEFAULT_RELEASE_DIRECTORIES[0])

    for directory in directories:
        paths = [posixpath.join(directory, name) for name in data.GTL_FILES]
        existing = tuple(path for path in paths if is_visible_file(context, path))
        if existing:
            return existing

    return ()
