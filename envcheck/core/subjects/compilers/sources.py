"""Finds the users of nvcc, NVVM and NVRTC by what their Python sources name."""

from __future__ import annotations

import posixpath
import re
from collections import deque
from typing import Iterable, Iterator, NamedTuple

from envcheck.core.context import TargetContext
from envcheck.core.facts.compilers import Compiler, CompilerUse
from envcheck.core.facts.loading import Need
from envcheck.core.facts.python import Distribution
from envcheck.core.filesystem import DIRECTORY
from envcheck.core.formats.metadata import normalise_name
from envcheck.core.frameworks.registry import BY_PACKAGE, GPU_FRAMEWORKS
from envcheck.core.python.environment import PythonEnvironment
from envcheck.core.reach.packages import PackageReach
from envcheck.core.reach.sources import SIDE_DIRECTORIES, search_sources
from envcheck.core.subjects.compilers.nvcc import NvccHabits, find_nvcc
from envcheck.core.subjects.compilers.toolkit import find_nvrtc_header, find_nvvm, is_built_for_rocm
from envcheck.core.subjects.context import CollectorContext

# Of each package, so many directories are listed, and so many files of a kind are read.
MAX_DIRECTORIES = 300
MAX_SOURCES = 100

# Sources with such a name, or in such a directory, are read first.
_LIKELY_SOURCE = re.compile(r"compil|jit|build|nvcc|nvrtc|nvvm|cpp_ext|toolchain|cuda_path")
_SKIPPED_DIRECTORIES = ("__pycache__", "third_party", "3rdparty", *SIDE_DIRECTORIES)

_NVCC = re.compile(rb"""["'/]nvcc["']""")
# Code that only asks nvcc for its version has none of these options.
_NVCC_OPTION = re.compile(rb"""["' ]--?(gencode|arch|gpu-architecture|cubin|ptx|fatbin)\b""")
_BUILDS_EXTENSION = re.compile(rb"cpp_extension(\.| import [^\n]*\b)load(_inline)?\b")
_LIBDEVICE = re.compile(rb"""nvvm(/|["'],\s*["'])libdevice""")
_NVRTC = re.compile(rb"nvrtcCompileProgram")
_ANY_NVRTC_CALL = re.compile(rb"nvrtc(CompileProgram|GetSupportedArchs)")
# In the application: an extension that is built on the spot, and has CUDA sources
_BUILDS_CUDA_EXTENSION = {
    "cpp_extension": rf"(?s)\A(?=.*{_BUILDS_EXTENSION.pattern.decode()}).*(\.cu[\"']|cuda_sources)"
}
_WHEEL_TOOLKIT = re.compile(rb"""nvidia[./]cu\d|["']cu1\d["']|nvidia.cuda.nvcc|nvidia_binary""")
_TOOLKIT_HEADER = re.compile(rb"#\s*include\s*<(cuda_fp16\.h)>")


class _Package(NamedTuple):
    """What matters here of a package's files."""

    name: str
    need: Need
    is_self_contained: bool  # it has no kernels that are built already, and requires no framework
    sources: dict[str, bytes]  # the text of each module that mentions a compiler
    other_files: list[str]

    def has_file(self, pattern: str) -> bool:
        return any(re.search(pattern, path) for path in self.other_files)


def find_source_uses(collector: CollectorContext) -> Iterator[CompilerUse]:
    """Yield the uses of the GPU packages that the job needs. Frameworks declare their own."""
    environment = collector.python_environment
    reach = collector.package_reach
    if environment is None or reach is None or is_built_for_rocm(environment):
        return

    with collector.context.gap_on_error("tools", "the application"):
        yield from _find_application_use(collector)

    for package in _read_packages(collector, environment, reach):
        with collector.context.gap_on_error("tools", package.name):
            yield from _find_nvcc_use(collector, package)
            yield from _find_nvvm_use(collector, package)
            yield from _find_nvrtc_use(collector, package)


def find_included_header(context: TargetContext, kernel_sources: list[str]) -> str:
    """Return the toolkit's header that these sources of kernels include, or "" if none does."""
    for path in kernel_sources[:MAX_SOURCES]:
        match = _TOOLKIT_HEADER.search(context.tree.read(path) or b"")
        if match:
            return match.group(1).decode()
    return ""


def _find_application_use(collector: CollectorContext) -> Iterator[CompilerUse]:
    context = collector.context
    if search_sources(context, context.job.sources, _BUILDS_CUDA_EXTENSION):
        habits = NvccHabits(reads_cuda_home=True, builds_extensions=True, passes_cc=True)
        compiler = find_nvcc(collector, habits)
        yield CompilerUse("the application", compiler, need="direct", builds_extensions=True)


def _read_packages(
    collector: CollectorContext, environment: PythonEnvironment, reach: PackageReach
) -> Iterator[_Package]:
    context = collector.context
    with_kernels = {entry.package for entry in collector.entries if "kernels" in entry.uses}

    for_gpus = {distribution.name for distribution in reach.list_gpu_distributions()}

    for distribution, need in _select_distributions(environment, reach, for_gpus):
        is_self_contained = (
            distribution.name in for_gpus  # any other may serve the CPU alone
            and with_kernels.isdisjoint(distribution.modules)
            and not reach.is_built_on(distribution.name, GPU_FRAMEWORKS)
        )

        for name in distribution.modules:
            with context.gap_on_error("tools", name):
                directory = environment.importer.find_package_directory(name)
                if directory is None:
                    continue

                paths = _list_files(context, directory)
                sources = _read_sources(context, paths, site=posixpath.dirname(directory))
                other_files = [path for path in paths if not path.endswith(".py")]
                yield _Package(name, need, is_self_contained, sources, other_files)


