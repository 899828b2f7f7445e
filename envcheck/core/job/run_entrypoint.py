"""Runs a wrapping ENTRYPOINT around a command that prints the environment."""

from __future__ import annotations

import os
import re
import signal
import sys
from typing import Sequence

from envcheck.core.facts.target import EntrypointFailure
from envcheck.core.job.entrypoint import CommandAnalysis
from envcheck.core.job.main_process import parse_environ
from envcheck.core.job.mounts import find_volume
from envcheck.core.job.programs import HOST_PROGRAMS
from envcheck.core.plan import Launch, Plan
from envcheck.core.process.child import ChildResult, run_child
from envcheck.core.process.protocol import find_fatal_signal, signal_name
from envcheck.core.redaction import Redactor

# It prints on stdout, since `conda run` closes other descriptors. It has no blanks or wildcards,
# so a bare $@ keeps it whole.
_DUMP_CODE = (
    "print('{mark}',open('/proc/self/environ','rb').read().hex(),"
    "__import__('os').getcwdb().hex(),'{mark}',sep=':')"
)
# The first file marks where the second starts, since the ENTRYPOINT may print too.
_DUMP_WITH_CAT = ("cat", "/proc/self/cmdline", "/proc/self/environ")

# What the loader says if the command itself cannot start under the ENTRYPOINT's variables
_LOADER_ERROR = re.compile(
    rb"(?m)^(\S*/)?python[\d.]*: (error while loading shared libraries|symbol lookup error)"
)
_CANNOT_RUN_STATUSES = (126, 127)  # a shell's, for a program that it cannot execute or find
_DENIED = re.compile(r"Permission denied(?! \()")  # ssh adds the methods in brackets
_FROM_OUTSIDE = re.compile(r"libcuda\.so|libnvidia-|://|/mnt/")
_PATH = re.compile(r"/[\w./+-]+")
_CRASH_SIGNALS = (
    signal.SIGSEGV,
    signal.SIGABRT,
    signal.SIGBUS,
    signal.SIGILL,
    signal.SIGFPE,
    signal.SIGKILL,
)
_MAX_REDACTED_LENGTH = 2000
_MAX_QUOTED_LENGTH = 300


class NotApplied(Exception):
    """The job's environment could not be had. `failure` is set if the ENTRYPOINT is to blame."""

    def __init__(self, reason: str, failure: EntrypointFailure | None = None) -> None:
        super().__init__(reason)
        self.failure = failure


def capture_environment(
    wrapper: CommandAnalysis, launch: Launch, plan: Plan
) -> tuple[dict[str, str], str]:
    """Return the variables and working directory that the ENTRYPOINT gives to its command.

    Raises NotApplied.
    """
    if not plan.executes:
        raise NotApplied("the static tier does not run the ENTRYPOINT")

    mark = os.urandom(8).hex()
    argv = [sys.executable, "-I", "-S", "-B", "-c", _DUMP_CODE.format(mark=mark)]
    ended = _run_wrapped(wrapper, argv, launch, plan)

    hex_byte = "(?:[0-9a-f]{2})"
    dump = re.search(f"{mark}:({hex_byte}*):({hex_byte}+):{mark}".encode(), ended.stdout)
    if dump is not None and not _has_crashed(ended):
        environ = bytes.fromhex(dump.group(1).decode())
        workdir = bytes.fromhex(dump.group(2).decode())
        return parse_environ(environ), os.fsdecode(workdir)

    # The ENTRYPOINT may be sound, and set variables that this Python dies of. The job's Python
    # must meet them too.
    if not ended.timed_out:
        env = _read_environment_with_cat(wrapper, launch, plan)
        if env is not None:
            return env, env.get("PWD", launch.workdir)

    raise diagnose_failure(ended, launch, plan)


def diagnose_failure(ended: ChildResult, launch: Launch, plan: Plan) -> NotApplied:
    """Return the error that says why an ENTRYPOINT did not run its command."""
    if ended.timed_out:
        reason = f"the ENTRYPOINT did not reach its command within {plan.timeout:g} s"
        return NotApplied(reason, EntrypointFailure.STOPPED)

    quote = _quote_last_line(ended, launch)
    signal_number = find_fatal_signal(ended.status)
    if signal_number in _CRASH_SIGNALS:
        reason = f"the ENTRYPOINT crashes with {signal_name(signal_number)}{quote}"
        return NotApplied(reason, EntrypointFailure.CRASHED)

    reason = f"the ENTRYPOINT exited with status {ended.status} and did not run its command{quote}"
    if _LOADER_ERROR.search(ended.stderr) or _is_beyond_help(ended.status, quote, launch):
        return NotApplied(reason, EntrypointFailure.CRASHED)
    return NotApplied(reason, EntrypointFailure.STOPPED)


def _is_beyond_help(status: int | None, last_line: str, launch: Launch) -> bool:
    """Return whether a script lacks a program or a permission that no host would give it."""
    is_denied = _DENIED.search(last_line) is not None
    if status not in _CANNOT_RUN_STATUSES and not is_denied:
        return False
    if _FROM_OUTSIDE.search(last_line) or HOST_PROGRAMS.search(last_line):
        return False

    # The first path is mostly the script's own, so only the last one is taken for the culprit.
    paths = _PATH.findall(last_line)
    return not (paths and find_volume(launch, paths[-1]))


def _read_environment_with_cat(
    wrapper: CommandAnalysis, launch: Launch, plan: Plan
) -> dict[str, str] | None:
    ended = _run_wrapped(wrapper, _DUMP_WITH_CAT, launch, plan)

    cmdline = "\0".join(_DUMP_WITH_CAT).encode() + b"\0"
    _, mark, environ = ended.stdout.rpartition(cmdline)
    if not mark or ended.status != 0:
        return None
    return parse_environ(environ.rpartition(b"\0")[0])


def _run_wrapped(
    wrapper: CommandAnalysis, argv: Sequence[str], launch: Launch, plan: Plan
) -> ChildResult:
    try:
        return run_child(
            wrapper.wrap(argv), env=launch.env, cwd=launch.workdir, timeout=plan.timeout
        )
    except OSError as error:
        reason = f"the ENTRYPOINT could not be started: {error.strerror}"
        raise NotApplied(reason, EntrypointFailure.CRASHED) from None


def _has_crashed(ended: ChildResult) -> bool:
    return not ended.timed_out and find_fatal_signal(ended.status) in _CRASH_SIGNALS


def _quote_last_line(ended: ChildResult, launch: Launch) -> str:
    """Return a colon and the last line of output, or nothing if there was none."""
    output = (ended.stderr.strip() or ended.stdout.strip()).decode("utf-8", "replace")
    # The trace of `set -x` shows every value.
    lines = [line for line in output.splitlines() if not line.startswith("+")]
    if not lines:
        return ""

    redacted = Redactor(launch.env).command(lines[-1][:_MAX_REDACTED_LENGTH])
    return f": {redacted[:_MAX_QUOTED_LENGTH]}"
