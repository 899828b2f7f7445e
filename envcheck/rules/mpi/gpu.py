"""Whether MPI takes buffers in GPU memory: built, enabled and seen to work are three facts."""

from collections.abc import Iterator

from envcheck.core.engine import Causes
from envcheck.core.facts.collectives import Run
from envcheck.core.facts.mpi import GpuSupport, MpiLibrary
from envcheck.core.findings import Evidence, Finding, Outcome, best, file_line, line, worst
from envcheck.core.kinds import Stack
from envcheck.core.subjects.mpi.data import BY_IMPLEMENTATION, STACKS
from envcheck.model import mpi as usage
from envcheck.model.case import Case
from envcheck.model.components import LOOK_AGAIN
from envcheck.model.mpi import removal, spelled, title
from envcheck.rules.collectives import ranks
from envcheck.rules.engine.define import finding, rule
from envcheck.rules.engine.tags import Tag

Verdict = tuple[Outcome, str, str]  # with a clause and a fix
_OPTIONS = {
    ("openmpi", "cuda"): "configure it --with-cuda",
    ("openmpi", "rocm"): "configure UCX, and Open MPI from release 5, --with-rocm",
    ("mpich", "cuda"): "configure it --with-cuda",
    ("mpich", "rocm"): "configure it --with-hip",
}


@rule("mpi-cuda-setting")
def mpi_cuda_setting(case: Case) -> Iterator[Finding]:
    """Open MPI is asked for CUDA support that it was built without.

    Cause: `opal_cuda_support` is true, in a variable or a parameter file, and the Open MPI that loads has no CUDA
    support. MPI_Init then aborts or crashes, and so does ompi_info. A value that is no boolean stops it too.

    Fix: Install an Open MPI that was configured --with-cuda, or remove the setting.
    """
    found = [
        _setting(library, library.gpu["cuda"])
        for library in usage.in_use(case, idle=False)
        if _is_asked(library)
    ]
    if found:
        yield worst(found)


@rule("mpi-gpu-aware", explained_by=["ucx-transport"], tags=[Tag.ACCELERATOR])
def mpi_gpu_aware(case: Case, causes: Causes) -> Iterator[Finding]:
    """MPI is GPU-aware, or is not, as `gpu_aware` under [mpi] asks.

    Cause: The library was built without support for the accelerator, or has it switched off. conda-forge's Open
    MPI ships switched off. Such an MPI reads a device pointer as host memory, and crashes. At tier gpu, two ranks
    also reduce buffers in GPU memory.

    Fix: Set the variable that the finding names, or install a build with GPU support.
    """
    wanted = case.matrix.mpi.get("gpu_aware")
    if wanted is None:
        return
    libraries = usage.in_use(case)
    if not libraries:
        yield from _without_mpi(case, wanted)
        return
    if wanted and any(map(_stops, usage.in_use(case, idle=False))):
        return  # mpi-cuda-setting has the cause
    stacks = usage.stacks(case)
    pick = worst if usage.in_use(case, idle=False) or not wanted else best
    verdicts = {
        stack: pick(_judge(library, stack, wanted) for library in libraries)
        for stack in stacks or STACKS
    }
    if not stacks:  # either will do, and the one that was built is the one meant
        built = [
            stack
            for stack in STACKS
            if any(_support(library, stack).built for library in libraries)
        ]
        chosen = (
            best(verdicts[stack] for stack in built or STACKS)
            if wanted
            else worst(verdicts.values())
        )
        verdicts = {stack: verdict for stack, verdict in verdicts.items() if verdict is chosen}

    for stack, verdict in verdicts.items():
        yield verdict
        if wanted and verdict.outcome is Outcome.PASS:
            message = f"Whether it works was not observed: no {STACKS[stack]} buffer was sent."
            unseen = finding(f"{stack} transfer", Outcome.SKIP, message)
            yield transfer(case, causes, libraries, stack, required=True) or unseen


