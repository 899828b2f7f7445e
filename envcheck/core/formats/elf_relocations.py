"""Reads what the relocations of an ELF file say of its thread-local data and of its pointers."""

from __future__ import annotations

import struct
from typing import Iterator, NamedTuple

from envcheck.core.filesystem import Blob
from envcheck.core.formats.elf import (
    DT_FLAGS,
    DT_STRTAB,
    MACHINES,
    Elf,
    read_bytes,
    read_string,
    unpack,
)
from envcheck.core.formats.elf_symbols import DT_RELA, DT_RELACOUNT, DT_RELASZ, DT_SYMTAB

# These have the names that glibc's elf/elf.h gives them.
PT_TLS = 7
DF_STATIC_TLS = 0x10

# Relocation types by ELF machine. The first gives a variable's distance from the thread pointer.
R_TPOFF = {21: 73, 62: 18, 183: 1030, 243: 11}
R_RELATIVE = {21: 22, 62: 8, 183: 1027, 243: 3}

POINTER_SIZE = 8
_SYMBOL_SIZE = 24
_RELOCATION = struct.Struct("<QIIq")  # address, type, symbol, addend
_PROGRAM_HEADER = struct.Struct("<I36xQQ")  # type, size in memory, alignment


class TlsBlock(NamedTuple):
    """The thread-local data of one file, in bytes."""

    size: int = 0
    alignment: int = 1


def read_tls_block(blob: Blob) -> TlsBlock:
    """Return the thread-local data of a file that `read_elf` has accepted."""
    start, count = unpack("<Q16xH", blob, 32)  # e_phoff, e_phnum
    table = read_bytes(blob, start, count * _PROGRAM_HEADER.size)

    for kind, size, alignment in _PROGRAM_HEADER.iter_unpack(table):
        if kind == PT_TLS:
            return TlsBlock(size, alignment)
    return TlsBlock()


def may_use_static_tls(elf: Elf) -> bool:
    """Return False if a file's header shows that it has no initial-exec variable.

    Only on x86-64 do all linkers set the flag.
    """
    return MACHINES[elf.machine] != "x86_64" or bool(elf.tags.get(DT_FLAGS, 0) & DF_STATIC_TLS)


def list_static_tls_symbols(blob: Blob, elf: Elf) -> set[str]:
    """Return the variables that a file expects in static TLS. "" stands for its private ones."""
    relative_count = elf.tags.get(DT_RELACOUNT, 0)  # these come first

    positions = set()
    for _, kind, position, _ in _read_relocations(blob, elf, skip=relative_count):
        if kind == R_TPOFF[elf.machine]:
            positions.add(position)

    return {_read_symbol_name(blob, elf, position) for position in positions}


def read_string_pointers(blob: Blob, elf: Elf, address: int, count: int) -> list[str]:
    """Return the strings that an array of pointers leads to, with "" for a null pointer."""
    # Where relocations are packed, the file holds each pointer in its place.
    stored = unpack(f"<{count}Q", blob, elf.offset(address))
    pointers = {address + POINTER_SIZE * index: value for index, value in enumerate(stored)}

    for place, kind, _, addend in _read_relocations(blob, elf):
        if place in pointers and kind == R_RELATIVE[elf.machine]:
            pointers[place] = addend

    return [read_string(blob, elf.offset(value)) if value else "" for value in pointers.values()]


def _read_relocations(blob: Blob, elf: Elf, skip: int = 0) -> Iterator[tuple[int, int, int, int]]:
    count = elf.tags.get(DT_RELASZ, 0) // _RELOCATION.size - skip
    if DT_RELA not in elf.tags or count <= 0:
        return iter(())

    start = elf.offset(elf.tags[DT_RELA]) + _RELOCATION.size * skip
    return _RELOCATION.iter_unpack(read_bytes(blob, start, _RELOCATION.size * count))


def _read_symbol_name(blob: Blob, elf: Elf, position: int) -> str:
    if not position or DT_SYMTAB not in elf.tags or DT_STRTAB not in elf.tags:
        return ""

    (name_offset,) = unpack("<I", blob, elf.offset(elf.tags[DT_SYMTAB]) + _SYMBOL_SIZE * position)
    return read_string(blob, elf.offset(elf.tags[DT_STRTAB]) + name_offset)
