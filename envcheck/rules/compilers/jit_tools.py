"""The rule that the compilers which run with the job must be fit for it."""

from collections.abc import Iterator

from envcheck.core.facts.compilers import CompilerUse
from envcheck.core.findings import Finding
from envcheck.model.case import Case
from envcheck.rules.compilers.framework_tools import judge_framework_tools
from envcheck.rules.compilers.hosts import judge_on_host
from envcheck.rules.compilers.image import judge_in_image
from envcheck.rules.compilers.verdicts import merge_verdicts
from envcheck.rules.engine.define import rule


@rule("jit-tools")
def jit_tools(case: Case) -> Iterator[Finding]:
    """A compiler that runs with the job is missing, incomplete, or unfit for a host.

    Cause: Many packages compile kernels as they run, with ptxas, nvcc, NVRTC, NVVM or hiprtc. That
    compiler must know the host's GPU, and the driver must know its PTX. It also needs its headers,
    libdevice or host compiler. Triton, and so torch.compile, needs a C compiler and Python.h too.
    This fails if the job surely compiles: `imports` or the application names a module that does,
    such as triton, torch._inductor, jax or tensorflow.compiler, or a package of the job has no
    other kernels. If the job may never compile, this warns or is listed as not checked.

    Fix: Install what the finding names, or choose another copy with the variable that it names.
    Slim and runtime base images have no compilers or headers.
    """
    yield from judge_framework_tools(case)
    if case.facts.tools is None:
        return

    verdicts = []
    for use in case.facts.tools.uses:
        if not _may_happen(case, use):
            continue

        in_image = judge_in_image(case, use)
        if in_image is not None:
            verdicts.append(in_image)
            if in_image.is_fault:
                continue

        for host in case.matrix.hosts.values():
            on_host = judge_on_host(case, use, host)
            if on_host is not None:
                verdicts.append(on_host)

    yield from merge_verdicts(case, verdicts)


def _may_happen(case: Case, use: CompilerUse) -> bool:
    """Return whether the job reaches a use, and is meant for the GPUs of its compiler."""
    stack = "rocm" if use.compiler.kind == "hiprtc" else "cuda"
    if case.matrix.accelerator not in (None, stack):
        return False
    return use.need != "none" or use.is_certain(case.declared_imports)
