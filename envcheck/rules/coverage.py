"""What was not looked at. None of it is ever a pass."""

from collections.abc import Iterator

from envcheck.core.findings import Finding, Outcome
from envcheck.core.tree import within
from envcheck.rules.case import Case
from envcheck.rules.faults import Fault, grouped, report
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


@rule("not-inspected")
def not_inspected(case: Case) -> Iterator[Finding]:
    """Part of the target could not be looked at, or nothing in it is an entry point.

    Cause: A folder or file may not be read, or is damaged, or the frameworks belong to another Python than
    the job's. This counts as a warning, and fails the run where it hides something that the matrix declares.

    Fix: Make it readable, or name the Python and the entry points that matter.
    """

    def wording(case: Case, group: list[Fault]) -> tuple[str, list[str], str]:
        problem = group[0].problem
        path = problem.path
        message = f"Whether {group[0].entry.label} loads cannot be told: {problem.detail.removesuffix('.')}."
        return message, [line("file", path)], "Make the file readable, or reinstall it if it is damaged."

    yield from report(case, grouped(case, "not-inspected"), wording)
    gaps = case.facts.gaps
    denied = [p.detail for entry in case.entry_points for p in entry.problems if "denied" in p.passed.values()]
    new = [gap for gap in gaps if not any(within(gap.subject, path) for path in denied if path)]
    unread = {gap.subject: gap.reason for gap in new if gap.topic != "frameworks"}
    if unread:
        evidence = [line("unread", f"{subject}: {reason}") for subject, reason in unread.items()]
        message = f"What {listed(list(unread))} holds is not known."
        yield finding(
            "files",
            Outcome.UNKNOWN,
            message,
            evidence[:20],
            "Make it readable by the user that runs the job and by the one that runs envcheck.",
        )
    elsewhere = [line("found", f"{gap.reason} in {gap.subject}") for gap in gaps if gap.topic == "frameworks"]
    if elsewhere:
        python = case.facts.python
        message = (
            f"The job's Python ({python.path if python else 'none on PATH'}) has no framework, and another one does. "
            "It was not checked."
        )
        yield finding(
            "frameworks",
            Outcome.UNKNOWN,
            message,
            elsewhere,
            "Name the job's Python with --python, or put it first on PATH.",
        )
    elif all(entry.kind == "interpreter" for entry in case.entry_points):
        fix = "Name what the job runs with `imports` and `commands` in a matrix."
        yield finding("frameworks", Outcome.SKIP, "No framework, GPU extension or launcher was found.", (), fix)
