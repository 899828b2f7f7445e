"""What one build of NCCL or RCCL reads, and which names it tries."""

from __future__ import annotations

import posixpath
import re
from typing import Iterator

from envcheck.core.components.table import BY_NAME
from envcheck.core.facts.rdma import Setting
from envcheck.core.filesystem import absolute
from envcheck.core.formats.sonames import stem
from envcheck.core.loader.process import Mapped
from envcheck.core.redaction import redact
from envcheck.core.subjects.context import CollectorContext
from envcheck.core.subjects.mpi.loaded import account_home, home
from envcheck.core.subjects.rdma import data as rdma
from envcheck.core.subjects.rdma.verbs import read_settings_file
from envcheck.core.version import numbers

_READ_SINCE = {
    "NCCL_NET": rdma.NET_VARIABLE,
    "NCCL_NET_PLUGIN": rdma.PLUGIN_BY_SUFFIX,
    "NCCL_IBVERBS_LIB": rdma.VERBS_VARIABLE,
}


def conf_settings(text: str) -> dict[str, str]:
    """As NCCL reads nccl.conf: nothing is trimmed or unquoted, and the first line for a name wins."""
    lines = (line.partition("=") for line in reversed(text.split("\n")))
    return {name: value for name, equals, value in lines if equals}


class Nccl:
    """With no library, or one whose release cannot be told, it does all that the newest release does."""

    def __init__(self, collector: CollectorContext, library: Mapped | None) -> None:
        self._context = collector.context
        self.library = library
        self.kind = "rccl" if library and stem(library.binary.path) == "librccl" else "nccl"
        spec = BY_NAME.get(self.kind)
        self.version = (
            collector.versions.read(spec, library.binary)[0] if spec and library else None
        ) or ""
        self.settings = self._read_settings()

    def since(self, release: tuple[int, int]) -> bool:
        known = numbers(self.version)[:2]
        return len(known) < 2 or known[0] < 2 or known >= release

    def value(self, name: str) -> str:
        return self.settings[name].value if name in self.settings else ""

    def verbs_names(self) -> list[str]:
        needed = self.library.binary.elf.needed if self.library else ()
        linked = [name for name in needed if stem(name) == "libibverbs"]  # built with RDMA_CORE=1
        return linked or [self.value("NCCL_IBVERBS_LIB"), "libibverbs.so", "libibverbs.so.1"]

    def mlx5_names(self) -> list[str]:
        if self.library is None:
            return []
        dated = len(numbers(self.version)) > 1 and self.since(rdma.OPENS_MLX5)
        return (
            ["libmlx5.so", "libmlx5.so.1"]
            if dated or self.library.binary.search(rb"libmlx5\.so")
            else []
        )

    def plugin_names(self) -> Iterator[list[str]]:
        """For each plugin that it would load, the names that it tries."""
        prefixes = [f"lib{self.kind}-net"] if self.library else ["libnccl-net", "librccl-net"]
        if (
            self.library
            and self.kind == "rccl"
            and self.library.binary.search(rb"\0libnccl-net(\.so)?\0")
        ):
            prefixes.append("libnccl-net")
        value = self.value("NCCL_NET_PLUGIN")
        if not self.since(rdma.PLUGINS) or value.lower() == "none":
            return
        if "NCCL_NET_PLUGIN" not in self.settings or not (value or self.since(rdma.PLUGIN_LIST)):
            yield [f"{prefix}.so" for prefix in prefixes]
        for name in filter(None, value.split(",") if self.since(rdma.PLUGIN_LIST) else [value]):
            suffixed = [f"{prefix}-{name}.so" for prefix in prefixes]
            if not self.since(rdma.PLUGIN_BY_NAME):
                yield suffixed
            elif name.upper() != "STATIC_PLUGIN":
                yield (
                    [name] if "/" in name or re.fullmatch(r"lib.*\.so", name) else [name, *suffixed]
                )
            elif self.library is not None:  # the plugin is linked into the process
                yield []

    def accepted_plugins(self) -> tuple[int, ...]:
        found: list[int] = []
        while self.library is not None:
            others = b"".join(rb"(?!%d\0)" % version for version in found)
            match = self.library.binary.search(rb"ncclNetPlugin_v%s([1-9]\d?)\0" % others)
            if match is None:
                break
            found.append(int(match.group(1)))
        return tuple(sorted(found))

    def _read_settings(self) -> dict[str, Setting]:
        env = self._context.env
        sources = [("", env), *((path, self._read_file(path)) for path in self._files())]
        return {
            name: Setting(redact(values[name], env), path)
            for path, values in reversed(sources)
            for name in rdma.SETTINGS
            if name in values and self.since(_READ_SINCE.get(name, (2, 0)))
        }

    def _files(self) -> list[str]:
        launch = self._context.launch
        # On a live system the job's account is not recorded, and HOME stands for its home.
        by_account = launch.at_rest and not self.since(rdma.HOME_VARIABLE)
        folder = account_home(self._context) if by_account else home(self._context)
        chosen = launch.env.get("NCCL_CONF_FILE") if self.since(rdma.CONF_VARIABLE) else None
        own = chosen or posixpath.join(folder, f".{self.kind}.conf")
        return [absolute(path, launch.workdir) for path in (own, f"/etc/{self.kind}.conf")]

    def _read_file(self, path: str) -> dict[str, str]:
        text = read_settings_file(self._context, path)
        return conf_settings(text.replace("\r\n", "\n") if self.since(rdma.CONF_CRLF) else text)
