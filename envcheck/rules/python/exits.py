"""Processes that import their module, and then do not end cleanly."""

from envcheck.core.facts.loading import EntryPoint
from envcheck.core.findings import Finding, Outcome, line
from envcheck.model.case import Case
from envcheck.model.wording import frame_lines
from envcheck.rules.engine.define import finding


def has_own_unclean_exit(case: Case, entry: EntryPoint) -> bool:
    """Whether its process ends badly, and not in the way of the interpreter or of a framework that it imports."""
    ending = entry.probe and entry.probe.unclean_exit
    if not ending:
        return False

    earlier = (other.probe.unclean_exit for other in case.before(entry) if other.probe)
    return ending not in earlier


def report_unclean_exit(case: Case, entry: EntryPoint) -> Finding:
    """A crash or a failing status fails. A hang warns, since the job itself may stop what the import started."""
    probe = entry.probe
    assert probe is not None
    ending = probe.unclean_exit
    assert ending is not None

    python = case.facts.python.path if case.facts.python else "python"
    code = f"import {entry.name}" if entry.kind == "import" else "pass"
    again = f"{python} -X faulthandler -c '{code}'"
    start = (
        f"{entry.label} works, but its process"
        if entry.kind == "import"
        else f"{entry.path} starts, but"
    )

    if ending.result == "hang":
        message = f"{start} does not exit: {ending.error}. A job that never ends keeps its GPUs."
        fix = f"Make the threads that it starts daemons, and keep its exit handlers from waiting. To see it: {again}"
    elif ending.result == "crash":
        message = f"{start} crashes at exit with {ending.error}, so a job that has done its work counts as failed."
        fix = (
            "Look for two copies of one library in the process, or for an exit handler that fails. "
            f"To debug it: gdb --args {again}"
        )
    else:
        message = (
            f"{start} ends with {ending.error}, so a job that has done its work counts as failed."
        )
        fix = f"Fix or remove the exit handler that sets this status. To see its output: {again}"

    evidence = frame_lines(ending.frames)
    evidence += [
        line("stderr", text) for text in probe.stderr.strip().splitlines()[-6:] if text.strip()
    ]
    outcome = Outcome.FAIL if ending.result != "hang" and case.relies_on(entry) else Outcome.WARN
    subject = entry.name if entry.kind == "import" else "python"
    return finding(subject, outcome, message + case.matrix.note(entry.name), evidence, fix)
