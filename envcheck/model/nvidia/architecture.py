"""Whether a library's device code runs on an NVIDIA GPU."""

import re
from typing import NamedTuple

from envcheck.core.facts.device import Code, DeviceCode
from envcheck.core.frameworks.registry import BY_MODULE
from envcheck.core.subjects.device.gpus import Gpu
from envcheck.core.subjects.nvidia.data import CUDNN_LOWEST_SM
from envcheck.core.version import numbers
from envcheck.model.case import Case
from envcheck.model.components import effective_installations
from envcheck.model.nvidia.toolkits import (
    compiles_ptx,
    driver_for_ptx,
    first_driver,
    toolkit_of,
    uses,
)
from envcheck.model.stacks import Owned, device_code

_WORST_FIRST = ("none", "ptx-too-new", "unknown", "ptx", "cubin")


class Fit(NamedTuple):
    state: str  # one of _WORST_FIRST
    why: str = ""
    driver: str | None = None  # that its PTX needs


def runs_on(code: Code, sm: int) -> bool:
    found = re.fullmatch(r"sm_(\d+)([af]?)", code.target)
    if found is None:
        return False
    built = int(found.group(1))
    if found.group(2) == "a":
        return built == sm
    return built <= sm and (built // 10 == sm // 10 or (code.kind == "ptx" and not found.group(2)))


def fit(case: Case, library: DeviceCode, gpu: Gpu, driver: str | None) -> Fit:
    usable = [code for code in library.code if runs_on(code, gpu.sm)]
    cubins = [code for code in usable if code.kind == "cubin"]
    if cubins and (
        gpu.line != "jetson" or any(code.target.rstrip("af") == gpu.arch for code in cubins)
    ):
        return Fit("cubin")
    ptx = min(
        (code.ptx_version for code in usable if code.kind == "ptx"), key=numbers, default=None
    )
    needed = None if ptx is None else driver_for_ptx(case, ptx)
    if ptx and needed and (driver is None or compiles_ptx(case, driver, ptx)):
        return Fit("ptx", driver=max(needed, first_driver(case, gpu), key=numbers))
    if library.unknown or cubins:
        return Fit(
            "unknown", library.unknown or "whether a Jetson runs another chip's cubin is not known"
        )
    if ptx is None:
        return Fit("none")
    return (
        Fit("ptx-too-new", ptx, max(needed, first_driver(case, gpu), key=numbers))
        if needed
        else Fit("unknown", f"its PTX {ptx} is newer than envcheck's table")
    )


def vendor_floor(case: Case) -> tuple[int, str, str]:
    """The lowest compute capability that NVIDIA's own libraries serve, with the component and the reason.

    Their fatbins say little: cuFFT holds one token cubin, and makes its kernels at run time.
    """
    floors = [(0, "", "")]
    for use in (use for use in uses(case) if use.relied_on):
        toolkit = toolkit_of(case, use.version)
        floors += [(toolkit.lowest_sm, "cuda", use.clause)] if toolkit else []
    copies, basis = effective_installations(case.facts, "cudnn")
    for copy in copies if basis == "loaded" else ():
        lowest = next(
            (sm for since, sm in CUDNN_LOWEST_SM if numbers(copy.version or "") >= since), 0
        )
        floors.append((lowest, "cudnn", f"{copy.loaded_by[0]} loads cuDNN {copy.version}"))
    return max(floors, key=lambda floor: floor[0])


def is_specialised(case: Case, owned: Owned) -> bool:
    """For one generation by design, as FlashAttention 3 is, in a package that has another library for the rest."""
    targets = {code.target for code in owned.code.code}
    is_the_point = owned.code.path == owned.entry.path or (
        owned.vital and owned.entry.name in BY_MODULE
    )
    if (is_the_point and owned.entry.kind != "extension") or len(
        {each.rstrip("af")[:-1] for each in targets}
    ) != 1:
        return False
    others = (
        each
        for each in device_code(case, "cuda")
        if each.owner == owned.owner and each.code != owned.code
    )
    return any(each[-1] in "af" for each in targets) and any(others)


def targets(library: DeviceCode) -> str:
    ordered = sorted(
        library.code, key=lambda code: (code.kind, numbers(code.target[3:]), code.target)
    )
    return (
        ", ".join(
            c.target if c.kind == "cubin" else f"PTX {c.ptx_version} for {c.target}"
            for c in ordered
        )
        or "nothing readable"
    )
