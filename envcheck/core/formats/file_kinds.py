"""Tells from its first bytes what a file is, if it is not the program or module expected."""

from __future__ import annotations

HEAD_SIZE = 512  # bytes that suffice for every function here

_LFS_POINTER = b"version https://git-lfs.github.com/spec/"
# Mach-O in 64 and 32 bits and as a universal binary, and the DOS header of a PE file
_SYSTEM_BY_MAGIC = {
    b"\xcf\xfa\xed\xfe": "macOS",
    b"\xce\xfa\xed\xfe": "macOS",
    b"\xca\xfe\xba\xbe": "macOS",
    b"MZ": "Windows",
}
# The first magic number of each release's bytecode, up to 3.10
_FIRST_MAGIC = {3430: "3.10", 3420: "3.9", 3400: "3.8", 3390: "3.7", 3360: "3.6"}
_FIRST_MAGIC_OF_3_11 = 3450
_MAGIC_LIMIT = 10000  # Python 2's numbers are above this


def is_lfs_pointer(head: bytes) -> bool:
    """Return whether this is the text that a checkout without Git LFS leaves for a large file."""
    return head.startswith(_LFS_POINTER)


def detect_foreign_system(head: bytes) -> str:
    """Return the operating system that a program is for, if that is macOS or Windows."""
    for magic, system in _SYSTEM_BY_MAGIC.items():
        if head.startswith(magic):
            return system
    return ""


def bytecode_release(head: bytes) -> str:
    """Return the release of CPython that wrote a .pyc file, or "" if it is not 3.6 or later."""
    magic = int.from_bytes(head[:2], "little")
    if head[2:4] != b"\r\n" or magic >= _MAGIC_LIMIT:
        return ""

    if magic >= _FIRST_MAGIC_OF_3_11:
        minor = (magic - 2900) // 50  # from then on, release 3.N starts at 2900 + 50 N
        return f"3.{minor}"

    for first_magic, release in _FIRST_MAGIC.items():
        if magic >= first_magic:
            return release
    return ""
