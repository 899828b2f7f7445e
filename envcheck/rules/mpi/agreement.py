"""The launcher, the library and what was built on it must be of one MPI."""

import posixpath
from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

from envcheck.core.facts.collectives import Run
from envcheck.core.facts.loading import Copy, EntryPoint
from envcheck.core.facts.mpi import Family, Launcher, MpiLibrary
from envcheck.core.findings import Evidence, Finding, Outcome, file_line, line, worst
from envcheck.core.version import numbers
from envcheck.model.case import Case, once_per_case
from envcheck.model.mpi import calls_mpi, declared_launchers, launchers, title
from envcheck.model.wording import base, copy_line, listed, route
from envcheck.rules.collectives import ranks
from envcheck.rules.engine.define import finding, rule
from envcheck.rules.engine.uncertain_env import LOADER_VARIABLES, SEARCH_VARIABLES, failures_rest_on


class MpiUse(NamedTuple):
    entry: EntryPoint
    library: MpiLibrary
    copy: Copy
    needed_by: str


@rule("mpi-mixed", rests_on=failures_rest_on(*LOADER_VARIABLES))
def mpi_mixed(case: Case) -> Iterator[Finding]:
    """One process loads two MPI libraries.

    Cause: Its parts were built against different MPIs. Both define the same functions, and Open MPI's handles
    are pointers where MPICH's are integers, so a call that reaches the other library crashes. Two copies of one
    family only warn, as do two imports that use different families and may never meet.

    Fix: Rebuild one part against the other's MPI, such as `MPICC=PREFIX/bin/mpicc pip install --no-binary mpi4py
    mpi4py`.
    """
    mixed = _mixed(case)
    said = set()
    for entry, uses in mixed.items():
        paths = frozenset(use.library.path for use in uses)
        cause = (paths, case.matrix.waivers_of("mpi-mixed", entry))
        if cause not in said:
            said.add(cause)
            message = (
                f"{entry} loads {listed([title(use.library) for use in uses])} into one process."
            )
            outcome = Outcome.FAIL if len(_families(uses)) > 1 else Outcome.WARN
            names = dict.fromkeys(base(use.library.path) for use in uses)
            yield finding(entry, outcome, message, _loads(uses), _rebuild(uses), subjects=names)
    uses = _consumers(case)
    imports = [use for use in uses if use.entry.kind == "import"]
    if len(_families(imports)) > 1 and not any(
        each.family in _families(imports) for each in _starters(case)
    ):
        users = listed([f"{use.entry.label} loads {title(use.library)}" for use in imports])
        message = f"{users}. A job that imports more than one of them will crash."
        yield finding("imports", Outcome.WARN, message, _loads(imports), _rebuild(imports))
    elif uses and not mixed:
        yield finding(
            "imports", Outcome.PASS, "No entry point loads more than one MPI.", _loads(uses)
        )


@rule("mpi-launcher", rests_on=failures_rest_on(*SEARCH_VARIABLES))
def mpi_launcher(case: Case) -> Iterator[Finding]:
    """The launcher belongs to another MPI than the library that the job loads.

    Cause: PATH or Debian's alternatives pick the launcher, and the loader picks the library. Across Open MPI
    and MPICH's family, each process becomes rank 0 of its own world and the job exits 0, or it aborts. Two
    installations of Open MPI may or may not work together, and warn. MPICH's derivatives are made to be swapped.
    From tier exec, two ranks that are really started settle it.

    Fix: Put the library's own launcher first on PATH. If jobs start with another, name it in `commands`.
    """
    uses = _consumers(case)
    if not uses:
        yield from _without_consumers(case)
        return
    starters = _starters(case)
    distinct = {(each.family, each.prefix): each for each in reversed(starters)}
    for launcher in launchers(case):
        if not starters:
            message = f"{launcher.path} is not compared with the MPI library: the scheduler starts the ranks."
            yield finding(launcher.name, Outcome.SKIP, message)
            return
        if launcher in distinct.values():
            yield _judge(case, launcher, uses)


