"""How programs link against the Cray PE."""

from collections.abc import Iterator

from envcheck.core.facts.loading import EntryPoint
from envcheck.core.facts.modules import Cray, MpiUser, Substitute
from envcheck.core.findings import Evidence, Finding, Outcome, file_line, line
from envcheck.core.frameworks.ecosystem import LAUNCHERS
from envcheck.core.frameworks.registry import BY_MODULE
from envcheck.matrix import Waiver
from envcheck.model.case import Case
from envcheck.model.wording import base, copy_line, listed, route
from envcheck.rules.engine.define import finding, rule
from envcheck.rules.engine.tags import Tag
from envcheck.rules.loader.fault_findings import link_to_faults
from envcheck.rules.loader.faults import Fault, faults

SWITCH = "MPICH_GPU_SUPPORT_ENABLED"
_ON = ("1", "yes", "true", "on")
_PREPEND = "export LD_LIBRARY_PATH=$CRAY_LD_LIBRARY_PATH:$LD_LIBRARY_PATH"
_GTL_KINDS = {"cuda": "_cuda.", "rocm": "_hsa."}


@rule("cray-gtl")
def cray_gtl(case: Case) -> Iterator[Finding]:
    """A program on Cray MPICH has the GPU transport library that MPICH_GPU_SUPPORT_ENABLED=1 needs.

    Cause: It was linked without a craype-accel module, so neither libmpi_gtl_cuda nor libmpi_gtl_hsa is in
    its process, and MPI_Init aborts with "GTL library is not linked". Declared entry points and mpi4py fail.
    Other frameworks and the image's own command, which may never start MPI, are warnings.

    Fix: Link it again with the craype-accel module of the GPU loaded, or preload the library. For a job
    without GPUs, unset the variable.
    """
    value = case.facts.env.get(SWITCH, "")
    if case.facts.modules is None or value.strip().lower() not in _ON:
        return
    cray, entries = case.facts.modules.cray, {entry.label: entry for entry in case.entry_points}
    for user in cray.mpi_users:
        entry = entries.get(user.entry)
        if entry is None or not _may_start_mpi(case, entry):
            continue
        kind = _GTL_KINDS.get(case.matrix.accelerator or "", "")
        if user.gtl and kind not in base(user.gtl.path):
            message = (
                f"{entry.label} has {base(user.gtl.path)}, which is for the other vendor's GPUs."
            )
            fix = "Link it again with the craype-accel module of this GPU loaded."
            yield finding(
                entry.name,
                Outcome.FAIL,
                message,
                [file_line("loads", user.gtl.path)],
                fix,
                variables=[SWITCH],
            )
        elif user.gtl:
            message = f"{entry.label} has {base(user.gtl.path)}, which {SWITCH}={value} needs."
            yield finding(
                entry.name, Outcome.PASS, message, [copy_line("loads", user.gtl, route(user.gtl))]
            )
        elif not user.links_gtl:  # otherwise it is a library that is missing
            yield _unlinked(case, cray, entry, user, value)


def _may_start_mpi(case: Case, entry: EntryPoint) -> bool:
    if entry.kind == "command" and base(entry.name) in LAUNCHERS:
        return False
    return case.declares(entry) or entry.origin == "core" or entry.kind == "command"


def _unlinked(case: Case, cray: Cray, entry: EntryPoint, user: MpiUser, value: str) -> Finding:
    certain = case.declares(entry) or (entry.name in BY_MODULE and BY_MODULE[entry.name].starts_mpi)
    message = (
        f'{entry.label} will abort in MPI_Init with "GTL library is not linked": {SWITCH}={value}, and '
        f"neither libmpi_gtl_cuda nor libmpi_gtl_hsa is linked or preloaded.{case.matrix.note(entry.name)}"
    )
    kind = _GTL_KINDS.get(case.matrix.accelerator or "", "")
    files = " or ".join(path for path in cray.gtl_files if kind in base(path))
    fix = (
        f"Link {entry.package or entry.name} again with the craype-accel module of the GPU loaded, or set "
        f"LD_PRELOAD to {files or 'that library'}. For a job without GPUs, unset {SWITCH}."
    )
    outcome = Outcome.FAIL if certain else Outcome.WARN
    return finding(
        entry.name,
        outcome,
        message,
        [file_line("loads", user.mpi)],
        fix,
        declared=case.declares(entry),
        variables=[SWITCH],
    )


