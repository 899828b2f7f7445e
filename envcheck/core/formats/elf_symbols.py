"""Reads the dynamic symbols of an ELF file, and their versions.

Definitions are looked up through the file's own GNU hash table, as the loader does, so a library
costs six bytes of memory for each symbol and no name is read that nothing asks for.
"""

from __future__ import annotations

import re
import struct
from array import array
from typing import Iterator, NamedTuple

from envcheck.core.filesystem import Blob
from envcheck.core.formats.elf import (
    DT_STRSZ,
    DT_STRTAB,
    Elf,
    ElfError,
    StringTable,
    TruncatedElf,
    read_bytes,
    read_sections,
    read_string,
    unpack,
)
from envcheck.core.formats.elf_hash import GnuHashTable

# These have the names that glibc's elf/elf.h gives them.
DT_PLTRELSZ = 2
DT_HASH = 4
DT_SYMTAB = 6
DT_RELA = 7
DT_RELASZ = 8
DT_JMPREL = 23
DT_GNU_HASH = 0x6FFFFEF5
DT_VERSYM = 0x6FFFFFF0
DT_RELACOUNT = 0x6FFFFFF9
DT_VERDEF = 0x6FFFFFFC
DT_VERNEED = 0x6FFFFFFE

STB_LOCAL = 0
STB_GLOBAL = 1

VER_NDX_GLOBAL = 1
VER_FLG_BASE = 1
VER_FLG_WEAK = 2

# Relocation types by ELF machine
R_COPY = {21: 19, 62: 5, 183: 1024, 243: 4}
R_JUMP_SLOT = {21: 21, 62: 7, 183: 1026, 243: 5}

VERSION_HIDDEN = 0x8000  # a bit in a symbol's version index
FIRST_VERSION = 2  # the index of the first version that a file defines

MAX_VERSIONS = 0x8000
MAX_ROWS = 4_000_000  # symbols, or relocations that name one

_ROW_SIZE = 24  # of a symbol, and also of a relocation
_SYMBOL = struct.Struct("<IBxHQQ")  # name, binding and type, section, value, size
_VERDEF = "<2xHH6xII"  # flags, index, distance to its name, distance to the next
_VERNEED = "<4xIII"  # library, distance to its first version, distance to the next
_VERNAUX = "<4xHHII"  # flags, index, name, distance to the next


class Need(NamedTuple):
    """A symbol version that a file needs from a library."""

    library: str
    version: str
    weak: bool


NO_NEED = Need(library="", version="", weak=False)


class Reference(NamedTuple):
    """A strong symbol that another file must define."""

    name: str
    version: str  # empty if any will do
    library: str  # from which the version was linked
    position: int  # in the symbol table
    copied: bool = False  # data that a program defines too, as room for a copy


class Definition(NamedTuple):
    """A symbol that a file exports."""

    version: str
    hidden: bool
    # It is unversioned or of the first version, which is what an unversioned reference binds to.
    oldest: bool
    address: int
    size: int

    def satisfies(self, version: str) -> bool:
        """Return whether a reference to this version can bind to the definition.

        This follows `check_match` in glibc's elf/dl-lookup.c.
        """
        if not version:
            return self.oldest or not self.hidden
        return self.version == version or not (self.version or self.hidden)


