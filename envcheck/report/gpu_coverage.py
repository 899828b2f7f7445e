"""Which GPUs each library has code for, by the logic of the rules gpu-arch and gfx-target."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

from envcheck.core.facts.target import Facts
from envcheck.core.kinds import Stack
from envcheck.core.subjects.device.gpus import Gpu
from envcheck.core.subjects.nvidia.data import FIRST_RELEASE
from envcheck.matrix import Matrix
from envcheck.model.case import Case
from envcheck.model.conditions import apply_conditions
from envcheck.model.nvidia.architecture import Fit, fit, targets, vendor_floor
from envcheck.model.nvidia.toolkits import at_least, uses
from envcheck.model.own_hosts import with_own_host
from envcheck.model.rocm.kernels import AmdKernels, loaded_kernels
from envcheck.model.rocm.targets import GfxTarget, in_order, runs
from envcheck.model.stacks import device_code
from envcheck.model.wording import base

# GPUs that get a column only where a host has one
_RARE = (
    "sm_30",
    "sm_35",
    "sm_37",
    "sm_50",
    "sm_52",
    "gfx900",
    "gfx1031",
    "gfx1032",
    "gfx1102",
    "gfx1200",
)


class Column(NamedTuple):
    gpu: Gpu
    is_a_hosts: bool


class Cell(NamedTuple):
    state: str  # native, ptx, supported (says a table), depends (on xnack or sramecc), unknown, unused or none
    note: str = ""


class Row(NamedTuple):
    name: str
    owner: str
    holds: str
    cells: list[Cell]


class Chart(NamedTuple):
    vendor: str
    columns: list[Column]
    rows: list[Row]


def charts(facts: Facts, matrix: Matrix) -> list[Chart]:
    case = Case(facts, with_own_host(facts, apply_conditions(facts, matrix)[0]))
    nvidia, amd = _columns(case, "cuda"), _columns(case, "rocm")
    both = [
        Chart("NVIDIA", nvidia, list(_nvidia(case, [column.gpu for column in nvidia]))),
        Chart("AMD", amd, list(_amd(case, [column.gpu for column in amd]))),
    ]
    return [chart for chart in both if chart.rows]


def _columns(case: Case, stack: Stack) -> list[Column]:
    """One for each architecture, under the name of a host's model or else of the table's first."""
    columns = {host.gpu.arch: Column(host.gpu, True) for host in case.hosts(stack) if host.gpu}
    for gpu in case.matrix.vendor.all_gpus:
        if gpu.stack == stack and gpu.line != "jetson" and gpu.arch not in _RARE:
            columns.setdefault(gpu.arch, Column(gpu, False))
    return sorted(
        columns.values(),
        key=lambda column: (len(column.gpu.arch.partition(":")[0]), column.gpu.arch),
    )


def _nvidia(case: Case, gpus: list[Gpu]) -> Iterator[Row]:
    for owned in sorted(device_code(case, "cuda"), key=lambda each: not each.vital):
        cells = [_of_fit(fit(case, owned.code, gpu, None)) for gpu in gpus]
        yield Row(
            base(owned.code.path), owned.owner, f"{owned.code.path}: {targets(owned.code)}", cells
        )
    lowest, _, clause = vendor_floor(case)
    if lowest:
        cells = [_of_vendor(case, gpu, lowest) for gpu in gpus]
        yield Row(
            "NVIDIA's libraries", "by the vendor's table", f"{clause}: sm_{lowest} and later", cells
        )


def _of_vendor(case: Case, gpu: Gpu, lowest: int) -> Cell:
    if gpu.sm < lowest:
        return Cell("none")
    first = FIRST_RELEASE.get(gpu.sm // 10 * 10)
    for use in [use for use in uses(case) if use.relied_on][:1]:
        if first and not at_least(use.version, first):
            return Cell(
                "unknown",
                f"(CUDA {use.version} is older than this GPU, and runs only as far as it has PTX)",
            )
    return Cell("supported")


def _of_fit(found: Fit) -> Cell:
    if found.state == "ptx":
        return Cell("ptx", found.driver or "")
    return Cell("native" if found.state == "cubin" else found.state, found.why)


def _amd(case: Case, gpus: Iterable[Gpu]) -> Iterator[Row]:
    in_job = [GfxTarget.parse(gpu.arch).in_job(case.facts.env) for gpu in gpus]
    for each in sorted(loaded_kernels(case), key=lambda each: not each.essential):
        place = each.tensile.folder if each.tensile else each.path
        holds = f"{place}: {', '.join(in_order(each.code)) or 'nothing readable'}"
        owner = f"{each.subject}, Tensile files" if each.tensile else each.subject
        yield Row(base(each.path), owner, holds, [_of_kernels(each, gpu) for gpu in in_job])


def _of_kernels(kernels: AmdKernels, gpu: GfxTarget) -> Cell:
    answer = runs(kernels.code, gpu)
    if answer:
        return Cell("native")
    if not kernels.is_used_on(gpu):
        return Cell("unused")
    return (
        Cell("unknown", kernels.unknown)
        if kernels.unknown
        else Cell("none" if answer is False else "depends")
    )
