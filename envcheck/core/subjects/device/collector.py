"""GPU code inside the files that entry points load."""

from __future__ import annotations

import base64
import posixpath
import re
from typing import Iterator

from envcheck.core.context import TargetContext
from envcheck.core.facts.device import Code, Device, DeviceCode
from envcheck.core.facts.loading import EntryPoint
from envcheck.core.filesystem import Unreadable
from envcheck.core.formats.elf import ElfError, Section
from envcheck.core.formats.fatbin import read_fatbins
from envcheck.core.formats.gpu_code import CodeError, Listing, Span
from envcheck.core.formats.offload_bundle import TARGET, kpack_paths, read_bundles
from envcheck.core.kinds import Stack
from envcheck.core.loader.binaries import Binary
from envcheck.core.subjects.context import CollectorContext
from envcheck.core.subjects.device.data import is_nvidias

# Bytes of compressed bundles that are sent to the host
MAX_PACKED_FILE, MAX_PACKED = 32 << 20, 128 << 20
_KPACK, _KPACK_TARGET = ".rocm_kpack_ref", "@GFXARCH@"
_KPACK_VARIABLES = ("ROCM_KPACK_PATH", "ROCM_KPACK_PATH_PREFIX")
_SECTIONS: dict[Stack, tuple[str, ...]] = {
    "cuda": (".nv_fatbin", "__nv_relfatbin"),
    "rocm": (".hip_fatbin", _KPACK),
}
_REGISTERS: dict[str, Stack] = {"__cudaRegisterFatBinary": "cuda", "__hipRegisterFatBinary": "rocm"}


def collect_device(collector: CollectorContext) -> Device:
    context = collector.context
    context.progress("reading GPU code")
    paths = dict.fromkeys(path for entry in collector.entries for path in _loaded_by(entry))
    binaries = dict.fromkeys(
        filter(None, map(context.binaries.get, paths))
    )  # the replay reports the others
    reader = _Reader(context)
    return Device(tuple(found for binary in binaries for found in reader.read(binary)))


def _loaded_by(entry: EntryPoint) -> list[str]:
    program = [entry.path] if entry.path and entry.kind == "command" else []
    return [*program, *entry.files, *(library.copy.path for library in entry.libraries)]


class _Reader:
    def __init__(self, context: TargetContext) -> None:
        self._context = context
        self._room = MAX_PACKED

    def read(self, binary: Binary) -> Iterator[DeviceCode]:
        if is_nvidias(binary.name) or is_nvidias(binary.elf.soname or ""):
            return
        sections = _sections(binary)
        if not sections:
            yield from _without_sections(binary)
        for stack, names in _SECTIONS.items():
            held = {name: sections[name] for name in names if name in sections}
            found = self._read_stack(binary.path, stack, held)
            if found.code or found.unknown or found.packed:
                yield found

    def _read_stack(self, path: str, stack: Stack, sections: dict[str, Section]) -> DeviceCode:
        listing = Listing()
        packed = _Packed(listing, min(MAX_PACKED_FILE, self._room))
        # What is left of the bundles after their move to a kpack archive is not used.
        for name in [_KPACK] if _KPACK in sections else sections:
            try:
                with self._context.tree.open(path) as blob:
                    self._read_section(
                        path, name, Span(blob.read, *sections[name]), listing, packed
                    )
            except (CodeError, Unreadable) as error:
                listing.doubt(f"{name}: {error}")
        if listing.found and all(code.kind == "lto" for code in listing.found):
            listing.doubt("it holds only LTO IR, which is linked at run time")
        self._room -= packed.size
        return DeviceCode(path, stack, listing.code, listing.unknown, tuple(packed.starts))

    def _read_section(
        self, path: str, name: str, section: Span, listing: Listing, packed: _Packed
    ) -> None:
        if not section.size:
            raise CodeError("the section is empty")
        if name == _KPACK:
            self._list_kpacks(posixpath.dirname(path), kpack_paths(section.head(1 << 16)), listing)
        elif name in _SECTIONS["cuda"]:
            read_fatbins(section, listing)
        else:
            read_bundles(section, listing, packed.add)

    def _list_kpacks(self, folder: str, patterns: list[str], listing: Listing) -> None:
        """The runtime puts the GPU's target into each pattern, so the names of the archives tell the targets."""
        for pattern in patterns:
            parent, name = posixpath.split(posixpath.join(folder, pattern))
            if _KPACK_TARGET not in name:
                listing.doubt(
                    f"its code is in the kpack archive {pattern}, whose name does not tell the targets"
                )
                continue
            named = re.compile(f"({TARGET})".join(map(re.escape, name.split(_KPACK_TARGET, 1))))
            for archive in filter(None, map(named.fullmatch, self._context.tree.entries(parent))):
                if self._context.tree.is_file(posixpath.join(parent, archive.string)):
                    listing.found.add(Code("gfx", archive.group(1)))
        for variable in filter(self._context.env.get, _KPACK_VARIABLES):
            listing.doubt(f"its code is in kpack archives, and {variable} names others")
        if not listing.found:
            listing.doubt(
                f"its code was moved to kpack archives ({', '.join(patterns)}), and none is installed"
            )


class _Packed:
    """The starts of a file's zstd frames, as text."""

    def __init__(self, listing: Listing, limit: int) -> None:
        self._listing = listing
        self._limit = limit
        self.starts: dict[str, None] = {}
        self.size = 0

    def add(self, start: Span) -> None:
        if self.size + start.size > self._limit:
            limits = (
                f"{MAX_PACKED_FILE >> 20} MiB for a file and {MAX_PACKED >> 20} MiB for a target"
            )
            self._listing.doubt(
                f"the tables of its compressed bundles go past the limit of {limits}"
            )
            return
        self.starts[base64.b64encode(start.read(0, start.size)).decode()] = None
        self.size += start.size


def _sections(binary: Binary) -> dict[str, Section]:
    try:
        return binary.sections
    except (ElfError, Unreadable):  # the loader does not read them
        return {}


def _without_sections(binary: Binary) -> list[DeviceCode]:
    """A file with GPU code registers it with the runtime, which shows even once the section table is gone."""
    try:
        stacks = [_REGISTERS[found.name] for found in binary.references if found.name in _REGISTERS]
    except (ElfError, Unreadable):  # the replay reports the file
        return []
    return [
        DeviceCode(binary.path, stack, unknown="it has GPU code, and no table of sections")
        for stack in stacks
    ]
