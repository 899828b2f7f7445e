"""What the vendor's table says of CUDA releases and drivers."""

from envcheck.core.subjects.device.gpus import Gpu
from envcheck.core.subjects.nvidia.data import FIRST_RELEASE, JETPACK_RELEASES, Toolkit
from envcheck.core.version import version_numbers
from envcheck.model.case import Case

FIX_UNKNOWN_RELEASE = "Upgrade envcheck, or add the release under [vendor.cuda] in a matrix."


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
