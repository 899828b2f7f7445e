"""A target's ELF files, each parsed at most once."""

from __future__ import annotations

import contextlib
import posixpath
import re
from typing import Generator, Iterable, Match

from envcheck.core.filesystem import FileSystem, Unreadable
from envcheck.core.formats.elf import MACHINES, ElfError, Section, read_elf, read_sections
from envcheck.core.formats.elf_symbols import Reference, Symbols

# Constant data is searched in chunks. They overlap, so that a match may cross a boundary.
CHUNK_BYTES = 1 << 20
OVERLAP_BYTES = 512
MAX_SEARCHED_BYTES = 32 << 20

_MAX_INTEGER_BYTES = 8


class Binary:
    """One ELF file. Every method may raise ElfError or Unreadable."""

    def __init__(self, tree: FileSystem, path: str) -> None:
        self._tree = tree
        self.path = path
        with tree.open(path) as blob:
            self.elf = read_elf(blob)

        # It is the same for all the hard links to a file.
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
        """The name that it has in a process: its DT_SONAME, or else its file's name."""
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
        """The symbols that other files must define for it."""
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

    def select_supplied(self, references: Iterable[Reference]) -> set[Reference]:
        """Return those of the references that this file satisfies."""
        symbols = self.symbols
        likely = [
            (position, reference)
            for reference in references
            for position in symbols.candidates(reference.name)
        ]
        if not likely:
            return set()

        with self._tree.open(self.path) as blob:
            return {
                reference
                for position, reference in likely
                if symbols.satisfies(blob, position, reference)
            }

    def defines(self, name: str) -> bool:
        """Return whether it exports a symbol to a file that asks for no particular version."""
        reference = Reference(name, version="", library="", position=0)
        return bool(self.select_supplied([reference]))

    def lacks_version(self, version: str) -> bool:
        """Return whether it defines symbol versions, and this one is not among them."""
        return self.symbols.has_versions and version not in self.symbols.defined_versions.values()

    def read_constant(self, name: str) -> int | None:
        """Return the value of an exported integer."""
        with self._tree.open(self.path) as blob:
            for definition in self.symbols.definitions(blob, name):
                if 0 < definition.size <= _MAX_INTEGER_BYTES:
                    data = blob.read(self.elf.offset(definition.address), definition.size)
                    return int.from_bytes(data, "little")
        return None

    def read_code(self, name: str, size: int) -> bytes:
        """Return the first bytes of an exported function, or none if there is no such function."""
        with self._tree.open(self.path) as blob:
            definition = next(self.symbols.definitions(blob, name), None)
            if definition is None:
                return b""
            return blob.read(self.elf.offset(definition.address), size)

    def read_relocated_positions(self) -> tuple[set[int], set[int]]:
        """Return the positions of the symbols that are bound at load, and at their first call."""
        with self._tree.open(self.path) as blob:
            return self.symbols.find_relocated(blob)

    def read_symbol_names(self) -> bytes:
        """Return the string table of its dynamic symbols."""
        with self._tree.open(self.path) as blob:
            return self.symbols.read_string_table(blob)

    def search(self, pattern: bytes) -> Match[bytes] | None:
        """Return the first match of a pattern in its constant data.

        Only the first MAX_SEARCHED_BYTES are searched, for a match of at most OVERLAP_BYTES.
        """
        with contextlib.closing(self._iterate_matches(pattern)) as matches:
            return next(matches, None)

    def has_text(self, text: bytes) -> bool:
        """Return whether `search` would find this very text. It is several times quicker."""
        with contextlib.closing(self._iterate_chunks()) as chunks:
            return any(text in chunk for chunk in chunks)

    def search_all(self, pattern: bytes) -> list[bytes]:
        """Return the text of every match, within the limits of `search`."""
        return [match.group() for match in self._iterate_matches(pattern)]

    def _iterate_matches(self, pattern: bytes) -> Generator[Match[bytes], None, None]:
        compiled = re.compile(pattern)

        with contextlib.closing(self._iterate_chunks()) as chunks:
            for chunk in chunks:
                for match in compiled.finditer(chunk):
                    if match.start() < CHUNK_BYTES:  # a later one belongs to the next chunk
                        yield match

    def _iterate_chunks(self) -> Generator[bytes, None, None]:
        with self._tree.open(self.path) as blob:
            for start, size in self._list_constant_sections(blob.size):
                for offset in range(0, min(size, MAX_SEARCHED_BYTES), CHUNK_BYTES):
                    length = min(CHUNK_BYTES + OVERLAP_BYTES, size - offset)
                    yield blob.read(start + offset, length)

    def _list_constant_sections(self, file_size: int) -> list[Section]:
        if not self.sections:  # without section headers, constants may be anywhere
            return [Section(offset=0, size=file_size)]

        # Some linkers keep the strings apart, in sections such as .rodata.str1.1.
        names = [
            name for name in self.sections if name == ".rodata" or name.startswith(".rodata.str1")
        ]
        return [self.sections[name] for name in names]


class Binaries:
    """The cache of a target's parsed files, and of the errors of those that cannot be parsed."""

    def __init__(self, tree: FileSystem) -> None:
        self.tree = tree
        self._parsed: dict[str, Binary | Exception] = {}

    def load(self, path: str) -> Binary:
        """Return the parsed file at a path, or raise ElfError or Unreadable."""
        real_path = self.tree.realpath(path) or path
        if real_path not in self._parsed:
            try:
                self._parsed[real_path] = Binary(self.tree, real_path)
            except (ElfError, Unreadable) as error:
                self._parsed[real_path] = error

        result = self._parsed[real_path]
        if isinstance(result, Exception):
            raise result.with_traceback(None)
        return result

    def get(self, path: str) -> Binary | None:
        """Return the parsed file at a path, or None if it cannot be read or parsed."""
        try:
            return self.load(path)
        except (ElfError, Unreadable):
            return None
