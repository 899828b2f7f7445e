"""The far end of the transport: serves one request inside the target, then exits.

Each message is a line that starts with the request's mark and holds one JSON pair: `ready`, any number of
`progress` or `alive`, then `answer`, `error` or `needs-privileges`. The host keeps stdin open; once it closes,
nobody is listening.
"""

from __future__ import annotations

import contextlib
import json
import os
import signal
import threading
import time
import traceback
from dataclasses import dataclass, replace
from typing import Any, NoReturn

from envcheck.core.collect import collect
from envcheck.core.filesystem import DirectoryFileSystem
from envcheck.core.job.activation import as_job
from envcheck.core.job.privileges import may_gain_privileges
from envcheck.core.job.process import parse_environ
from envcheck.core.plan import Launch, Plan
from envcheck.core.process.child import end_all, run_child
from envcheck.core.process.leftovers import Descendants
from envcheck.core.records import decode, encode
from envcheck.core.redaction import Redactor

MAX_OUTPUT = 64 << 20
_SET_BY_ENGINE = ("HOME", "HOSTNAME")
# On a remote node, a shell hands these over under other names, and starts the collector without the loader's.
KEPT, KEPT_PREFIX = ("PATH", "LD_LIBRARY_PATH", "LD_PRELOAD", "LD_AUDIT"), "ENVCHECK_KEPT_"
PULSE = 2.0  # seconds
_LEAST_WORK = 1e-4  # seconds of CPU time


@dataclass(frozen=True)
class Request:
    launch: Launch
    plan: Plan
    argv: tuple[str, ...] = ()  # a command to run as the job, in place of collecting
    input: str = ""


@dataclass(frozen=True)
class Output:
    status: int | None  # None if it ran out of time
    stdout: str
    stderr: str
    secrets: tuple[
        str, ...
    ] = ()  # the secret values among the job's variables, for the host to hide


class NeedsPrivileges(Exception):
    """The job may rely on a setuid program, so its container must start without no-new-privileges."""


class _Channel:
    """The real stdout. Whatever else prints there from now on goes to stderr."""

    def __init__(self, mark: str) -> None:
        self._mark = mark
        self._file = os.fdopen(os.dup(1), "wb")
        self._lock = threading.Lock()
        os.dup2(2, 1)

    def send(self, kind: str, value: Any) -> None:
        line = f"\n{self._mark}{json.dumps([kind, value])}\n".encode()
        with self._lock, contextlib.suppress(BrokenPipeError):
            self._file.write(line)
            self._file.flush()


def serve(mark: str, data: Any) -> NoReturn:
    channel = _Channel(mark)
    descendants = Descendants()

    def stop_on_signal(number: int, frame: object) -> None:
        threading.Thread(target=_stop, args=(descendants, 128 + number)).start()

    # Process 1 of a container gets no signal that it has no handler for.
    for number in (signal.SIGTERM, signal.SIGINT, signal.SIGHUP):
        signal.signal(number, stop_on_signal)
    channel.send("ready", None)
    try:
        threading.Thread(target=_stop_with_host, args=(descendants,), daemon=True).start()
        answer = encode(_answer(decode(Request, data), channel))
        if not _stopping.is_set():  # facts from probes that were cut short would be false
            channel.send("answer", answer)
    except NeedsPrivileges:
        channel.send("needs-privileges", None)
    except BaseException as error:
        channel.send("error", describe(error))
    _stop(descendants, 0)


def describe(error: BaseException) -> str:
    """An unexpected exception, and where it came from, in one line."""
    where = [
        f" ({frame.filename}:{frame.lineno})" for frame in traceback.extract_tb(error.__traceback__)
    ]
    return f"{type(error).__name__}: {error}{''.join(where[-1:])}"


def _answer(request: Request, channel: _Channel) -> object:
    given = {name: os.environ[name] for name in _SET_BY_ENGINE if name in os.environ}
    launch = replace(request.launch, env={**given, **request.launch.env})
    if launch.remote:
        launch = replace(request.launch, env=_inherited(), workdir=os.getcwd())
        threading.Thread(target=_pulse, args=(channel,), daemon=True).start()
    if launch.no_new_privileges and request.plan.executes and may_gain_privileges(launch):
        raise NeedsPrivileges
    if request.argv:
        return _run(request, launch)
    return collect(
        DirectoryFileSystem("/"), launch, request.plan, lambda line: channel.send("progress", line)
    )


def _inherited() -> dict[str, str]:
    with open("/proc/self/environ", "rb") as file:  # Python adds LC_CTYPE to os.environ
        env = parse_environ(file.read())
    kept = {name: env.pop(KEPT_PREFIX + name) for name in KEPT if KEPT_PREFIX + name in env}
    return {**env, **kept}


def _pulse(channel: _Channel) -> None:
    """Tells the host while the other threads run. One that waits for a child does; one on a dead mount does not."""
    before = 0.0
    while True:
        time.sleep(PULSE)
        used = time.process_time() - time.thread_time()
        if used - before > _LEAST_WORK:
            channel.send("alive", None)
        before = used


def _run(request: Request, launch: Launch) -> Output:
    argv, launch = as_job(DirectoryFileSystem("/"), launch, request.plan, request.argv)
    stdin, timeout = request.input.encode("utf-8", "surrogateescape"), request.plan.timeout
    try:
        ended = run_child(
            argv, env=launch.env, cwd=launch.workdir, timeout=timeout, stdin=stdin, keep=MAX_OUTPUT
        )
    except OSError as error:  # the statuses are a shell's
        return Output(127 if isinstance(error, FileNotFoundError) else 126, "", f"{error}\n")
    stdout, stderr = (data.decode("utf-8", "replace") for data in (ended.stdout, ended.stderr))
    status = None if ended.timed_out else ended.status
    return Output(status, stdout, stderr, secrets=tuple(Redactor(launch.env).secrets))


_stopping = threading.Event()
_exit_lock = threading.Lock()


def _stop_with_host(descendants: Descendants) -> None:
    with contextlib.suppress(OSError):
        while os.read(0, 4096):
            pass
    _stop(descendants, 1)


def _stop(descendants: Descendants, status: int) -> NoReturn:
    with _exit_lock:
        _stopping.set()
        end_all()
        descendants.kill()
        os._exit(status)
