"""Finds the users of NVRTC and hiprtc among the native files that the job loads."""

from __future__ import annotations

import posixpath
import re
from dataclasses import replace
from typing import Iterator, NamedTuple

from envcheck.core.facts.compilers import Compiler, CompilerPart, CompilerUse
from envcheck.core.facts.loading import EntryPoint, Need
from envcheck.core.formats.sonames import stem
from envcheck.core.frameworks.base import Framework
from envcheck.core.frameworks.registry import BY_PACKAGE
from envcheck.core.loader.binaries import Binary
from envcheck.core.loader.simulation import LoadSimulation
from envcheck.core.loader.stack_code import list_device_code
from envcheck.core.subjects.compilers.sources import find_included_header
from envcheck.core.subjects.compilers.toolkit import find_nvrtc_header, read_release
from envcheck.core.subjects.context import CollectorContext
from envcheck.core.subjects.device.data import is_nvidia_library
from envcheck.core.version import version_numbers

# The libraries that may hold each function. Until ROCm 6, HIP's runtime has a copy of hiprtc.
_LIBRARIES_BY_FUNCTION = {
    "nvrtcCompileProgram": ("libnvrtc",),
    "hiprtcCompileProgram": ("libhiprtc", "libamdhip64"),
}
_COMPILER_LIBRARIES = ("libnvrtc", "libhiprtc", "libamdhip64")

# With one of these, a caller gets machine code without the driver's help.
_MACHINE_CODE_FUNCTION = re.compile(r"nvrtcGet(CUBIN|LTOIR|NVVM)|_*nvJitLink|nvPTXCompiler")
_COMGR_TARGET = rb"amdgcn-amd-amdhsa--gfx[0-9a-f]+\0"

# From this release on, cuda_fp16.h includes more of the toolkit, so a bundled copy is not enough.
_FIRST_WITH_DEPENDENT_HEADERS = (12, 2)
_NEEDS_STRONGEST_FIRST = ("direct", "required", "optional", "none")


class _Caller(NamedTuple):
    """A native file, in a process that has loaded it."""

    binary: Binary
    simulation: LoadSimulation


def find_linked_uses(collector: CollectorContext) -> Iterator[CompilerUse]:
    """Yield the uses that the symbols of the job's files show, the most needed first."""
    has_compiler = any(map(collector.inventory.find_by_stem, _COMPILER_LIBRARIES))
    if not has_compiler:
        return

    seen: set[Binary] = set()
    entries = sorted(collector.entries, key=lambda entry: _NEEDS_STRONGEST_FIRST.index(entry.need))
    for entry in entries:
        simulation = collector.simulation_of(entry)
        if simulation is None:
            continue

        framework = BY_PACKAGE.get(entry.package)
        if framework and framework.kernel_sources and entry.kind == "import":
            yield from _find_framework_use(collector, entry, framework)

        for binary in _list_loaded_files(collector, entry):
            if binary in seen or not _links_a_compiler(binary):
                continue

            seen.add(binary)
            with collector.context.gap_on_error("tools", binary.path):
                yield from _read_uses(collector, entry, _Caller(binary, simulation))


def _list_loaded_files(collector: CollectorContext, entry: EntryPoint) -> list[Binary]:
    """Return the files that an entry point brings into its process, but for NVIDIA's own."""
    paths = [*entry.files, *(library.copy.path for library in entry.libraries)]
    if entry.kind == "command" and entry.path:
        paths.append(entry.path)

    own_paths = [path for path in dict.fromkeys(paths) if not is_nvidia_library(path)]
    return list(filter(None, map(collector.context.binaries.get, own_paths)))


def _links_a_compiler(binary: Binary) -> bool:
    return any(name.startswith(_COMPILER_LIBRARIES) for name in binary.elf.needed)


def _read_uses(
    collector: CollectorContext, entry: EntryPoint, caller: _Caller
) -> Iterator[CompilerUse]:
    functions = {reference.name for reference in caller.binary.references}

    for function, libraries in _LIBRARIES_BY_FUNCTION.items():
        library = _find_linked_library(caller, libraries) if function in functions else None
        if library is None:
            continue  # the loader's rules report a library that is missing

        if function.startswith("hiprtc"):
            compiler = _describe_hiprtc(collector, library)
        else:
            compiler = Compiler(kind="nvrtc", path=library.path)

        gets_machine_code = any(map(_MACHINE_CODE_FUNCTION.match, functions))
        yield CompilerUse(
            user=entry.package or entry.name,
            compiler=compiler,
            need=_find_need(collector, entry),
            compiles_all_kernels=not _has_other_kernels(collector, entry),
            loads_ptx="nvrtcGetPTX" in functions and not gets_machine_code,
        )