def transfer(
    case: Case, causes: Causes, libraries: list[MpiLibrary], stack: Stack, required: bool
) -> Finding | None:
    """The verdict on the all-reduces of GPU buffers, if one was tried and no other rule has its cause."""
    found = []
    for library in libraries:
        for run in ranks.runs(case, "mpi"):
            if (run.variant, run.library) == (stack, library.path):
                found.append(_sent(library, stack, run, required))
    failed = any(each.outcome is Outcome.FAIL for each in found)
    return (
        worst(found) if found and not (failed and causes.first_failure("ucx-transport")) else None
    )


def _sent(library: MpiLibrary, stack: Stack, run: Run, required: bool) -> Finding:
    subject, support = f"{stack} transfer", _support(library, stack)
    what = f"An all-reduce of {STACKS[stack]} buffers with {title(library)}"
    evidence = [*_evidence(library, support), *ranks.evidence(run)]
    if run.worked:
        return finding(
            subject, Outcome.PASS, f"{what} worked: {ranks.what_happened(run)}.", evidence
        )
    if run.ended == "skipped":
        return finding(subject, Outcome.SKIP, f"{what} was not run: {run.detail}.")
    if support.seen is None and not ranks.is_slow(run):
        message = f"{what} was not reached. With the job's own transports and only loopback, {ranks.what_happened(run)}."
        fix = (
            "Run it where the job's adapters are, or choose transports within one node with --env."
        )
        outcome = Outcome.UNKNOWN if required else Outcome.SKIP
        return finding(subject, outcome, message, evidence, fix, declared=required)
    fix = "Make every layer GPU-aware: the transport that MPI selects (UCX or libfabric), and its collectives."
    message = f"{what} failed, though host buffers work: {ranks.what_happened(run)}."
    failure = finding(subject, Outcome.FAIL if required else Outcome.WARN, message, evidence, fix)
    return ranks.unless_slow(run, f"of {STACKS[stack]} buffers with {title(library)}", failure)


def _support(library: MpiLibrary, stack: Stack) -> GpuSupport:
    return library.gpu.get(stack, GpuSupport(evidence="it was not examined"))


def _is_asked(library: MpiLibrary) -> bool:
    cuda = _support(library, "cuda")
    return (
        library.family == "openmpi"
        and cuda.setting is not None
        and bool(cuda.enabled or cuda.refused)
    )


def _stops(library: MpiLibrary) -> bool:
    return _is_asked(library) and (
        library.gpu["cuda"].refused or library.gpu["cuda"].built is False
    )


def _setting(library: MpiLibrary, cuda: GpuSupport) -> Finding:
    assert cuda.setting is not None
    asks, name = spelled(cuda.setting), f"{title(library)} in {library.prefix}"
    if cuda.refused:
        outcome, message = (
            Outcome.FAIL,
            f"MPI_Init will fail: {name} does not take {asks} for a boolean.",
        )
        fix = f"Set {cuda.setting.name} to true or false, in lower case."
    elif cuda.built:
        outcome, message, fix = (
            Outcome.PASS,
            f"{asks} asks for CUDA, and {name} was built with it.",
            "",
        )
    elif cuda.built is None:
        outcome, message = (
            Outcome.UNKNOWN,
            f"{asks} asks for CUDA. Whether {name} was built with it cannot be told.",
        )
        fix = "Run with --tier exec, which asks ompi_info."
    else:
        outcome = Outcome.FAIL
        message = f"MPI_Init will crash: {asks} asks for CUDA, and {name} was built without it."
        fix = f"{removal(cuda.setting)}, or install an Open MPI that was configured --with-cuda."
    return finding("opal_cuda_support", outcome, message, _evidence(library, cuda), fix)


def _without_mpi(case: Case, wanted: bool) -> Iterator[Finding]:
    unseen = case.facts.components["mpi"].unseen if case.facts.mpi else ("MPI was not looked at",)
    if unseen:
        message = f"Whether there is a GPU-aware MPI cannot be told ({'; '.join(unseen)})."
        yield finding("mpi", Outcome.UNKNOWN, message, (), LOOK_AGAIN, declared=True)
    elif not wanted:
        yield finding(
            "mpi", Outcome.PASS, "The matrix forbids a GPU-aware MPI, and no MPI is installed."
        )
    elif not usage.is_required(case, "mpi", *BY_IMPLEMENTATION):
        message = "The matrix requires a GPU-aware MPI, and no MPI is installed."
        yield finding(
            "mpi", Outcome.FAIL, message, (), "Install an MPI that was built with GPU support."
        )


