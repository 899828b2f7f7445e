"""Finds the version of one library file, with the evidence for it."""

from __future__ import annotations

import posixpath
import re
from typing import Iterator, Tuple

from envcheck.core.components.packages import Packages
from envcheck.core.components.recorded_files import has_recorded_hash
from envcheck.core.components.spec import ComponentSpec
from envcheck.core.context import TargetContext
from envcheck.core.facts.python import Distribution
from envcheck.core.formats.constants import parse_macros
from envcheck.core.formats.metadata import Claims
from envcheck.core.formats.sonames import library_name, stem
from envcheck.core.loader.binaries import Binary
from envcheck.core.version import version_numbers, versions_agree

VersionEvidence = Tuple[str, str]  # a version, and where it was read

# Libraries report a release in three parts. Packages add a build number.
_RELEASE_PARTS = 3
_MAX_MACRO_DIGITS = 19


class VersionReader:
    """Reads the versions of one target's libraries."""

    def __init__(
        self, context: TargetContext, packages: Packages, claims: Claims, answered: dict[str, str]
    ) -> None:
        """`answered` holds, by path, the versions that libraries gave in a live process."""
        self._context = context
        self._filesystem = context.tree
        self._packages = packages
        self._claims = claims
        self._api_versions = answered

    def read(self, spec: ComponentSpec, binary: Binary) -> tuple[str | None, tuple[str, ...]]:
        """Return the version of a library, and the sources that show it.

        The first source decides. A later one that agrees is evidence too, and may add precision.
        """
        clues: list[VersionEvidence] = []
        with self._context.gap_on_error("versions", binary.path):
            # If a file cannot be read, the clues before it are kept.
            clues.extend(self._find_clues(spec, binary))

        version: str | None = None
        evidence = []
        for candidate, source in clues:
            if version is not None and not versions_agree(version, candidate):
                continue

            evidence.append(source)
            if version is None or _is_more_precise(candidate, than=version):
                version = _trim_to_release(candidate)

        return version, tuple(evidence)

    def read_cuda_major(self, spec: ComponentSpec, path: str) -> str:
        """Return the CUDA major that a library such as cuDNN is built for, or "" if nothing tells.

        File names do not show it, but the names of packages do.
        """
        if not spec.opens_parts:
            return ""

        clues = []
        with self._context.gap_on_error("versions", path):
            clues = list(self._find_installation_clues(spec, path))

        for _, source in clues:
            match = re.search(r"-cu(?:da-)?(\d\d)$", source)
            if match:
                return match.group(1)
        return ""

    def _find_clues(self, spec: ComponentSpec, binary: Binary) -> Iterator[VersionEvidence]:
        """Yield what each source says of the version, the most reliable first."""
        if binary.path in self._api_versions and spec.call:
            yield self._api_versions[binary.path], f"API call {spec.call.function}"

        yield from find_embedded_versions(spec, binary)

        major: tuple[int, ...] = ()
        is_plugin = spec.parts_are_plugins and stem(binary.path) in spec.parts
        if spec.release_in_name and not is_plugin:
            release = _read_release_in_name(spec, binary)
            if release:
                yield release, "file name"
            major = version_numbers(_read_suffix(binary.soname))[:1]

        for version, source in self._find_installation_clues(spec, binary.path):
            if not major or version_numbers(version)[:1] == major:
                yield version, source

        if major:
            yield str(major[0]), "soname"

    def _find_installation_clues(self, spec: ComponentSpec, path: str) -> Iterator[VersionEvidence]:
        """Yield what headers and packages say, unless the file is not the one they installed."""
        claims = self._claims.get(path, [])
        wheels = self._find_installing_wheels(path)
        if claims and not wheels:
            return

        if len(claims) < 2:  # otherwise the header may be another wheel's
            yield from self._find_header_clues(spec, posixpath.dirname(path))

        for wheel in wheels:
            if re.fullmatch(spec.packages, wheel.name):
                yield wheel.version, f"wheel {wheel.name}"

        if spec.packages and not claims:
            package = self._packages.find_owner(path, spec.packages)
            if package:
                yield package.version, f"{package.manager} package {package.name}"

    def _find_installing_wheels(self, path: str) -> list[Distribution]:
        """Return the wheels whose RECORD describes the file as it is now."""
        file = self._filesystem.stat(path)
        if not file:
            return []

        claims = []
        for wheel, recorded in self._claims.get(path, []):
            if recorded.size in (None, file.size):
                claims.append((wheel, recorded))

        # The file is hashed only if its size does not tell the claims apart.
        digests = {recorded.digest for _, recorded in claims}
        if len(digests) <= 1:
            return [wheel for wheel, _ in claims]
        return [
            wheel
            for wheel, recorded in claims
            if has_recorded_hash(self._filesystem, path, recorded)
        ]

    def _find_header_clues(
        self, spec: ComponentSpec, library_directory: str
    ) -> Iterator[VersionEvidence]:
        """Yield the version in the first of the component's headers that defines its macros."""
        prefix = posixpath.dirname(library_directory)
        for header in spec.headers:
            defined = parse_macros(self._filesystem.text(f"{prefix}/include/{header}") or "")
            values = [defined.get(name, "") for name in spec.macros]
            if not all(value.isdecimal() and len(value) <= _MAX_MACRO_DIGITS for value in values):
                continue

            if spec.code and len(values) == 1:
                version = spec.code.version(int(values[0]))
            else:
                version = ".".join(values)

            if version:
                yield version, f"header {header}"
            return


