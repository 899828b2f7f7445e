"""Tells what a file with the name of one of NVIDIA's driver libraries really is."""

from __future__ import annotations

import json
import posixpath
import re

from envcheck.core.context import TargetContext
from envcheck.core.facts.loading import Copy
from envcheck.core.facts.nvidia import DriverFile, DriverFileKind
from envcheck.core.filesystem import FileSystem
from envcheck.core.formats.sonames import library_name, stem
from envcheck.core.health.machine import parse_module_version
from envcheck.core.loader.binaries import Binary
from envcheck.core.loader.host_libraries import COMPAT_DIRECTORY

DRIVER_PROC = "/proc/driver/nvidia"

_DRIVER_VERSION = re.compile(r"\d{3,}(\.\d+)+")
_EMBEDDED_VERSION = rb"Version (\d{3,}(?:\.\d+)+)\. Copyright"
_COMPAT_DIRECTORY_NAME = re.compile(r"(cuda-)?compat(-[\d.-]+)?")

# In this section, a forward-compatibility library lists the driver branches that it accepts.
_COMPAT_NOTE = ".note.cuda.fwd_compatibility"
_MAX_NOTE_SIZE = 4096

# x86-64 code that only returns error 34: perhaps endbr64, then `mov eax, 34` and `ret`
_STUB_CODE = re.compile(rb"(\xf3\x0f\x1e\xfa)?\xb8\x22\0\0\0\xc3")
_MAX_STUB_CODE_SIZE = 10

_MOUNT_POINT_FIELD = 4  # in a line of /proc/self/mountinfo


def read_kernel_driver_version(tree: FileSystem) -> str:
    return parse_module_version(tree.text(DRIVER_PROC + "/version") or "")


class DriverFileReader:
    """Tells stubs, compat libraries, leftover drivers and injected ones apart."""

    def __init__(self, context: TargetContext) -> None:
        self._context = context
        self._tree = context.tree

        # Container runtimes mount each file of the driver by itself.
        self._mount_points: set[str] = set()
        if context.launch.with_gpus:
            self._mount_points = _read_mount_points(context.tree)

    def read(self, copy: Copy, *, ahead: bool = False, cached: bool = False) -> DriverFile:
        """Return the record of a file. `ahead` and `cached` are passed on to it."""
        binary = self._context.binaries.get(copy.path)
        version = _read_version_from_name(copy.path)
        if binary is None:
            return DriverFile(copy=copy, kind="empty", version=version, ahead=ahead, cached=cached)

        branches = self._read_accepted_branches(binary)
        kind = _classify(copy, binary)

        by_toolkit = kind == "driver" and self._is_mounted_compat(binary.path, version)
        if by_toolkit:
            kind = "compat"
        elif kind == "driver" and binary.path in self._mount_points:
            kind = "injected"

        if not version and kind != "stub":
            embedded = binary.search(_EMBEDDED_VERSION)
            if embedded:
                version = embedded.group(1).decode()

        return DriverFile(
            copy=copy,
            kind=kind,
            version=version,
            branches=branches,
            ahead=ahead,
            cached=cached,
            by_toolkit=by_toolkit,
        )

    def _is_mounted_compat(self, path: str, version: str) -> bool:
        """Return whether a file is the image's compat library, mounted beside the host's driver.

        libnvidia-container does that up to 1.17.3 (nvc_mount.c).
        """
        if self._context.launch.at_rest and path not in self._mount_points:
            return False

        original = posixpath.join(COMPAT_DIRECTORY, posixpath.basename(path))
        if self._tree.realpath(original) is None or not version:
            return False
        return version != read_kernel_driver_version(self._tree)

    def _read_accepted_branches(self, binary: Binary) -> tuple[int, ...]:
        if _COMPAT_NOTE not in binary.sections:
            return ()

        with self._tree.open(binary.path) as blob:
            note = blob.read(binary.sections[_COMPAT_NOTE].offset, _MAX_NOTE_SIZE)

        json_object = re.search(rb"\{[^\0]*\}", note)
        if json_object is None:
            return ()

        try:
            fields = {key.lower(): value for key, value in json.loads(json_object.group()).items()}
            return tuple(map(int, fields.get("driver", ())))
        except (ValueError, TypeError):
            return ()


def _classify(copy: Copy, binary: Binary) -> DriverFileKind:
    """Return what a library is, as far as its directory and its contents tell."""
    directory_names = [*copy.path.split("/")[:-1], *copy.folder.split("/")]
    if "stubs" in directory_names or _is_stub(binary):
        return "stub"
    if any(map(_COMPAT_DIRECTORY_NAME.fullmatch, directory_names)):
        return "compat"
    return "driver"


def _is_stub(binary: Binary) -> bool:
    """Return whether a library is a stub. NVML's says so, and libcuda's cuInit always fails."""
    if stem(binary.elf.soname or "") == "libnvidia-ml":
        return binary.search(rb"is a stub library") is not None
    return _STUB_CODE.match(binary.read_code("cuInit", _MAX_STUB_CODE_SIZE)) is not None


def _read_version_from_name(path: str) -> str:
    name = library_name(path)
    if name and _DRIVER_VERSION.fullmatch(name.suffix):
        return name.suffix
    return ""


def _read_mount_points(tree: FileSystem) -> set[str]:
    mount_points = set()
    for line in (tree.text("/proc/self/mountinfo") or "").splitlines():
        fields = line.split()
        if len(fields) > _MOUNT_POINT_FIELD:
            mount_points.add(fields[_MOUNT_POINT_FIELD])

    return mount_points
