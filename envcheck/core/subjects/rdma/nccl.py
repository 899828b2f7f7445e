"""Which settings one build of NCCL or RCCL reads, and which libraries it tries to open."""

from __future__ import annotations

import posixpath
import re
from typing import Iterator

from envcheck.core.components.table import BY_NAME
from envcheck.core.components.versions import find_embedded_versions
from envcheck.core.facts.rdma import Setting
from envcheck.core.filesystem import absolute_path
from envcheck.core.formats.sonames import stem
from envcheck.core.loader.binaries import Binary
from envcheck.core.loader.process import MappedFile
from envcheck.core.redaction import redact
from envcheck.core.subjects.context import CollectorContext
from envcheck.core.subjects.mpi.settings import find_account_home, find_home
from envcheck.core.subjects.rdma import data
from envcheck.core.subjects.rdma.verbs import read_config_file
from envcheck.core.version import version_numbers

# The first release that reads a setting, for those that not every release reads
_SETTING_READ_SINCE = {
    "NCCL_NET": data.NET_VARIABLE_SINCE,
    "NCCL_NET_PLUGIN": data.PLUGIN_BY_SUFFIX_SINCE,
    "NCCL_IBVERBS_LIB": data.VERBS_VARIABLE_SINCE,
}
_FIRST_RELEASE = (2, 0)


def parse_nccl_conf(text: str) -> dict[str, str]:
    """Parse nccl.conf as NCCL does: nothing is trimmed or unquoted, and the first line wins."""
    settings = {}
    for line in reversed(text.split("\n")):
        name, equals, value = line.partition("=")
        if equals:
            settings[name] = value
    return settings


class Nccl:
    """One build of NCCL or RCCL.

    With no library, or one whose release cannot be told, it does all that the newest release does.
    """

    def __init__(self, collector: CollectorContext, library: MappedFile | None) -> None:
        self._context = collector.context
        self.library = library

        self.kind = "nccl"
        self.version = ""
        self.is_linked_in = library is not None and stem(library.binary.path) not in data.NCCL_STEMS

        if library is not None:
            self.kind = "rccl" if self._is_rccl(library.binary) else "nccl"
            self.version = self._read_version(collector, library.binary)

        self.settings = self._read_settings()

    def verbs_names(self) -> list[str]:
        """Return the names under which it tries to open libibverbs, in order."""
        # What a file with NCCL inside links may be for its other code.
        if self.library is not None and not self.is_linked_in:
            linked = [name for name in self.library.binary.elf.needed if stem(name) == "libibverbs"]
            if linked:  # it was built with RDMA_CORE=1
                return linked
        return [self._get_value("NCCL_IBVERBS_LIB"), "libibverbs.so", "libibverbs.so.1"]

    def mlx5_names(self) -> list[str]:
        """Return the names under which it tries to open libmlx5 itself, if it does."""
        if self.library is None:
            return []

        has_version = len(version_numbers(self.version)) > 1
        is_new_enough = has_version and self._is_at_least(data.OPENS_MLX5_SINCE)
        if is_new_enough or self.library.binary.search(rb"libmlx5\.so"):
            return ["libmlx5.so", "libmlx5.so.1"]
        return []

    def plugin_names(self) -> Iterator[list[str]]:
        """Yield the names that it tries for each network plugin that it would load.

        An empty list stands for a plugin that is linked into the process.
        """
        prefixes = self._list_plugin_prefixes()
        value = self._get_value("NCCL_NET_PLUGIN")
        if not self._is_at_least(data.PLUGINS_SINCE) or value.lower() == "none":
            return

        # Before the value was a list, an empty one meant the default too.
        is_list = self._is_at_least(data.PLUGIN_LIST_SINCE)
        if "NCCL_NET_PLUGIN" not in self.settings or not (value or is_list):
            yield [f"{prefix}.so" for prefix in prefixes]

        names = value.split(",") if is_list else [value]
        for name in filter(None, names):
            as_suffix = [f"{prefix}-{name}.so" for prefix in prefixes]
            if not self._is_at_least(data.PLUGIN_BY_NAME_SINCE):
                yield as_suffix
            elif name.upper() == "STATIC_PLUGIN":
                if self.library is not None:
                    yield []
            elif "/" in name or re.fullmatch(r"lib.*\.so", name):
                yield [name]
            else:
                yield [name, *as_suffix]

    def find_accepted_plugin_versions(self) -> tuple[int, ...]:
        """Return each N for which the library looks up the symbol ncclNetPlugin_vN."""
        if self.library is None:
            return ()

        versions: list[int] = []
        while True:
            not_yet_seen = b"".join(rb"(?!%d\0)" % version for version in versions)
            match = self.library.binary.search(rb"ncclNetPlugin_v%s([1-9]\d?)\0" % not_yet_seen)
            if match is None:
                return tuple(sorted(versions))
            versions.append(int(match.group(1)))

    def _is_rccl(self, binary: Binary) -> bool:
        if self.is_linked_in:
            return ".hip_fatbin" in binary.sections
        return stem(binary.path) == "librccl"

    def _read_version(self, collector: CollectorContext, binary: Binary) -> str:
        spec = BY_NAME[self.kind]
        if self.is_linked_in:  # the file's name and its package have a version of their own
            return next((version for version, _ in find_embedded_versions(spec, binary)), "")

        version, _ = collector.versions.read(spec, binary)
        return version or ""

    def _is_at_least(self, release: tuple[int, int]) -> bool:
        version = version_numbers(self.version)[:2]
        is_unknown = len(version) < 2 or version < _FIRST_RELEASE
        return is_unknown or version >= release

    def _get_value(self, name: str) -> str:
        setting = self.settings.get(name)
        return setting.value if setting else ""

    def _list_plugin_prefixes(self) -> list[str]:
        if self.library is None:
            return ["libnccl-net", "librccl-net"]

        prefixes = [f"lib{self.kind}-net"]
        if self.kind == "rccl" and self.library.binary.search(rb"\0libnccl-net(\.so)?\0"):
            prefixes.append("libnccl-net")
        return prefixes

    def _read_settings(self) -> dict[str, Setting]:
        """Return the settings that this release reads. The environment wins over the files."""
        env = self._context.env
        sources = [("", env)]
        for path in self._list_conf_files():
            sources.append((path, self._read_conf_file(path)))

        settings = {}
        for path, values in reversed(sources):
            for name in data.NCCL_SETTINGS:
                read_since = _SETTING_READ_SINCE.get(name, _FIRST_RELEASE)
                if name in values and self._is_at_least(read_since):
                    settings[name] = Setting(value=redact(values[name], env), file=path)
        return settings

    def _list_conf_files(self) -> list[str]:
        """Return the user's file, which wins, and then the system's."""
        launch = self._context.launch

        # On a live system the job's account is not recorded, and HOME stands for its home.
        if launch.at_rest and not self._is_at_least(data.HOME_VARIABLE_SINCE):
            home = find_account_home(self._context)
        else:
            home = find_home(self._context)

        user_file = posixpath.join(home, f".{self.kind}.conf")
        if self._is_at_least(data.CONF_VARIABLE_SINCE):
            user_file = launch.env.get("NCCL_CONF_FILE") or user_file

        return [
            absolute_path(path, launch.workdir) for path in (user_file, f"/etc/{self.kind}.conf")
        ]

    def _read_conf_file(self, path: str) -> dict[str, str]:
        text = read_config_file(self._context, path)
        if self._is_at_least(data.CONF_CRLF_SINCE):
            text = text.replace("\r\n", "\n")
        return parse_nccl_conf(text)
