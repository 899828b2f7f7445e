"""Which MPI libraries the entry points load, and which launchers would start them."""

from typing import NamedTuple

from envcheck.core.facts.loading import Copy, EntryPoint
from envcheck.core.facts.mpi import Family, Launcher, MpiLibrary
from envcheck.core.findings import Evidence
from envcheck.model.case import Case, once_per_case
from envcheck.model.mpi import declared_launchers, find_launchers, mpi_title
from envcheck.model.one_process import find_job_imports
from envcheck.model.wording import base_name, copy_line, describe_route


class MpiUse(NamedTuple):
    """An MPI library that an entry point loads."""

    entry: EntryPoint
    library: MpiLibrary
    copy: Copy
    needed_by: str


@once_per_case
def find_mixed_processes(case: Case) -> dict[str, list[MpiUse]]:
    """Return the MPIs of each process that has several, by the entry point that adds another."""
    job_uses = [use for entry in find_job_imports(case) for use in _find_entry_uses(case, entry)]

    mixed = {}
    for entry in case.entry_points:
        entry_uses = _find_entry_uses(case, entry)
        if not entry_uses:
            continue

        process_uses = _list_uses_before(job_uses, entry)
        for earlier in case.entries_loaded_before(entry):
            process_uses += _find_entry_uses(case, earlier)
        process_uses += entry_uses

        by_path = {use.library.path: use for use in process_uses}
        if len(by_path) > 1:
            mixed[entry.label] = list(by_path.values())

    return mixed


def _list_uses_before(job_uses: list[MpiUse], entry: EntryPoint) -> list[MpiUse]:
    """Return what the job's earlier imports load, if an entry point is one of its imports."""
    for index, use in enumerate(job_uses):
        if use.entry is entry:
            return job_uses[:index]
    return []


@once_per_case
def find_uses(case: Case) -> list[MpiUse]:
    """Return the MPIs that entry points load, except in processes that mix families of MPI."""
    mixed = find_mixed_processes(case)

    uses = []
    for entry in case.entry_points:
        if not has_several_families(mixed.get(entry.label, [])):
            uses += _find_entry_uses(case, entry)

    return uses


def _find_entry_uses(case: Case, entry: EntryPoint) -> list[MpiUse]:
    if case.facts.mpi is None:
        return []

    uses = []
    for loaded in entry.libraries:
        library = case.facts.mpi.library(loaded.copy.path)
        if library:
            uses.append(MpiUse(entry, library, loaded.copy, loaded.needed_by))

    return uses


def collect_families(uses: list[MpiUse]) -> set[Family]:
    """Return the families of these libraries, as far as they are known."""
    return {use.library.family for use in uses if use.library.family}


def has_several_families(uses: list[MpiUse]) -> bool:
    return len(collect_families(uses)) > 1


def find_job_launchers(case: Case) -> list[Launcher]:
    """Return the launchers that may start the job's ranks, which is none if a scheduler does."""
    if _is_started_by_scheduler(case) and not declared_launchers(case):
        return []
    return [launcher for launcher in find_launchers(case) if launcher.family != "scheduler"]


def _is_started_by_scheduler(case: Case) -> bool:
    if "srun" in map(base_name, (*case.facts.job.programs, *case.matrix.commands)):
        return True
    if case.facts.mpi is not None and case.facts.mpi.in_slurm_step:
        return True

    # Cray MPICH has no launcher of its own.
    implementations = {use.library.implementation for use in find_uses(case)}
    return implementations == {"cray-mpich"}


def describe_uses(uses: list[MpiUse]) -> list[Evidence]:
    """Return a line for each library, which says how it is found and what needs it."""
    lines = []
    for use in uses:
        notes = (mpi_title(use.library), describe_route(use.copy), f"for {_name_user(use)}")
        lines.append(copy_line("loads", use.copy, *notes))

    return list(dict.fromkeys(lines))


def _name_user(use: MpiUse) -> str:
    """Return the entry point's label, or the name of the other library that needs the MPI."""
    is_needed_directly = (
        use.entry.kind == "command"
        or use.needed_by in use.entry.files
        or ".so" not in use.needed_by
    )
    if is_needed_directly:
        return use.entry.label
    return base_name(use.needed_by)
