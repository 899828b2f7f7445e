"""The AMD GPU code that entry points load, and how much its lack matters."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, replace

from envcheck.core.facts.device import DeviceCode
from envcheck.core.facts.loading import EntryPoint, Library
from envcheck.core.facts.rocm import Tensile
from envcheck.core.formats.sonames import stem
from envcheck.core.subjects.rocm.data import (
    FRAMEWORK_KERNEL_LIBRARIES,
    GENERIC_TARGETS,
    HIP_SUBSTITUTES,
    MATH_LIBRARIES,
    PROCESSOR_PATTERN,
    SELECTIVE_LIBRARIES,
    TENSILE_SUBSTITUTES,
)
from envcheck.model.case import Case
from envcheck.model.rocm.targets import GfxTarget, runs_on_gpu, sorted_target_names
from envcheck.model.wording import base_name


@dataclass(frozen=True)
class AmdKernels:
    """The code inside one library, or the Tensile files beside it."""

    path: str
    code: tuple[GfxTarget, ...]
    unknown: str  # why some of the code cannot be judged
    entry: EntryPoint
    essential: bool  # the job cannot do without it
    # The processors on which it is called at all, if not on every one
    only_on: tuple[str, ...] | None = None
    tensile: Tensile | None = None

    @property
    def subject(self) -> str:
        if self.entry.kind == "extension":
            return self.entry.package
        return self.entry.name

    def is_used_on(self, gpu: GfxTarget) -> bool:
        return self.only_on is None or gpu.processor in self.only_on


def loaded_kernels(case: Case) -> list[AmdKernels]:
    """Return the AMD GPU code that the entry points load.

    Each library is listed under the first entry point that cannot do without it, or else under the
    first that loads it.
    """
    facts = case.facts

    device_code = {}
    if facts.device:
        device_code = {code.path: code for code in facts.device.libraries if code.stack == "rocm"}

    tensile_files = {}
    if facts.rocm:
        tensile_files = {tensile.library: tensile for tensile in facts.rocm.tensile}

    loaded = []
    for use in _find_uses(case, {*device_code, *tensile_files}):
        if use.path in device_code:
            kernels = _with_device_code(use, device_code[use.path])
            if kernels.code or kernels.unknown:
                loaded.append(kernels)

        if use.path in tensile_files:
            tensile = tensile_files[use.path]
            code = tuple(map(GfxTarget, tensile.targets))
            loaded.append(replace(use, code=code, unknown=tensile.unknown, tensile=tensile))

    if facts.rocm and facts.rocm.patched_hip:
        loaded = list(map(_with_substitutes, loaded))
    return _join_variants(loaded)


def _with_device_code(use: AmdKernels, library: DeviceCode) -> AmdKernels:
    targets = tuple(GfxTarget.parse(code.target) for code in library.code if code.kind == "gfx")
    unknown = library.unknown or _describe_unknown_generic(targets)
    return replace(use, code=targets, unknown=unknown)


def _describe_unknown_generic(targets: tuple[GfxTarget, ...]) -> str:
    for target in targets:
        if "generic" in target.processor and target.processor not in GENERIC_TARGETS:
            return f"the GPUs of {target.processor} are not known"
    return ""


def _with_substitutes(kernels: AmdKernels) -> AmdKernels:
    """Add the processors on which a patched HIP runtime runs this code too."""
    if kernels.tensile is None:
        substitutes = HIP_SUBSTITUTES
    elif kernels.path.startswith("/usr/lib/"):
        # rocBLAS itself chooses its Tensile files, so they go further only in Debian's own.
        substitutes = TENSILE_SUBSTITUTES
    else:
        substitutes = {}

    code = list(kernels.code)
    for target in kernels.code:
        for processor in substitutes.get(target.processor, ()):
            code.append(target._replace(processor=processor))

    return replace(kernels, code=tuple(dict.fromkeys(code)))


def supported_targets(case: Case) -> tuple[str, ...] | None:
    """Return the targets on which all essential code is known to run.

    Where nothing is essential, all code counts. The result is None if no entry point loads AMD GPU
    code, and empty if some of that code cannot be read at all.
    """
    called = [kernels for kernels in loaded_kernels(case) if kernels.only_on != ()]
    counted = [kernels for kernels in called if kernels.essential] or called
    if not counted:
        return None

    processors: set[str] = set()
    for kernels in counted:
        for target in kernels.code:
            processors.update(target.processors)

    supported: list[GfxTarget] = []
    for processor in processors:
        used = [kernels for kernels in counted if kernels.is_used_on(GfxTarget(processor))]

        for gpu in GfxTarget(processor).refinements():
            is_covered = runs_on_gpu(supported, gpu)
            if not is_covered and all(runs_on_gpu(kernels.code, gpu) for kernels in used):
                supported.append(gpu)

    return tuple(sorted_target_names(supported))


def _find_uses(case: Case, paths: set[str]) -> list[AmdKernels]:
    """Return the most demanding use of each of these libraries, as yet without its code."""
    preloaded = [
        library for entry in case.entries_of_kind("interpreter") for library in entry.libraries
    ]

    uses: dict[str, AmdKernels] = {}
    for entry in case.entry_points:
        libraries = list(entry.libraries)
        if entry.kind in ("import", "extension"):
            libraries = preloaded + libraries

        for use in _find_uses_by_entry(case, entry, libraries, paths):
            if use.path not in uses or _demand(use) > _demand(uses[use.path]):
                uses[use.path] = use

    return list(uses.values())


def _demand(use: AmdKernels) -> tuple[bool, bool]:
    return use.essential, use.only_on is None


def _find_uses_by_entry(
    case: Case, entry: EntryPoint, libraries: list[Library], paths: set[str]
) -> Iterator[AmdKernels]:
    is_declared = _is_declared_code(case, entry)

    for library in libraries:
        if library.copy.path in paths:
            yield AmdKernels(
                path=library.copy.path,
                code=(),
                unknown="",
                entry=entry,
                essential=is_declared or _is_essential(entry, library),
                only_on=_calling_processors(library, is_declared),
            )


def _is_declared_code(case: Case, entry: EntryPoint) -> bool:
    """Return whether the user asked for all of an entry point's code.

    Declaring a framework does not make each of its optional parts essential.
    """
    if entry.kind == "extension":
        return entry.package in case.declared_packages
    return entry.kind != "interpreter" and entry.origin != "core" and case.declares(entry)


def _is_essential(entry: EntryPoint, library: Library) -> bool:
    """Return whether an entry point cannot do without a library, even if it is not declared."""
    path = library.copy.path
    if _is_main_library(path):
        return True

    is_framework = entry.kind == "import" and entry.origin == "core"
    if is_framework and path in entry.files and not library.late:
        return True

    if _is_math_library(path) or stem(path) in SELECTIVE_LIBRARIES:
        return is_framework or entry.kind == "installed" or any(map(_is_main_library, entry.files))
    return False


def _is_main_library(path: str) -> bool:
    return re.fullmatch(FRAMEWORK_KERNEL_LIBRARIES, stem(path)) is not None


def _is_math_library(path: str) -> bool:
    return re.fullmatch(MATH_LIBRARIES, stem(path)) is not None


def _calling_processors(library: Library, is_declared: bool) -> tuple[str, ...] | None:
    """Return the only processors on which a library is called, or None if it is called on all."""
    # A declared program that links hipBLASLt itself is taken to call it. ROCm's own libraries fall
    # back to something else.
    if is_declared and not _is_math_library(library.needed_by):
        return None
    return SELECTIVE_LIBRARIES.get(stem(library.copy.path))


def _join_variants(loaded: list[AmdKernels]) -> list[AmdKernels]:
    """Join the late extensions of a package that has one for each GPU, and picks among them."""
    joined: dict[tuple[str, bool], AmdKernels] = {}
    for kernels in loaded:
        path = kernels.path
        if kernels.entry.kind == "extension" and re.search(PROCESSOR_PATTERN, base_name(path)):
            path = re.sub(PROCESSOR_PATTERN, "gfx*", path)

        key = (path, kernels.tensile is None)
        if key in joined:
            first = joined[key]
            unknown = first.unknown or kernels.unknown
            joined[key] = replace(first, path=path, code=first.code + kernels.code, unknown=unknown)
        else:
            joined[key] = kernels

    return list(joined.values())
