"""The environment that a job really starts in, once the ENTRYPOINT has had its say.

An ENTRYPOINT that only wraps its arguments is run around a command that prints the environment. One that is
the application is never run. A change that could not be applied is named, with the lines that make it.
"""

from __future__ import annotations

import os
import re
import signal
import sys
from dataclasses import replace
from typing import Sequence

from envcheck.core.facts.target import Activation, EntrypointFailure
from envcheck.core.filesystem import FileSystem
from envcheck.core.job.entrypoint import Reading, read_command, read_wrapper
from envcheck.core.job.exports import read_exports, with_host_libraries
from envcheck.core.job.process import main_process, parse_environ
from envcheck.core.plan import Launch, Plan
from envcheck.core.process.child import ANSWER_FD, Ended, run_child
from envcheck.core.process.protocol import killed_by, signal_name
from envcheck.core.redaction import Redactor

_BOOKKEEPING = ("_", "SHLVL", "PWD", "OLDPWD", "HOSTNAME", "TERM", ANSWER_FD)
# On stdout, since `conda run` closes other descriptors. No blanks or wildcards, so a bare $@ keeps it whole.
_DUMP = "print('{mark}',open('/proc/self/environ','rb').read().hex(),__import__('os').getcwdb().hex(),'{mark}',sep=':')"
# The first file marks where the second starts, since the ENTRYPOINT may print too.
_DUMP_WITH_CAT = ("cat", "/proc/self/cmdline", "/proc/self/environ")
# The loader's words, where the command itself cannot start under the ENTRYPOINT's variables
_LOADER_ERROR = re.compile(
    rb"(?m)^(\S*/)?python[\d.]*: (error while loading shared libraries|symbol lookup error)"
)
_CRASH_SIGNALS = (
    signal.SIGSEGV,
    signal.SIGABRT,
    signal.SIGBUS,
    signal.SIGILL,
    signal.SIGFPE,
    signal.SIGKILL,
)


class _NotApplied(Exception):
    """Why the job's environment could not be had."""

    def __init__(self, reason: str, failure: EntrypointFailure | None = None) -> None:
        super().__init__(reason)
        self.failure = failure


def activate(tree: FileSystem, launch: Launch, plan: Plan) -> tuple[Launch, Activation | None]:
    """The launch with the job's variables and working folder, and what the ENTRYPOINT had to do with them."""
    launch = (
        _with_scripts(tree, launch, plan)
        if launch.apptainer
        else replace(launch, env={**launch.env, **plan.env})
    )
    command = launch.entrypoint + launch.cmd
    if not command and not launch.own_init:
        return launch, None
    whole = read_command(tree, launch, command, plan.variables)
    if launch.kind == "container":
        return _of_container(launch, plan, whole)
    wrapper = read_wrapper(tree, launch, plan.variables)
    if wrapper.prefix is None:
        return launch, _named(
            command, whole, "the ENTRYPOINT is the application itself, so it is never run"
        )
    try:
        job = _through(wrapper, launch, plan) if launch.entrypoint else launch
    except _NotApplied as error:
        if error.failure:
            return launch, _failed(launch.entrypoint, wrapper, error)
        if wrapper.evidence:
            return launch, _named(launch.entrypoint, wrapper, str(error))
        job = launch
    later = replace(
        whole, evidence=tuple(line for line in whole.evidence if line not in wrapper.evidence)
    )
    named = _named(
        command, later, "the change is part of the image's own command, which is never run"
    )
    return job, named or _applied(launch.entrypoint, wrapper, launch, job)


def as_job(
    tree: FileSystem, launch: Launch, plan: Plan, argv: Sequence[str]
) -> tuple[list[str], Launch]:
    """A command line, and the launch to start it with, that put `argv` in the job's place. Runs nothing."""
    launch, _ = activate(tree, launch, replace(plan, tier="static"))
    return list(argv) if launch.kind == "container" else read_wrapper(tree, launch).around(
        argv
    ), launch


def failed_entrypoint(tree: FileSystem, launch: Launch, plan: Plan, ended: Ended) -> Activation:
    """Return the record of a wrapping ENTRYPOINT that was run elsewhere, and under which its command did not run."""
    wrapper = read_wrapper(tree, launch, plan.variables)
    return _failed(launch.entrypoint, wrapper, _failure(ended, launch, plan))


def _with_scripts(tree: FileSystem, launch: Launch, plan: Plan) -> Launch:
    """As `apptainer exec --env`, which keeps the folder of the host's libraries on LD_LIBRARY_PATH."""
    scripts = launch.apptainer
    env = {
        **(
            read_exports(scripts.texts, tree).env if scripts and not scripts.applied else launch.env
        ),
        **plan.env,
    }
    if plan.env.get("LD_LIBRARY_PATH"):
        env["LD_LIBRARY_PATH"] = with_host_libraries(plan.env["LD_LIBRARY_PATH"])
    return replace(launch, env=env)