@rule("cray-default-library", tags=[Tag.LOADING])
def cray_default_library(case: Case) -> Iterator[Finding]:
    """A library comes from the Cray PE's default release, and not from the loaded module.

    Cause: Modules put their folders on CRAY_LD_LIBRARY_PATH, which the loader ignores. It takes the links in
    /opt/cray/pe/lib64, and those change when the site moves to another default. This is a warning, and a
    failure where the default copy cannot load and the module's would.

    Fix: After loading modules, put $CRAY_LD_LIBRARY_PATH first on LD_LIBRARY_PATH.
    """
    cray = case.facts.modules.cray if case.facts.modules else Cray()
    labels = {entry.label for entry in case.entry_points}
    taken = [each for each in cray.substitutes if each.entry in labels]
    if not taken:
        if cray.compared:
            yield finding(
                "CRAY_LD_LIBRARY_PATH",
                Outcome.PASS,
                "No default library takes a loaded module's place.",
            )
        return

    groups: dict[tuple[Waiver, ...], list[Substitute]] = {}
    for substitute in taken:
        waivers = case.matrix.waivers_of("cray-default-library", substitute.name)
        groups.setdefault(waivers, []).append(substitute)

    for group in groups.values():
        yield _report_substitutes(case, group)


def _report_substitutes(case: Case, taken: list[Substitute]) -> Finding:
    broken = [(f, each) for f in faults(case) for each in taken if f.problem in each.breaks]
    names = sorted({each.name for each in taken})
    if broken:
        fault, culprit = broken[0]
        outcome, message = (
            Outcome.WARN if fault.outcome is Outcome.SKIP else fault.outcome,
            _breaks(fault, culprit),
        )
    else:
        users = list(dict.fromkeys(each.entry for each in taken))
        outcome = Outcome.WARN
        message = f"{listed(users)} will take {listed(names)} from the system's default release."
    message += (
        " The loaded module's copy is only on CRAY_LD_LIBRARY_PATH, which the loader ignores."
    )
    declared = any(case.declares(fault.entry) for fault, _ in broken)
    result = finding(
        ", ".join(names),
        outcome,
        message,
        _evidence(taken),
        _fix(taken),
        declared=declared,
        subjects=names,
        variables=["LD_LIBRARY_PATH"],
    )
    return link_to_faults(case, result, [fault for fault, _ in broken])


def _breaks(fault: Fault, culprit: Substitute) -> str:
    problem = fault.problem
    why = (
        f"needs {problem.name}, which is not found"
        if problem.kind == "missing"
        else "cannot be loaded"
    )
    if problem.lacks:
        lacks_itself = problem.provider is not None and problem.provider == culprit.loads
        why = f"{'lacks' if lacks_itself else 'needs'} {listed(problem.lacks, total=problem.lacks_count)}"
    return f"{fault.effect}: {culprit.name} comes from the system's default release, and that copy {why}."


def _evidence(taken: list[Substitute]) -> list[Evidence]:
    rows = []
    for each in taken:
        if each.loads:
            folder = (
                "" if each.loads.via in ("observed", "preload") else f"{each.loads.folder}, by "
            )
            rows.append(copy_line("loads", each.loads, folder + route(each.loads)))
            rows.append(line("module", each.wanted, "CRAY_LD_LIBRARY_PATH", paths=[each.wanted]))
    return list(dict.fromkeys(rows))


def _fix(taken: list[Substitute]) -> str:
    """LD_LIBRARY_PATH comes too late to beat an RPATH, or a preload by path."""
    for each in taken:
        if each.loads and each.loads.via == "rpath":
            return f"Link {each.loads.owner} again with CRAY_ADD_RPATH=yes, or set LD_PRELOAD={each.wanted}."
        if each.loads and each.loads.via == "preload" and "/" in each.loads.folder:
            return f"In {each.loads.owner}, replace {each.loads.folder} with {each.wanted}."
    return f"After loading modules, run: {_PREPEND}"
