"""Whether the job as a whole has code for the accelerator, whatever packages it is made of."""

import re
from collections.abc import Iterator

from envcheck.core.facts.loading import EntryPoint
from envcheck.core.findings import Finding, Outcome, line
from envcheck.core.frameworks.ecosystem import LAUNCHERS
from envcheck.core.frameworks.registry import BY_MODULE
from envcheck.core.loader.stack_code import classify_library
from envcheck.model.case import Case
from envcheck.model.reach import find_need, may_hide_gpu_code
from envcheck.model.stacks import ACCELERATOR_TITLES, installed_stacks
from envcheck.model.wording import format_list
from envcheck.rules.engine.define import finding

_CPU_BUILD = re.compile(r"(?<![a-z])cpu")


def list_gpu_code(case: Case, accelerator: str) -> list[EntryPoint]:
    """Return the entry points in the job's reach that have or open code for an accelerator."""
    entries = [entry for entry in case.entry_points if _has_code_for(case, entry, accelerator)]
    return [entry for entry in entries if find_need(case, entry) != "none"]


def judge_whole_job(case: Case, accelerator: str) -> Iterator[Finding]:
    """Yield a finding if nothing that the job reaches has or opens the accelerator's code."""
    if list_gpu_code(case, accelerator) or accelerator in case.facts.reach.driven:
        return
    if may_hide_gpu_code(case) or _has_unjudged_start(case):
        return  # the findings that say what could not be looked at stand for this one

    outcome = _choose_outcome(case, accelerator)
    if outcome is None:
        return

    title = ACCELERATOR_TITLES[accelerator]
    top_packages = case.facts.reach.top_packages
    cpu_builds = list(filter(_CPU_BUILD.search, top_packages))

    evidence = []
    if top_packages:
        evidence.append(line("native", format_list(cpu_builds or top_packages, most=12)))

    unreached = [
        entry.name for entry in case.entry_points if _has_code_for(case, entry, accelerator)
    ]
    unreached += case.facts.reach.left_out
    if unreached:
        evidence.append(line("not reached", format_list(unreached, most=5)))

    message = f"Nothing in the job has or opens {title} code, and the matrix asks for {title}."
    if cpu_builds:
        message += f" A build for the CPU is installed: {format_list(cpu_builds)}."
        fix = f"Install the {title} build in its place."
    else:
        fix = (
            f"Install the {title} builds of the job's packages. If the cluster runs another "
            "command, state it with --command, or name its modules in `imports`."
        )

    yield finding("job", outcome, message, evidence=evidence, fix=fix)


def _has_code_for(case: Case, entry: EntryPoint, accelerator: str) -> bool:
    if entry.kind == "command" and entry.name in LAUNCHERS:
        return False

    framework = BY_MODULE.get(entry.name) if entry.kind == "import" else None
    if framework is None or entry.package not in case.builds:
        if framework is not None and framework.gpu_only:
            return True

        loaded = [classify_library(library.name) for library in entry.libraries]
        return accelerator in (*entry.uses, *entry.traits, *loaded)
    return case.builds[entry.package].accelerator in (accelerator, None)


def _has_unjudged_start(case: Case) -> bool:
    """Return whether an entry point could not be looked into, or the job stops before it is."""
    for entry in case.entry_points:
        is_broken = entry.path is None or any(not problem.lazy for problem in entry.problems)
        is_start = entry.kind != "extension" and find_need(case, entry) == "direct"
        if entry.unknown or (is_broken and is_start):
            return True
    return False


def _choose_outcome(case: Case, accelerator: str) -> Outcome | None:
    """Return how bad it is that the job has no GPU code, or None for a node or base with no job."""
    facts = case.facts
    has_toolkit = accelerator in installed_stacks(facts) or _has_required_mpi(case, accelerator)
    has_unreached_code = bool(facts.reach.left_out) or any(
        _has_code_for(case, entry, accelerator) for entry in case.entry_points
    )

    is_a_program = bool(facts.job.main) and not facts.job.python and not facts.job.unfollowed
    if facts.job.imports or is_a_program or any(map(_is_compiled_job, _list_stated(case))):
        return Outcome.FAIL
    if _has_cpu_build_overwritten_another(case):
        return Outcome.FAIL
    if has_unreached_code:
        return Outcome.WARN  # its command may be no more than a placeholder
    if facts.system.kind == "node" or not facts.reach.top_packages:
        return None
    if has_toolkit:
        return Outcome.WARN if any(map(_CPU_BUILD.search, facts.reach.top_packages)) else None
    return Outcome.FAIL


def _has_required_mpi(case: Case, accelerator: str) -> bool:
    """Return whether the matrix asks for a GPU-aware MPI, and one is built for the accelerator."""
    if case.facts.mpi is None or not case.matrix.mpi.get("gpu_aware"):
        return False

    for library in case.facts.mpi.libraries:
        if any(stack == accelerator and support.built for stack, support in library.gpu.items()):
            return True
    return False


def _has_cpu_build_overwritten_another(case: Case) -> bool:
    clobbers = case.facts.python.clobbers if case.facts.python else ()
    return any(_CPU_BUILD.search(name) for clobber in clobbers for name in clobber.distributions)


def _list_stated(case: Case) -> list[EntryPoint]:
    entries = [entry for entry in case.entry_points if entry.kind in ("import", "command")]
    return list(filter(case.declares, entries))


def _is_compiled_job(entry: EntryPoint) -> bool:
    """Return whether an entry point is native code that could have been built for a GPU.

    A base image's matrix names tools, such as nvcc, mpirun and mpi4py, and those are no job.
    """
    if entry.kind == "import":
        return bool(entry.files) and entry.name not in BY_MODULE
    return entry.name not in LAUNCHERS and "mpi" in entry.uses
