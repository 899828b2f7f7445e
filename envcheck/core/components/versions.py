"""The version of one library file, with the evidence for it."""

from __future__ import annotations

import posixpath
import re
from typing import Iterator, Tuple

from envcheck.core.components.packages import Packages
from envcheck.core.components.recorded_files import matches
from envcheck.core.components.spec import ComponentSpec
from envcheck.core.context import TargetContext
from envcheck.core.formats.metadata import Claims, macros
from envcheck.core.formats.sonames import library_name
from envcheck.core.loader.binaries import Binary
from envcheck.core.version import agree, numbers

Clue = Tuple[str, str]  # a version, and where it was read


class Versions:
    def __init__(
        self, context: TargetContext, packages: Packages, claims: Claims, answered: dict[str, str]
    ) -> None:
        self._context = context
        self._tree = context.tree
        self._packages = packages
        self._claims = claims
        self._answered = answered

    def read(self, spec: ComponentSpec, binary: Binary) -> tuple[str | None, tuple[str, ...]]:
        """The first clue decides. A later one that agrees is evidence too, and may add precision."""
        version: str | None = None
        evidence = []
        clues: list[Clue] = []
        with self._context.looking("versions", binary.path):
            clues.extend(self._clues(spec, binary))
        for found, source in clues:
            if version is None or agree(version, found):
                evidence.append(source)
                if version is None or len(numbers(version)) < min(len(numbers(found)), 3):
                    version = _release(found)
        return version, tuple(evidence)

    def cuda_major(self, spec: ComponentSpec, path: str) -> str:
        """File names do not show which CUDA a cuDNN is for. The names of its packages do."""
        names = []
        with self._context.looking("versions", path):
            names = [source for _, source in self._beside(spec, path)] if spec.opens_parts else []
        return next(
            (major for name in names for major in re.findall(r"-cu(?:da-)?(\d\d)$", name)), ""
        )

    def _clues(self, spec: ComponentSpec, binary: Binary) -> Iterator[Clue]:
        if binary.path in self._answered and spec.call:
            yield self._answered[binary.path], f"API call {spec.call.function}"
        yield from from_bytes(spec, binary)
        name = library_name(binary.path)
        if spec.release_in_name and name and re.match(r"\d+\.\d+\.\d+", name.suffix):
            yield name.suffix, "file name"
        soname = library_name(binary.elf.soname or binary.path)
        major = numbers(soname.suffix)[:1] if spec.release_in_name and soname else ()
        for version, source in self._beside(spec, binary.path):
            if not major or numbers(version)[:1] == major:
                yield version, source
        if major:
            yield str(major[0]), "soname"

    def _beside(self, spec: ComponentSpec, path: str) -> Iterator[Clue]:
        """What is said about a file, which holds only while it is the file that was installed."""
        claims = self._claims.get(path, [])
        node = self._tree.stat(path)
        owners = [
            (owner, line) for owner, line in claims if node and line.size in (None, node.size)
        ]
        if len({line.digest for _, line in owners}) > 1:
            owners = [(owner, line) for owner, line in owners if matches(self._tree, path, line)]
        if claims and not owners:
            return
        if len(claims) < 2:  # otherwise the header may be the other's
            yield from self._headers(spec, posixpath.dirname(path))
        for owner, _ in owners:
            if re.fullmatch(spec.packages, owner.name):
                yield owner.version, f"wheel {owner.name}"
        package = (
            self._packages.owner(path, spec.packages) if spec.packages and not claims else None
        )
        if package:
            yield package.version, f"{package.manager} package {package.name}"

    def _headers(self, spec: ComponentSpec, folder: str) -> Iterator[Clue]:
        for header in spec.headers:
            defined = macros(self._tree.text(f"{posixpath.dirname(folder)}/include/{header}") or "")
            values = [defined.get(name, "") for name in spec.macros]
            if all(value.isdecimal() and len(value) < 20 for value in values):
                version = (
                    spec.code.version(int(values[0]))
                    if spec.code and len(values) == 1
                    else ".".join(values)
                )
                yield from [(version, f"header {header}")] if version else []
                return


def from_bytes(spec: ComponentSpec, binary: Binary) -> Iterator[Clue]:
    found = binary.search(spec.embedded) if spec.embedded else None
    if found and found.group(1):
        yield found.group(1).decode("utf-8", "replace"), "embedded string"
    for name in spec.constants:
        code = binary.constant(name)
        if code is not None and code >> 16:
            yield f"{code >> 16}.{code >> 8 & 0xFF}.{code & 0xFF}", f"constant {name}"
    newest = newest_version(binary, spec.symbol_version) if spec.symbol_version else None
    if newest:
        yield newest[len(spec.symbol_version) :], f"symbol version {newest}"


def newest_version(binary: Binary, prefix: str) -> str | None:
    """By number, not by spelling: 3.4.30 is newer than 3.4.9."""
    defined = [
        name
        for name in binary.symbols.defined_versions.values()
        if re.fullmatch(re.escape(prefix) + r"[\d.]+", name)
    ]
    return max(defined, key=lambda name: numbers(name[len(prefix) :]), default=None)


def _release(version: str) -> str:
    """Three parts, as the libraries report themselves. Packages add a build number."""
    return ".".join(map(str, numbers(version)[:3])) or version