def _select_distributions(
    environment: PythonEnvironment, reach: PackageReach, for_gpus: set[str]
) -> Iterator[tuple[Distribution, Need]]:
    """Yield those that the job uses directly, and those for GPUs that it requires."""
    context = environment.context

    # A distribution such as a-b may provide the module a.b through a hook, and no file shows it.
    imported = {normalise_name(name) for name in (*context.job.imports, *context.plan.imports)}

    for distribution in environment.distributions.active:
        need = reach.find_distribution_need(distribution.name)
        if distribution.name in imported:
            need = "direct"

        is_wanted = need == "direct" or (need == "required" and distribution.name in for_gpus)
        if is_wanted and BY_PACKAGE.keys().isdisjoint(distribution.modules):
            yield distribution, need


def _list_files(context: TargetContext, package_directory: str) -> list[str]:
    """Return a package's files, those nearest to its top first."""
    paths = []
    waiting = deque([package_directory])

    for _ in range(MAX_DIRECTORIES):
        if not waiting:
            break

        directory = waiting.popleft()
        for name, kind in context.tree.entries(directory).items():
            if kind != DIRECTORY:
                paths.append(f"{directory}/{name}")
            elif name not in _SKIPPED_DIRECTORIES:
                waiting.append(f"{directory}/{name}")

    return paths


def _read_sources(context: TargetContext, paths: list[str], site: str) -> dict[str, bytes]:
    """Return the text of the modules that mention a compiler, by the module's name."""

    def rank(path: str) -> int:
        *_, directory, name = path.split("/")
        if _LIKELY_SOURCE.search(name):
            return 0
        return 1 if _LIKELY_SOURCE.search(directory) else 2

    sources = {}
    python_files = [path for path in paths if path.endswith(".py")]
    for path in sorted(python_files, key=rank)[:MAX_SOURCES]:
        text = context.tree.read(path) or b""
        if any(word in text for word in (b"nvcc", b"nvvm", b"nvrtc", b"cpp_extension")):
            module = posixpath.relpath(path, site)[: -len(".py")].replace("/", ".")
            sources[module] = text

    return sources


def _select_sources(package: _Package, pattern: re.Pattern[bytes]) -> dict[str, bytes]:
    return {module: text for module, text in package.sources.items() if pattern.search(text)}


def _find_nvcc_use(collector: CollectorContext, package: _Package) -> Iterator[CompilerUse]:
    naming = _select_sources(package, _NVCC)
    compiling = [module for module, text in naming.items() if _NVCC_OPTION.search(text)]

    if package.has_file(r"\.cu$"):
        naming.update(_select_sources(package, _BUILDS_EXTENSION))
    elif not compiling:
        return

    if naming:
        habits = _read_habits(naming.values())
        yield CompilerUse(
            user=package.name,
            compiler=find_nvcc(collector, habits),
            builds_extensions=habits.builds_extensions,
            need=package.need,
            compiles_all_kernels=package.is_self_contained and bool(compiling),
            modules=tuple(compiling),
        )


def _read_habits(sources: Iterable[bytes]) -> NvccHabits:
    text = b"\n".join(sources)
    builds_extensions = b"cpp_extension" in text

    return NvccHabits(
        reads_cuda_home=builds_extensions or b"cuda_home" in text.lower() or b"cuda_path" in text,
        builds_extensions=builds_extensions,
        looks_in_wheels=_WHEEL_TOOLKIT.search(text) is not None,
        passes_cc=builds_extensions or (b"-ccbin" in text and b'"CC"' in text),
        allows_any_compiler=b"-allow-unsupported-compiler" in text,
    )


def _find_nvvm_use(collector: CollectorContext, package: _Package) -> Iterator[CompilerUse]:
    if not _select_sources(package, _LIBDEVICE) or package.has_file(r"libdevice[^/]*\.bc$"):
        return

    # A package with another code generator than NVVM may want libdevice for one feature.
    if any(b"nvvmCompileProgram" in text for text in package.sources.values()):
        yield CompilerUse(
            user=package.name,
            compiler=find_nvvm(collector),
            need=package.need,
            compiles_all_kernels=package.is_self_contained,
        )


def _find_nvrtc_use(collector: CollectorContext, package: _Package) -> Iterator[CompilerUse]:
    """Yield the use of a package that calls NVRTC through bindings, unless there are several."""
    context = collector.context
    if not _select_sources(package, _ANY_NVRTC_CALL):
        return

    modules = tuple(_select_sources(package, _NVRTC))
    copies = set(map(context.tree.realpath, collector.inventory.find_by_stem("libnvrtc")))
    real_copies = [path for path in copies if path and not re.search(r"/stubs/|\.alt\.", path)]
    if not real_copies:
        yield CompilerUse(
            user=package.name,
            compiler=Compiler(kind="nvrtc", path=None, searched=("the whole target",)),
            need=package.need,
            compiles_all_kernels=package.is_self_contained,
            modules=modules,
        )
    if len(real_copies) != 1 or not modules:
        return

    (nvrtc,) = real_copies
    kernel_sources = [path for path in package.other_files if path.endswith((".cu", ".cuh"))]
    header = find_included_header(context, kernel_sources)

    compiler = Compiler(kind="nvrtc", path=nvrtc)
    if header and not package.has_file(f"/{re.escape(header)}$"):
        compiler = Compiler("nvrtc", nvrtc, parts=(find_nvrtc_header(collector, header, nvrtc),))

    yield CompilerUse(package.name, compiler, need=package.need, modules=modules)
