"""What says the version of a ROCm library, and the release of ROCm that it belongs to.

The two differ: librccl.so.1.0.60304 is RCCL 2.21.5 of ROCm 6.3.4. AMD's packages bear the library's version,
and those of Debian and conda-forge the release.
"""

from __future__ import annotations

import posixpath
import re
from typing import Iterable, Iterator

from envcheck.core.components.packages import DPKG, Package
from envcheck.core.components.versions import Clue
from envcheck.core.formats.metadata import dpkg_versions, literals, macros
from envcheck.core.formats.sonames import library_name, stem
from envcheck.core.frameworks.base import BundledRocm
from envcheck.core.frameworks.registry import BY_PACKAGE
from envcheck.core.loader.binaries import Binary
from envcheck.core.subjects.context import CollectorContext
from envcheck.core.subjects.rocm.data import RocmLibrary
from envcheck.core.version import agree, numbers

SIDE_BY_SIDE = r"(-rpath)?[\d.-]*"  # ends the name of a package: rccl6.3.4, libamdhip64-5
_CMAKE_FILES = (
    "share/rocmcmakebuildtools/cmake/*ConfigVersion.cmake",
    "share/rocm/cmake/ROCMConfigVersion.cmake",
)


def settle(clues: Iterable[Clue]) -> tuple[str | None, tuple[str, ...]]:
    """The first clue decides. A later one that agrees is evidence too, and may add digits or a build."""
    version, evidence = "", []
    for found, source in clues:
        if numbers(found) and agree(version, found):
            evidence.append(source)
            version = max(version, found, key=lambda text: (len(numbers(text)), len(text)))
    return version or None, tuple(dict.fromkeys(evidence))


def prefix_of(path: str) -> str:
    """The installation that a library is in."""
    return re.sub(r"(/hip)?/lib(64)?(/\w+-linux-gnu)?$", "", posixpath.dirname(path)) or "/"