def _find_need(collector: CollectorContext, entry: EntryPoint) -> Need:
    context = collector.context
    if entry.kind == "command" and entry.name in (*context.job.programs, *context.plan.commands):
        return "direct"
    return entry.need


def _find_linked_library(caller: _Caller, libraries: tuple[str, ...]) -> Binary | None:
    """Return the file that the process has for the first of these that the caller links."""
    for library in libraries:
        for name in caller.binary.elf.needed:
            mapped = caller.simulation.process.by_name.get(name)
            if mapped and stem(name) == library:
                return mapped.binary
    return None


def _has_other_kernels(collector: CollectorContext, entry: EntryPoint) -> bool:
    """Return whether a package has kernels that are built already, or can use a framework's."""
    if entry.package in BY_PACKAGE:
        return True

    siblings = [entry]
    if entry.package:
        siblings = [other for other in collector.entries if other.package == entry.package]

    for sibling in siblings:
        if {"kernels", "framework"}.intersection(sibling.uses):
            return True
        if any(map(list_device_code, _list_loaded_files(collector, sibling))):
            return True
    return False


def _describe_hiprtc(collector: CollectorContext, hiprtc: Binary) -> Compiler:
    """Return hiprtc with comgr, which it opens by name and which knows the GPUs."""
    directory = posixpath.dirname(hiprtc.path)
    copies = collector.inventory.find_by_stem("libamd_comgr")
    beside = [path for path in copies if posixpath.dirname(path) == directory]
    path = next(iter(beside or copies), None)

    compiler = Compiler(kind="hiprtc", path=hiprtc.path)
    if path is None and not hiprtc.search(rb"libamd_comgr\.so"):
        return compiler

    comgr = collector.context.binaries.get(path) if path else None
    names = comgr.search_all(_COMGR_TARGET) if comgr else []
    processors = {name.decode().rstrip("\0").rpartition("-")[2] for name in names}

    part = CompilerPart("comgr", path, wanted="libamd_comgr.so", searched=(directory,))
    return replace(compiler, parts=(part,), processors=tuple(sorted(processors)))


def _find_framework_use(
    collector: CollectorContext, entry: EntryPoint, framework: Framework
) -> Iterator[CompilerUse]:
    """Yield the use of a framework that opens NVRTC by name, and compiles all of its kernels."""
    context = collector.context
    directory = posixpath.dirname(entry.path or "")
    nvrtc = framework.prefer_nvrtc(context.tree, directory)
    nvrtc = nvrtc or _find_framework_nvrtc(collector, entry)
    if nvrtc is None:
        return

    compiler = Compiler(kind="nvrtc", path=nvrtc, version=read_release(context, nvrtc))
    header = find_included_header(context, context.tree.glob(directory, framework.kernel_sources))

    is_bundled = context.tree.glob(directory, f"{framework.bundled_headers}/{header}")
    is_early = version_numbers(compiler.version) < _FIRST_WITH_DEPENDENT_HEADERS
    if header and not (is_bundled and is_early):
        includes = context.tree.glob(directory, framework.kernel_includes)
        in_wheels = framework.takes_header_wheel(context.tree, directory, compiler.version)
        compiler = replace(
            compiler,
            parts=(find_nvrtc_header(collector, header, nvrtc, in_wheels),),
            options=tuple(f"-I{path}" for path in includes),
        )

    yield CompilerUse(
        user=entry.package,
        compiler=compiler,
        need=entry.need,
        compiles_all_kernels=True,
        loads_ptx=context.env.get(framework.ptx_variable) == "1",
    )


def _find_framework_nvrtc(collector: CollectorContext, entry: EntryPoint) -> str | None:
    """Return the NVRTC that a framework loads, or else that of the imports before it."""
    own = [other for other in collector.entries if other.package == entry.package]
    earlier = [other for other in collector.entries if other.name in entry.after]

    for other in own + earlier:
        for library in other.libraries:
            if stem(library.name) == "libnvrtc":
                return library.copy.path
    return None
