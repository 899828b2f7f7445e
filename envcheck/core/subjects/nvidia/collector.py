"""What stands where the host's NVIDIA driver will go: stubs, forward-compatibility libraries and leftovers."""

from __future__ import annotations

import contextlib
import json
import posixpath
import re
from dataclasses import replace
from typing import Iterator

from envcheck.core.facts.loading import Copy
from envcheck.core.facts.node import Gpu
from envcheck.core.facts.nvidia import DriverFile, DriverFileKind, DriverSearch, Nvidia
from envcheck.core.filesystem import FileSystem
from envcheck.core.formats.sonames import library_name, stem
from envcheck.core.health.machine import stated_module
from envcheck.core.loader.binaries import Binary
from envcheck.core.loader.host_libraries import COMPAT_FOLDER, DRIVER_NAMES, GKE_FOLDER
from envcheck.core.loader.process import Process
from envcheck.core.loader.search import Requester
from envcheck.core.loader.search_path import configured_folders
from envcheck.core.subjects.context import CollectorContext

_NOTE = ".note.cuda.fwd_compatibility"
_PROC = "/proc/driver/nvidia"


def collect_nvidia(collector: CollectorContext) -> Nvidia:
    reader = _Reader(collector)
    searches: dict[tuple[object, ...], DriverSearch] = {}
    for name in DRIVER_NAMES:
        for label, process, requester in _searchers(collector, name):
            search = reader.search(name, label, process, requester)
            searches.setdefault((name, search.files, search.gke_rpath), search)
    candidates = collector.context.tree.glob(COMPAT_FOLDER, "libcuda.so.*.*")
    hook = (
        reader.file(Copy(candidates[0], "cache", COMPAT_FOLDER)) if len(candidates) == 1 else None
    )
    nvidia = Nvidia(searches=tuple(searches.values()), hook_compat=hook)
    return _with_live_driver(collector, nvidia)


def _searchers(
    collector: CollectorContext, name: str
) -> Iterator[tuple[str, Process, Requester | None]]:
    """The first file in each process that links the driver, or else its CUDA runtime, which opens it by name."""
    for entry in collector.entries:
        replay = collector.replay(entry)
        own = {library.copy.path for library in entry.libraries}
        mapped = (
            [each for each in replay.process.mapped if each.binary.path in own] if replay else []
        )
        asking = [each for each in mapped if name in each.binary.elf.needed]
        asking += [
            each
            for each in mapped
            if stem(each.binary.path) == "libcudart" and name == "libcuda.so.1"
        ]
        if replay and asking:
            yield entry.label, replay.process, asking[0].requester
    yield "", collector.default.process, collector.default.process.program


