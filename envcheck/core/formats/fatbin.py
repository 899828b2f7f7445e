"""NVIDIA's fat binaries: a run of containers, each a run of entries. Only their headers are read.

Headers are never compressed. NVIDIA does not publish the layout; it is held to what nvcc 13.5 writes and
cuobjdump lists.
"""

from __future__ import annotations

from typing import NamedTuple

from envcheck.core.facts.device import Code, CodeKind
from envcheck.core.formats.gpu_code import CodeError, Listing, Span

MAGIC = 0xBA55ED50
KINDS: dict[int, CodeKind] = {1: "ptx", 2: "cubin", 8: "lto"}
GROUP = 0x100  # entries that `nvcc --concat` compressed together
SUFFIXES = {0x100000: "a", 0x200000: "f"}
CONTAINER_HEADER, SHORTEST_HEADER, FIXED_HEADER = 16, 48, 64


class _Header(NamedTuple):
    kind: int
    size: int  # of the header; in a group, where the member's payload starts instead
    payload: int
    options_at: int  # where the offset and length of the compiler's options are, or 0
    minor: int
    major: int
    sm: int
    name_at: int
    name_length: int
    flags: int


def read_fatbins(section: Span, listing: Listing) -> None:
    """Adds to the listing. Raises CodeError where the walk cannot go on, with all before it added."""
    rest = section.unpadded()
    while rest.size:
        magic, version, header, size = rest.unpack("<IHHQ")
        if magic != MAGIC or header < CONTAINER_HEADER:
            raise CodeError(f"there is no fat binary at byte {rest.start}")
        if version == 1:
            _read_entries(rest.part(header, size), listing)
        else:
            listing.doubt(f"it holds a fat binary of version {version}, which is not known")
        rest = rest.after(header + size).unpadded()


def _read_entries(rest: Span, listing: Listing) -> None:
    while rest.size:
        header = _header(rest)
        if header.size < SHORTEST_HEADER:
            raise CodeError(f"the entry at byte {rest.start} is damaged")
        following = rest.after(header.size + header.payload)
        for member in _members(rest.part(0, header.size)) if header.kind == GROUP else [header]:
            _add(member, listing)
        rest = following


def _header(entry: Span) -> _Header:
    return _Header(*entry.unpack("<H2xIQ4xIHHIIIQ"))


def _members(group: Span) -> list[_Header]:
    """A group's header ends with a count, a length and the header of each member."""
    (count,) = group.unpack("<I", FIXED_HEADER)
    rest, members = group.after(FIXED_HEADER + 8), []
    for _ in range(count):
        members.append(_header(rest))
        rest = rest.after(_member_size(rest, members[-1]))
    if rest.size:
        raise CodeError(f"the group at byte {group.start} is laid out in a way that is not known")
    return members


def _member_size(member: Span, header: _Header) -> int:
    """It is not stated. The header ends with its last string and a NUL, padded to eight bytes."""
    ends = [FIXED_HEADER]
    if header.name_at:
        ends.append(header.name_at + header.name_length + 1)
    if header.options_at:
        ends.append(sum(member.unpack("<II", header.options_at)) + 1)
    return (max(ends) + 7) // 8 * 8


def _add(header: _Header, listing: Listing) -> None:
    kind = KINDS.get(header.kind)
    if kind is None:
        listing.doubt(f"it holds an entry of kind {header.kind:#x}, which is not known")
    elif not 10 <= header.sm < 1000:
        listing.doubt(f"it holds an entry for SM {header.sm}, which is no GPU")
    else:
        suffix = next((letter for flag, letter in SUFFIXES.items() if header.flags & flag), "")
        isa = f"{header.major}.{header.minor}" if kind == "ptx" else ""
        listing.found.add(Code(kind, f"sm_{header.sm}{suffix}", isa))