def _without_consumers(case: Case) -> Iterator[Finding]:
    """With no MPI program to go by, the library that LD_LIBRARY_PATH offers is the one that a job would get."""
    folders = [
        folder.rstrip("/") for folder in case.facts.env.get("LD_LIBRARY_PATH", "").split(":")
    ]
    found = [
        each
        for each in (case.facts.mpi.libraries if case.facts.mpi else ())
        if each.default and each.family
    ]
    offered = [each for each in found if posixpath.dirname(each.path) in folders]
    for launcher in (
        [each for each in _starters(case) if each.family][:1]
        if offered and not _mixed(case)
        else ()
    ):
        same = [each for each in found if each.family == launcher.family]
        if not any(each.prefix == launcher.prefix or each.family != "openmpi" for each in same):
            library = (same or offered)[0]
            message = (
                f"{launcher.name} is that of {title(launcher)} in {launcher.prefix}, and programs would load "
                f"{title(library)} from {library.prefix}. Each process may then see one rank."
            )
            evidence = [file_line("runs", launcher.path), file_line("offered", library.path)]
            fix = f"{_switch(launcher, library)[:-1]}, or correct LD_LIBRARY_PATH."
            outcome = Outcome.FAIL if declared_launchers(case) and not same else Outcome.WARN
            yield finding(launcher.name, outcome, message, evidence, fix)


def doubts(case: Case, run: Run) -> bool:
    """Whether the files already speak against this pair, so that mpi-launcher reports the run."""
    starters = [each for each in _starters(case) if each.name == run.launcher]
    uses = [use for use in _consumers(case) if use.library.path == run.library]
    return any(
        _compare(case, launcher, use)[0] is not Outcome.PASS
        for launcher in starters
        for use in uses
    )


def _own(case: Case, entry: EntryPoint) -> list[MpiUse]:
    mpi = case.facts.mpi
    found = ((mpi.library(each.copy.path) if mpi else None, each) for each in entry.libraries)
    return [MpiUse(entry, library, each.copy, each.needed_by) for library, each in found if library]


@once_per_case
def _mixed(case: Case) -> dict[str, list[MpiUse]]:
    """By the entry point that brings a second MPI into its process."""
    found = {}
    for entry in case.entry_points:
        own = _own(case, entry)
        earlier = [use for other in case.before(entry) for use in _own(case, other)] if own else []
        uses = list({use.library.path: use for use in earlier + own}.values())
        if len(uses) > 1:
            found[entry.label] = uses
    return found


@once_per_case
def _consumers(case: Case) -> list[MpiUse]:
    mixed = {label for label, uses in _mixed(case).items() if len(_families(uses)) > 1}
    return [
        use for entry in case.entry_points if entry.label not in mixed for use in _own(case, entry)
    ]


def _families(uses: list[MpiUse]) -> set[Family]:
    return {use.library.family for use in uses} - {""}


def _starters(case: Case) -> list[Launcher]:
    """Without those that a scheduler stands in for. Cray MPICH has no launcher of its own."""
    by_scheduler = (
        "srun" in map(base, case.matrix.commands)
        or (case.facts.mpi is not None and case.facts.mpi.in_slurm_step)
        or {use.library.implementation for use in _consumers(case)} == {"cray-mpich"}
    )
    if by_scheduler and not declared_launchers(case):
        return []
    return [launcher for launcher in launchers(case) if launcher.family != "scheduler"]


def _judge(case: Case, launcher: Launcher, uses: list[MpiUse]) -> Finding:
    evidence = [
        line(
            "runs",
            " -> ".join((launcher.path, *launcher.steps)),
            paths=[launcher.path, *launcher.steps],
        ),
        *_loads(uses),
    ]
    declared = bool(declared_launchers(case))
    verdicts = []
    for use in uses:
        outcome, message, fix = _compare(case, launcher, use)
        predicted = finding(launcher.name, outcome, message, evidence, fix, declared=declared)
        verdicts.append(
            predicted if outcome is Outcome.PASS else _as_observed(case, launcher, use, predicted)
        )
    found = worst(verdicts)
    if found.outcome is Outcome.FAIL and case.facts.unapplied:
        message = (
            f"{found.message} The ENTRYPOINT, which was not applied, may put another first on PATH."
        )
        return replace(found, outcome=Outcome.UNKNOWN, message=message)
    return found


