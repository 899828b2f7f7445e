"""The header of a SIF file, and the place of its root file system (apptainer/sif, pkg/sif/sif.go)."""

from __future__ import annotations

import hashlib
import os
import struct
import uuid
from dataclasses import dataclass
from typing import NamedTuple

from envcheck.core.filesystem import Blob
from envcheck.errors import TargetError

_MAGIC, _MAGIC_AT = b"SIF_MAGIC\0", 32
_HEADER = struct.Struct("<32x10x3s3x16s24xqq24x")  # version, id, how many descriptors, and where
_DESCRIPTOR = struct.Struct(
    "<i?I8xqq40x128xii3s373x"
)  # type, used, id, offset, size, and a partition's three
_SUPERBLOCK = struct.Struct("<4s24xH10xQ")  # of squashfs: magic, major version, bytes used
_PARTITION, _OCI_INDEX = 0x4004, 0x400A
_PRIMARY, _OVERLAY = 2, 4
_SQUASHFS, _EXT3, _ENCRYPTED = 1, 2, (5, 6)
_MACHINES = {b"02": "x86_64", b"04": "aarch64", b"06": "ppc64le", b"11": "s390x", b"12": "riscv64"}
_MAX_DESCRIPTORS = 1 << 16
_AGAIN = "Copy or build it again."


class _Descriptor(NamedTuple):
    kind: int
    used: bool
    number: int
    offset: int
    size: int
    system: int
    role: int
    machine: bytes

    def has_role(self, role: int) -> bool:
        return self.kind == _PARTITION and self.role == role


@dataclass(frozen=True)
class Sif:
    id: str
    machine: str  # as uname has it; empty for any other
    offset: int  # of the root file system
    has_overlay: bool


def is_sif(path: str) -> bool:
    """Also for one that ends within its magic number, since only a SIF file starts with that line."""
    try:
        with open(path, "rb") as file:
            start = file.read(_MAGIC_AT + len(_MAGIC))
    except OSError:
        return False
    return start[_MAGIC_AT:] == _MAGIC or start.startswith(b"#!/usr/bin/env run-singularity\n")


def read_sif(path: str) -> Sif:
    """Raises TargetError, which names the part that is amiss."""
    try:
        with open(path, "rb") as file:
            return _read(Blob(file.fileno(), os.fstat(file.fileno()).st_size))
    except OSError as error:
        raise TargetError(f"it cannot be read: {error.strerror}") from None


def _read(blob: Blob) -> Sif:
    _expect(blob, "header", 0, _HEADER.size)
    header = blob.read(0, _HEADER.size)
    version, identity, count, start = _HEADER.unpack(header)
    if not header.startswith(_MAGIC, _MAGIC_AT) or not 0 < count <= _MAX_DESCRIPTORS:
        raise TargetError(f"the SIF file's header is damaged. {_AGAIN}")
    if version != b"01\0":
        raise TargetError(
            f"the SIF file's header has version {version[:2].decode('latin-1')!r}, and only 01 is known."
        )
    _expect(blob, "descriptor table", start, count * _DESCRIPTOR.size)
    table = blob.read(start, count * _DESCRIPTOR.size)
    used = [each for each in map(_Descriptor._make, _DESCRIPTOR.iter_unpack(table)) if each.used]
    root = _root(used)
    for each in (root, *used):
        _expect(
            blob,
            "root file system" if each is root else f"data object {each.number}",
            each.offset,
            each.size,
        )
    _check_squashfs(blob, root)
    name = str(uuid.UUID(bytes=identity)) if any(identity) else _fingerprint(blob, root, table)
    machine = _MACHINES.get(root.machine[:2], "")
    return Sif(f"sif:{name}", machine, root.offset, any(each.has_role(_OVERLAY) for each in used))


def _root(used: list[_Descriptor]) -> _Descriptor:
    root = next((each for each in used if each.has_role(_PRIMARY)), None)
    if root is None and any(each.kind == _OCI_INDEX for each in used):
        raise TargetError(
            "it is an OCI-SIF file, which envcheck cannot read. Name the image that it was pulled from."
        )
    if root is None:
        raise TargetError(
            "the SIF file's descriptor table lists no root file system. Name a container's image."
        )
    if root.system in _ENCRYPTED:
        raise TargetError(
            "the SIF file's root file system is encrypted. Check a build without --encrypt."
        )
    if root.system != _SQUASHFS:
        kind = "ext3" if root.system == _EXT3 else f"of type {root.system}"
        raise TargetError(
            f"the SIF file's root file system is {kind}, not squashfs. Check what `apptainer build --sandbox` makes."
        )
    return root


def _expect(blob: Blob, part: str, offset: int, size: int) -> None:
    if offset < 0 or size < 0:
        raise TargetError(
            f"the SIF file is damaged: its {part} has a negative offset or size. {_AGAIN}"
        )
    if offset + size > blob.size:
        raise TargetError(
            f"the SIF file is cut off: its {part} ends at byte {offset + size:,}, and it has {blob.size:,}. {_AGAIN}"
        )


def _check_squashfs(blob: Blob, root: _Descriptor) -> None:
    magic, major, size = _SUPERBLOCK.unpack(
        blob.read(root.offset, _SUPERBLOCK.size).ljust(_SUPERBLOCK.size)
    )
    if (magic, major) != (b"hsqs", 4) or size > root.size:
        raise TargetError(
            f"the SIF file's root file system has a damaged squashfs superblock. {_AGAIN}"
        )


def _fingerprint(blob: Blob, root: _Descriptor, table: bytes) -> str:
    """For a reproducible build, which has no UUID. A squashfs ends with the tables of its files and blocks."""
    length = min(root.size, 4 << 20)
    return hashlib.sha256(table + blob.read(root.offset + root.size - length, length)).hexdigest()[
        :32
    ]
