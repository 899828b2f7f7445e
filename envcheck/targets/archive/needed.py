"""Which bytes of a file the collector may ask for. A compressed layer passes only once, so this is told in advance.

Whatever is left out here reads as "could not look". A collector that starts to read a new kind of file needs a
line here, and tests/test_archives.py shows the lack of it as a difference from the same root as a folder.
"""

from __future__ import annotations

import contextlib
import posixpath

from envcheck.core.filesystem import MAX_TEXT, Blob
from envcheck.core.formats.elf import (
    ET_DYN,
    ET_EXEC,
    MACHINES,
    MAGIC,
    ElfError,
    Section,
    read_elf,
    read_sections,
)
from envcheck.core.formats.elf_symbols import Symbols
from envcheck.core.formats.fatbin import read_fatbins
from envcheck.core.formats.gpu_code import CodeError, Listing, Span
from envcheck.core.formats.offload_bundle import read_bundles

HEAD = 512  # of every file: its magic number, or its first line
SMALL = 4 << 10
LARGE_LIBRARY = 16 << 20
LOOKAHEAD = 1 << 20  # how far past the start of a name the ELF reader looks for its end
_DATA = (
    ".csv",
    ".tsv",
    ".jsonl",
    ".ndjson",
    ".log",
    ".html",
    ".js",
    ".map",
    ".svg",
    ".xml",
    ".ipynb",
    ".sql",
)
_MAYBE_DATA, _MAX_MAYBE_DATA = (".txt", ".json"), 4 << 20
_CACHE_MAGIC = (b"ld.so-1.7.0", b"glibc-ld.so.cache")
_UNREAD_SECTIONS = (".debug", ".zdebug", ".eh_frame", ".gcc_except_table")
_GAP = 512  # ranges that are closer than this are kept as one

Range = tuple[int, int]  # start and end


def is_library(head: bytes) -> bool:
    """Or a program. Object files and GPU kernels are ELF too, and their header is enough to pass them over."""
    kind, machine = int.from_bytes(head[16:18], "little"), int.from_bytes(head[18:20], "little")
    return head.startswith(MAGIC) and kind in (ET_EXEC, ET_DYN) and machine in MACHINES


def length_needed(path: str, size: int, head: bytes) -> int:
    """How much of a file's start."""
    name = posixpath.basename(path)
    if size <= SMALL or is_library(head):
        return size
    is_text = b"\0" not in head and not head.startswith(b"!<arch>\n")
    is_data = name.endswith(_DATA) or (name.endswith(_MAYBE_DATA) and size > _MAX_MAYBE_DATA)
    wanted = (is_text and not is_data) or name == "ld.so.cache" or head.startswith(_CACHE_MAGIC)
    return size if wanted and size <= MAX_TEXT else HEAD


def library_ranges(library: Blob) -> list[Range]:
    """All but machine code, debugging data and the kernels between the headers of GPU code."""
    try:
        sections, watched = read_sections(library), _Watched(library)
        symbols = Symbols(library, read_elf(library))
        is_driver = any(
            symbols.definitions(library, "cuInit")
        )  # whose code tells a stub from the real one
    except ElfError:
        return [(0, library.size)]
    unread = [place for name, place in sections.items() if name.startswith(_UNREAD_SECTIONS)]
    unread += [sections[".text"]] if ".text" in sections and not is_driver else []
    for name in sections.keys() & {".nv_fatbin", "__nv_relfatbin", ".hip_fatbin"}:
        unread.append(sections[name])
        with contextlib.suppress(CodeError):  # the collector will stop at the same byte
            _walk(name, Span(watched.read, *sections[name]))
    return _joined([(0, HEAD), *_without(unread, library.size), *watched.ranges])


class _Watched:
    def __init__(self, blob: Blob) -> None:
        self._blob = blob
        self.ranges: list[Range] = []

    def read(self, offset: int, length: int) -> bytes:
        data = self._blob.read(offset, length)
        start, end = offset, offset + len(data)
        if self.ranges and self.ranges[-1][0] <= start <= self.ranges[-1][1] + _GAP:
            start, before = self.ranges.pop()
            end = max(end, before)
        self.ranges += [(start, min(end, self._blob.size))] if start < self._blob.size else []
        return data


def _walk(name: str, section: Span) -> None:
    def read_all(start: Span) -> None:
        for offset in range(0, start.size, 1 << 20):
            start.after(offset).head(1 << 20)

    if name == ".hip_fatbin":
        read_bundles(section, Listing(), read_all)
    else:
        read_fatbins(section, Listing())


def _without(sections: list[Section], size: int) -> list[Range]:
    holes = _joined(
        [(min(start, size), min(start + length, size)) for start, length in sections], gap=0
    )
    holes = [(start + LOOKAHEAD, end) for start, end in holes if start + LOOKAHEAD < end]
    return list(
        zip([0, *(end for _, end in holes)], [*(start for start, _ in holes), size], strict=True)
    )


def _joined(ranges: list[Range], gap: int = _GAP) -> list[Range]:
    joined: list[Range] = []
    for start, end in sorted(ranges):
        if joined and start <= joined[-1][1] + gap:
            joined[-1] = joined[-1][0], max(end, joined[-1][1])
        elif start < end:
            joined.append((start, end))
    return joined