class Symbols:
    """The symbol tables of one file.

    The file is not held open, so the methods that need it take it again as `blob`.
    """

    def __init__(self, blob: Blob, elf: Elf) -> None:
        self._elf = elf
        self._strings_offset = self._find_table(DT_STRTAB)
        self._symbols_offset = self._find_table(DT_SYMTAB)
        versions_offset = self._find_table(DT_VERSYM)
        self._strings = StringTable(self._strings_offset)

        # The GNU hash table, or an index by name for a file without one
        self._hash_table: GnuHashTable | None = None
        self._positions_by_name: dict[str, list[int]] = {}

        self.base_version = ""  # the file's own name, which no symbol has but a need may ask for
        self.defined_versions = self._read_defined_versions(blob)
        self.needs = self._read_needs(blob)
        self.count = self._read_hash_table(blob) if self._symbols_offset else 0
        self._version_indexes = _read_version_indexes(blob, versions_offset, self.count)

    @property
    def has_versions(self) -> bool:
        """Whether the file defines versions. If not, it satisfies any version that is needed."""
        return DT_VERDEF in self._elf.tags

    @property
    def has_version_table(self) -> bool:
        """Whether the file defines or needs any version, as nearly all that use libc do."""
        return DT_VERSYM in self._elf.tags

    def references(self, blob: Blob) -> tuple[Reference, ...]:
        """Return the strong symbols that other files must define."""
        rows = _read_rows(blob, self._symbols_offset, self.count)
        copied = self._find_copied_symbols(blob)

        # Columns of the table, which are far quicker to index than each row is to unpack
        name_offsets = memoryview(rows).cast("I")[::6]
        infos = rows[4::_ROW_SIZE]

        positions = [
            position
            for position in sorted(copied.union(_list_undefined(rows)))
            if position < self.count and infos[position] >> 4 == STB_GLOBAL
        ]
        offsets = [name_offsets[position] for position in positions]
        names = self._strings.read_many(blob, offsets, self._elf.tags.get(DT_STRSZ, 0))

        references = []
        for position, offset in zip(positions, offsets):
            version_index = self._get_version_index(position) & ~VERSION_HIDDEN
            library, version, _ = self.needs.get(version_index, NO_NEED)
            fields = (names[offset], version, library, position, position in copied)
            references.append(Reference._make(fields))

        return tuple(references)

    def candidates(self, name: str) -> list[int]:
        """Return the positions at which a symbol of this name may be.

        This does not read the file, and the answer is nearly always empty or right.
        """
        if self._hash_table is None:
            return self._positions_by_name.get(name, [])
        return self._hash_table.find(name)

    def definitions(self, blob: Blob, name: str) -> Iterator[Definition]:
        """Yield the exported symbols of this name, one for each version."""
        for position in self.candidates(name):
            place = self._read_export(blob, position, name)
            if place is not None:
                yield self._describe_export(position, *place)

    def satisfies(self, blob: Blob, position: int, reference: Reference) -> bool:
        """Return whether a reference can bind to the symbol at one of its candidate positions."""
        place = self._read_export(blob, position, reference.name)
        if place is None:
            return False
        if self._get_version_index(position) == VER_NDX_GLOBAL:
            return True  # it has no version, and most have none
        return self._describe_export(position, *place).satisfies(reference.version)

    def read_string_table(self, blob: Blob) -> bytes:
        """Return the whole string table, for the rare search by part of a name."""
        return read_bytes(blob, self._strings_offset, self._elf.tags.get(DT_STRSZ, 0))

    def find_relocated(self, blob: Blob) -> tuple[set[int], set[int]]:
        """Return the positions of the symbols that are bound at load, and at the first call.

        The loader never looks up any other symbol.
        """
        at_load = {position for _, position in self._read_data_relocations(blob)}
        at_call = set()

        for kind, position in self._read_relocations(blob, DT_JMPREL, DT_PLTRELSZ):
            if kind == R_JUMP_SLOT[self._elf.machine]:
                at_call.add(position)
            else:  # descriptors of thread-local data are in this table too
                at_load.add(position)

        return at_load, at_call

    def _read_export(self, blob: Blob, position: int, name: str) -> tuple[int, int] | None:
        """Return a symbol's address and size, if it is exported and has this name."""
        row = read_bytes(blob, self._symbols_offset + _ROW_SIZE * position, _ROW_SIZE)
        name_offset, info, section, address, size = _SYMBOL.unpack(row)

        is_exported = section and info >> 4 != STB_LOCAL
        if is_exported and read_string(blob, self._strings_offset + name_offset) == name:
            return address, size
        return None

    def _describe_export(self, position: int, address: int, size: int) -> Definition:
        raw_index = self._get_version_index(position)
        index = raw_index & ~VERSION_HIDDEN

        # A program's copy of some data has the version that the program needs.
        version = self.defined_versions.get(index) or self.needs.get(index, NO_NEED).version
        is_hidden = raw_index != index
        is_oldest = index <= FIRST_VERSION
        return Definition(version, is_hidden, is_oldest, address, size)

    def _find_copied_symbols(self, blob: Blob) -> set[int]:
        if not self._elf.is_program:
            return set()

        relocations = self._read_data_relocations(blob)
        return {position for kind, position in relocations if kind == R_COPY[self._elf.machine]}

    def _read_data_relocations(self, blob: Blob) -> set[tuple[int, int]]:
        relative_count = self._elf.tags.get(DT_RELACOUNT, 0)  # these come first, and name no symbol
        return self._read_relocations(blob, DT_RELA, DT_RELASZ, skip=relative_count)

    def _read_relocations(
        self, blob: Blob, table_tag: int, size_tag: int, skip: int = 0
    ) -> set[tuple[int, int]]:
        """Return the type and the symbol's position of each relocation in a table."""
        count = self._elf.tags.get(size_tag, 0) // _ROW_SIZE - skip
        if count <= 0:
            return set()

        rows = _read_rows(blob, self._find_table(table_tag) + _ROW_SIZE * skip, count)
        words = memoryview(rows).cast("I")  # six to a relocation
        kinds = words[2::6].tolist()
        positions = words[3::6].tolist()
        return set(zip(kinds, positions))

    def _find_table(self, tag: int) -> int:
        """Return the offset of the table that a dynamic tag points to, or 0 if there is none."""
        if tag not in self._elf.tags:
            return 0
        return self._elf.offset(self._elf.tags[tag])

    def _get_version_index(self, position: int) -> int:
        if self._version_indexes is None:
            return VER_NDX_GLOBAL
        if position >= len(self._version_indexes):
            raise TruncatedElf()
        return self._version_indexes[position]

    def _read_hash_table(self, blob: Blob) -> int:
        """Read the table, and return the number of symbols, which the dynamic section lacks."""
        if DT_GNU_HASH not in self._elf.tags:
            return self._index_by_name(blob)

        self._hash_table = GnuHashTable(blob, self._find_table(DT_GNU_HASH))
        return self._hash_table.symbol_count or self._count_without_exports(blob)

    def _count_without_exports(self, blob: Blob) -> int:
        """Return the number of symbols if none is exported. GNU ld then does not count the rest."""
        section = read_sections(blob).get(".dynsym")
        if section:
            return section.size // _ROW_SIZE

        at_load, at_call = self.find_relocated(blob)
        return max(at_load | at_call, default=0) + 1

    def _index_by_name(self, blob: Blob) -> int:
        """Index the symbols of a file with only the old hash table, and return their number."""
        if DT_HASH not in self._elf.tags:
            raise ElfError("it has no symbol hash table")

        (count,) = unpack("<4xI", blob, self._find_table(DT_HASH))
        rows = _read_rows(blob, self._symbols_offset, count)

        for position, row in enumerate(_SYMBOL.iter_unpack(rows)):
            name_offset, _, section, _, _ = row
            if section:
                name = self._strings.read(blob, name_offset)
                self._positions_by_name.setdefault(name, []).append(position)

        return int(count)

    def _read_defined_versions(self, blob: Blob) -> dict[int, str]:
        """Return the versions that the file defines, by index, and set `base_version`."""
        versions = {}
        for offset, fields in _walk_linked_list(blob, self._find_table(DT_VERDEF), _VERDEF):
            flags, index, name_distance = fields
            (name_offset,) = unpack("<I", blob, offset + name_distance)
            name = self._strings.read(blob, name_offset)

            if flags & VER_FLG_BASE:
                self.base_version = name
            else:
                versions[index & ~VERSION_HIDDEN] = name

        return versions

    def _read_needs(self, blob: Blob) -> dict[int, Need]:
        """Return the versions that the file needs, by index."""
        needs = {}
        count = 0
        for offset, fields in _walk_linked_list(blob, self._find_table(DT_VERNEED), _VERNEED):
            library_offset, first_distance = fields
            library = self._strings.read(blob, library_offset)

            versions = _walk_linked_list(blob, offset + first_distance, _VERNAUX)
            for _, (flags, index, name_offset) in versions:
                count += 1
                if count > MAX_VERSIONS:
                    raise ElfError("its list of symbol versions is not terminated")

                version = self._strings.read(blob, name_offset)
                is_weak = bool(flags & VER_FLG_WEAK)
                needs[index & ~VERSION_HIDDEN] = Need(library, version, is_weak)

        return needs


