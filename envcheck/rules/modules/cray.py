"""Rules about how programs link against the Cray PE."""

from collections.abc import Iterator

from envcheck.core.facts.loading import Copy, EntryPoint
from envcheck.core.facts.modules import Cray, MpiUser, Substitute
from envcheck.core.findings import Evidence, Finding, Outcome, file_line, line
from envcheck.core.frameworks.ecosystem import LAUNCHERS
from envcheck.core.frameworks.registry import BY_MODULE
from envcheck.matrix import Waiver
from envcheck.model.case import Case
from envcheck.model.wording import base_name, copy_line, describe_route, format_list
from envcheck.rules.engine.define import finding, rule
from envcheck.rules.engine.tags import Tag
from envcheck.rules.loader.fault_findings import link_to_faults
from envcheck.rules.loader.faults import Fault, find_faults

_GPU_SWITCH = "MPICH_GPU_SUPPORT_ENABLED"
_TRUE_VALUES = ("1", "yes", "true", "on")
_PREPEND_COMMAND = "export LD_LIBRARY_PATH=$CRAY_LD_LIBRARY_PATH:$LD_LIBRARY_PATH"

# What the file name of the GPU transport library (GTL) has in it, for each accelerator
_GTL_MARKERS = {"cuda": "_cuda.", "rocm": "_hsa."}


@rule("cray-gtl")
def cray_gtl(case: Case) -> Iterator[Finding]:
    """A Cray MPICH program has the GPU transport library that MPICH_GPU_SUPPORT_ENABLED=1 needs.

    Cause: It was linked without a craype-accel module, so neither libmpi_gtl_cuda nor
    libmpi_gtl_hsa is in its process, and MPI_Init aborts with "GTL library is not linked". Declared
    entry points and mpi4py fail. Other frameworks and the image's own command, which may never
    start MPI, are warnings.

    Fix: Link it again with the craype-accel module of the GPU loaded, or preload the library. For a
    job without GPUs, unset the variable.
    """
    is_on = case.facts.env.get(_GPU_SWITCH, "").strip().lower() in _TRUE_VALUES
    if case.facts.modules is None or not is_on:
        return

    cray = case.facts.modules.cray
    entries = {entry.label: entry for entry in case.entry_points}

    for user in cray.mpi_users:
        entry = entries.get(user.entry)
        if entry is None or not _may_start_mpi(case, entry):
            continue

        if user.gtl:
            yield _judge_gtl(case, entry, user.gtl)
        elif not user.links_gtl:  # otherwise the loader's rules report a missing library
            yield _report_unlinked_gtl(case, cray, entry, user)


def _may_start_mpi(case: Case, entry: EntryPoint) -> bool:
    if entry.kind == "command":
        return base_name(entry.name) not in LAUNCHERS
    return case.declares(entry) or entry.origin == "core"


def _is_gtl_for_accelerator(case: Case, path: str) -> bool:
    """Return whether a GTL is for the matrix's accelerator. If it names none, any GTL is."""
    marker = _GTL_MARKERS.get(case.matrix.accelerator or "")
    return marker is None or marker in base_name(path)


def _format_gpu_switch(case: Case) -> str:
    return f"{_GPU_SWITCH}={case.facts.env[_GPU_SWITCH]}"


def _judge_gtl(case: Case, entry: EntryPoint, gtl: Copy) -> Finding:
    if _is_gtl_for_accelerator(case, gtl.path):
        message = (
            f"{entry.label} has {base_name(gtl.path)}, which {_format_gpu_switch(case)} needs."
        )
        return finding(
            entry.name, Outcome.PASS, message, [copy_line("loads", gtl, describe_route(gtl))]
        )

    return finding(
        subject=entry.name,
        outcome=Outcome.FAIL,
        message=f"{entry.label} has {base_name(gtl.path)}, which is for the other vendor's GPUs.",
        evidence=[file_line("loads", gtl.path)],
        fix="Link it again with the craype-accel module of this GPU loaded.",
        variables=[_GPU_SWITCH],
    )


def _report_unlinked_gtl(case: Case, cray: Cray, entry: EntryPoint, user: MpiUser) -> Finding:
    is_declared = case.declares(entry)
    always_starts_mpi = entry.name in BY_MODULE and BY_MODULE[entry.name].starts_mpi

    gtl_files = [path for path in cray.gtl_files if _is_gtl_for_accelerator(case, path)]
    to_preload = " or ".join(gtl_files) or "that library"

    return finding(
        subject=entry.name,
        outcome=Outcome.FAIL if is_declared or always_starts_mpi else Outcome.WARN,
        message=(
            f'{entry.label} will abort in MPI_Init with "GTL library is not linked": '
            f"{_format_gpu_switch(case)}, "
            "and neither libmpi_gtl_cuda nor libmpi_gtl_hsa is linked or preloaded."
            f"{case.matrix.note_for(entry.name)}"
        ),
        evidence=[file_line("loads", user.mpi)],
        fix=(
            f"Link {entry.package or entry.name} again with the craype-accel module of the GPU "
            f"loaded, or set LD_PRELOAD to {to_preload}. "
            f"For a job without GPUs, unset {_GPU_SWITCH}."
        ),
        declared=is_declared,
        variables=[_GPU_SWITCH],
    )


