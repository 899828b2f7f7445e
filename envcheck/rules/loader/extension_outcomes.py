"""Whether a problem of a late extension, or of a library that is opened by name, stops the job."""

import re

from envcheck.core.facts.loading import EntryPoint, Problem
from envcheck.core.findings import Outcome
from envcheck.core.formats.sonames import is_private, stem
from envcheck.core.frameworks.cuda_libraries import CUDA_SONAMES
from envcheck.core.frameworks.registry import EXTENSION_HOSTS, framework_of
from envcheck.core.loader.stack_code import classify_library
from envcheck.model.case import Case, once_per_case
from envcheck.model.reach import (
    GpuIntent,
    find_gpu_intent,
    find_need,
    is_asked_for,
    list_entries_of_package,
)
from envcheck.rules.loader.problems import find_mismatched_framework, is_absent

# The libraries without which CUDA code does not compute. Others serve one feature.
_CORE_LIBRARIES = {f"lib{name}" for names in CUDA_SONAMES.values() for name in names}
_CORE_LIBRARIES |= {"libcublasLt", "libcurand"}

# Of the libraries that are opened by name, those that nearly every use of the GPU needs
_VITAL_LIBRARY = re.compile(r"lib(cudart|cublas|cublasLt|cudnn\w*|nvrtc)\.")

# The backend in the name of a framework's library, such as libtorch_cuda.so
_BACKEND = re.compile("cuda|hip|xpu|mps|npu")

_NEEDED = ("direct", "required")


def judge_extension(case: Case, entry: EntryPoint, problem: Problem) -> Outcome:
    """Return the outcome of a problem that keeps a late extension from loading."""
    is_needed = find_need(case, entry) in _NEEDED
    if problem.absence == "installed":
        architectures = {host.gpu.arch for host in case.matrix.hosts.values() if host.gpu}
        if entry.only_for and entry.only_for not in architectures:
            return Outcome.SKIP
        return Outcome.FAIL if is_needed else Outcome.WARN

    if problem.kind == "missing":
        framework = find_mismatched_framework(entry, problem)
        if framework:
            return _judge_other_backend(case, framework, problem)

    if problem.is_for_other_python:
        # Beside code that loads, it may be left over from an earlier build.
        is_fatal = is_needed and entry.is_named and not _has_code_for_this_python(case, entry)
        return Outcome.FAIL if is_fatal else Outcome.WARN

    if is_needed and is_absent(problem) and is_private(problem.name):
        return Outcome.FAIL  # the package brought that library along

    # An extension for a feature that is not installed is no fault, whatever else it would need.
    absent = {stem(other.name) for other in entry.problems if is_absent(other) and not other.lazy}
    if is_absent(problem) or absent - _CORE_LIBRARIES:
        return _judge_absent_libraries(case, entry, absent)

    if _is_unlinked_adapter(case, entry, problem):
        return Outcome.SKIP

    # A file that is not a Python module may get such symbols from whatever loads it.
    if _has_untraced_symbols(problem) and "python" not in entry.traits:
        return Outcome.WARN
    if _is_an_accessory(case, entry):
        return Outcome.WARN
    return Outcome.FAIL


def judge_named_library(case: Case, entry: EntryPoint, problem: Problem) -> Outcome:
    """Judge a CUDA library that is missing when a package first turns to the GPU.

    Many wheels serve the CPU too, so that is a fault only where a GPU is meant.
    """
    intent = find_gpu_intent(case)
    if intent is GpuIntent.NONE:
        return Outcome.SKIP

    is_needed = find_need(case, entry) in _NEEDED
    if _VITAL_LIBRARY.match(problem.name):
        return Outcome.FAIL if is_needed and intent is GpuIntent.CLEAR else Outcome.WARN

    # It serves one feature. A copy of it somewhere shows that this feature was wanted.
    return Outcome.WARN if is_needed and not is_absent(problem) else Outcome.SKIP


def _has_untraced_symbols(problem: Problem) -> bool:
    """Return whether the lacking symbols can be traced neither to a library nor to a framework."""
    if problem.kind != "symbol" or problem.name:
        return False
    return not any(map(framework_of, problem.lacks))


def _is_unlinked_adapter(case: Case, entry: EntryPoint, problem: Problem) -> bool:
    """Return whether a side file calls a framework that its package would open for it first."""
    if problem.kind != "symbol" or problem.name or not _has_working_code(case, entry):
        return False

    frameworks = set(map(framework_of, problem.lacks))
    return all(frameworks) and frameworks.isdisjoint(entry.after)