def _as_observed(case: Case, launcher: Launcher, use: MpiUse, predicted: Finding) -> Finding:
    pair = ("host", launcher.name, use.library.path)
    run = next(
        (
            run
            for run in ranks.runs(case, "mpi")
            if (run.variant, run.launcher, run.library) == pair
        ),
        None,
    )
    if run is None or run.ended == "skipped" or ranks.is_silent(run) or ranks.is_slow(run):
        return predicted
    evidence = (*predicted.details, *ranks.evidence(run))
    if run.worked:
        message = f"{_both(launcher, use)}. They work together: {ranks.what_happened(run)}."
        return replace(predicted, outcome=Outcome.PASS, message=message, details=evidence, fix="")
    outcome = Outcome.FAIL if _is_launched(case, launcher, use) else Outcome.WARN
    message = f"{predicted.message} Two ranks were tried: {ranks.what_happened(run)}."
    if predicted.outcome is Outcome.UNKNOWN:
        message = f"{_both(launcher, use)}. Two ranks were tried: {ranks.what_happened(run)}."
        predicted = replace(predicted, fix=_switch(launcher, use.library))
    return replace(predicted, outcome=outcome, message=message, details=evidence)


def _both(launcher: Launcher, use: MpiUse) -> str:
    return f"{launcher.name} is that of {title(launcher)}, and {use.entry.label} loads {title(use.library)}"


def _compare(case: Case, launcher: Launcher, use: MpiUse) -> tuple[Outcome, str, str]:
    library = use.library
    both = _both(launcher, use)
    if not (launcher.family and library.family):
        fix = "Run with --tier exec, which asks them, or waive this finding."
        return Outcome.UNKNOWN, f"{both}. Whether they belong together cannot be told.", fix
    if launcher.family != library.family:
        effect = "Each process will be rank 0 of its own world, or abort"
        outcome = Outcome.FAIL if _is_launched(case, launcher, use) else Outcome.WARN
        return outcome, f"{both}. {effect}, under this launcher.", _switch(launcher, library)
    majors = {numbers(version)[:1] for version in (launcher.version, library.version) if version}
    if library.family == "openmpi" and (launcher.prefix != library.prefix or len(majors) > 1):
        message = (
            f"{launcher.name} is that of {title(launcher)} in {launcher.prefix}, and {use.entry.label} loads "
            f"{title(library)} from {library.prefix}. Where two installations disagree, each process sees one rank."
        )
        return Outcome.WARN, message, _switch(launcher, library, use.copy)
    return Outcome.PASS, f"{both}.", ""


def _is_launched(case: Case, launcher: Launcher, use: MpiUse) -> bool:
    """Whether this launcher will start this code."""
    if declared_launchers(case):
        return True
    other_fits = launcher.name != "mpirun" and any(
        each.family == use.library.family for each in launchers(case)
    )
    return not other_fits and calls_mpi(use.entry)


def _switch(launcher: Launcher, library: MpiLibrary, copy: Copy | None = None) -> str:
    if not library.launcher:
        fix = f"Install the launcher of {title(library)}, and put it first on PATH"
    elif library.prefix == "/usr" and any(
        step.startswith("/etc/alternatives/") for step in launcher.steps
    ):
        fix = f"Run `update-alternatives --set mpirun {library.launcher}`"
    elif library.prefix == launcher.prefix:
        fix = f"Start the job with {library.launcher}"
    else:
        fix = f"Put {posixpath.dirname(library.launcher)} first on PATH"
    if copy is not None and copy.via in ("ld_library_path", "runpath", "cache", "default"):
        return f"{fix}, or put the libraries of {launcher.prefix} first on LD_LIBRARY_PATH."
    return f"{fix}, or rebuild against {title(launcher)} in {launcher.prefix}."


def _loads(uses: list[MpiUse]) -> list[Evidence]:
    lines = [
        copy_line("loads", use.copy, title(use.library), route(use.copy), f"for {_user(use)}")
        for use in uses
    ]
    return list(dict.fromkeys(lines))


def _user(use: MpiUse) -> str:
    is_own = (
        use.entry.kind == "command"
        or use.needed_by in use.entry.files
        or ".so" not in use.needed_by
    )
    return use.entry.label if is_own else base(use.needed_by)


def _rebuild(uses: list[MpiUse]) -> str:
    first = uses[0]
    other = next((use for use in uses if use.library.family != first.library.family), uses[-1])
    if other.copy.via == "preload" or first.copy.via == "preload":
        preloaded = other if other.copy.via == "preload" else first
        return f"Remove {preloaded.library.path} from {preloaded.copy.owner}."
    return f"Rebuild {other.needed_by or other.entry.name} against {title(first.library)} in {first.library.prefix}."
