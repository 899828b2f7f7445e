"""ELF headers and the dynamic section, read by offset.

Only 64-bit little-endian files are parsed, as every CPU that hosts a GPU is one. A file that the loader
passes over, being 32-bit or for an unknown CPU, raises `ForeignElf`. One that it refuses raises `ElfError`,
and so does any damage.
"""

from __future__ import annotations

import struct
from typing import Any, NamedTuple

from envcheck.core.filesystem import Blob

MAGIC = b"\x7fELF"
MACHINES = {21: "ppc64le", 62: "x86_64", 183: "aarch64", 243: "riscv64"}
MAX_TABLE = 256 << 20
MAX_NAME, MAX_SECTION_NAME = 1 << 20, 256
MAX_NAMES = (
    128 << 20
)  # bytes in the names that are kept of one file; they may overlap, so its size is no bound
ET_EXEC, ET_DYN = 2, 3
PT_LOAD, PT_DYNAMIC, PT_INTERP, PT_GNU_STACK = 1, 2, 3, 0x6474E551
DT_NEEDED, DT_STRTAB, DT_STRSZ, DT_SONAME, DT_RPATH, DT_BIND_NOW, DT_RUNPATH, DT_FLAGS = (
    1,
    5,
    10,
    14,
    15,
    24,
    29,
    30,
)
DT_FLAGS_1 = 0x6FFFFFFB
DF_BIND_NOW, DF_1_NOW, DF_1_NOOPEN, DF_1_NODEFLIB, DF_1_PIE = 0x8, 0x1, 0x40, 0x800, 0x8000000
SHT_NOBITS = 8
# EI_OSABI and EI_ABIVERSION that glibc takes: System V, or GNU with one of the extensions in its libc-abis
ABIS = ((0, 0), (3, 0), (3, 1), (3, 2), (3, 3))


class ElfError(ValueError):
    """A file that the loader would refuse."""


class ForeignElf(ElfError):
    """An ELF file for another kind of CPU."""


class Segment(NamedTuple):
    kind: int
    flags: int
    offset: int
    address: int
    size: int


class Section(NamedTuple):
    offset: int
    size: int


class Elf(NamedTuple):
    machine: int
    is_program: bool  # which the loader refuses as a library
    interpreter: str | None
    soname: str | None
    needed: tuple[str, ...]
    rpath: str | None  # None if there is a RUNPATH, which makes the loader ignore it
    runpath: str | None
    bind_now: bool
    no_default_folders: bool
    executable_stack: bool | None  # None without PT_GNU_STACK
    segments: tuple[Segment, ...]
    tags: dict[int, int]

    @property
    def no_dlopen(self) -> bool:
        return bool(self.tags.get(DT_FLAGS_1, 0) & DF_1_NOOPEN)

    def offset(self, address: int) -> int:
        return _offset(self.segments, address)


def unpack(layout: str, blob: Blob, offset: int) -> tuple[Any, ...]:
    return struct.unpack(layout, table(blob, offset, struct.calcsize(layout)))


def table(blob: Blob, offset: int, size: int) -> bytes:
    """Exactly `size` bytes."""
    if size > MAX_TABLE:
        raise ElfError(f"a table claims {size} bytes, and the limit is {MAX_TABLE}")
    data = blob.read(offset, size)
    if len(data) != size:
        raise ElfError("the file is cut short")
    return data


def string(blob: Blob, offset: int) -> str:
    for size in (256, 4096, MAX_NAME):
        text, end, _ = blob.read(offset, size).partition(b"\0")
        if end:
            return text.decode("utf-8", "surrogateescape")
    raise ElfError("a name has no end")


class Names:
    """Reads names that are kept, up to MAX_NAMES."""

    def __init__(self, start: int) -> None:
        self._start = start
        self._room = MAX_NAMES

    def read(self, blob: Blob, offset: int) -> str:
        name = string(blob, self._start + offset)
        self._room -= len(name)
        if self._room < 0:
            raise ElfError(f"its names take more than the limit of {MAX_NAMES >> 20} MiB")
        return name


