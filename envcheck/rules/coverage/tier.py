"""What was not run."""

from collections.abc import Iterator

from envcheck.core.findings import Finding, Outcome
from envcheck.rules.case import Case
from envcheck.rules.registry import finding, rule
from envcheck.rules.wording import line, listed


@rule("tier")
def tier(case: Case) -> Iterator[Finding]:
    """What the tier of this run leaves out.

    Cause: Tier `static` reads files and runs nothing; `exec` also runs imports, and `gpu` kernels. A target that
    cannot run the collector gets `static`. If a deeper tier was asked for by name, the run does not pass.

    Fix: Use `--tier exec` on an image with Python 3.7 or later, for the CPU of this machine. For
    `gpu`, the engine needs the NVIDIA Container Toolkit or a CDI specification.
    """
    facts = case.facts
    if facts.tier == "static":
        message = "Nothing was imported or run" + (
            f": {facts.tier_limit.removesuffix('.')}." if facts.tier_limit else " at tier static."
        )
        if case.asked_tier in (None, "static"):
            yield finding("exec", Outcome.SKIP, message, (), "" if facts.tier_limit else "Run with --tier exec.")
        else:
            yield finding(
                "exec", Outcome.UNKNOWN, message, (), "Remove that cause, or run with --tier static.", declared=True
            )
    if facts.gpu_limit:
        # The runtime also refuses an image whose NVIDIA_REQUIRE_* this machine does not meet.
        fails = case.asked_tier == "gpu" or "unsatisfied condition" in facts.gpu_limit
        fix = (
            "Install and configure the NVIDIA Container Toolkit, or mend what the engine names. "
            "--tier exec leaves the GPUs out."
        )
        message = f"No GPU reached the container: {facts.gpu_limit.removesuffix('.')}."
        yield finding("gpu", Outcome.FAIL if fails else Outcome.WARN, message, (), fix)
    elif facts.tier != "gpu":
        message = "No GPU was opened, so no kernel or GPU collective was run."
        yield finding("gpu", Outcome.SKIP, message, (), "Run with --tier gpu on a machine that has one.")


@rule("entrypoint-environment")
def entrypoint_environment(case: Case) -> Iterator[Finding]:
    """The ENTRYPOINT activates an environment that could not be applied.

    Cause: An ENTRYPOINT that only wraps its arguments is run, at tier `exec`, to learn the job's variables.
    One that starts the application is never run, so what it activates is not known.

    Fix: Name the environment with `--python` and `--env`, or set it with ENV in the image.
    """
    activation, python = case.facts.activation, case.facts.python
    if activation is None:
        return
    evidence = [line("line", text) for text in activation.evidence]
    if activation.applied:
        yield finding(
            "ENTRYPOINT",
            Outcome.PASS,
            f"The ENTRYPOINT was applied, and sets {listed(activation.changed, 5) or 'nothing'}.",
            evidence,
        )
        return
    message = f"The environment that the ENTRYPOINT activates was not applied: {activation.reason.removesuffix('.')}."
    named = python is not None and python.chosen_by == "--python"
    other = not named and activation.python is not None and (python is None or activation.python != python.path)
    if other:
        message += f" The job runs {activation.python}, and {python.path if python else 'no Python'} was checked."
    fix = (
        f"Pass --python {activation.python or 'PATH'}, and --env for its variables, or set them with ENV in the image."
    )
    left_out = named or (case.facts.tier == "static" and not other)
    yield finding("ENTRYPOINT", Outcome.SKIP if left_out else Outcome.UNKNOWN, message, evidence, fix)
