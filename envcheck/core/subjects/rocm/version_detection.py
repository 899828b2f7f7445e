"""Finds the version of a ROCm library, and the release of ROCm that it belongs to.

The two differ: librccl.so.1.0.60304 is RCCL 2.21.5 of ROCm 6.3.4. AMD's packages bear the library's
version, and those of Debian and conda-forge the release.
"""

from __future__ import annotations

import posixpath
import re
from typing import Iterable, Iterator

from envcheck.core.components.packages import DPKG, Package
from envcheck.core.components.versions import VersionEvidence
from envcheck.core.formats.constants import parse_literals, parse_macros
from envcheck.core.formats.metadata import dpkg_versions
from envcheck.core.formats.sonames import library_name, stem
from envcheck.core.frameworks.base import BundledRocm
from envcheck.core.frameworks.registry import BY_PACKAGE
from envcheck.core.loader.binaries import Binary
from envcheck.core.subjects.context import CollectorContext
from envcheck.core.subjects.rocm.data import RocmLibrary, split_packed_version
from envcheck.core.version import version_numbers, versions_agree

# What may end the name of a package, as in rccl6.3.4 and libamdhip64-5
_PACKAGE_SUFFIX = r"(-rpath)?[\d.-]*"
_LIBRARY_DIRECTORY = re.compile(r"(/hip)?/lib(64)?(/\w+-linux-gnu)?$")
_PACKED_RELEASES = range(10000, 1000000)  # from 1.0.0 to 99.99.99
_CMAKE_FILES = (
    "share/rocmcmakebuildtools/cmake/*ConfigVersion.cmake",
    "share/rocm/cmake/ROCMConfigVersion.cmake",
)


def choose_version(clues: Iterable[VersionEvidence]) -> tuple[str | None, tuple[str, ...]]:
    """Return the version that the clues give, and the sources that support it.

    The first clue decides. A later one that agrees is evidence too, and may add digits or a build.
    """
    version = ""
    evidence = []
    for candidate, source in clues:
        if version_numbers(candidate) and versions_agree(version, candidate):
            evidence.append(source)
            version = max(version, candidate, key=_precision)

    return version or None, tuple(dict.fromkeys(evidence))


def installation_prefix(path: str) -> str:
    """Return the top directory of the installation that a library is in."""
    return _LIBRARY_DIRECTORY.sub("", posixpath.dirname(path)) or "/"


def split_version_and_release(path: str) -> tuple[str, str]:
    """Return the version in a library's file name, and the release if AMD has appended it."""
    name = library_name(path)
    suffix = name.suffix if name else ""
    parts = version_numbers(suffix)
    if len(parts) != 3 or parts[2] not in _PACKED_RELEASES:
        return suffix, ""

    # Other builds of HIP end in its own build number, such as 6.3.42134.
    release = split_packed_version(parts[2])
    if stem(path) == "libamdhip64" and release[:2] != parts[:2]:
        return suffix, ""
    return _join_numbers(parts[:2]), _join_numbers(release)