def _of_container(launch: Launch, plan: Plan, reading: Reading) -> tuple[Launch, Activation | None]:
    command = launch.entrypoint + launch.cmd
    if not launch.own_init:
        return launch, _named(command, reading, "the container's main process cannot be seen")
    try:
        process = main_process()
    except OSError as error:
        return launch, _named(
            command, reading, f"its main process cannot be read: {error.strerror}"
        )
    if "PATH" not in process.env:  # as after setproctitle(3)
        return launch, _named(command, reading, "its main process has overwritten its environment")
    job = _moved(launch, {**process.env, **plan.env}, process.workdir)
    applied = _applied(command, reading, launch, job)
    if applied is None and process.is_shell:
        return job, _named(
            command, reading, "its main process is a shell, whose variables cannot be read"
        )
    return job, applied


def _through(wrapper: Reading, launch: Launch, plan: Plan) -> Launch:
    if not plan.executes:
        raise _NotApplied("the static tier does not run the ENTRYPOINT")

    mark = os.urandom(8).hex()
    ended = _run_wrapped(
        wrapper, [sys.executable, "-I", "-S", "-B", "-c", _DUMP.format(mark=mark)], launch, plan
    )
    answer = re.search(
        f"{mark}:((?:[0-9a-f]{{2}})*):((?:[0-9a-f]{{2}})+):{mark}".encode(), ended.stdout
    )
    if answer is not None and not _has_crashed(ended):
        environ, workdir = (bytes.fromhex(part.decode()) for part in answer.groups())
        return _moved(launch, parse_environ(environ), os.fsdecode(workdir))

    # The ENTRYPOINT may be sound, and set variables that this Python dies of. The job's Python must meet them too.
    env = None if ended.timed_out else _read_environment_with_cat(wrapper, launch, plan)
    if env is None:
        raise _failure(ended, launch, plan)
    return _moved(launch, env, env.get("PWD", launch.workdir))


def _read_environment_with_cat(
    wrapper: Reading, launch: Launch, plan: Plan
) -> dict[str, str] | None:
    ended = _run_wrapped(wrapper, _DUMP_WITH_CAT, launch, plan)
    _, mark, environ = ended.stdout.rpartition("\0".join(_DUMP_WITH_CAT).encode() + b"\0")
    if not mark or ended.status != 0:
        return None
    return parse_environ(environ.rpartition(b"\0")[0])


def _run_wrapped(wrapper: Reading, argv: Sequence[str], launch: Launch, plan: Plan) -> Ended:
    try:
        return run_child(
            wrapper.around(argv), env=launch.env, cwd=launch.workdir, timeout=plan.timeout
        )
    except OSError as error:
        reason = f"the ENTRYPOINT could not be started: {error.strerror}"
        raise _NotApplied(reason, EntrypointFailure.CRASHED) from None


def _has_crashed(ended: Ended) -> bool:
    return not ended.timed_out and killed_by(ended.status) in _CRASH_SIGNALS


def _failure(ended: Ended, launch: Launch, plan: Plan) -> _NotApplied:
    if ended.timed_out:
        reason = f"the ENTRYPOINT did not get to its command within {plan.timeout:g} s"
        return _NotApplied(reason, EntrypointFailure.STOPPED)

    lines = (ended.stderr.strip() or ended.stdout.strip()).decode("utf-8", "replace").splitlines()
    said = [line for line in lines if not line.startswith("+")]  # `set -x` shows every value
    last = f": {Redactor(launch.env).command(said[-1][:2000])[:300]}" if said else ""

    signal_number = killed_by(ended.status)
    if signal_number in _CRASH_SIGNALS:
        reason = f"the ENTRYPOINT crashes with {signal_name(signal_number)}{last}"
        return _NotApplied(reason, EntrypointFailure.CRASHED)

    reason = f"the ENTRYPOINT ended with status {ended.status} and did not run its command{last}"
    if _LOADER_ERROR.search(ended.stderr):
        return _NotApplied(reason, EntrypointFailure.CRASHED)
    return _NotApplied(reason, EntrypointFailure.STOPPED)


def _moved(launch: Launch, env: dict[str, str], workdir: str) -> Launch:
    kept = {name: value for name, value in launch.env.items() if name in _BOOKKEEPING}
    new = {name: value for name, value in env.items() if name not in _BOOKKEEPING}
    return replace(launch, env={**kept, **new}, workdir=workdir, image_env=launch.env)


def _applied(
    command: tuple[str, ...], reading: Reading, before: Launch, after: Launch
) -> Activation | None:
    changed = tuple(
        sorted(n for n in {*before.env, *after.env} if before.env.get(n) != after.env.get(n))
    )
    if not changed:
        return None
    return Activation(
        Redactor(after.env).words(command), True, "", reading.evidence, reading.python, changed
    )


def _failed(command: tuple[str, ...], reading: Reading, error: _NotApplied) -> Activation:
    return Activation(
        command=Redactor().words(command),
        applied=False,
        reason=str(error),
        evidence=reading.evidence,
        python=reading.python,
        failure=error.failure,
    )


def _named(command: tuple[str, ...], reading: Reading, reason: str) -> Activation | None:
    if not reading.evidence:
        return None
    return Activation(Redactor().words(command), False, reason, reading.evidence, reading.python)
