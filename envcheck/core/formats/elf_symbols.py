"""Reads the dynamic symbols of an ELF file, and their versions.

Definitions are looked up through the file's own GNU hash table, as the loader does, so a library
costs four bytes of memory for each symbol and no name is read that nothing asks for.
"""

from __future__ import annotations

import functools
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
    read_bytes,
    read_sections,
    read_string,
    unpack,
)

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
MAX_CHAIN = 4096  # linkers keep a hash chain to a few dozen
MAX_ROWS = 4_000_000  # symbols, or relocations that name one

_ROW_SIZE = 24  # of a symbol, and also of a relocation
_SYMBOL = "<IBxHQQ"  # name, binding and type, section, value, size
_VERDEF = "<2xHH6xII"  # flags, index, distance to its name, distance to the next
_VERNEED = "<4xIII"  # library, distance to its first version, distance to the next
_VERNAUX = "<4xHHII"  # flags, index, name, distance to the next

# A table for `bytes.translate` that keeps the lowest bit, which marks the end of a hash chain
_LOWEST_BIT = bytes(byte & 1 for byte in range(256))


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


@functools.lru_cache(maxsize=1 << 16)
def gnu_hash(name: str) -> int:
    value = 5381
    for byte in name.encode("utf-8", "surrogateescape"):
        value = (value * 33 + byte) & 0xFFFFFFFF
    return value


class Symbols:
    """The symbol tables of one file.

    The file is not held open, so the methods that need it take it again as `blob`.
    """

    def __init__(self, blob: Blob, elf: Elf) -> None:
        self._elf = elf
        self._strings_offset = self._find_table(DT_STRTAB)
        self._symbols_offset = self._find_table(DT_SYMTAB)
        self._versions_offset = self._find_table(DT_VERSYM)
        self._strings = StringTable(self._strings_offset)

        # The GNU hash table, or an index by name for a file without one
        self._first_hashed = 0
        self._buckets = array("I")
        self._chains = array("I")
        self._positions_by_name: dict[str, list[int]] | None = None

        self.base_version = ""  # the file's own name, which no symbol has but a need may ask for
        self.defined_versions = self._read_defined_versions(blob)
        self.needs = self._read_needs(blob)
        self._count = self._read_hash_table(blob) if self._symbols_offset else 0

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
        rows = _read_rows(blob, self._symbols_offset, self._count)
        # A symbol is twelve 16-bit words, and the fourth is its section, or 0 if it is undefined.
        sections = memoryview(rows).cast("H")[3::12].tolist()
        copied = self._find_copied_symbols(blob)

        references = []
        for position, section in enumerate(sections):
            if section and position not in copied:
                continue

            name_offset, info = struct.unpack_from("<IB", rows, _ROW_SIZE * position)
            if info >> 4 != STB_GLOBAL:
                continue

            version_index = self._read_version_index(blob, position) & ~VERSION_HIDDEN
            need = self.needs.get(version_index, NO_NEED)
            reference = Reference(
                name=self._strings.read(blob, name_offset),
                version=need.version,
                library=need.library,
                position=position,
                copied=position in copied,
            )
            references.append(reference)

        return tuple(references)

    def candidates(self, name: str) -> list[int]:
        """Return the positions at which a symbol of this name may be.

        This does not read the file, and the answer is nearly always empty or right.
        """
        if self._positions_by_name is not None:
            return self._positions_by_name.get(name, [])
        if not self._buckets:
            return []

        name_hash = gnu_hash(name)
        index = self._buckets[name_hash % len(self._buckets)] - self._first_hashed

        # An entry of a chain is a symbol's hash, except that its lowest bit ends the chain.
        positions = []
        while 0 <= index < len(self._chains):
            entry = self._chains[index]
            if entry | 1 == name_hash | 1:
                positions.append(index + self._first_hashed)
            if entry & 1:
                break
            index += 1

        return positions

    def definitions(self, blob: Blob, name: str) -> Iterator[Definition]:
        """Yield the exported symbols of this name, one for each version."""
        for position in self.candidates(name):
            row_offset = self._symbols_offset + _ROW_SIZE * position
            name_offset, info, section, address, size = unpack(_SYMBOL, blob, row_offset)

            is_exported = section and info >> 4 != STB_LOCAL
            if not is_exported or read_string(blob, self._strings_offset + name_offset) != name:
                continue

            raw_index = self._read_version_index(blob, position)
            index = raw_index & ~VERSION_HIDDEN
            # A program's copy of some data has the version that the program needs.
            version = self.defined_versions.get(index) or self.needs.get(index, NO_NEED).version
            yield Definition(
                version=version,
                hidden=raw_index != index,
                oldest=index <= FIRST_VERSION,
                address=address,
                size=size,
            )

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

    def _read_version_index(self, blob: Blob, position: int) -> int:
        if not self._versions_offset:
            return VER_NDX_GLOBAL

        (index,) = unpack("<H", blob, self._versions_offset + 2 * position)
        return int(index)

    def _read_hash_table(self, blob: Blob) -> int:
        """Read the table, and return the number of symbols, which the dynamic section lacks."""
        if DT_GNU_HASH not in self._elf.tags:
            return self._index_by_name(blob)

        start = self._find_table(DT_GNU_HASH)
        bucket_count, self._first_hashed, bloom_words = unpack("<III", blob, start)
        buckets_offset = start + 16 + 8 * bloom_words
        self._buckets.frombytes(read_bytes(blob, buckets_offset, 4 * bucket_count))

        last_chain = max(self._buckets, default=0)
        if last_chain < max(self._first_hashed, 1):
            return self._count_without_exports(blob)

        chains_offset = buckets_offset + 4 * bucket_count
        self._chains.frombytes(_read_chains(blob, chains_offset, last_chain - self._first_hashed))
        return int(self._first_hashed) + len(self._chains)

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

        self._positions_by_name = {}
        for position, row in enumerate(struct.iter_unpack(_SYMBOL, rows)):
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


def _read_chains(blob: Blob, offset: int, last_chain: int) -> bytes:
    """Return all chains of a GNU hash table, given the index at which the last one starts."""
    for last_index in range(last_chain, last_chain + MAX_CHAIN):
        (entry,) = unpack("<I", blob, offset + 4 * last_index)
        if entry & 1:
            break
    else:
        raise ElfError("its symbol hash table is not terminated")

    chains = read_bytes(blob, offset, 4 * (last_index + 1))

    # Refuse any overlong chain now, or each lookup would walk through the damage.
    end_marks = chains[::4].translate(_LOWEST_BIT)
    if bytes(MAX_CHAIN) in end_marks:
        raise ElfError("its symbol hash table is not terminated")
    return chains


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