@rule("cray-default-library", tags=[Tag.LOADING])
def cray_default_library(case: Case) -> Iterator[Finding]:
    """A library comes from the Cray PE's default release, and not from the loaded module.

    Cause: Modules put their directories on CRAY_LD_LIBRARY_PATH, which the loader ignores. It uses
    the symlinks in /opt/cray/pe/lib64, and those change when the site moves to another default.
    This is a warning, and a failure where the default copy cannot load and the module's would.

    Fix: After loading modules, put $CRAY_LD_LIBRARY_PATH first on LD_LIBRARY_PATH.
    """
    if case.facts.modules is None:
        return

    cray = case.facts.modules.cray
    labels = {entry.label for entry in case.entry_points}

    by_waivers: dict[tuple[Waiver, ...], list[Substitute]] = {}
    for substitute in cray.substitutes:
        if substitute.entry in labels:
            waivers = case.matrix.find_waivers("cray-default-library", substitute.name)
            by_waivers.setdefault(waivers, []).append(substitute)

    for substitutes in by_waivers.values():
        yield _report_substitutes(case, substitutes)

    if cray.compared and not by_waivers:
        message = "No default library is used instead of a loaded module's library."
        yield finding("CRAY_LD_LIBRARY_PATH", Outcome.PASS, message)


def _report_substitutes(case: Case, substitutes: list[Substitute]) -> Finding:
    names = sorted({substitute.name for substitute in substitutes})
    breakages = _find_breakages(case, substitutes)

    if breakages:
        fault, culprit = breakages[0]
        outcome = Outcome.WARN if fault.outcome is Outcome.SKIP else fault.outcome
        effect = _describe_breakage(fault, culprit)
    else:
        users = list(dict.fromkeys(substitute.entry for substitute in substitutes))
        outcome = Outcome.WARN
        effect = (
            f"{format_list(users)} will load {format_list(names)} from the system's default "
            "release."
        )

    caused_faults = [fault for fault, _ in breakages]
    report = finding(
        subject=", ".join(names),
        outcome=outcome,
        message=(
            f"{effect} "
            "The loaded module's copy is only on CRAY_LD_LIBRARY_PATH, which the loader ignores."
        ),
        evidence=_describe_substitutes(substitutes),
        fix=_suggest_module_copies(substitutes),
        declared=any(case.declares(fault.entry) for fault in caused_faults),
        subjects=names,
        variables=["LD_LIBRARY_PATH"],
    )
    return link_to_faults(case, report, caused_faults)


def _find_breakages(case: Case, substitutes: list[Substitute]) -> list[tuple[Fault, Substitute]]:
    """Return each failure to load that a default copy causes, with that copy."""
    breakages = []
    for fault in find_faults(case):
        for substitute in substitutes:
            if fault.problem in substitute.breaks:
                breakages.append((fault, substitute))

    return breakages


def _describe_breakage(fault: Fault, culprit: Substitute) -> str:
    problem = fault.problem
    if problem.lacks:
        is_provider = problem.provider is not None and problem.provider == culprit.loads
        verb = "lacks" if is_provider else "needs"
        flaw = f"{verb} {format_list(problem.lacks, total=problem.lacks_count)}"
    elif problem.kind == "missing":
        flaw = f"needs {problem.name}, which is not found"
    else:
        flaw = "cannot be loaded"

    return (
        f"{fault.effect}: {culprit.name} comes from the system's default release, "
        f"and that copy {flaw}."
    )


def _describe_substitutes(substitutes: list[Substitute]) -> list[Evidence]:
    lines = []
    for substitute in substitutes:
        copy = substitute.loads
        if copy is None:
            continue

        how = describe_route(copy)
        if copy.via not in ("observed", "preload"):
            how = f"{copy.folder}, by {how}"

        wanted = substitute.wanted
        lines.append(copy_line("loads", copy, how))
        lines.append(line("module", wanted, "CRAY_LD_LIBRARY_PATH", paths=[wanted]))

    return list(dict.fromkeys(lines))


def _suggest_module_copies(substitutes: list[Substitute]) -> str:
    """Return how to make the loaded modules' copies load."""
    # LD_LIBRARY_PATH comes too late to beat an RPATH, or a preload by path.
    for substitute in substitutes:
        copy = substitute.loads
        if copy and copy.via == "rpath":
            return (
                f"Link {copy.owner} again with CRAY_ADD_RPATH=yes, "
                f"or set LD_PRELOAD={substitute.wanted}."
            )
        if copy and copy.via == "preload" and "/" in copy.folder:
            return f"In {copy.owner}, replace {copy.folder} with {substitute.wanted}."

    return f"After loading modules, run: {_PREPEND_COMMAND}"
