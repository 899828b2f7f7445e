"""Dynamic symbols and their versions.

Definitions are looked up through the file's own GNU hash table, as the loader does, so a library costs four
bytes of memory for each symbol and no name is read that nothing asks for.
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
    Names,
    read_sections,
    string,
    table,
    unpack,
)

DT_PLTRELSZ, DT_HASH, DT_SYMTAB, DT_RELA, DT_RELASZ, DT_JMPREL = 2, 4, 6, 7, 8, 23
DT_GNU_HASH, DT_VERSYM, DT_RELACOUNT, DT_VERDEF, DT_VERNEED = (
    0x6FFFFEF5,
    0x6FFFFFF0,
    0x6FFFFFF9,
    0x6FFFFFFC,
    0x6FFFFFFE,
)
STB_LOCAL, STB_GLOBAL = 0, 1
VER_FLG_BASE, VER_FLG_WEAK, VERSION_HIDDEN = 1, 2, 0x8000
MAX_VERSIONS = 0x8000
MAX_CHAIN = 4096  # linkers keep a chain to a few dozen
MAX_ROWS = 4_000_000  # symbols, or relocations that name one
_ENDS_A_CHAIN = bytes(byte & 1 for byte in range(256))
# Relocation types by ELF machine, as in glibc's elf/elf.h
R_COPY = {21: 19, 62: 5, 183: 1024, 243: 4}
R_JUMP_SLOT = {21: 21, 62: 7, 183: 1026, 243: 5}
SYMBOL = "<IBxHQQ"  # name, binding and type, section, value, size


class Need(NamedTuple):
    library: str
    version: str
    weak: bool


NO_NEED = Need("", "", False)


class Reference(NamedTuple):
    """A strong symbol that another file must define."""

    name: str
    version: str  # empty if any will do
    library: str  # which the version was linked from
    position: int
    copied: bool = False  # data that a program defines too, as room for a copy


class Definition(NamedTuple):
    version: str
    hidden: bool
    oldest: bool  # unversioned, or of the first version, which is what an unversioned reference binds to
    address: int
    size: int

    def satisfies(self, version: str) -> bool:
        """As `check_match` in glibc's elf/dl-lookup.c."""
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
    """The symbol tables of one file. Methods take the file, open again, so that none is held open."""

    def __init__(self, blob: Blob, elf: Elf) -> None:
        self._elf = elf
        self._names = self._at(DT_STRTAB)
        self._kept = Names(self._names)
        self._table = self._at(DT_SYMTAB)
        self._versions = self._at(DT_VERSYM)
        self._first = 0
        self._buckets, self._chains = array("I"), array("I")
        self._by_name: dict[str, list[int]] | None = None
        self.base_version = ""  # the file's own name, which no symbol has but a need may ask for
        self.defined_versions = dict(self._read_defined_versions(blob))
        self.needs = dict(self._read_needs(blob))
        self._count = self._read_hash_table(blob) if self._table else 0

    def references(self, blob: Blob) -> tuple[Reference, ...]:
        rows = _rows(blob, self._table, self._count)
        sections = memoryview(rows).cast("H")[3::12].tolist()
        copied = self._copied(blob)
        found = []
        for position in [i for i, section in enumerate(sections) if not section or i in copied]:
            name, info = struct.unpack_from("<IB", rows, 24 * position)
            if info >> 4 == STB_GLOBAL:
                need = self.needs.get(
                    self._version_index(blob, position) & ~VERSION_HIDDEN, NO_NEED
                )
                text = self._kept.read(blob, name)
                found.append(
                    Reference(text, need.version, need.library, position, position in copied)
                )
        return tuple(found)

    def candidates(self, name: str) -> list[int]:
        """Where a symbol of this name may be. Needs no file, and is nearly always empty or right."""
        if self._by_name is not None:
            return self._by_name.get(name, [])
        if not self._buckets:
            return []
        wanted = gnu_hash(name)
        link = self._buckets[wanted % len(self._buckets)] - self._first
        found = []
        while 0 <= link < len(self._chains):
            if self._chains[link] | 1 == wanted | 1:
                found.append(link + self._first)
            if self._chains[link] & 1:
                break
            link += 1
        return found

    def definitions(self, blob: Blob, name: str) -> Iterator[Definition]:
        for position in self.candidates(name):
            offset, info, section, address, size = unpack(SYMBOL, blob, self._table + 24 * position)
            if section and info >> 4 != STB_LOCAL and string(blob, self._names + offset) == name:
                index = self._version_index(blob, position)
                number = index & ~VERSION_HIDDEN
                # A program's copy of some data has the version that the program needs.
                version = (
                    self.defined_versions.get(number) or self.needs.get(number, NO_NEED).version
                )
                yield Definition(version, index != number, number < 3, address, size)

    def names(self, blob: Blob) -> bytes:
        """The whole string table, for the rare search by part of a name."""
        return table(blob, self._names, self._elf.tags.get(DT_STRSZ, 0))

    def relocated(self, blob: Blob) -> tuple[set[int], set[int]]:
        """The symbols bound at load, and those bound at the first call. No other is ever looked up."""
        at_load = {position for _, position in self._data_relocations(blob)}
        at_call: set[int] = set()
        for kind, position in self._relocations(blob, DT_JMPREL, DT_PLTRELSZ, 0):
            # Descriptors of thread-local data are in this table too, and are bound at load.
            (at_call if kind == R_JUMP_SLOT[self._elf.machine] else at_load).add(position)
        return at_load, at_call

    def _copied(self, blob: Blob) -> set[int]:
        relocations = self._data_relocations(blob) if self._elf.is_program else ()
        return {position for kind, position in relocations if kind == R_COPY[self._elf.machine]}

    def _data_relocations(self, blob: Blob) -> set[tuple[int, int]]:
        return self._relocations(blob, DT_RELA, DT_RELASZ, self._elf.tags.get(DT_RELACOUNT, 0))

    def _relocations(self, blob: Blob, tag: int, size_tag: int, skip: int) -> set[tuple[int, int]]:
        """Their types and symbols."""
        count = self._elf.tags.get(size_tag, 0) // 24 - skip
        if count <= 0:
            return set()
        words = memoryview(_rows(blob, self._at(tag) + 24 * skip, count)).cast("I")
        return set(zip(words[2::6].tolist(), words[3::6].tolist()))

    def _at(self, tag: int) -> int:
        return self._elf.offset(self._elf.tags[tag]) if tag in self._elf.tags else 0

    def _version_index(self, blob: Blob, position: int) -> int:
        return int(unpack("<H", blob, self._versions + 2 * position)[0]) if self._versions else 1

    def _read_hash_table(self, blob: Blob) -> int:
        """Returns the number of symbols, which the dynamic section does not state."""
        if DT_GNU_HASH not in self._elf.tags:
            return self._index_by_name(blob)
        start = self._at(DT_GNU_HASH)
        buckets, self._first, bloom_words = unpack("<III", blob, start)
        start += 16 + 8 * bloom_words
        self._buckets.frombytes(table(blob, start, 4 * buckets))
        last = max(self._buckets, default=0)
        if last < max(
            self._first, 1
        ):  # nothing is exported, and then GNU ld does not count the rest
            listed = read_sections(blob).get(".dynsym")
            return listed.size // 24 if listed else 1 + max(set().union([0], *self.relocated(blob)))
        start += 4 * buckets
        for _ in range(MAX_CHAIN):
            if unpack("<I", blob, start + 4 * (last - self._first))[0] & 1:
                break
            last += 1
        else:
            raise ElfError("its symbol hash table has no end")
        chains = table(blob, start, 4 * (last + 1 - self._first))
        if bytes(MAX_CHAIN) in chains[::4].translate(
            _ENDS_A_CHAIN
        ):  # or each lookup would walk through the damage
            raise ElfError("its symbol hash table has no end")
        self._chains.frombytes(chains)
        return last + 1

    def _index_by_name(self, blob: Blob) -> int:
        if DT_HASH not in self._elf.tags:
            raise ElfError("it has no symbol hash table")
        count = int(unpack("<4xI", blob, self._at(DT_HASH))[0])
        self._by_name = {}
        for position, row in enumerate(struct.iter_unpack(SYMBOL, _rows(blob, self._table, count))):
            if row[2]:
                self._by_name.setdefault(self._kept.read(blob, row[0]), []).append(position)
        return count

    def _read_defined_versions(self, blob: Blob) -> Iterator[tuple[int, str]]:
        for at, (flags, index, name_at) in _linked(blob, self._at(DT_VERDEF), "<2xHH6xII"):
            name = self._kept.read(blob, unpack("<I", blob, at + name_at)[0])
            if flags & VER_FLG_BASE:
                self.base_version = name
            else:
                yield index & ~VERSION_HIDDEN, name

    def _read_needs(self, blob: Blob) -> Iterator[tuple[int, Need]]:
        total = 0
        for at, (file, first) in _linked(blob, self._at(DT_VERNEED), "<4xIII"):
            library = self._kept.read(blob, file)
            for _, (flags, index, name) in _linked(blob, at + first, "<4xHHII"):
                total += 1
                if total > MAX_VERSIONS:
                    raise ElfError("its list of symbol versions has no end")
                yield (
                    index & ~VERSION_HIDDEN,
                    Need(library, self._kept.read(blob, name), bool(flags & VER_FLG_WEAK)),
                )

    @property
    def has_versions(self) -> bool:
        """A library without any satisfies every version that is asked of it."""
        return DT_VERDEF in self._elf.tags

    @property
    def has_version_table(self) -> bool:
        """A file has one if it defines or needs any version, so nearly all that use the C library do."""
        return DT_VERSYM in self._elf.tags


def _rows(blob: Blob, start: int, count: int) -> bytes:
    if count > MAX_ROWS:
        raise ElfError(f"a table claims {count:,} rows, and the limit is {MAX_ROWS:,}")
    return table(blob, start, 24 * count)


def _linked(blob: Blob, at: int, layout: str) -> Iterator[tuple[int, list[int]]]:
    """Records whose last field is the distance to the next."""
    for _ in range(MAX_VERSIONS if at else 0):
        *fields, step = unpack(layout, blob, at)
        yield at, fields
        if not step:
            return
        at += step
