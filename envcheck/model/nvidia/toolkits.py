"""Which CUDA the target uses, and what the vendor's table says of it."""

from collections.abc import Iterator
from typing import NamedTuple

from envcheck.core.facts.builds import Build
from envcheck.core.facts.loading import EntryPoint
from envcheck.core.subjects.device.gpus import Gpu
from envcheck.core.subjects.nvidia.data import FIRST_RELEASE, JETPACK_RELEASES, Toolkit
from envcheck.core.version import version_numbers
from envcheck.model.case import Case
from envcheck.model.components import component_of, effective_installations
from envcheck.model.stacks import loaded_device_code

FIX_UNKNOWN_RELEASE = "Upgrade envcheck, or add the release under [vendor.cuda] in a matrix."


class CudaUse(NamedTuple):
    """A CUDA release that something needs."""

    version: str
    clause: str  # "import torch loads CUDA 12.4.127"
    evidence: str
    relied_on: bool  # by a framework, or by something declared


def find_cuda_uses(case: Case) -> list[CudaUse]:
    """Return the CUDA releases that the target needs: those relied on first, then the newest.

    They are what entry points load or were built for, or else the runtime that is installed.
    """
    cuda_uses: list[CudaUse] = []
    for entry in case.entry_points:
        cuda_uses += _find_uses_by_entry(case, entry)

    if not cuda_uses:
        cuda_uses += _infer_uses_from_ptx(case)
    if not cuda_uses:
        cuda_uses += _find_installed_runtime(case)

    return sorted(
        cuda_uses, key=lambda use: (use.relied_on, version_numbers(use.version)), reverse=True
    )


def _find_uses_by_entry(case: Case, entry: EntryPoint) -> Iterator[CudaUse]:
    """Yield the runtimes that an entry point loads, or else the one that it was built for."""
    relied_on = case.relies_on(entry)

    installations = component_of(case.facts, "cuda").installations
    runtimes = [copy for copy in installations if entry.label in copy.loaded_by]
    for copy in runtimes:
        clause = f"{entry.label} loads CUDA {copy.version}"
        yield CudaUse(copy.version or "", clause, copy.path, relied_on)

    if runtimes or entry.kind != "import":
        return

    build = case.builds.get(entry.package)
    if build is None or build.accelerator != "cuda" or not build.accelerator_version:
        return

    if not _falls_back_to_cpu(entry, build):
        clause = f"{build.framework} is built for CUDA {build.accelerator_version}"
        evidence = build.evidence[0] if build.evidence else ""
        yield CudaUse(build.accelerator_version, clause, evidence, relied_on)


def _falls_back_to_cpu(entry: EntryPoint, build: Build) -> bool:
    """Return whether a framework can load none of the libraries that it opens to use a GPU."""
    unloadable = {problem.name for problem in entry.problems}
    return bool(build.opens) and unloadable.issuperset(build.opens)


def _infer_uses_from_ptx(case: Case) -> Iterator[CudaUse]:
    """Yield the release that compiled each library, which the version of its PTX shows.

    No runtime need be loaded, because nvcc links it statically unless told otherwise.
    """
    for owned in loaded_device_code(case, "cuda"):
        ptx = max((version_numbers(code.ptx_version) for code in owned.code.code), default=())

        for toolkit in case.matrix.vendor.toolkits:
            if version_numbers(toolkit.ptx) == ptx:
                clause = f"{owned.entry.label} was compiled by CUDA {toolkit.release}"
                yield CudaUse(toolkit.release, clause, owned.code.path, owned.essential)
                break


def _find_installed_runtime(case: Case) -> Iterator[CudaUse]:
    copies, basis = effective_installations(case.facts, "cuda")
    if basis in ("default", "installed"):
        oldest = min(copies, key=lambda copy: version_numbers(copy.version or ""))
        clause = f"the CUDA runtime is {oldest.version}"
        yield CudaUse(oldest.version or "", clause, oldest.path, relied_on=True)


def first_driver(case: Case, gpu: Gpu) -> str:
    """Return the first driver branch that runs a GPU, or "0" if that is not known.

    It is the branch that came with the first CUDA release that knows the GPU.
    """
    toolkit = toolkit_of(case, FIRST_RELEASE.get(gpu.sm, ""))
    if toolkit is None or gpu.line == "jetson":
        return "0"
    return str(_branch(toolkit.driver))


def toolkit_of(case: Case, version: str) -> Toolkit | None:
    """Return the table's row for a CUDA release, or None if it has none.

    A bare major stands for its most demanding release.
    """
    wanted = version_numbers(version)[:2]
    if not wanted:
        return None

    toolkits = case.matrix.vendor.toolkits
    rows = [row for row in toolkits if version_numbers(row.release)[: len(wanted)] == wanted]
    return max(rows, key=lambda row: version_numbers(row.floor), default=None)


def toolkit_of_driver(case: Case, driver: str) -> Toolkit | None:
    """Return the newest CUDA release that came with this driver's branch or an earlier one."""
    branch = _branch(driver)

    for first, release in reversed(JETPACK_RELEASES):
        if branch == _branch(first) and version_numbers(driver) >= version_numbers(first):
            return toolkit_of(case, release)

    for toolkit in reversed(case.matrix.vendor.toolkits):
        if _branch(toolkit.driver) <= branch:
            return toolkit
    return None


def is_past_the_table(case: Case, driver: str) -> bool:
    """Return whether a driver is of a later branch than any that the table knows."""
    newest = case.matrix.vendor.toolkits[-1]
    return _branch(driver) > _branch(newest.driver)


def driver_for_ptx(case: Case, ptx: str) -> str | None:
    """Return the first driver branch that compiles this version of PTX."""
    for toolkit in case.matrix.vendor.toolkits:
        if version_numbers(toolkit.ptx) >= version_numbers(ptx):
            return str(_branch(toolkit.driver))
    return None


def compiles_ptx(case: Case, driver: str, ptx: str) -> bool:
    """Return whether a driver compiles this version of PTX."""
    toolkit = toolkit_of_driver(case, driver)
    return toolkit is not None and version_numbers(toolkit.ptx) >= version_numbers(ptx)


def is_at_least(version: str, floor: str) -> bool:
    """Return whether a version is `floor` or later.

    Only the parts that both have are compared, so that a bare branch stands for its releases.
    """
    width = min(len(version_numbers(version)), len(version_numbers(floor)))
    return version_numbers(version)[:width] >= version_numbers(floor)[:width]


def _branch(driver: str) -> int:
    """Return 580 for the driver 580.65.06."""
    return version_numbers(driver)[0]
