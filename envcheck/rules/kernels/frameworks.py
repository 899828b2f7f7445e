"""The rule that each framework must compute correctly on the GPU."""

from collections.abc import Iterator
from functools import partial

from envcheck.core.engine import Causes
from envcheck.core.facts.kernels import FrameworkRun
from envcheck.core.findings import Finding, Outcome
from envcheck.core.health.probing import BEFORE_FIRST_STEP, START_FIX
from envcheck.core.subjects.kernels.data import find_error_in_message
from envcheck.model.case import Case
from envcheck.model.wording import format_list
from envcheck.rules.engine.define import finding, rule
from envcheck.rules.engine.tags import Tag
from envcheck.rules.kernels.drivers import is_gpu_required
from envcheck.rules.kernels.endings import (
    RAISE_TIMEOUT_HINT,
    cut_to_first_line,
    defer_to_cause,
    describe_stop,
    quote_stderr,
    report_timeout,
)

# A cause with one of these subjects concerns every framework.
_SHARED_SUBJECTS = {"cuda", "cudnn", "HSA_OVERRIDE_GFX_VERSION"}

_LIBRARIES_BY_STEP = {
    ("cuda", "the matrix product"): "cuBLAS",
    ("cuda", "the convolution"): "cuDNN",
    ("rocm", "the matrix product"): "rocBLAS and hipBLASLt",
    ("rocm", "the convolution"): "MIOpen",
}


@rule(
    "framework-kernel", explained_by=[Tag.GPU_CODE, "built-against", "jit-tools"], tags=[Tag.ON_GPU]
)
def framework_kernel(case: Case, causes: Causes) -> Iterator[Finding]:
    """A framework does not compute correctly on a GPU that works.

    Cause: Each framework that is built for the GPU runs an elementwise kernel, a matrix product
    and, if it has one, a convolution. These need the framework's own device code, then BLAS, then
    cuDNN or MIOpen. TensorFlow and JAX fall back to the CPU without an error, which fails too.

    Fix: The finding gives the fix for a known error. Otherwise reinstall the libraries of the step
    that it names.
    """
    if case.facts.kernels is None or case.matrix.accelerator == "none":
        return

    for run in case.facts.kernels.frameworks:
        yield _judge_run(case, causes, run)


def _judge_run(case: Case, causes: Causes, run: FrameworkRun) -> Finding:
    name = run.framework
    ending = run.ending

    if ending.result == "ok":
        message = f"On {run.gpu}, {name}'s {format_list(run.checked)} are correct."
        return finding(name, Outcome.PASS, message)

    question = f"{name} computes on {run.gpu}"
    if ending.result == "unable":
        message = f"Cannot determine whether {question}: {cut_to_first_line(ending.detail)}"
        fix = "Fix the error above so that the job's Python starts."
        return finding(name, Outcome.UNKNOWN, message, fix=fix, declared=is_gpu_required(case))
    if ending.result == "slow":
        return report_timeout(name, question, ending)

    message, fix = _explain_failure(run)
    cause = causes.first_failure(about=partial(_is_about_framework, name))
    if cause and ending.result != "wrong":
        return defer_to_cause(name, message, cause)

    return finding(name, Outcome.FAIL, message, quote_stderr(ending), fix=fix)


def _explain_failure(run: FrameworkRun) -> tuple[str, str]:
    """Return the message and the fix for a framework that did not compute correctly."""
    name = run.framework
    ending = run.ending
    fix = _suggest_general_fix(run)

    if ending.result == "wrong":
        message = f"On {run.gpu}, {name} gets wrong values from {ending.step}: {ending.detail}."
        return message, f"{fix} If the problem persists, run the vendor's diagnostics on this GPU."

    if ending.result == "cpu":
        message = f"{name} falls back to the CPU although {run.gpu} works: {ending.detail}."
        variable, _, platforms = run.platforms.partition("=")
        if platforms.startswith("cpu"):
            return f"{message} The job sets {run.platforms}.", f"Unset {variable}."
    else:
        message = f"With {name} on {run.gpu}, {describe_stop(ending)}"

    # An exception names its own cause. Frameworks chatter on stderr, so that is only second best.
    error_text = ending.detail if ending.result == "error" else ending.stderr
    error = find_error_in_message(run.stack, error_text)
    if error:
        return f"{message} That is {error.label}. {error.cause}", error.fix

    if ending.result == "hang":
        fix += f" {RAISE_TIMEOUT_HINT}"
    return message, fix


def _suggest_general_fix(run: FrameworkRun) -> str:
    if run.ending.step == BEFORE_FIRST_STEP:
        return START_FIX

    libraries = _LIBRARIES_BY_STEP.get((run.stack, run.ending.step), "GPU libraries")
    return (
        f"Reinstall {run.framework} with the {libraries} that its release requires, "
        "and keep other copies off the search path."
    )


def _is_about_framework(framework: str, cause: Finding) -> bool:
    names = cause.subject.replace(",", " ").split()
    return framework in names or not _SHARED_SUBJECTS.isdisjoint(names)
