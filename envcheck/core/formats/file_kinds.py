"""What the first bytes of a file say that it is, where a Linux program or a Python module was expected."""

from __future__ import annotations

HEAD = 512  # bytes that suffice for all of these

_LFS_POINTER = b"version https://git-lfs.github.com/spec/"
# Mach-O in 64 and 32 bits and as a universal binary, and the DOS header of a PE file
_SYSTEMS = {
    b"\xcf\xfa\xed\xfe": "macOS",
    b"\xce\xfa\xed\xfe": "macOS",
    b"\xca\xfe\xba\xbe": "macOS",
    b"MZ": "Windows",
}
# The first magic number of each release's bytecode. From 3.11 on, release 3.N starts at 2900 + 50 N.
_FIRST_MAGIC = {3430: "3.10", 3420: "3.9", 3400: "3.8", 3390: "3.7", 3360: "3.6"}


def is_lfs_pointer(head: bytes) -> bool:
    """Whether it is the text that a checkout without Git LFS leaves in place of a large file."""
    return head.startswith(_LFS_POINTER)


def foreign_system(head: bytes) -> str:
    """Return the operating system that a program is for, if that is macOS or Windows."""
    return next((system for magic, system in _SYSTEMS.items() if head.startswith(magic)), "")


def bytecode_release(head: bytes) -> str:
    """Return the release of CPython that wrote a .pyc file, or nothing if it is none of 3.6 and later."""
    magic = int.from_bytes(head[:2], "little")
    if head[2:4] != b"\r\n" or magic >= 10000:
        return ""
    if magic >= 3450:
        return f"3.{(magic - 2900) // 50}"
    return next((release for first, release in _FIRST_MAGIC.items() if magic >= first), "")
