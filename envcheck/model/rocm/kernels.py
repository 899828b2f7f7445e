"""The AMD GPU code that entry points load, and how much its lack matters."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, replace

from envcheck.core.facts.loading import EntryPoint, Library
from envcheck.core.facts.rocm import Tensile
from envcheck.core.formats.sonames import stem
from envcheck.core.subjects.rocm.data import (
    GENERIC,
    HIP_SUBSTITUTES,
    MAIN_LIBRARIES,
    MATH_LIBRARIES,
    PROCESSOR,
    SELECTIVE_LIBRARIES,
    TENSILE_SUBSTITUTES,
)
from envcheck.model.case import Case
from envcheck.model.rocm.targets import GfxTarget, in_order, runs
from envcheck.model.wording import base


@dataclass(frozen=True)
class AmdKernels:
    """The code inside one library, or the Tensile files beside it."""

    path: str
    code: tuple[GfxTarget, ...]
    unknown: str
    entry: EntryPoint
    essential: bool  # the job cannot do without it
    only_on: tuple[str, ...] | None = (
        None  # the processors on which it is called at all, if not on every one
    )
    tensile: Tensile | None = None

    @property
    def subject(self) -> str:
        return self.entry.package if self.entry.kind == "extension" else self.entry.name

    def is_used_on(self, gpu: GfxTarget) -> bool:
        return self.only_on is None or gpu.processor in self.only_on


def loaded_kernels(case: Case) -> list[AmdKernels]:
    """Each once, under the first entry point that cannot do without it, or else the first that loads it."""
    facts = case.facts
    inside = (
        {each.path: each for each in facts.device.libraries if each.stack == "rocm"}
        if facts.device
        else {}
    )
    beside = {each.library: each for each in facts.rocm.tensile} if facts.rocm else {}
    found = []
    for use in _uses(case, {*inside, *beside}):
        if device := inside.get(use.path):
            code = tuple(GfxTarget.parse(each.target) for each in device.code if each.kind == "gfx")
            strange = [
                each.processor
                for each in code
                if "generic" in each.processor and each.processor not in GENERIC
            ]
            unknown = device.unknown or (
                f"the GPUs of {strange[0]} are not known" if strange else ""
            )
            found += [replace(use, code=code, unknown=unknown)] if code or unknown else []
        if files := beside.get(use.path):
            found.append(
                replace(
                    use,
                    code=tuple(map(GfxTarget, files.targets)),
                    unknown=files.unknown,
                    tensile=files,
                )
            )
    return _join_variants(
        list(map(_with_substitutes, found)) if facts.rocm and facts.rocm.patched_hip else found
    )


def _with_substitutes(kernels: AmdKernels) -> AmdKernels:
    """Tensile files are chosen by rocBLAS itself, so they go further only in Debian's own."""
    table = HIP_SUBSTITUTES
    if kernels.tensile:
        table = TENSILE_SUBSTITUTES if kernels.path.startswith("/usr/lib/") else {}
    more = (
        each._replace(processor=name)
        for each in kernels.code
        for name in table.get(each.processor, ())
    )
    return replace(kernels, code=tuple(dict.fromkeys((*kernels.code, *more))))


def needs(case: Case) -> tuple[str, ...] | None:
    """The targets on which all essential code is known to run; None if no entry point loads AMD GPU code.

    Where nothing is essential, all code counts. The result is empty if some of that code cannot be read at all.
    """
    loaded = [each for each in loaded_kernels(case) if each.only_on != ()]
    counted = [each for each in loaded if each.essential] or loaded
    if not counted:
        return None
    found: list[GfxTarget] = []
    for name in {name for each in counted for target in each.code for name in target.processors}:
        used = [each for each in counted if each.is_used_on(GfxTarget(name))]
        for gpu in GfxTarget(name).refinements():
            if not runs(found, gpu) and all(runs(each.code, gpu) for each in used):
                found.append(gpu)
    return tuple(in_order(found))


def _uses(case: Case, paths: set[str]) -> list[AmdKernels]:
    preloaded = [library for entry in case.of_kind("interpreter") for library in entry.libraries]
    uses: dict[str, AmdKernels] = {}
    for entry in case.entry_points:
        before = preloaded if entry.kind in ("import", "extension") else []
        for use in _uses_of(case, entry, [*before, *entry.libraries], paths):
            uses[use.path] = max(
                uses.get(use.path, use),
                use,
                key=lambda each: (each.essential, each.only_on is None),
            )
    return list(uses.values())


def _uses_of(
    case: Case, entry: EntryPoint, libraries: list[Library], paths: set[str]
) -> Iterator[AmdKernels]:
    declared = _is_declared_code(case, entry)
    framework = entry.kind == "import" and entry.origin == "core"
    has_main = any(re.fullmatch(MAIN_LIBRARIES, stem(path)) for path in entry.files)
    for library in libraries:
        path, name = library.copy.path, stem(library.copy.path)
        if path not in paths:
            continue
        own = framework and path in entry.files and not library.late
        vendors = bool(re.fullmatch(MATH_LIBRARIES, name)) or name in SELECTIVE_LIBRARIES
        main = bool(re.fullmatch(MAIN_LIBRARIES, name))
        essential = (
            declared
            or own
            or main
            or (vendors and (framework or has_main or entry.kind == "installed"))
        )
        yield AmdKernels(path, (), "", entry, essential, _only_on(library, declared))


def _is_declared_code(case: Case, entry: EntryPoint) -> bool:
    """Declaring a framework does not make each of its optional parts essential."""
    if entry.kind == "extension":
        return entry.package in case.own_packages
    return entry.kind != "interpreter" and entry.origin != "core" and case.declares(entry)


def _only_on(library: Library, declared: bool) -> tuple[str, ...] | None:
    """A declared program that links hipBLASLt itself is taken to call it. ROCm's libraries fall back."""
    name, needer = stem(library.copy.path), stem(library.needed_by)
    if name not in SELECTIVE_LIBRARIES or (declared and not re.fullmatch(MATH_LIBRARIES, needer)):
        return None
    return SELECTIVE_LIBRARIES[name]


def _join_variants(found: list[AmdKernels]) -> list[AmdKernels]:
    """A package with one late extension for each GPU picks among them, so together they are one library."""
    joined: dict[tuple[str, bool], AmdKernels] = {}
    for each in found:
        variant = each.entry.kind == "extension" and re.search(PROCESSOR, base(each.path))
        key = (re.sub(PROCESSOR, "gfx*", each.path) if variant else each.path, each.tensile is None)
        first = joined.get(key)
        joined[key] = (
            replace(
                first,
                path=key[0],
                code=first.code + each.code,
                unknown=first.unknown or each.unknown,
            )
            if first
            else each
        )
    return list(joined.values())