class VersionDetector:
    """Reads the clues to versions. Each `*_clues` method yields the most reliable first.

    A clue may have an empty version, which `choose_version` ignores.
    """

    def __init__(self, collector: CollectorContext) -> None:
        self._collector = collector
        self._tree = collector.context.tree
        self._dpkg_versions: dict[str, str] | None = None

    def library_clues(self, spec: RocmLibrary, binary: Binary) -> Iterator[VersionEvidence]:
        """Yield the clues to a library's own version."""
        prefix = installation_prefix(binary.path)
        name_version, _ = split_version_and_release(binary.path)
        is_version_in_name = (
            spec.in_name_since and version_numbers(name_version) >= spec.in_name_since
        )

        # hipBLASLt's file name may lag behind its version, so it only counts further down.
        if is_version_in_name and spec.name != "hipblaslt":
            yield name_version, "file name"

        if spec.embedded:
            match = binary.search(spec.embedded)
            if match:
                yield match.group(1).decode(), "embedded string"

        yield from self._header_clues(spec, prefix)

        package = self._find_owner(spec, binary.path)
        if package and _is_amd_package(package):
            yield self._read_package_version(package)

        if is_version_in_name:
            yield name_version, "file name"

        if spec.name == "hip":
            bundled = self._read_bundled_rocm(prefix)
            yield bundled.hip, bundled.source

        if spec.name == "amd-smi":
            for directory in (posixpath.dirname(binary.path), prefix + "/share/amd_smi/amdsmi"):
                yield self._read_python_version(directory + "/_version.py"), "amdsmi/_version.py"

    def release_clues(
        self, prefix: str, spec: RocmLibrary | None = None, path: str = ""
    ) -> Iterator[VersionEvidence]:
        """Yield the clues to an installation's release.

        `spec` and `path` are those of a library in it, where it has any.
        """
        version_file = prefix + "/.info/version"
        text = self._tree.text(version_file) or ""
        yield text.strip().partition("\n")[0], ".info/version"

        name_version, name_release = split_version_and_release(path)
        yield name_release, f"suffix of {posixpath.basename(path)}"

        if spec:
            package = self._find_owner(spec, path)
            if package and not _is_amd_package(package):
                yield package.version, f"{package.manager} package {package.name}"

        for version, source in self.package_clues("rocm-core", version_file):
            yield _join_numbers(version_numbers(version)[:3]), source

        bundled = self._read_bundled_rocm(prefix)
        yield bundled.release, bundled.source

        if prefix.endswith("/_rocm_sdk_core"):
            site = posixpath.dirname(prefix)
            for dist_info in self._tree.glob(site, "rocm_sdk_core-*.dist-info"):
                version = dist_info.rpartition("rocm_sdk_core-")[2][: -len(".dist-info")]
                yield version, "wheel rocm-sdk-core"

        hip_version = bundled.hip
        if not hip_version and spec and spec.name == "hip":
            hip_version = name_version
        if (
            (3,) <= version_numbers(hip_version) < (7,)
        ):  # the previews of ROCm 7 number HIP differently
            yield _join_numbers(version_numbers(hip_version)[:2]), "version of HIP"

    def find_cmake_file(self, prefix: str) -> str | None:
        """Return the file that states the version of an installation's rocm-cmake."""
        for pattern in _CMAKE_FILES:
            paths = self._tree.glob(prefix, pattern)
            if paths:
                return paths[0]
        return None

    def cmake_clues(self, path: str) -> Iterator[VersionEvidence]:
        match = re.search(r'set\(PACKAGE_VERSION "([^"]+)"', self._tree.text(path) or "")
        if match:
            yield match.group(1), posixpath.basename(path)

        yield from self.package_clues("rocm-cmake", path)

    def package_clues(self, name: str, path: str | None = None) -> Iterator[VersionEvidence]:
        """Yield the version of each Debian package of a name, or of each that installed `path`."""
        for package in self._collector.packages.list_debian():
            if not re.fullmatch(name + _PACKAGE_SUFFIX, package.name):
                continue
            if path is None or self._has_installed(package, path):
                yield self._read_package_version(package)

    def _header_clues(self, spec: RocmLibrary, prefix: str) -> Iterator[VersionEvidence]:
        defined = parse_macros(self._tree.text(f"{prefix}/include/{spec.header}") or "")
        for names in spec.macros:
            values = [defined.get(name, "") for name in names]
            if not all(map(str.isdecimal, values)):
                continue

            version = ".".join(values)
            commit = defined.get(names[0].replace("MAJOR", "TWEAK"), "")
            if re.fullmatch("[0-9a-f]{7,40}", commit):
                version += f"-{commit}"
            yield version, f"header {spec.header}"

    def _find_owner(self, spec: RocmLibrary, path: str) -> Package | None:
        packages = self._collector.packages
        debian_packages = packages.list_debian()
        pattern = f"({spec.packages}){_PACKAGE_SUFFIX}"

        owner = packages.find_owner(path, pattern)
        if owner:
            return owner

        for package in debian_packages:
            if re.fullmatch(pattern, package.name) and self._has_installed(package, path):
                return package
        return None

    def _has_installed(self, package: Package, path: str) -> bool:
        listing = self._tree.text(package.listing)
        if listing is None:
            # Slimmed images drop dpkg's lists of files. AMD's packages then own AMD's directory.
            return _is_amd_package(package) and path.startswith("/opt/rocm")
        return path in listing.splitlines()

    def _read_package_version(self, package: Package) -> VersionEvidence:
        """Return the version with AMD's build, as in 2.21.5.60304-76, and without the ~22.04."""
        if self._dpkg_versions is None:
            self._dpkg_versions = dpkg_versions(self._tree.text(DPKG + "/status") or "")

        full_version = self._dpkg_versions.get(package.name, package.version)
        return full_version.partition("~")[0], f"Debian package {package.name}"

    def _read_bundled_rocm(self, prefix: str) -> BundledRocm:
        """Return what a framework's wheel says of the ROCm that it bundles."""
        framework = BY_PACKAGE.get(posixpath.basename(prefix))
        if framework is None:
            return BundledRocm()
        return framework.read_bundled_rocm(self._tree, prefix)

    def _read_python_version(self, path: str) -> str:
        """Return the `__version__` that a Python file sets, or else nothing."""
        version = parse_literals(self._tree.text(path) or "").get("__version__")
        return version if isinstance(version, str) else ""


def _is_amd_package(package: Package) -> bool:
    """Return whether a package is AMD's own. Debian's have names that start with "lib"."""
    return package.manager == "Debian" and not package.name.startswith("lib")


def _precision(version: str) -> tuple[int, int]:
    return len(version_numbers(version)), len(version)


def _join_numbers(parts: Iterable[int]) -> str:
    return ".".join(map(str, parts))
