"""Whether each framework computes on the GPU."""

from collections.abc import Iterator
from functools import partial

from envcheck.core.engine import Causes
from envcheck.core.facts.kernels import FrameworkRun
from envcheck.core.findings import Finding, Outcome
from envcheck.core.health.probing import BEFORE_FIRST_STEP, START_FIX
from envcheck.core.subjects.kernels.data import in_message
from envcheck.model.case import Case
from envcheck.model.wording import listed
from envcheck.rules.engine.define import finding, rule
from envcheck.rules.engine.tags import Tag
from envcheck.rules.kernels.endings import deferred, first_line, printed, stopped, too_slow
from envcheck.rules.kernels.gpus import is_asked

# The subjects of a cause that concern every framework
_SHARED = {"cuda", "cudnn", "HSA_OVERRIDE_GFX_VERSION"}
_LIBRARIES = {
    ("cuda", "the matrix product"): "cuBLAS",
    ("cuda", "the convolution"): "cuDNN",
    ("rocm", "the matrix product"): "rocBLAS and hipBLASLt",
    ("rocm", "the convolution"): "MIOpen",
}


@rule("framework-kernel", explained_by=[Tag.GPU_CODE, "built-against", "jit-tools"])
def framework_kernel(case: Case, causes: Causes) -> Iterator[Finding]:
    """A framework does not compute correctly on a GPU that works.

    Cause: Each framework that is built for the GPU runs an elementwise kernel, a matrix product and, if it has
    one, a convolution. These need the framework's own device code, then BLAS, then cuDNN or MIOpen.
    TensorFlow and JAX fall back to the CPU without an error, which fails too.

    Fix: The finding gives the fix for a known error. Otherwise reinstall the libraries of the step that it names.
    """
    if case.facts.kernels and case.matrix.accelerator != "none":
        yield from (_judge(case, causes, run) for run in case.facts.kernels.frameworks)


def _judge(case: Case, causes: Causes, run: FrameworkRun) -> Finding:
    name, ending = run.framework, run.ending
    if ending.result == "ok":
        return finding(
            name, Outcome.PASS, f"On {run.gpu}, {name}'s {listed(run.checked)} are right."
        )
    if ending.result == "unable":
        message = f"Whether {name} computes on {run.gpu} is not known: {first_line(ending.detail)}"
        return finding(
            name,
            Outcome.UNKNOWN,
            message,
            (),
            "Make the job's Python start.",
            declared=is_asked(case),
        )
    if ending.result == "slow":
        return too_slow(name, f"{name} computes on {run.gpu}", ending)

    message, fix = _explained(run)
    cause = causes.first_failure(about=partial(_concerns, name))
    if cause and ending.result != "wrong":
        return deferred(name, message, cause)
    return finding(name, Outcome.FAIL, message, printed(ending), fix)


def _explained(run: FrameworkRun) -> tuple[str, str]:
    name, ending = run.framework, run.ending
    library = _LIBRARIES.get((run.stack, ending.step), "GPU libraries")
    fix = f"Reinstall {name} with the {library} that its release requires, and keep other copies off the search path."
    if ending.step == BEFORE_FIRST_STEP:
        fix = START_FIX
    if ending.result == "wrong":
        message = f"On {run.gpu}, {name} gets wrong values from {ending.step}: {ending.detail}."
        return message, f"{fix} If it stays, run the vendor's diagnostics on this GPU."
    if ending.result == "cpu":
        message = f"{name} falls back to the CPU although {run.gpu} works: {ending.detail}."
        if run.platforms.partition("=")[2].startswith("cpu"):
            return (
                f"{message} The job sets {run.platforms}.",
                f"Unset {run.platforms.partition('=')[0]}.",
            )
    else:
        message = f"With {name} on {run.gpu}, {stopped(ending)}"
    # An exception names its own cause. Only without one is stderr, where frameworks chatter, the best evidence.
    known = in_message(run.stack, ending.detail if ending.result == "error" else ending.stderr)
    if known:
        return f"{message} That is {known.label}. {known.cause}", known.fix
    return message, fix + " If the machine is only slow, raise --timeout." * (
        ending.result == "hang"
    )


def _concerns(framework: str, cause: Finding) -> bool:
    names = cause.subject.replace(",", " ").split()
    return framework in names or not _SHARED.isdisjoint(names)