class _Reader:
    def __init__(self, collector: CollectorContext) -> None:
        self._collector = collector
        self._tree = collector.context.tree
        self._configured = configured_folders(collector.context)
        # Container runtimes mount each file of the driver by itself.
        mounts = (
            self._tree.text("/proc/self/mountinfo") if collector.context.launch.with_gpus else ""
        )
        self._mounted = {word for line in (mounts or "").splitlines() for word in line.split()[4:5]}

    def search(
        self, name: str, label: str, process: Process, requester: Requester | None
    ) -> DriverSearch:
        search = process.search
        hits = [
            hit
            for hit in search.hits(name, requester, process.program)
            if hit.state in ("usable", "empty")
        ]
        preloaded = process.by_name.get(name)
        copies = (
            [preloaded.library.copy]
            if preloaded and preloaded.library.copy.via == "preload"
            else []
        )
        copies += [hit.copy for hit in hits if hit.copy.via not in ("cache", "default")]
        reached = {hit.copy.path for hit in hits if hit.copy.via in ("cache", "default")}
        files = [self.file(copy) for copy in copies]
        files += [
            self.file(copy, ahead, copy.path in reached)
            for copy, ahead in self._rebuilt_cache(name, search.default)
        ]
        files += [
            self.file(hit.copy, False, True) for hit in hits if hit.copy.via in ("cache", "default")
        ]
        places = [
            place for stage in search.stages(name, requester, process.program) for place in stage
        ]
        gke = [place for place in places if posixpath.normpath(place.folder) == GKE_FOLDER]
        return DriverSearch(
            name,
            label,
            _first_of_each(files),
            gke_entry=next((place.entry for place in gke if place.entry), 0),
            gke_rpath=any(place.via in ("rpath", "runpath") for place in gke),
        )

    def file(self, copy: Copy, ahead: bool = False, cached: bool = False) -> DriverFile:
        binary = self._collector.context.binaries.get(copy.path)
        named = library_name(copy.path)
        version = named.suffix if named and re.fullmatch(r"\d{3,}(\.\d+)+", named.suffix) else ""
        if binary is None:
            return DriverFile(copy, "empty", version, (), ahead, cached)
        branches = self._branches(binary)
        folders = [*copy.path.split("/")[:-1], *copy.folder.split("/")]
        kind: DriverFileKind = "stub" if "stubs" in folders or self._is_stub(binary) else "driver"
        if kind == "driver" and any(
            re.fullmatch(r"(cuda-)?compat(-[\d.-]+)?", folder) for folder in folders
        ):
            kind = "compat"
        if kind == "driver" and self._is_mounted_compat(binary.path, version):
            return DriverFile(
                copy, "compat", version, branches, ahead=ahead, cached=cached, by_toolkit=True
            )
        if kind == "driver" and binary.path in self._mounted:
            kind = "injected"
        told = (
            None
            if version or kind == "stub"
            else binary.search(rb"Version (\d{3,}(?:\.\d+)+)\. Copyright")
        )
        return DriverFile(
            copy, kind, told.group(1).decode() if told else version, branches, ahead, cached
        )

    def _is_mounted_compat(self, path: str, version: str) -> bool:
        """Up to 1.17.3, libnvidia-container mounts the image's compat libraries beside the host's (nvc_mount.c)."""
        if self._collector.context.launch.at_rest and path not in self._mounted:
            return False
        has_original = (
            self._tree.real(posixpath.join(COMPAT_FOLDER, posixpath.basename(path))) is not None
        )
        return bool(version) and has_original and version != _kernel_driver(self._tree)

    def _rebuilt_cache(self, name: str, default: tuple[str, ...]) -> Iterator[tuple[Copy, bool]]:
        """What `ldconfig` would find. It goes by soname, and so makes the link that a folder of stubs lacks."""
        ahead, system = True, self._tree.real(default[0])
        for folder in self._configured:
            ahead = ahead and self._tree.real(folder) != system
            for path in self._tree.glob(folder, stem(name) + ".so*")[::-1]:
                binary = self._collector.context.binaries.get(path)
                if binary and name in (binary.elf.soname, posixpath.basename(path)):
                    yield Copy(binary.path, "cache", folder), ahead
                    break

    def _is_stub(self, binary: Binary) -> bool:
        """NVML's stub says so. In libcuda's, cuInit does nothing but return error 34 (on x86-64)."""
        if stem(binary.elf.soname or "") == "libnvidia-ml":
            return binary.search(rb"is a stub library") is not None
        return (
            re.match(rb"(\xf3\x0f\x1e\xfa)?\xb8\x22\0\0\0\xc3", binary.code("cuInit", 10))
            is not None
        )

    def _branches(self, binary: Binary) -> tuple[int, ...]:
        if _NOTE not in binary.sections:
            return ()
        with self._tree.open(binary.path) as blob:
            note = re.search(rb"\{[^\0]*\}", blob.read(binary.sections[_NOTE].offset, 4096))
        with contextlib.suppress(ValueError, TypeError):
            stated = {
                key.lower(): value
                for key, value in json.loads(note.group() if note else "").items()
            }
            return tuple(int(branch) for branch in stated.get("driver", ()))
        return ()


def _first_of_each(files: list[DriverFile]) -> tuple[DriverFile, ...]:
    first: dict[str, DriverFile] = {}
    for file in files:
        first.setdefault(file.copy.path, file)
    return tuple(first.values())


def _with_live_driver(collector: CollectorContext, nvidia: Nvidia) -> Nvidia:
    """Every container on a GPU machine sees /proc/driver, so the devices say which GPUs are for this one."""
    tree = collector.context.tree
    if not collector.context.launch.on_hardware or tree.real("/dev/nvidiactl") is None:
        return nvidia

    listed = [
        _read_information(tree, path) for path in sorted(tree.glob(_PROC, "gpus/*/information"))
    ]
    listed = [fields for fields in listed if "Model" in fields]
    given = [fields for fields in listed if tree.real(f"/dev/nvidia{fields.get('Device Minor')}")]

    gpus: list[Gpu] = []
    for fields in given or listed:  # on a node, the device files may not have been made yet
        uuid = fields.get("GPU UUID", "")
        gpus.append(Gpu(index=len(gpus), model=fields["Model"], uuid="" if "?" in uuid else uuid))

    models = tuple(dict.fromkeys(fields["Model"] for fields in listed))
    return replace(nvidia, kernel_driver=_kernel_driver(tree), models=models, gpus=tuple(gpus))


def _kernel_driver(tree: FileSystem) -> str:
    return stated_module(tree.text(_PROC + "/version") or "")


def _read_information(tree: FileSystem, path: str) -> dict[str, str]:
    lines = (line.partition(":") for line in (tree.text(path) or "").splitlines())
    return {name: value.strip() for name, _, value in lines}
