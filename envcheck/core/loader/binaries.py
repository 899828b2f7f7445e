"""A target's ELF files, each parsed at most once."""

from __future__ import annotations

import contextlib
import posixpath
import re
from typing import Generator, Iterable, Match

from envcheck.core.filesystem import FileSystem, Unreadable
from envcheck.core.formats.elf import MACHINES, ElfError, Section, read_elf, read_sections
from envcheck.core.formats.elf_symbols import Reference, Symbols

CHUNK, OVERLAP = 1 << 20, 512
MAX_SEARCHED = 32 << 20


class Binary:
    """One ELF file. Every method may raise ElfError or Unreadable."""

    def __init__(self, tree: FileSystem, path: str) -> None:
        self._tree = tree
        self.path = path
        with tree.open(path) as blob:
            self.elf = read_elf(blob)
        node = tree.stat(path)
        self.identity = (node and node.identity) or path
        self._symbols: Symbols | None = None
        self._references: tuple[Reference, ...] | None = None
        self._sections: dict[str, Section] | None = None

    @property
    def name(self) -> str:
        return posixpath.basename(self.path)

    @property
    def soname(self) -> str:
        """What it is known by in a process: its DT_SONAME, or else its file's name."""
        return self.elf.soname or self.name

    @property
    def machine(self) -> str:
        return MACHINES[self.elf.machine]

    @property
    def symbols(self) -> Symbols:
        if self._symbols is None:
            with self._tree.open(self.path) as blob:
                self._symbols = Symbols(blob, self.elf)
        return self._symbols

    @property
    def references(self) -> tuple[Reference, ...]:
        if self._references is None:
            with self._tree.open(self.path) as blob:
                self._references = self.symbols.references(blob)
        return self._references

    @property
    def sections(self) -> dict[str, Section]:
        if self._sections is None:
            with self._tree.open(self.path) as blob:
                self._sections = read_sections(blob)
        return self._sections

    def supplies(self, references: Iterable[Reference]) -> list[Reference]:
        """Those of the references that this file satisfies."""
        symbols = self.symbols
        likely = [reference for reference in references if symbols.candidates(reference.name)]
        if not likely:
            return []
        with self._tree.open(self.path) as blob:
            return [
                r
                for r in likely
                if any(d.satisfies(r.version) for d in symbols.definitions(blob, r.name))
            ]

    def defines(self, name: str) -> bool:
        return bool(self.supplies([Reference(name, "", "", 0)]))

    def lacks_version(self, version: str) -> bool:
        return self.symbols.has_versions and version not in self.symbols.defined_versions.values()

    def constant(self, name: str) -> int | None:
        """The value of an exported integer."""
        with self._tree.open(self.path) as blob:
            for found in self.symbols.definitions(blob, name):
                if 0 < found.size <= 8:
                    return int.from_bytes(
                        blob.read(self.elf.offset(found.address), found.size), "little"
                    )
        return None

    def code(self, name: str, size: int) -> bytes:
        """The first bytes of an exported function."""
        with self._tree.open(self.path) as blob:
            found = next(self.symbols.definitions(blob, name), None)
            return blob.read(self.elf.offset(found.address), size) if found else b""

    def relocated(self) -> tuple[set[int], set[int]]:
        with self._tree.open(self.path) as blob:
            return self.symbols.relocated(blob)

    def symbol_names(self) -> bytes:
        with self._tree.open(self.path) as blob:
            return self.symbols.names(blob)

    def search(self, pattern: bytes) -> Match[bytes] | None:
        """The first match, of at most OVERLAP bytes, in the first MAX_SEARCHED bytes of constant data."""
        with contextlib.closing(self._matches(pattern)) as matches:
            return next(matches, None)

    def search_all(self, pattern: bytes) -> list[bytes]:
        """The text of every match, within the limits of `search`."""
        return [match.group() for match in self._matches(pattern)]

    def _matches(self, pattern: bytes) -> Generator[Match[bytes], None, None]:
        compiled = re.compile(pattern)
        with self._tree.open(self.path) as blob:
            start, size = self.sections.get(
                ".rodata", Section(0, 0 if self.sections else blob.size)
            )
            for offset in range(0, min(size, MAX_SEARCHED), CHUNK):
                chunk = blob.read(start + offset, min(CHUNK + OVERLAP, size - offset))
                yield from (match for match in compiled.finditer(chunk) if match.start() < CHUNK)


class Binaries:
    def __init__(self, tree: FileSystem) -> None:
        self.tree = tree
        self._read: dict[str, Binary | Exception] = {}

    def load(self, path: str) -> Binary:
        """Raises ElfError or Unreadable."""
        real = self.tree.real(path) or path
        if real not in self._read:
            try:
                self._read[real] = Binary(self.tree, real)
            except (ElfError, Unreadable) as error:
                self._read[real] = error
        found = self._read[real]
        if isinstance(found, Exception):
            raise found.with_traceback(None)
        return found

    def get(self, path: str) -> Binary | None:
        """For where a file that cannot be parsed is simply not a candidate."""
        try:
            return self.load(path)
        except (ElfError, Unreadable):
            return None
