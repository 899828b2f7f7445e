"""The rule that everything in one process must be built on the same MPI."""

from collections.abc import Iterator

from envcheck.core.findings import Finding, Outcome
from envcheck.model.case import Case
from envcheck.model.mpi import mpi_title
from envcheck.model.wording import base_name, format_list
from envcheck.rules.engine.define import finding, rule
from envcheck.rules.engine.uncertain_env import LOADER_VARIABLES, failures_rest_on
from envcheck.rules.mpi.uses import (
    MpiUse,
    collect_families,
    describe_uses,
    find_job_launchers,
    find_mixed_processes,
    find_uses,
    has_several_families,
)


@rule("mpi-mixed", rests_on=failures_rest_on(*LOADER_VARIABLES))
def mpi_mixed(case: Case) -> Iterator[Finding]:
    """One process loads two MPI libraries.

    Cause: Its parts were built against different MPIs. Both define the same functions, and Open
    MPI's handles are pointers where MPICH's are integers, so a call that reaches the other library
    crashes. Two copies from the same family are only a warning. So are two imports that use
    different families, unless the job or the matrix's `imports` puts both in one process.

    Fix: Rebuild one part against the other's MPI, such as `MPICC=PREFIX/bin/mpicc pip install
    --no-binary mpi4py mpi4py`.
    """
    mixed = find_mixed_processes(case)

    reported = set()
    for label, process_uses in mixed.items():
        paths = frozenset(use.library.path for use in process_uses)
        cause = (paths, case.matrix.find_waivers("mpi-mixed", label))
        if cause not in reported:
            reported.add(cause)
            yield _report_mixed_process(label, process_uses)

    uses = find_uses(case)
    imports = [use for use in uses if use.entry.kind == "import"]

    if has_several_families(imports) and not _has_launcher_for_any(case, imports):
        yield _report_mixed_imports(imports)
    elif uses and not mixed:
        message = "No entry point loads more than one MPI."
        yield finding("imports", Outcome.PASS, message, describe_uses(uses))


def _has_launcher_for_any(case: Case, uses: list[MpiUse]) -> bool:
    families = collect_families(uses)
    return any(launcher.family in families for launcher in find_job_launchers(case))


def _report_mixed_process(label: str, uses: list[MpiUse]) -> Finding:
    titles = [mpi_title(use.library) for use in uses]
    file_names = [base_name(use.library.path) for use in uses]

    return finding(
        subject=label,
        outcome=Outcome.FAIL if has_several_families(uses) else Outcome.WARN,
        message=f"{label} loads {format_list(titles)} into one process.",
        evidence=describe_uses(uses),
        fix=_suggest_one_mpi(uses),
        subjects=dict.fromkeys(file_names),
    )


def _report_mixed_imports(imports: list[MpiUse]) -> Finding:
    clauses = [f"{use.entry.label} loads {mpi_title(use.library)}" for use in imports]

    return finding(
        subject="imports",
        outcome=Outcome.WARN,
        message=f"{format_list(clauses)}. A job that imports more than one of them will crash.",
        evidence=describe_uses(imports),
        fix=_suggest_one_mpi(imports),
    )


def _suggest_one_mpi(uses: list[MpiUse]) -> str:
    first = uses[0]
    of_other_families = [use for use in uses if use.library.family != first.library.family]
    other = of_other_families[0] if of_other_families else uses[-1]

    for use in (other, first):
        if use.copy.via == "preload":
            return f"Remove {use.library.path} from {use.copy.owner}."

    consumer = other.needed_by or other.entry.name
    return f"Rebuild {consumer} against {mpi_title(first.library)} in {first.library.prefix}."
