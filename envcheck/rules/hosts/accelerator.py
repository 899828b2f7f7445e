"""Whether the target is built for the kind of GPU that a host has."""

from collections.abc import Iterator

from envcheck.core.findings import Finding, Outcome, line
from envcheck.core.frameworks.registry import BY_PACKAGE
from envcheck.model.case import Case
from envcheck.model.stacks import TITLES, stacks_used
from envcheck.model.wording import listed
from envcheck.rules.engine.define import finding, rule


@rule("host-accelerator")
def host_accelerator(case: Case) -> Iterator[Finding]:
    """The target is not built for a host's kind of GPU.

    Cause: Its frameworks are built for the other vendor or for the CPU alone. Or nothing in it uses a GPU, and
    part of it could not be looked at.

    Fix: Install the build for that vendor, or take the host out of this image's matrix.
    """
    used = stacks_used(case)
    evidence = [
        line("build", text)
        for build in case.builds.values()
        for text in build.evidence[:1]
        if build.accelerator
    ]
    for host in case.matrix.hosts.values():
        if host.model and host.gpu is None:
            message = f"envcheck does not know the {host.model}, so device code was not judged."
            yield finding(
                "gpu",
                Outcome.UNKNOWN,
                message,
                (),
                "Add it under [vendor.gpus] in a matrix.",
                host=host,
            )
        if (
            host.stack is None
            or host.stack in used
            or (evidence and host.stack == case.matrix.accelerator)
        ):
            continue
        title = TITLES[host.stack]
        if used or evidence:
            message = (
                f"{host.name} needs {title}, and the target is built for "
                f"{listed([TITLES[s] for s in sorted(used)]) or TITLES['none']}."
            )
            outcome = Outcome.FAIL if host.source else Outcome.WARN
            yield finding(
                host.stack,
                outcome,
                message,
                evidence,
                f"Install the {title} builds of the frameworks.",
                host=host,
            )
        elif not host.source or _may_hide_gpu_code(case):  # otherwise nothing-checked says so
            message = (
                f"Nothing that uses {title} was found, so there is little to hold to {host.name}."
            )
            fix = "Name what the job runs with `imports` and `commands` in a matrix, or its Python with --python."
            yield finding(
                host.stack,
                Outcome.UNKNOWN if host.source else Outcome.SKIP,
                message,
                (),
                fix,
                host=host,
            )


def _may_hide_gpu_code(case: Case) -> bool:
    """Return whether part of the target was not looked at. A framework that uses no GPU hides no GPU code."""
    without_gpu = {package for package, framework in BY_PACKAGE.items() if not framework.uses_gpu}
    gaps = [
        gap
        for gap in case.facts.gaps
        if not (gap.frameworks and without_gpu.issuperset(gap.frameworks))
    ]
    return bool(gaps or case.facts.unapplied)
