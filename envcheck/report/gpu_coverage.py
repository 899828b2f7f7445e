"""For the HTML report: which GPUs each library has code for.

The charts use the logic of the rules gpu-arch and gfx-target, so they agree with the findings.
"""

from collections.abc import Iterator
from typing import NamedTuple

from envcheck.core.facts.target import Facts
from envcheck.core.kinds import Stack
from envcheck.core.subjects.device.gpus import Gpu
from envcheck.core.subjects.nvidia.data import FIRST_RELEASE
from envcheck.matrix import Matrix
from envcheck.model.case import Case
from envcheck.model.conditions import apply_conditions
from envcheck.model.nvidia.architecture import Fit, describe_targets, judge_fit, vendor_floor
from envcheck.model.nvidia.cuda_uses import find_cuda_uses
from envcheck.model.nvidia.toolkits import is_at_least
from envcheck.model.own_hosts import with_own_host
from envcheck.model.rocm.kernels import AmdKernels, loaded_kernels
from envcheck.model.rocm.targets import GfxTarget, runs_on_gpu, sorted_target_names
from envcheck.model.stacks import loaded_device_code
from envcheck.model.wording import base_name

# These get a column only if a host has one.
_RARE_ARCHITECTURES = (
    *("sm_30", "sm_35", "sm_37", "sm_50", "sm_52"),
    *("gfx900", "gfx1031", "gfx1032", "gfx1102", "gfx1200"),
)


class Column(NamedTuple):
    """One GPU architecture."""

    gpu: Gpu
    is_a_hosts: bool  # whether one of the hosts has it


class Cell(NamedTuple):
    """How one library runs on one architecture."""

    # native, ptx, supported (by the vendor's table), depends (on xnack or sramecc), unknown,
    # unused or none
    state: str
    note: str = ""


class Row(NamedTuple):
    """One library."""

    name: str
    owner: str
    holds: str  # its path, and the architectures that it has code for
    cells: list[Cell]


class Chart(NamedTuple):
    """The libraries for one vendor's GPUs, against that vendor's architectures."""

    vendor: str
    columns: list[Column]
    rows: list[Row]


def make_charts(facts: Facts, matrix: Matrix) -> list[Chart]:
    """Return a chart for each vendor that the target has GPU code for."""
    applied_matrix, _ = apply_conditions(facts, matrix)
    case = Case(facts, with_own_host(facts, applied_matrix))

    nvidia_columns = _list_columns(case, "cuda")
    nvidia = Chart("NVIDIA", nvidia_columns, list(_list_nvidia_rows(case, nvidia_columns)))

    amd_columns = _list_columns(case, "rocm")
    amd = Chart("AMD", amd_columns, list(_list_amd_rows(case, amd_columns)))

    return [chart for chart in (nvidia, amd) if chart.rows]


def _list_columns(case: Case, stack: Stack) -> list[Column]:
    """Return a column for each architecture, named after a host's GPU or the first in the table."""
    columns = {}
    for host in case.hosts(stack):
        if host.gpu:
            columns[host.gpu.arch] = Column(host.gpu, is_a_hosts=True)

    for gpu in case.matrix.vendor.all_gpus:
        if gpu.stack == stack and gpu.line != "jetson" and gpu.arch not in _RARE_ARCHITECTURES:
            columns.setdefault(gpu.arch, Column(gpu, is_a_hosts=False))

    return sorted(columns.values(), key=_column_order)


def _column_order(column: Column) -> tuple[int, str]:
    """Sort shorter names first, so that sm_90 comes before sm_100."""
    without_features = column.gpu.arch.partition(":")[0]
    return len(without_features), column.gpu.arch


def _list_nvidia_rows(case: Case, columns: list[Column]) -> Iterator[Row]:
    vital_first = sorted(
        loaded_device_code(case, "cuda"), key=lambda library: not library.essential
    )
    for library in vital_first:
        code = library.code
        fits = [judge_fit(case, code, column.gpu, driver=None) for column in columns]
        yield Row(
            name=base_name(code.path),
            owner=library.owner,
            holds=f"{code.path}: {describe_targets(code)}",
            cells=list(map(_make_fit_cell, fits)),
        )

    lowest_sm, _, clause = vendor_floor(case)
    if lowest_sm:
        yield Row(
            name="NVIDIA's libraries",
            owner="according to the vendor's table",
            holds=f"{clause}: sm_{lowest_sm} and later",
            cells=[_make_vendor_cell(case, column.gpu, lowest_sm) for column in columns],
        )


def _make_fit_cell(code_fit: Fit) -> Cell:
    if code_fit.state == "ptx":
        return Cell("ptx", code_fit.driver or "")
    if code_fit.state == "cubin":
        return Cell("native", code_fit.why)
    return Cell(code_fit.state, code_fit.why)


def _make_vendor_cell(case: Case, gpu: Gpu, lowest_sm: int) -> Cell:
    """Return how NVIDIA's own libraries run on a GPU, going by the CUDA release."""
    if gpu.sm < lowest_sm:
        return Cell("none")

    generation = gpu.sm // 10 * 10
    first_release = FIRST_RELEASE.get(generation)
    toolkit = next((use for use in find_cuda_uses(case) if use.relied_on), None)
    if toolkit is not None and first_release and not is_at_least(toolkit.version, first_release):
        note = f"CUDA {toolkit.version} is older than this GPU, so only code that has PTX runs"
        return Cell("unknown", f"({note})")

    return Cell("supported")


def _list_amd_rows(case: Case, columns: list[Column]) -> Iterator[Row]:
    gpus = [GfxTarget.parse(column.gpu.arch).in_job(case.facts.env) for column in columns]

    essential_first = sorted(loaded_kernels(case), key=lambda kernels: not kernels.essential)
    for kernels in essential_first:
        location = kernels.path
        owner = kernels.subject
        if kernels.tensile:
            location = kernels.tensile.folder
            owner += ", Tensile files"

        architectures = ", ".join(sorted_target_names(kernels.code)) or "nothing readable"
        yield Row(
            name=base_name(kernels.path),
            owner=owner,
            holds=f"{location}: {architectures}",
            cells=[_make_amd_cell(kernels, gpu) for gpu in gpus],
        )


def _make_amd_cell(kernels: AmdKernels, gpu: GfxTarget) -> Cell:
    does_run = runs_on_gpu(kernels.code, gpu)  # None if it depends on xnack or sramecc
    if does_run:
        return Cell("native")
    if not kernels.is_used_on(gpu):
        return Cell("unused")
    if kernels.unknown:
        return Cell("unknown", kernels.unknown)
    if does_run is False:
        return Cell("none")
    return Cell("depends")
