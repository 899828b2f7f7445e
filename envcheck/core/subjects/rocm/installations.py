"""Every installation of ROCm and of its libraries, and which of them load."""

from __future__ import annotations

import posixpath
from dataclasses import replace
from typing import Iterator

from envcheck.core.components.packages import DPKG
from envcheck.core.components.versions import Clue
from envcheck.core.facts.components import Installation
from envcheck.core.facts.rocm import SmiBinding
from envcheck.core.filesystem import absolute
from envcheck.core.formats.sonames import stem
from envcheck.core.loader.binaries import Binary
from envcheck.core.subjects.context import CollectorContext
from envcheck.core.subjects.rocm.data import LIBRARIES, RocmLibrary
from envcheck.core.subjects.rocm.version_detection import Clues, prefix_of, settle, split_name


def find_installations(
    collector: CollectorContext, binding: SmiBinding | None
) -> dict[str, list[Installation]]:
    finder = _Finder(collector, binding)
    found = {row.name: finder.libraries(row) for row in LIBRARIES}
    found["rocm"] = finder.releases(found)
    found["rocm-cmake"] = finder.cmake([each.path for each in found["rocm"]])
    return found


class _Finder:
    def __init__(self, collector: CollectorContext, binding: SmiBinding | None) -> None:
        self._collector = collector
        self._context = collector.context
        self._tree = collector.context.tree
        self._clues = Clues(collector)
        self._loaded_by: dict[str, list[str]] = {}
        imports = {entry.name: entry.label for entry in collector.entries if entry.kind == "import"}
        for entry in collector.entries:
            for library in entry.libraries:
                self._loaded_by.setdefault(library.copy.path, []).append(entry.label)
        for load in binding.loads if binding else ():
            if load.library and load.importer in imports:
                self._loaded_by.setdefault(load.library.path, []).append(imports[load.importer])

    def libraries(self, row: RocmLibrary) -> list[Installation]:
        paths = [
            *(path for path in self._loaded_by if stem(path) == row.stem),
            *self._collector.inventory.of_stem(row.stem),
        ]
        machine = self._collector.default.process.search.machine
        # Wheels store links as full copies, so one soname in one folder is one installation.
        chosen: dict[tuple[str, str], Binary] = {}
        for binary in map(self._context.binaries.get, paths):
            if binary and binary.machine == machine:
                chosen.setdefault((posixpath.dirname(binary.path), binary.soname), binary)
        return [
            Installation(
                binary.path,
                *self._settle(binary.path, self._clues.of_library(row, binary)),
                soname=soname,
                loaded_by=tuple(dict.fromkeys(self._loaded_by.get(binary.path, ()))),
                default=self._default(soname) == folder,
            )
            for (folder, soname), binary in chosen.items()
        ]

    def releases(self, libraries: dict[str, list[Installation]]) -> list[Installation]:
        """A job's ROCm is that of its HIP runtime. A folder without one counts if something in it names a release."""
        found: dict[tuple[str, str | None], Installation] = {}
        for row in LIBRARIES:
            known = {prefix for prefix, _ in found}
            for library in libraries[row.name]:
                prefix = prefix_of(library.path)
                if row.name == "hip" or (prefix not in known and split_name(library.path)[1]):
                    version, evidence = self._settle(
                        prefix, self._clues.of_release(prefix, row, library.path)
                    )
                    counts = row.name == "hip" or not libraries["hip"]
                    loaded_by, default = (
                        (library.loaded_by, library.default) if counts else ((), False)
                    )
                    found.setdefault(
                        (prefix, version),
                        Installation(prefix, version, evidence, "", loaded_by, default),
                    )
        homes = self._homes()
        for prefix in homes:
            if all(prefix != known for known, _ in found) and self._tree.is_file(
                prefix + "/.info/version"
            ):
                found[prefix, ""] = Installation(
                    prefix, *self._settle(prefix, self._clues.of_release(prefix))
                )
        return self._with_default(list(found.values()), homes) or self._only_packaged("rocm-core")

    def cmake(self, releases: list[str]) -> list[Installation]:
        python = [self._collector.site.python.prefix] if self._collector.site else []
        found = []
        for prefix in dict.fromkeys((*releases, *self._homes(), *python, "/usr/local", "/usr")):
            with self._context.looking("rocm"):
                path = self._clues.cmake_file(prefix)
                if path:
                    found.append(
                        Installation(path, *self._settle(path, self._clues.of_cmake(path)))
                    )
        return found or self._only_packaged("rocm-cmake")

    def _homes(self) -> list[str]:
        """The folders where AMD's packages may be, without links. The one that tools would take comes first."""
        named = filter(None, map(self._context.env.get, ("ROCM_PATH", "ROCM_HOME")))
        folders = [
            *(absolute(folder, self._context.launch.workdir) for folder in named),
            "/opt/rocm",
        ]
        real: list[str | None] = []
        with self._context.looking("rocm"):
            real.extend(map(self._tree.real, folders))
            real.extend(
                map(
                    self._tree.real,
                    self._tree.glob("/opt", "rocm*") + self._tree.glob("/opt/rocm", "core*"),
                )
            )
        return list(dict.fromkeys(filter(None, real)))

    def _with_default(self, found: list[Installation], homes: list[str]) -> list[Installation]:
        """Where the loader finds none, the default is the one that ROCM_PATH or /opt/rocm leads to."""
        if not homes or any(each.default for each in found):
            return found
        named = [self._context.env.get(name) for name in ("ROCM_PATH", "ROCM_HOME")]
        chosen = homes[0] if any(named) or self._tree.is_folder("/opt/rocm") else None
        return [replace(each, default=each.path == chosen) for each in found]

    def _only_packaged(self, name: str) -> list[Installation]:
        return [
            Installation(DPKG + "/status", *settle([clue])) for clue in self._clues.packages(name)
        ]

    def _default(self, soname: str) -> str | None:
        """The folder of the copy that the default search finds."""
        binary = self._collector.default.process.would_take(soname)
        return posixpath.dirname(binary.path) if binary else None

    def _settle(self, subject: str, clues: Iterator[Clue]) -> tuple[str | None, tuple[str, ...]]:
        read: list[Clue] = []
        with self._context.looking("versions", subject):
            read.extend(clues)
        return settle(read)