def read_elf(blob: Blob) -> Elf:
    kind, machine, segments = _header(blob)
    by_kind = {segment.kind: segment for segment in segments}
    entries = _dynamic(blob, by_kind[PT_DYNAMIC]) if PT_DYNAMIC in by_kind else []
    tags = dict(entries)
    names = Names(_offset(segments, tags[DT_STRTAB]) if DT_STRTAB in tags else blob.size)

    def named(tag: int) -> str | None:
        return names.read(blob, tags[tag]) if tag in tags else None

    flags = tags.get(DT_FLAGS_1, 0)
    return Elf(
        machine=machine,
        is_program=kind == ET_EXEC or bool(flags & DF_1_PIE),
        interpreter=string(blob, by_kind[PT_INTERP].offset) if PT_INTERP in by_kind else None,
        soname=named(DT_SONAME),
        needed=tuple(names.read(blob, value) for tag, value in entries if tag == DT_NEEDED),
        rpath=None if DT_RUNPATH in tags else named(DT_RPATH),
        runpath=named(DT_RUNPATH),
        bind_now=bool(
            DT_BIND_NOW in tags or tags.get(DT_FLAGS, 0) & DF_BIND_NOW or flags & DF_1_NOW
        ),
        no_default_folders=bool(flags & DF_1_NODEFLIB),
        executable_stack=bool(by_kind[PT_GNU_STACK].flags & 1) if PT_GNU_STACK in by_kind else None,
        segments=tuple(segment for segment in segments if segment.kind == PT_LOAD),
        tags=tags,
    )


def read_sections(blob: Blob) -> dict[str, Section]:
    """The sections by name. The loader needs none, so a file may have none."""
    (start,) = unpack("<Q", blob, 40)
    size, count, names_index = unpack("<HHH", blob, 58)
    if not start or size != 64 or names_index >= count or start + 64 * count > blob.size:
        return {}
    rows = list(struct.iter_unpack("<II16xQQ24x", table(blob, start, 64 * count)))
    names = table(blob, *rows[names_index][2:])
    return {
        names[name : name + MAX_SECTION_NAME].partition(b"\0")[0].decode("latin-1"): Section(
            offset, 0 if kind == SHT_NOBITS else length
        )
        for name, kind, offset, length in rows
    }


def _header(blob: Blob) -> tuple[int, int, tuple[Segment, ...]]:
    head = blob.read(0, 64)
    _check_identity(head)
    kind, machine, start, size, count = struct.unpack_from("<HH12xQ14xHH", head, 16)
    if machine not in MACHINES:
        raise ForeignElf(f"built for ELF machine {machine}")
    if kind not in (ET_EXEC, ET_DYN) or size != 56:
        raise ElfError("neither a program nor a shared library")
    segments = tuple(
        Segment(*row) for row in struct.iter_unpack("<IIQQ8xQ16x", table(blob, start, 56 * count))
    )
    if any(s.kind == PT_LOAD and s.size and s.offset + s.size > blob.size for s in segments):
        raise ElfError("the file is cut short")
    return kind, machine, segments


def _check_identity(head: bytes) -> None:
    """In the order of `open_verify` in glibc's elf/dl-load.c, which passes over some and refuses others."""
    if len(head) < 64:
        raise ElfError("file too short")
    if head[:4] != MAGIC:
        raise ElfError("invalid ELF header")
    if head[4] != 2:
        raise ForeignElf("not 64-bit")
    if head[5] != 1:
        raise ElfError("not little-endian")
    if (head[7], head[8]) not in ABIS:
        raise ElfError("built for another operating system")
    if head[6] != 1 or any(head[9:16]) or head[20:24] != b"\1\0\0\0":
        raise ElfError("invalid ELF header")


def _dynamic(blob: Blob, segment: Segment) -> list[tuple[int, int]]:
    entries = []
    for tag, value in struct.iter_unpack(
        "<QQ", table(blob, segment.offset, min(segment.size, 1 << 20) // 16 * 16)
    ):
        if not tag:
            break
        entries.append((tag, value))
    return entries


def _offset(segments: tuple[Segment, ...], address: int) -> int:
    for segment in segments:
        if segment.kind == PT_LOAD and segment.address <= address < segment.address + segment.size:
            return address - segment.address + segment.offset
    raise ElfError(f"address {address:#x} is in no segment")
