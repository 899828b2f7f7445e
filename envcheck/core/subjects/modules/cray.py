"""The Cray PE: its release, its compiler suite, and which entry points load its MPI."""

from __future__ import annotations

import posixpath
import re
from typing import Iterator

from envcheck.core.context import TargetContext
from envcheck.core.facts.components import Installation
from envcheck.core.facts.modules import Cray, Loaded, MpiUser
from envcheck.core.filesystem import Unreadable, absolute, within
from envcheck.core.formats.modulefiles import release
from envcheck.core.formats.sonames import stem
from envcheck.core.redaction import redact
from envcheck.core.subjects.context import CollectorContext
from envcheck.core.subjects.modules import data as known
from envcheck.core.subjects.modules.defaults import Defaults
from envcheck.core.subjects.modules.system import elements, is_file


def collect_cray(collector: CollectorContext, loaded: tuple[Loaded, ...]) -> Cray:
    context = collector.context
    found, no_release = _release(context, loaded)
    suites = list(_suites(context.env, loaded))
    collector.installations.update({"cray-cdt": [found] if found else [], "prgenv": suites})
    defaults = Defaults(collector)
    substitutes = tuple(defaults.substitutes())
    defaults.prefer_loaded_copies()
    users = tuple(_mpi_users(collector))
    present = bool(found or suites or users or defaults.folders or _has_folder(context))
    return Cray(
        present,
        no_release,
        _gtl_files(collector, defaults.folders),
        users,
        defaults.compared,
        substitutes,
    )


def _release(context: TargetContext, loaded: tuple[Loaded, ...]) -> tuple[Installation | None, str]:
    """The default release counts only where nothing selects another."""
    paths = [
        absolute(path, context.launch.workdir)
        for path in elements(context.env.get("MODULERCFILE", ""))
    ]
    # Under Lmod, the module of a release leaves MODULERCFILE unset.
    for module in () if paths else reversed(loaded):
        name, _, version = module.name.partition("/")
        if name in known.RELEASE_MODULES and re.match(r"[0-9]+\.[0-9]", version):
            return Installation(
                module.file or module.name, version, (f"module {module.name}",), default=True
            ), ""
    reasons = [] if paths else ["MODULERCFILE is unset"]
    for path in paths or known.RELEASE_FILES:
        try:
            found = _first_line_release(context, path)
        except Unreadable as error:
            reasons.append(str(error))
            continue
        if found:
            return Installation(path, found, ("first line",), default=True), ""
        reasons.append(f'{path} does not start with "#%Module CDT" or "#%Module CPE" and a release')
    return None, redact("; ".join(reasons), context.env)


def _first_line_release(context: TargetContext, path: str) -> str | None:
    if context.tree.stat(path) is None:
        raise Unreadable(path, "no such file")
    with context.tree.open(path) as blob:
        return release(blob.read(0, 256).decode("ascii", "replace"))


def _suites(env: dict[str, str], loaded: tuple[Loaded, ...]) -> Iterator[Installation]:
    """PE_ENV is the fallback, for sites whose own modules take the place of PrgEnv's."""
    for module in reversed(loaded):
        found = re.match(r"PrgEnv-([^/]+)", module.name, re.IGNORECASE)
        if found:
            path = module.file or module.name
            yield Installation(
                path, found.group(1).lower(), (f"module {module.name}",), default=True
            )
            return
    if re.fullmatch(r"[\w-]+", env.get("PE_ENV", "")):
        yield Installation("PE_ENV", env["PE_ENV"].lower(), ("variable PE_ENV",), default=True)


def _has_folder(context: TargetContext) -> bool:
    try:
        return context.tree.is_folder(known.CRAY_PE)
    except Unreadable:
        return True


def _mpi_users(collector: CollectorContext) -> Iterator[MpiUser]:
    for entry in collector.entries:
        replay = collector.replay(entry)
        if replay is None or entry.kind == "interpreter" or entry.unknown:
            continue
        process, paths = replay.process.mapped, {library.copy.path for library in entry.libraries}
        reached = (
            each
            for mapped in process
            if mapped.binary.path in paths
            for each in (mapped, *mapped.needs)
        )
        mpi = next(
            (each.binary.path for each in reached if _is_mpi(each.library.name, each.binary.path)),
            None,
        )
        if mpi:
            gtl = next(
                (
                    each.library.copy
                    for each in process
                    if _is_gtl(each.binary.elf.soname or each.binary.path)
                ),
                None,
            )
            sought = any(_is_gtl(name) for each in process for name in each.absent)
            yield MpiUser(entry.label, mpi, gtl, sought or gtl is not None)


def _is_mpi(name: str, path: str) -> bool:
    if stem(name) == "libmpi" and within(path, known.MPI_FOLDER):
        return True
    return any(re.fullmatch(known.MPI_LIBRARY, stem(each)) for each in (name, path))


def _is_gtl(name: str) -> bool:
    return re.fullmatch(known.GTL_LIBRARY, stem(name)) is not None


def _gtl_files(collector: CollectorContext, folders: list[str]) -> tuple[str, ...]:
    """Those of the loaded module, or else of the default release."""
    root = collector.context.env.get("CRAY_MPICH_ROOTDIR")
    for folder in (*folders, *([f"{root}/gtl/lib"] if root else []), known.DEFAULT_FOLDERS[0]):
        paths = (posixpath.join(folder, f"libmpi_gtl_{kind}.so.0") for kind in ("cuda", "hsa"))
        found = tuple(path for path in paths if is_file(collector.context, path))
        if found:
            return found
    return ()
