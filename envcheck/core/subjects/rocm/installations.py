"""Every installation of ROCm and of its libraries, and which of them load."""

from __future__ import annotations

import posixpath
from dataclasses import replace
from typing import Iterator

from envcheck.core.components.packages import DPKG
from envcheck.core.components.versions import VersionEvidence
from envcheck.core.facts.components import Installation
from envcheck.core.facts.rocm import SmiBinding
from envcheck.core.filesystem import absolute_path
from envcheck.core.formats.sonames import stem
from envcheck.core.loader.binaries import Binary
from envcheck.core.subjects.context import CollectorContext
from envcheck.core.subjects.rocm.data import LIBRARIES, RocmLibrary
from envcheck.core.subjects.rocm.version_detection import (
    VersionDetector,
    choose_version,
    installation_prefix,
    split_version_and_release,
)

_HOME_VARIABLES = ("ROCM_PATH", "ROCM_HOME")
_STANDARD_HOME = "/opt/rocm"


def find_installations(
    collector: CollectorContext, binding: SmiBinding | None
) -> dict[str, list[Installation]]:
    """Return the installations of each of ROCm's components, by the component's name."""
    finder = _InstallationFinder(collector, binding)
    libraries = {spec.name: finder.find_libraries(spec) for spec in LIBRARIES}
    releases = finder.find_releases(libraries)
    cmake = finder.find_rocm_cmake([release.path for release in releases])
    return {**libraries, "rocm": releases, "rocm-cmake": cmake}


class _InstallationFinder:
    def __init__(self, collector: CollectorContext, binding: SmiBinding | None) -> None:
        self._collector = collector
        self._context = collector.context
        self._tree = collector.context.tree
        self._detector = VersionDetector(collector)
        self._loaded_by = _index_loaders(collector, binding)

    def find_libraries(self, spec: RocmLibrary) -> list[Installation]:
        paths = [path for path in self._loaded_by if stem(path) == spec.stem]
        paths += self._collector.inventory.find_by_stem(spec.stem)
        machine = self._collector.default_simulation.process.search.machine

        # Wheels store links as full copies, so one soname in one directory is one installation.
        chosen: dict[tuple[str, str], Binary] = {}
        for path in paths:
            binary = self._context.binaries.get(path)
            if binary and binary.machine == machine:
                chosen.setdefault((posixpath.dirname(binary.path), binary.soname), binary)

        installations = []
        for (directory, soname), binary in chosen.items():
            clues = self._detector.library_clues(spec, binary)
            installation = replace(
                self._make_installation(binary.path, clues),
                soname=soname,
                loaded_by=tuple(dict.fromkeys(self._loaded_by.get(binary.path, ()))),
                default=self._find_default_directory(soname) == directory,
            )
            installations.append(installation)

        return installations

    def find_releases(self, libraries: dict[str, list[Installation]]) -> list[Installation]:
        """Return the installations of ROCm itself.

        A job's ROCm is that of its HIP runtime. A directory without one counts if something in it
        names a release.
        """
        releases = self._find_releases_of_libraries(libraries)
        known_prefixes = {release.path for release in releases}

        homes = self._find_homes()
        for prefix in homes:
            if prefix not in known_prefixes and self._tree.is_file(prefix + "/.info/version"):
                clues = self._detector.release_clues(prefix)
                releases.append(self._make_installation(prefix, clues))

        return self._with_default(releases, homes) or self._find_in_dpkg_status("rocm-core")

    def find_rocm_cmake(self, release_prefixes: list[str]) -> list[Installation]:
        prefixes = [*release_prefixes, *self._find_homes()]
        if self._collector.python_environment:
            prefixes.append(self._collector.python_environment.python.prefix)
        prefixes += ["/usr/local", "/usr"]

        installations = []
        for prefix in dict.fromkeys(prefixes):
            with self._context.gap_on_error("rocm"):
                path = self._detector.find_cmake_file(prefix)
                if path:
                    clues = self._detector.cmake_clues(path)
                    installations.append(self._make_installation(path, clues))

        return installations or self._find_in_dpkg_status("rocm-cmake")

    def _find_releases_of_libraries(
        self, libraries: dict[str, list[Installation]]
    ) -> list[Installation]:
        releases: dict[tuple[str, str | None], Installation] = {}
        for spec in LIBRARIES:
            is_hip = spec.name == "hip"
            known_prefixes = {prefix for prefix, _ in releases}

            for library in libraries[spec.name]:
                prefix = installation_prefix(library.path)
                _, release_in_name = split_version_and_release(library.path)
                if not is_hip and (prefix in known_prefixes or not release_in_name):
                    continue

                clues = self._detector.release_clues(prefix, spec, library.path)
                release = self._make_installation(prefix, clues)
                if is_hip or not libraries["hip"]:
                    release = replace(release, loaded_by=library.loaded_by, default=library.default)
                releases.setdefault((prefix, release.version), release)

        return list(releases.values())

    def _find_homes(self) -> list[str]:
        """Return the real directories where AMD's packages may be.

        The one that tools would take comes first.
        """
        env = self._context.env
        workdir = self._context.launch.workdir
        named = [absolute_path(env[name], workdir) for name in _HOME_VARIABLES if env.get(name)]

        homes = []
        with self._context.gap_on_error("rocm"):
            for directory in (*named, _STANDARD_HOME):
                homes.append(self._tree.realpath(directory))

            versioned = self._tree.glob("/opt", "rocm*") + self._tree.glob(_STANDARD_HOME, "core*")
            for directory in versioned:
                homes.append(self._tree.realpath(directory))

        return list(dict.fromkeys(filter(None, homes)))

    def _with_default(self, releases: list[Installation], homes: list[str]) -> list[Installation]:
        """If the loader finds no release, mark the one that ROCM_PATH or /opt/rocm leads to."""
        if not homes or any(release.default for release in releases):
            return releases

        is_home_named = any(map(self._context.env.get, _HOME_VARIABLES))
        if not is_home_named and not self._tree.is_directory(_STANDARD_HOME):
            return releases
        return [replace(release, default=release.path == homes[0]) for release in releases]

    def _find_in_dpkg_status(self, package_name: str) -> list[Installation]:
        """Return the installations that only the package database shows."""
        installations = []
        for clue in self._detector.package_clues(package_name):
            version, evidence = choose_version([clue])
            installations.append(Installation(DPKG + "/status", version, evidence))

        return installations

    def _find_default_directory(self, soname: str) -> str | None:
        """Return the directory of the copy that the default search finds."""
        binary = self._collector.default_simulation.process.find_library(soname)
        return posixpath.dirname(binary.path) if binary else None

    def _make_installation(self, path: str, clues: Iterator[VersionEvidence]) -> Installation:
        """Return an installation with its version. The clues before an unreadable file count."""
        readable_clues = []
        with self._context.gap_on_error("versions", path):
            for clue in clues:
                readable_clues.append(clue)

        version, evidence = choose_version(readable_clues)
        return Installation(path, version, evidence)


def _index_loaders(collector: CollectorContext, binding: SmiBinding | None) -> dict[str, list[str]]:
    """Return the labels of the entry points that load each library, through amdsmi too."""
    loaded_by: dict[str, list[str]] = {}
    for entry in collector.entries:
        for library in entry.libraries:
            loaded_by.setdefault(library.copy.path, []).append(entry.label)

    if binding:
        labels = {entry.name: entry.label for entry in collector.entries if entry.kind == "import"}
        for load in binding.loads:
            if load.library and load.importer in labels:
                loaded_by.setdefault(load.library.path, []).append(labels[load.importer])

    return loaded_by