def _is_an_accessory(case: Case, entry: EntryPoint) -> bool:
    """Return whether a file serves a side of its package that the job shows no sign of using.

    That is so for a file with no GPU or MPI code, and for an adapter to a framework that the
    package does not import. The package must have other native code that works.
    """
    if not _has_working_code(case, entry):
        return False
    if not entry.uses:
        return bool(entry.libraries) and not is_asked_for(case, entry)

    hosts = {host.module for host in EXTENSION_HOSTS if host.package in entry.traits}
    if not hosts or entry.is_named or entry.package in hosts:
        return False

    # Its main code is then the extension that its import loads, and that needs no framework.
    for other in list_entries_of_package(case, entry.package):
        if other.kind == "import" and not hosts.isdisjoint(other.after):
            return False
        if _is_working(other) and "framework" in other.uses and other.kind == "extension":
            return False
    return True


def _judge_other_backend(case: Case, framework: str, problem: Problem) -> Outcome:
    """Judge an extension that needs a library which this build of its framework lacks.

    A package may ship an extension for each backend. Only that of the installed one must load.
    """
    match = _BACKEND.search(problem.name)
    if match is None:
        return Outcome.FAIL

    backend = match.group().replace("hip", "rocm")
    installed = case.builds[framework].accelerator if framework in case.builds else None
    if backend == installed:
        return Outcome.FAIL

    # With a CPU build that nothing asked for, gpu-support names the cause.
    has_stated_accelerator = case.matrix.accelerator is not None or "CUDA_VERSION" in case.facts.env
    if installed == "none" and backend == "cuda" and not has_stated_accelerator:
        return Outcome.WARN
    return Outcome.SKIP


def _judge_absent_libraries(case: Case, entry: EntryPoint, absent: set[str]) -> Outcome:
    """Judge an extension that needs libraries, given by their stems, that are not installed."""
    need = find_need(case, entry)
    is_asked = is_asked_for(case, entry)
    is_all_lost = not _has_working_distribution(case, entry)
    is_wanted = entry.is_named or is_asked or (is_all_lost and need == "direct")
    if need not in _NEEDED or not is_wanted:
        return Outcome.SKIP

    uses = {classify_library(f"{name}.so") for name in absent}
    if is_all_lost and is_asked:
        return Outcome.FAIL
    if "framework" in uses or ("rocm" in uses and case.matrix.accelerator != "rocm"):
        return Outcome.SKIP  # it is for a framework or a vendor that the target does not have
    if is_all_lost and uses != {"cuda"}:
        return Outcome.FAIL if entry.is_named else Outcome.WARN

    if uses == {"cuda"} and not absent.isdisjoint(_CORE_LIBRARIES):
        return _judge_absent_cuda(case, is_asked)

    if entry.is_named and "kernels" in entry.uses and not _differ_in_libraries(entry):
        return Outcome.FAIL
    if entry.is_named and entry.variants:
        # The package has a build for each release of that library, and needs one of them.
        return Outcome.FAIL if need == "direct" else Outcome.WARN
    return Outcome.WARN if is_asked else Outcome.SKIP


def _judge_absent_cuda(case: Case, is_asked: bool) -> Outcome:
    if case.matrix.accelerator in ("none", "rocm"):
        return Outcome.SKIP
    if is_asked or find_gpu_intent(case) is not GpuIntent.NONE:
        return Outcome.FAIL
    return Outcome.WARN


def _differ_in_libraries(entry: EntryPoint) -> bool:
    """Return whether a file's variants have other names, and not only other directories."""
    name = entry.name.rpartition("/")[2]
    return any(not variant.endswith(f"/{name}") for variant in entry.variants)


def _has_working_code(case: Case, entry: EntryPoint) -> bool:
    return entry.package in _find_working_packages(case)


def _has_working_distribution(case: Case, entry: EntryPoint) -> bool:
    """Return whether native code loads in a file's package, or in one installed along with it."""
    packages = {entry.package}
    if case.facts.python:
        for distribution in case.facts.python.distributions:
            if distribution.active and entry.package in distribution.modules:
                packages.update(distribution.modules)

    return not packages.isdisjoint(_find_working_packages(case))


def _has_code_for_this_python(case: Case, entry: EntryPoint) -> bool:
    return any(other.files for other in list_entries_of_package(case, entry.package))


@once_per_case
def _find_working_packages(case: Case) -> set[str]:
    return {entry.package for entry in case.entry_points if _is_working(entry)}


def _is_working(entry: EntryPoint) -> bool:
    """Return whether an entry point loads native code of its own package."""
    if not all(problem.lazy for problem in entry.problems):
        return False

    # What a real import opened by its path is among the libraries alone.
    directory = f"/{entry.package}/"
    return bool(entry.files) or any(directory in library.copy.path for library in entry.libraries)