def _read_rows(blob: Blob, offset: int, count: int) -> bytes:
    if count > MAX_ROWS:
        raise ElfError(f"a table claims {count:,} rows, and the limit is {MAX_ROWS:,}")
    return read_bytes(blob, offset, _ROW_SIZE * count)


def _list_undefined(rows: bytes) -> list[int]:
    """Return the positions of the symbols that are in no section."""
    # A symbol's section is in its bytes 6 and 7.
    low_bytes = rows[6::_ROW_SIZE]
    high_bytes = rows[7::_ROW_SIZE]

    positions: list[int] = []
    for zeros in re.finditer(b"\0+", low_bytes):
        positions += [position for position in range(*zeros.span()) if not high_bytes[position]]
    return positions


def _read_version_indexes(blob: Blob, offset: int, count: int) -> array[int] | None:
    """Return each symbol's version index, as far as the file goes, or None if it has no table."""
    if not offset:
        return None

    count = min(count, MAX_ROWS, (blob.size - offset) // 2)
    return array("H", blob.read(offset, 2 * count))


def _walk_linked_list(blob: Blob, offset: int, layout: str) -> Iterator[tuple[int, list[int]]]:
    """Yield the offset and the fields of records whose last field is the distance to the next."""
    if not offset:
        return

    for _ in range(MAX_VERSIONS):
        *fields, distance = unpack(layout, blob, offset)
        yield offset, fields

        if not distance:
            return
        offset += distance
