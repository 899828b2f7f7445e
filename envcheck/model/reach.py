"""How much the job needs each entry point, and whether it is meant for a GPU."""

from enum import Enum

from envcheck.core.facts.loading import EntryPoint, Need
from envcheck.core.frameworks.registry import BY_PACKAGE
from envcheck.core.loader.stack_code import classify_library
from envcheck.model.case import Case, once_per_case

_NVIDIA_VARIABLES = ("CUDA_VERSION", "NVIDIA_REQUIRE_CUDA", "NVIDIA_VISIBLE_DEVICES")
_CUDA_COMPONENTS = ("cuda", "cublas", "cudnn")


class GpuIntent(Enum):
    """How clear it is that a package which can do without a GPU is meant to use NVIDIA's."""

    NONE = "none"
    POSSIBLE = "possible"  # CUDA is there, and a framework accounts for it
    CLEAR = "clear"


def find_need(case: Case, entry: EntryPoint) -> Need:
    """Return how much the job needs an entry point. The matrix may be newer than the facts."""
    if case.declares(entry) or is_asked_for(case, entry):
        return "direct"
    return entry.need


def is_needed(case: Case, entry: EntryPoint) -> bool:
    """Return whether the job cannot do without an entry point."""
    return case.relies_on(entry) or find_need(case, entry) in ("direct", "required")


def is_passed_over(case: Case, entry: EntryPoint) -> bool:
    """Return whether an entry point is of a framework that the job does without."""
    if find_need(case, entry) != "none":
        return False
    return not any(map(case.relies_on, list_entries_of_package(case, entry.package)))


def is_asked_for(case: Case, entry: EntryPoint) -> bool:
    """Return whether the matrix names an entry point's package, which is no framework."""
    return entry.package in _list_asked_packages(case)


def may_hide_gpu_code(case: Case) -> bool:
    """Return whether a part of the target that may hold GPU code was not looked at."""
    if case.facts.unapplied:
        return True

    without_gpu = {package for package, framework in BY_PACKAGE.items() if not framework.uses_gpu}
    for gap in case.facts.gaps:
        is_harmless = gap.frameworks and without_gpu.issuperset(gap.frameworks)
        if not is_harmless:
            return True
    return False


def list_entries_of_package(case: Case, package: str) -> list[EntryPoint]:
    """Return the imports and extensions of a top-level package."""
    return _group_by_package(case).get(package, [])


@once_per_case
def find_gpu_intent(case: Case) -> GpuIntent:
    """Return what the matrix, the variables and the installed libraries say of an NVIDIA GPU."""
    if case.matrix.accelerator is not None:
        return GpuIntent.CLEAR if case.matrix.accelerator == "cuda" else GpuIntent.NONE
    if any(host.source for host in case.hosts("cuda")):
        return GpuIntent.CLEAR
    if any(map(case.facts.env.get, _NVIDIA_VARIABLES)):
        return GpuIntent.CLEAR

    if any(build.accelerator == "cuda" for build in case.builds.values()):
        return GpuIntent.POSSIBLE
    if not _has_cuda_libraries(case):
        return GpuIntent.NONE

    # A node's CUDA serves all its users.
    return GpuIntent.POSSIBLE if case.facts.system.kind == "node" else GpuIntent.CLEAR


def _has_cuda_libraries(case: Case) -> bool:
    components = filter(None, map(case.facts.components.get, _CUDA_COMPONENTS))
    if any(component.installations for component in components):
        return True

    # Some other part of CUDA, such as NVRTC, has been found.
    for entry in case.entry_points:
        if any(classify_library(library.name) == "cuda" for library in entry.libraries):
            return True
    return False


@once_per_case
def _list_asked_packages(case: Case) -> set[str]:
    return {name.partition(".")[0] for name in case.matrix.imports} - set(BY_PACKAGE)


@once_per_case
def _group_by_package(case: Case) -> dict[str, list[EntryPoint]]:
    groups: dict[str, list[EntryPoint]] = {}
    for entry in case.entry_points:
        groups.setdefault(entry.package, []).append(entry)

    return groups
