"""Whether hwloc sees GPUs."""

from collections.abc import Iterator

from envcheck.core.facts.components import Installation
from envcheck.core.facts.mpi import Hwloc
from envcheck.core.findings import Finding, Outcome, best, file_line, line, worst
from envcheck.core.kinds import Stack
from envcheck.core.subjects.mpi.data import HWLOC_BACKENDS, STACKS
from envcheck.model import mpi as usage
from envcheck.model.case import Case
from envcheck.model.components import LOOK_AGAIN, effective_installations
from envcheck.model.wording import listed
from envcheck.rules.engine.define import finding, rule
from envcheck.rules.engine.tags import Tag


@rule("hwloc-gpu", tags=[Tag.ACCELERATOR])
def hwloc_gpu(case: Case) -> Iterator[Finding]:
    """hwloc sees GPUs, or does not, as `gpu_topology` under [mpi] asks.

    Cause: hwloc finds GPUs through its cuda, nvml or rsmi backend, built in or as a plugin. Distributions build
    it without them, and a job then cannot bind a rank to the cores and network card nearest its GPU.

    Fix: Install an hwloc that was configured with one of them, where the loader finds it first.
    """
    wanted = case.matrix.mpi.get("gpu_topology")
    if wanted is None:
        return
    copies, basis = effective_installations(case.facts, "hwloc")
    known = {hwloc.path: hwloc for hwloc in case.facts.mpi.hwloc} if case.facts.mpi else {}
    unseen = (
        case.facts.components["hwloc"].unseen if case.facts.mpi else ("hwloc was not looked at",)
    )
    if any(copy.path not in known for copy in copies) or (unseen and not copies):
        message = f"Whether hwloc sees GPUs cannot be told ({'; '.join(unseen) or 'it could not be read'})."
        yield finding("hwloc", Outcome.UNKNOWN, message, (), LOOK_AGAIN, declared=True)
    elif copies:
        pick = worst if basis == "loaded" or not wanted else best
        yield pick(
            _judge(copy, known[copy.path], usage.stacks(case) or list(STACKS), wanted)
            for copy in copies
        )
    elif not wanted:
        yield finding(
            "hwloc",
            Outcome.PASS,
            "The matrix forbids an hwloc that sees GPUs, and none is installed.",
        )
    elif not usage.is_required(case, "hwloc"):
        message = "The matrix requires an hwloc that sees GPUs, and none is installed."
        yield finding(
            "hwloc", Outcome.FAIL, message, (), "Install an hwloc that was built with GPU support."
        )


def _judge(copy: Installation, hwloc: Hwloc, stacks: list[Stack], wanted: bool) -> Finding:
    names = [name for name, backend in HWLOC_BACKENDS.items() if backend.stack in stacks]
    present = {name: hwloc.backends[name] for name in names if name in hwloc.backends}
    working = [
        name for name, backend in present.items() if not backend.problems and not backend.excluded
    ]
    title = f"hwloc {copy.version or ''}".rstrip()
    first = next(iter(present.values()), None)
    if working:
        clause, fix = (
            f"{title} has its {listed(working)} backend",
            f"Set HWLOC_COMPONENTS=-{',-'.join(working)}.",
        )
    elif first is None:
        clause = f"{title} was built without {' or '.join(STACKS[stack] for stack in stacks)}"
        options = " or ".join(f"--enable-{name}" for name in names)
        fix = f"Replace {hwloc.path} with an hwloc that was configured with {options}."
    elif first.excluded:
        clause, fix = (
            f"{usage.spelled(first.excluded)} switches that off",
            f"{usage.removal(first.excluded)}.",
        )
    else:
        clause, fix = usage.why_not_loaded(first)
    holds = bool(working) == wanted
    message = (
        f"The matrix {'requires' if wanted else 'forbids'} an hwloc that sees GPUs, and {clause}."
    )
    evidence = [
        file_line("library", hwloc.path),
        *(file_line(name, backend.path) for name, backend in present.items()),
    ]
    evidence += (
        []
        if present
        else [line("plugins", f"none for GPUs in {listed(hwloc.folders) or 'any folder'}")]
    )
    return finding(
        "hwloc", Outcome.PASS if holds else Outcome.FAIL, message, evidence, "" if holds else fix
    )