def split_name(path: str) -> tuple[str, str]:
    """The numbers of a library's file name, and apart from them the release, where AMD has appended it."""
    name = library_name(path)
    suffix = name.suffix if name else ""
    parts = numbers(suffix)
    if len(parts) == 3 and 10000 <= parts[2] < 1000000:
        release = (parts[2] // 10000, parts[2] // 100 % 100, parts[2] % 100)
        # Other builds of HIP end in its own build number, such as 6.3.42134.
        if stem(path) != "libamdhip64" or release[:2] == parts[:2]:
            return "{}.{}".format(*parts), "{}.{}.{}".format(*release)
    return suffix, ""


class Clues:
    def __init__(self, collector: CollectorContext) -> None:
        self._collector = collector
        self._tree = collector.context.tree
        self._dpkg: dict[str, str] | None = None

    def of_library(self, row: RocmLibrary, binary: Binary) -> Iterator[Clue]:
        prefix = prefix_of(binary.path)
        named = split_name(binary.path)[0]
        in_name = (
            [(named, "file name")] if row.named_from and numbers(named) >= row.named_from else []
        )
        yield from (
            in_name if row.name != "hipblaslt" else ()
        )  # whose file name may lag behind its version
        embedded = binary.search(row.embedded) if row.embedded else None
        if embedded:
            yield embedded.group(1).decode(), "embedded string"
        yield from self._header(row, prefix)
        package = self._owner(row, binary.path)
        if package and _is_amds(package):
            yield self._packaged(package)
        yield from in_name
        if row.name == "hip":
            bundled = self._bundled(prefix)
            yield bundled.hip, bundled.source
        if row.name == "amd-smi":
            for folder in (posixpath.dirname(binary.path), prefix + "/share/amd_smi/amdsmi"):
                yield (
                    self._literals(folder + "/_version.py").get("__version__", ""),
                    "amdsmi/_version.py",
                )

    def of_release(
        self, prefix: str, row: RocmLibrary | None = None, path: str = ""
    ) -> Iterator[Clue]:
        """`path` is a library in the installation, where it has any."""
        yield (
            (self._tree.text(prefix + "/.info/version") or "").strip().partition("\n")[0],
            ".info/version",
        )
        yield split_name(path)[1], f"suffix of {posixpath.basename(path)}"
        package = self._owner(row, path) if row else None
        if package and not _is_amds(package):
            yield package.version, f"{package.manager} package {package.name}"
        for core in self.packages("rocm-core", prefix + "/.info/version"):
            yield ".".join(map(str, numbers(core[0])[:3])), core[1]
        bundled = self._bundled(prefix)
        yield bundled.release, bundled.source
        if prefix.endswith("/_rocm_sdk_core"):
            for info in self._tree.glob(posixpath.dirname(prefix), "rocm_sdk_core-*.dist-info"):
                yield (
                    info.rpartition("rocm_sdk_core-")[2][: -len(".dist-info")],
                    "wheel rocm-sdk-core",
                )
        hip = numbers(bundled.hip or (split_name(path)[0] if row and row.name == "hip" else ""))
        if (3,) <= hip < (7,):  # the previews of ROCm 7 number HIP differently
            yield ".".join(map(str, hip[:2])), "version of HIP"

    def cmake_file(self, prefix: str) -> str | None:
        return next(
            (path for pattern in _CMAKE_FILES for path in self._tree.glob(prefix, pattern)), None
        )

    def of_cmake(self, path: str) -> Iterator[Clue]:
        for version in re.findall(r'set\(PACKAGE_VERSION "([^"]+)"', self._tree.text(path) or "")[
            :1
        ]:
            yield version, posixpath.basename(path)
        yield from self.packages("rocm-cmake", path)

    def packages(self, name: str, path: str | None = None) -> Iterator[Clue]:
        """Debian packages of this name: those that installed `path`, or all."""
        for package in self._collector.packages.debian():
            if re.fullmatch(name + SIDE_BY_SIDE, package.name) and (
                path is None or self._installed(package, path)
            ):
                yield self._packaged(package)

    def _owner(self, row: RocmLibrary, path: str) -> Package | None:
        pattern = f"({row.packages}){SIDE_BY_SIDE}"
        named = (
            package
            for package in self._collector.packages.debian()
            if re.fullmatch(pattern, package.name)
        )
        return self._collector.packages.owner(path, pattern) or next(
            (p for p in named if self._installed(p, path)), None
        )

    def _installed(self, package: Package, path: str) -> bool:
        """Slimmed images drop dpkg's lists of files, and then AMD's folder is taken to be its packages'."""
        listing = self._tree.text(package.listing)
        if listing is None:
            return _is_amds(package) and path.startswith("/opt/rocm")
        return path + "\n" in listing

    def _packaged(self, package: Package) -> Clue:
        """With AMD's build, as in 2.21.5.60304-76, and without the distribution that follows it."""
        if self._dpkg is None:
            self._dpkg = dpkg_versions(self._tree.text(DPKG + "/status") or "")
        return self._dpkg.get(package.name, package.version).partition("~")[
            0
        ], f"Debian package {package.name}"

    def _header(self, row: RocmLibrary, prefix: str) -> Iterator[Clue]:
        defined = macros(self._tree.text(f"{prefix}/include/{row.header}") or "")
        for names in row.macros:
            values = [defined.get(name, "") for name in names.split()]
            if all(value.isdecimal() for value in values):
                commit = defined.get(names.split()[0].replace("MAJOR", "TWEAK"), "")
                build = f"-{commit}" if re.fullmatch("[0-9a-f]{7,40}", commit) else ""
                yield ".".join(values) + build, f"header {row.header}"

    def _bundled(self, prefix: str) -> BundledRocm:
        """Return what a framework's wheel says of the ROCm that it bundles."""
        framework = BY_PACKAGE.get(posixpath.basename(prefix))
        return framework.read_bundled_rocm(self._tree, prefix) if framework else BundledRocm()

    def _literals(self, path: str) -> dict[str, str]:
        return {
            name: value
            for name, value in literals(self._tree.text(path) or "").items()
            if isinstance(value, str)
        }


def _is_amds(package: Package) -> bool:
    return package.manager == "Debian" and not package.name.startswith("lib")
