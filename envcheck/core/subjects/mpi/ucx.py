"""UCX's modules and settings. `ucx_info -d` lists only what this machine's devices allow, so files are read."""

from __future__ import annotations

import posixpath
from typing import Iterator

from envcheck.core.components.table import BY_NAME
from envcheck.core.facts.mpi import Plugin, Setting, Ucx
from envcheck.core.filesystem import absolute
from envcheck.core.formats.mpi_settings import selects, ucx_parameters
from envcheck.core.loader.binaries import Binary
from envcheck.core.loader.process import Mapped
from envcheck.core.subjects.context import CollectorContext
from envcheck.core.subjects.mpi.data import UCX_BUILT_IN, UCX_LISTS_SINCE
from envcheck.core.subjects.mpi.loaded import (
    LoadedMpi,
    by_default,
    embedded,
    first_file,
    home,
    links,
    native,
    prefix_of,
    read_settings,
    variable,
)
from envcheck.core.version import numbers


class Ucxs:
    def __init__(self, collector: CollectorContext) -> None:
        self._collector = collector
        self._context = collector.context
        self._found: dict[str, Ucx] = {}

    def under(self, loaded: LoadedMpi) -> Ucx | None:
        """The UCX that a library loads."""
        services = loaded.needs("libucs")
        if services is not None and services.binary.path not in self._found:
            self._found[services.binary.path] = self._read(loaded, services)
        return self._found[services.binary.path] if services else None

    def default(self, prefix: str = "") -> Ucx | None:
        """The one in a prefix, or else the one that the default search finds."""
        for name in ("libucp", "libucs"):
            paths = [
                path
                for path in self._collector.inventory.of_stem(name)
                if prefix_of(path) == prefix
            ]
            binary = next(iter(native(self._collector, paths)), None) or by_default(
                self._collector, f"{name}.so.0"
            )
            if binary is not None:
                return self.under(LoadedMpi(self._collector, binary))
        return None

    def all(self) -> tuple[Ucx, ...]:
        with self._context.looking("mpi", "UCX"):
            for use in self._collector.uses("libucp"):
                self.under(LoadedMpi(self._collector, use.library.binary))
            if not self._found and self._collector.inventory.of_stem("libucs"):
                self.default()
        return tuple(self._found.values())

    def _read(self, loaded: LoadedMpi, services: Mapped) -> Ucx:
        protocols = loaded.needs("libucp")
        version = (
            self._collector.versions.read(BY_NAME["ucx"], protocols.binary)[0]
            if protocols
            else None
        )
        files = self._files(services) if not version or numbers(version) >= UCX_LISTS_SINCE else []
        stated = read_settings(self._context, files, ucx_parameters)

        def setting(name: str) -> Setting | None:
            return variable(self._context, name) or stated.get(name)

        named = setting("UCX_MODULE_DIR")
        other = (
            absolute(named.value, self._context.launch.workdir)
            if named
            else _compiled(services.binary, "lib")
        )
        folders = tuple(
            dict.fromkeys(
                filter(None, (f"{posixpath.normpath(services.requester.origin)}/ucx", other))
            )
        )
        modules = dict(self._modules(loaded, services, folders, setting("UCX_MODULES")))
        return Ucx(services.binary.path, version, folders, modules, setting("UCX_TLS"))

    def _files(self, services: Mapped) -> list[str]:
        """The one that wins comes first."""
        workdir, named = self._context.launch.workdir, self._context.env.get("UCX_CONFIG_DIR")
        beside = posixpath.normpath(f"{services.requester.origin}/../etc/ucx")
        folders = (workdir, named, home(self._context), beside, _compiled(services.binary, "etc"))
        return [
            posixpath.join(absolute(folder, workdir), "ucx.conf") for folder in folders if folder
        ]

    def _modules(
        self, loaded: LoadedMpi, services: Mapped, folders: tuple[str, ...], allowed: Setting | None
    ) -> Iterator[tuple[str, Plugin]]:
        transports = loaded.needs("libuct")
        # A module's name ends as that of libucs does.
        ending = services.binary.soname.partition(".")[2]
        for name, runtimes in UCX_BUILT_IN.items():
            path = first_file(self._context, folders, f"libuct_{name}.{ending}")
            if path is not None:
                yield (
                    name,
                    loaded.plugin(
                        path, allowed if allowed and not selects(allowed.value, name) else None
                    ),
                )
            elif transports and links(transports.binary, runtimes):
                yield name, Plugin(transports.binary.path)
        mlx5 = first_file(self._context, folders, f"libuct_ib_mlx5.{ending}")
        yield from [("ib_mlx5", Plugin(mlx5))] if mlx5 else []


def _compiled(services: Binary, kind: str) -> str | None:
    """The folder of modules (lib) or of settings (etc) that it was configured with."""
    return embedded(services, rf"\0((?:/[\w.+-]+)*/{kind}(?:64|/\w+-linux-gnu)?/ucx)/?\0")
