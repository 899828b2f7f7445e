"""Lists the GPU code in NVIDIA's fat binaries.

A section holds a series of containers, and each of those a series of entries. Only their headers
are read, which are never compressed. NVIDIA does not publish the layout. It was checked against
what nvcc 13.5 writes and cuobjdump lists.
"""

from __future__ import annotations

from typing import NamedTuple

from envcheck.core.facts.device import Code, CodeKind
from envcheck.core.formats.gpu_code import CodeError, Listing, Span

MAGIC = 0xBA55ED50
KINDS: dict[int, CodeKind] = {1: "ptx", 2: "cubin", 8: "lto"}
GROUP = 0x100  # the kind of an entry whose members `nvcc --concat` compressed together
SUFFIX_BY_FLAG = {0x100000: "a", 0x200000: "f"}  # as in sm_90a

CONTAINER_HEADER_SIZE = 16
MIN_ENTRY_HEADER_SIZE = 48
FIXED_ENTRY_HEADER_SIZE = 64  # without the strings or the members that may follow


class _EntryHeader(NamedTuple):
    kind: int
    size: int  # of the header; in a group, where the member's payload starts instead
    payload_size: int
    options_offset: int  # where the offset and length of the compiler's options are, or 0
    minor: int
    major: int
    sm: int
    name_offset: int
    name_length: int
    flags: int


def read_fatbins(section: Span, listing: Listing) -> None:
    """Add the code in a section to the listing.

    Raise CodeError at the first part that cannot be read. All code before it has then been added.
    """
    rest = section.unpadded()
    while rest.size:
        magic, version, header_size, size = rest.unpack("<IHHQ")
        if magic != MAGIC or header_size < CONTAINER_HEADER_SIZE:
            raise CodeError(f"there is no fat binary at byte {rest.start}")

        if version == 1:
            _read_entries(rest.part(header_size, size), listing)
        else:
            listing.mark_incomplete(f"it contains a fat binary of unknown version {version}")

        rest = rest.after(header_size + size).unpadded()


def _read_entries(rest: Span, listing: Listing) -> None:
    while rest.size:
        header = _read_header(rest)
        if header.size < MIN_ENTRY_HEADER_SIZE:
            raise CodeError(f"the entry at byte {rest.start} is damaged")

        # This comes first, so that an entry which is cut short is not listed.
        following = rest.after(header.size + header.payload_size)

        if header.kind == GROUP:
            for member in _read_members(rest.part(0, header.size)):
                _add_entry(member, listing)
        else:
            _add_entry(header, listing)

        rest = following


def _read_header(entry: Span) -> _EntryHeader:
    return _EntryHeader(*entry.unpack("<H2xIQ4xIHHIIIQ"))


def _read_members(group: Span) -> list[_EntryHeader]:
    """Return the headers of a group's members. They end its own, after a count and a length."""
    (count,) = group.unpack("<I", FIXED_ENTRY_HEADER_SIZE)
    rest = group.after(FIXED_ENTRY_HEADER_SIZE + 8)

    members = []
    for _ in range(count):
        header = _read_header(rest)
        members.append(header)
        rest = rest.after(_measure_member_header(rest, header))

    if rest.size:
        raise CodeError(f"the group at byte {group.start} has an unknown layout")
    return members


def _measure_member_header(member: Span, header: _EntryHeader) -> int:
    """Return the size of a member's header, which is not stated.

    The header ends with its last string and a NUL, padded to eight bytes.
    """
    end = FIXED_ENTRY_HEADER_SIZE
    if header.name_offset:
        end = max(end, header.name_offset + header.name_length + 1)
    if header.options_offset:
        offset, length = member.unpack("<II", header.options_offset)
        end = max(end, offset + length + 1)

    return (end + 7) // 8 * 8


def _add_entry(header: _EntryHeader, listing: Listing) -> None:
    kind = KINDS.get(header.kind)
    if kind is None:
        listing.mark_incomplete(f"it contains an entry of unknown kind {header.kind:#x}")
    elif not 10 <= header.sm < 1000:
        listing.mark_incomplete(
            f"it contains an entry for SM {header.sm}, which is not a GPU architecture"
        )
    else:
        ptx_version = f"{header.major}.{header.minor}" if kind == "ptx" else ""
        listing.found.add(Code(kind, _name_target(header), ptx_version))


def _name_target(header: _EntryHeader) -> str:
    for flag, suffix in SUFFIX_BY_FLAG.items():
        if header.flags & flag:
            return f"sm_{header.sm}{suffix}"
    return f"sm_{header.sm}"
