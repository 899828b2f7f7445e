"""Which CUDA the target uses, and what the vendor's table says of it."""

from collections.abc import Iterator
from typing import NamedTuple

from envcheck.core.facts.loading import EntryPoint
from envcheck.core.subjects.device.gpus import Gpu
from envcheck.core.subjects.nvidia.data import FIRST_RELEASE, JETPACK_RELEASES, Toolkit
from envcheck.core.version import numbers
from envcheck.model.case import Case
from envcheck.model.components import effective_installations
from envcheck.model.stacks import device_code

ADD_ROW = "Upgrade envcheck, or add the release under [vendor.cuda] in a matrix."


class CudaUse(NamedTuple):
    """A CUDA release that something needs."""

    version: str
    clause: str  # "import torch loads CUDA 12.4.127"
    evidence: str
    relied_on: bool  # by a framework, or by something declared


def uses(case: Case) -> list[CudaUse]:
    """What entry points load or were built for; with none, the runtime that is installed."""
    found = [use for entry in case.entry_points for use in _of_entry(case, entry)]
    copies, basis = effective_installations(case.facts, "cuda")
    found = found or list(_of_ptx(case))
    if not found and basis in ("default", "installed"):
        oldest = min(copies, key=lambda copy: numbers(copy.version or ""))
        found = [
            CudaUse(
                oldest.version or "", f"the CUDA runtime is {oldest.version}", oldest.path, True
            )
        ]
    return sorted(found, key=lambda use: (use.relied_on, numbers(use.version)), reverse=True)


def _of_entry(case: Case, entry: EntryPoint) -> Iterator[CudaUse]:
    relied_on = case.relies_on(entry)
    component = case.facts.components.get("cuda")
    runtimes = [
        copy
        for copy in (component.installations if component else ())
        if entry.label in copy.loaded_by
    ]
    for copy in runtimes:
        yield CudaUse(
            copy.version or "", f"{entry.label} loads CUDA {copy.version}", copy.path, relied_on
        )
    build = case.builds.get(entry.package) if entry.kind == "import" and not runtimes else None
    on_cpu = (
        build
        and build.opens
        and all(any(p.name == name for p in entry.problems) for name in build.opens)
    )
    if build and build.accelerator == "cuda" and build.accelerator_version and not on_cpu:
        version = build.accelerator_version
        yield CudaUse(
            version,
            f"{build.framework} is built for CUDA {version}",
            "".join(build.evidence[:1]),
            relied_on,
        )


def _of_ptx(case: Case) -> Iterator[CudaUse]:
    """nvcc links the runtime statically unless told otherwise. The PTX version then shows which nvcc it was."""
    for owned in device_code(case, "cuda"):
        ptx = max((numbers(code.ptx_version) for code in owned.code.code), default=())
        for toolkit in [row for row in case.matrix.vendor.toolkits if numbers(row.ptx) == ptx][:1]:
            yield CudaUse(
                toolkit.release,
                f"{owned.entry.label} was compiled by CUDA {toolkit.release}",
                owned.code.path,
                owned.vital,
            )


def first_driver(case: Case, gpu: Gpu) -> str:
    """The first branch that runs a GPU, which came with the first CUDA that knows it; "0" if that is not known."""
    toolkit = toolkit_of(case, FIRST_RELEASE.get(gpu.sm, ""))
    return str(numbers(toolkit.driver)[0]) if toolkit and gpu.line != "jetson" else "0"


def toolkit_of(case: Case, version: str) -> Toolkit | None:
    """None for a release that the table lacks. A bare major stands for its most demanding release."""
    wanted = numbers(version)[:2]
    rows = [
        row
        for row in case.matrix.vendor.toolkits
        if wanted and numbers(row.release)[: len(wanted)] == wanted
    ]
    return max(rows, key=lambda row: numbers(row.floor), default=None)


def toolkit_of_driver(case: Case, driver: str) -> Toolkit | None:
    """The newest release that came with this branch or an earlier one."""
    for first, release in reversed(JETPACK_RELEASES):
        if numbers(driver)[0] == numbers(first)[0] and numbers(driver) >= numbers(first):
            return toolkit_of(case, release)

    rows = [
        row for row in case.matrix.vendor.toolkits if numbers(row.driver)[0] <= numbers(driver)[0]
    ]
    return rows[-1] if rows else None


def is_past_the_table(case: Case, driver: str) -> bool:
    return numbers(driver)[0] > numbers(case.matrix.vendor.toolkits[-1].driver)[0]


def driver_for_ptx(case: Case, ptx: str) -> str | None:
    """The first branch that compiles this PTX."""
    rows = (row for row in case.matrix.vendor.toolkits if numbers(row.ptx) >= numbers(ptx))
    return next((str(numbers(row.driver)[0]) for row in rows), None)


def compiles_ptx(case: Case, driver: str, ptx: str) -> bool:
    toolkit = toolkit_of_driver(case, driver)
    return toolkit is not None and numbers(toolkit.ptx) >= numbers(ptx)


def at_least(version: str, floor: str) -> bool:
    """To the precision that both have, so that a bare branch stands for its releases."""
    width = min(len(numbers(version)), len(numbers(floor)))
    return numbers(version)[:width] >= numbers(floor)[:width]
