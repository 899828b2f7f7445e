"""Processes that import their module, and then do not end cleanly."""

from envcheck.core.facts.loading import EntryPoint, UncleanExit
from envcheck.core.findings import Finding, Outcome
from envcheck.model.case import Case
from envcheck.rules.engine.define import finding
from envcheck.rules.python.probes import frame_lines, python_command, stderr_lines


def has_own_unclean_exit(case: Case, entry: EntryPoint) -> bool:
    """Return whether an entry point's process ends badly for a reason of its own.

    It does not if the interpreter, or a framework that it imports, ends in the same way.
    """
    if entry.probe is None or entry.probe.unclean_exit is None:
        return False

    inherited = [
        other.probe.unclean_exit for other in case.entries_loaded_before(entry) if other.probe
    ]
    return entry.probe.unclean_exit not in inherited


def report_unclean_exit(case: Case, entry: EntryPoint) -> Finding:
    """Return the finding for a process that crashes, fails or hangs at exit."""
    probe = entry.probe
    assert probe is not None
    ending = probe.unclean_exit
    assert ending is not None

    if entry.kind == "import":
        subject = entry.name
        opening = f"{entry.label} works, but its process"
        code = f"import {entry.name}"
    else:
        subject = "python"
        opening = f"{entry.path} starts, but"
        code = "pass"

    command = f"{python_command(case)} -X faulthandler -c '{code}'"
    behavior, fix = describe_ending(ending, command)

    # A hang only warns, since the job itself may stop what the import started.
    is_failure = ending.result != "hang" and case.relies_on(entry)

    return finding(
        subject=subject,
        outcome=Outcome.FAIL if is_failure else Outcome.WARN,
        message=f"{opening} {behavior}{case.matrix.note_for(entry.name)}",
        evidence=frame_lines(ending.frames) + stderr_lines(probe),
        fix=fix,
    )


def describe_ending(ending: UncleanExit, command: str) -> tuple[str, str]:
    """Return what the process does, as a sentence without its subject, and the fix."""
    if ending.result == "hang":
        fix = (
            "Make its threads daemon threads, and make sure that its exit handlers do not block. "
            f"To reproduce it: {command}"
        )
        return f"does not exit: {ending.error}. A job that never ends keeps its GPUs.", fix

    consequence = "so a job that finished its work counts as failed"
    if ending.result == "crash":
        fix = (
            "Look for two copies of one library in the process, or for an exit handler that fails. "
            f"To debug it: gdb --args {command}"
        )
        return f"crashes at exit with {ending.error}, {consequence}.", fix

    fix = f"Fix or remove the exit handler that sets this status. To see its output: {command}"
    return f"ends with {ending.error}, {consequence}.", fix