def find_embedded_versions(spec: ComponentSpec, binary: Binary) -> Iterator[VersionEvidence]:
    """Yield the versions that the library's own bytes state."""
    if spec.embedded:
        match = binary.search(spec.embedded)
        if match and match.group(1):
            yield match.group(1).decode("utf-8", "replace"), "embedded string"

    for name in spec.constants:
        code = binary.read_constant(name) or 0
        major = code >> 16
        minor = (code >> 8) & 0xFF
        patch = code & 0xFF
        if major:
            yield f"{major}.{minor}.{patch}", f"constant {name}"

    if spec.symbol_name:
        match = re.search(spec.symbol_name, binary.read_symbol_names())
        if match:
            yield b".".join(match.groups()).decode(), f"symbol {match.group().decode()}"

    if spec.symbol_version:
        newest = find_newest_symbol_version(binary, spec.symbol_version)
        if newest:
            yield newest[len(spec.symbol_version) :], f"symbol version {newest}"


def find_newest_symbol_version(binary: Binary, prefix: str) -> str | None:
    """Return the newest symbol version with this prefix that a library defines.

    They are compared by number, so 3.4.30 is newer than 3.4.9.
    """
    pattern = re.escape(prefix) + r"[\d.]+"
    defined = binary.symbols.defined_versions.values()
    candidates = [name for name in defined if re.fullmatch(pattern, name)]
    return max(candidates, key=lambda name: version_numbers(name[len(prefix) :]), default=None)


def _read_release_in_name(spec: ComponentSpec, binary: Binary) -> str:
    """Return the release that a file's name gives, or "" if it gives only an interface's version.

    Two numbers are a release in libgdrapi.so.2.5, whose soname ends in 2, and in the name of a
    part. They are not in libnvrtc.so.11.2, which is the soname of 11.8 too.
    """
    suffix = _read_suffix(binary.path)
    if re.match(r"\d+\.\d+\.\d+", suffix):
        return suffix
    if not re.fullmatch(r"\d+\.\d+", suffix):
        return ""

    extends_soname = suffix.startswith(_read_suffix(binary.soname) + ".")
    if extends_soname or stem(binary.path) in spec.parts:
        return suffix
    return ""


def _read_suffix(path: str) -> str:
    name = library_name(path)
    return name.suffix if name else ""


def _is_more_precise(version: str, *, than: str) -> bool:
    return len(version_numbers(version)[:_RELEASE_PARTS]) > len(version_numbers(than))


def _trim_to_release(version: str) -> str:
    parts = version_numbers(version)[:_RELEASE_PARTS]
    return ".".join(map(str, parts)) or version
