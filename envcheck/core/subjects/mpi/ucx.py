"""Finds each UCX, with its modules and its settings.

They are read from files, because `ucx_info -d` lists only what this machine's devices allow.
"""

from __future__ import annotations

import posixpath

from envcheck.core.components.table import BY_NAME
from envcheck.core.context import TargetContext
from envcheck.core.facts.mpi import Plugin, Setting, Ucx
from envcheck.core.filesystem import absolute_path
from envcheck.core.formats.mpi_settings import mca_list_allows, ucx_parameters
from envcheck.core.loader.binaries import Binary
from envcheck.core.loader.process import MappedFile
from envcheck.core.subjects.context import CollectorContext
from envcheck.core.subjects.mpi.data import UCX_BUILT_IN, UCX_LISTS_SINCE
from envcheck.core.subjects.mpi.loaded import LoadedLibrary
from envcheck.core.subjects.mpi.lookup import (
    find_by_default_search,
    find_embedded,
    find_file,
    find_linked,
    install_prefix,
    read_native_binaries,
)
from envcheck.core.subjects.mpi.settings import find_home, read_settings_files, read_variable
from envcheck.core.version import version_numbers


class UcxFinder:
    """Finds copies of UCX, and reads each only once."""

    def __init__(self, collector: CollectorContext) -> None:
        self._collector = collector
        self._by_path: dict[str, Ucx] = {}  # the path is that of libucs

    def find_loaded_by(self, loaded: LoadedLibrary) -> Ucx | None:
        """Return the UCX that a library loads."""
        libucs = loaded.find_dependency("libucs")
        if libucs is None:
            return None

        path = libucs.binary.path
        if path not in self._by_path:
            self._by_path[path] = _read_ucx(self._collector, loaded, libucs)
        return self._by_path[path]

    def find_default(self, prefix: str = "") -> Ucx | None:
        """Return the UCX in a prefix, or else the one that the default search finds."""
        for name in ("libucp", "libucs"):
            binary = self._find_library(name, prefix)
            if binary is not None:
                return self.find_loaded_by(LoadedLibrary(self._collector, binary))
        return None

    def find_all(self) -> tuple[Ucx, ...]:
        """Return those found so far and those that entry points load, or else the default one."""
        collector = self._collector

        with collector.context.gap_on_error("mpi", "UCX"):
            for use in collector.find_library_uses("libucp"):
                self.find_loaded_by(LoadedLibrary(collector, use.library.binary))
            if not self._by_path and collector.inventory.find_by_stem("libucs"):
                self.find_default()

        return tuple(self._by_path.values())

    def _find_library(self, name: str, prefix: str) -> Binary | None:
        collector = self._collector
        paths = [
            path
            for path in collector.inventory.find_by_stem(name)
            if install_prefix(path) == prefix
        ]

        in_prefix = read_native_binaries(collector, paths)
        if in_prefix:
            return in_prefix[0]
        return find_by_default_search(collector, f"{name}.so.0")


def _read_ucx(collector: CollectorContext, loaded: LoadedLibrary, libucs: MappedFile) -> Ucx:
    context = collector.context

    version = None
    libucp = loaded.find_dependency("libucp")
    if libucp is not None:
        version, _ = collector.versions.read(BY_NAME["ucx"], libucp.binary)

    file_settings = {}
    if not version or version_numbers(version) >= UCX_LISTS_SINCE:
        files = _list_settings_files(context, libucs)
        file_settings = read_settings_files(context, files, ucx_parameters)

    def get_setting(name: str) -> Setting | None:
        return read_variable(context, name) or file_settings.get(name)

    directories = _list_module_directories(context, libucs, get_setting("UCX_MODULE_DIR"))
    modules = _find_modules(
        context, loaded, libucs, directories=directories, selection=get_setting("UCX_MODULES")
    )
    return Ucx(
        path=libucs.binary.path,
        version=version,
        folders=directories,
        modules=modules,
        transports=get_setting("UCX_TLS"),
    )


def _list_settings_files(context: TargetContext, libucs: MappedFile) -> list[str]:
    """Return the paths at which UCX looks for ucx.conf. The one that wins comes first."""
    workdir = context.launch.workdir
    directories = (
        workdir,
        context.env.get("UCX_CONFIG_DIR"),
        find_home(context),
        posixpath.normpath(f"{libucs.requester.origin}/../etc/ucx"),
        _find_configured_directory(libucs.binary, "etc"),
    )

    return [
        posixpath.join(absolute_path(directory, workdir), "ucx.conf")
        for directory in directories
        if directory
    ]


def _list_module_directories(
    context: TargetContext, libucs: MappedFile, module_dir: Setting | None
) -> tuple[str, ...]:
    """Return the directory beside libucs, and then UCX_MODULE_DIR or else the configured one."""
    first = f"{posixpath.normpath(libucs.requester.origin)}/ucx"

    if module_dir is None:
        second = _find_configured_directory(libucs.binary, "lib")
    else:
        second = absolute_path(module_dir.value, context.launch.workdir)

    if not second or second == first:
        return (first,)
    return first, second


def _find_configured_directory(libucs: Binary, kind: str) -> str | None:
    """Return the directory of modules ("lib") or of settings ("etc") that was compiled in."""
    return find_embedded(libucs, rf"\0((?:/[\w.+-]+)*/{kind}(?:64|/\w+-linux-gnu)?/ucx)/?\0")


def _find_modules(
    context: TargetContext,
    loaded: LoadedLibrary,
    libucs: MappedFile,
    *,
    directories: tuple[str, ...],
    selection: Setting | None,
) -> dict[str, Plugin]:
    """Return the modules for GPUs and InfiniBand, by name. `selection` is UCX_MODULES."""
    libuct = loaded.find_dependency("libuct")
    suffix = libucs.binary.soname.partition(".")[2]  # a module's name ends as that of libucs does

    modules = {}
    for name, runtimes in UCX_BUILT_IN.items():
        path = find_file(context, directories, f"libuct_{name}.{suffix}")
        if path is not None:
            is_excluded = selection is not None and not mca_list_allows(selection.value, name)
            modules[name] = loaded.try_plugin(path, excluded_by=selection if is_excluded else None)
        elif libuct and find_linked(libuct.binary, runtimes):
            modules[name] = Plugin(libuct.binary.path)

    mlx5 = find_file(context, directories, f"libuct_ib_mlx5.{suffix}")
    if mlx5:
        modules["ib_mlx5"] = Plugin(mlx5)
    return modules