def _judge(library: MpiLibrary, stack: Stack, wanted: bool) -> Finding:
    support = _support(library, stack)
    outcome, clause, fix = (
        _must_be(library, stack, support) if wanted else _must_not_be(stack, support)
    )
    asks = f"The matrix {'requires' if wanted else 'forbids'} a {STACKS[stack]}-aware MPI"
    message = f"{asks}, and {title(library)} in {library.prefix} {clause}."
    return finding(stack, outcome, message, _evidence(library, support), fix, declared=True)


def _must_be(library: MpiLibrary, stack: Stack, support: GpuSupport) -> Verdict:
    name, plugin = STACKS[stack], support.plugin
    if support.seen:
        return Outcome.PASS, f"has {name} built and enabled", ""
    if support.built is None:
        return (
            Outcome.UNKNOWN,
            f"may or may not be built with {name}",
            "Run with --tier exec, which asks it.",
        )
    if not support.built:
        fix = f"Install a build with {name} support, or {_OPTIONS[library.family, stack]}."
        return Outcome.FAIL, f"was built without {name}", fix
    if support.enabled is None:
        return (
            Outcome.UNKNOWN,
            f"is built with {name}, and may or may not have it on",
            f"Set {support.switch}.",
        )
    if not support.enabled:
        reason = (
            f"{spelled(support.setting)} switches it off"
            if support.setting
            else "it is off by default"
        )
        return Outcome.FAIL, f"is built with {name}, but not enabled: {reason}", _switch_on(support)
    if plugin is not None and not plugin.path:
        fix = f"Install mca_accelerator_{stack}.so, from the same build."
        return (
            Outcome.FAIL,
            f"is built with {name}, but its component accelerator_{stack} is not installed",
            fix,
        )
    if plugin is not None and plugin.problems:
        clause, fix = usage.why_not_loaded(plugin)
        return Outcome.FAIL, f"is built with {name}, but {clause}", fix
    return Outcome.PASS, f"has {name} built and enabled", ""


def _must_not_be(stack: Stack, support: GpuSupport) -> Verdict:
    if support.built is False or support.enabled is False:
        return Outcome.PASS, f"has {STACKS[stack]} {usage.states(support)}", ""
    variable, _, value = support.switch.partition("=")
    off = (
        f"{variable}={'0' if value in ('1', 'true') else '^' + value}"
        if value
        else f"OMPI_MCA_accelerator=^{stack}"
    )
    if support.built and support.enabled:
        return (
            Outcome.FAIL,
            f"has {STACKS[stack]} built and enabled",
            f"Set {off}, or install a build without it.",
        )
    return (
        Outcome.UNKNOWN,
        f"may or may not have {STACKS[stack]} on",
        f"Set {off}." if value else LOOK_AGAIN,
    )


def _switch_on(support: GpuSupport) -> str:
    """Setting the usual variable beats neither the override file nor another name for the same thing."""
    setting = support.setting
    is_usual = setting is not None and support.switch.startswith(
        (f"{setting.name}=", f"OMPI_MCA_{setting.name}=")
    )
    if setting is None or (is_usual and not setting.file.endswith("-override.conf")):
        return f"Set {support.switch}."
    return f"{removal(setting)}, and set {support.switch}."


def _evidence(library: MpiLibrary, support: GpuSupport) -> list[Evidence]:
    words = {True: "yes", False: "no", None: "not observed"}
    source = spelled(support.setting) if support.setting else "the default"
    variables = [
        *usage.variables_among(support.setting),
        *filter(None, [support.switch.partition("=")[0]]),
    ]

    return [
        file_line("library", library.path),
        line("built", f"{words[support.built]}: {support.evidence}"),
        line("enabled", f"{words[support.enabled]}: {source}", variables=variables),
        line("works", words[support.seen]),
    ]
