"""Runs imports under the stand-in, and says all that they tried in vain.

It runs in the job's own Python, with a JSON request on stdin, and answers in lines of JSON.
"""

import _imp
import contextlib
import faulthandler
import glob
import importlib.util
import json
import os
import re
import shutil
import signal
import subprocess
import sys
import time
from typing import Any, Callable

from envcheck.core.python.import_probe import (
    Heartbeat,
    ask_module,
    describe_error,
    end_forked_child,
    is_imported,
    list_causes,
    list_mapped_files,
    mark_stderr,
    send,
)
from envcheck.core.python.job_setup_probe import JobSetup


class Recorder:
    """Notes each load, module and program that fails, whether or not a package hides that."""

    def __init__(self, descriptor: int) -> None:
        self._descriptor = descriptor
        self._pid = os.getpid()
        self._attempts: list[tuple[BaseException, dict[str, str]]] = []

    def install(self) -> None:
        self._wrap(_imp, "create_dynamic", "library", lambda spec, *_: spec.origin)
        self._wrap(subprocess.Popen, "_execute_child", "program", name_program)
        with contextlib.suppress(ImportError):
            import ctypes

            self._wrap(ctypes, "_dlopen", "library", lambda name, *_: name)

        sys.meta_path.append(self)

    def find_spec(self, name: str, path: object = None, target: object = None) -> None:
        """As the last finder, it is asked only for what the others lack."""
        self._send({"kind": "module", "name": name})

    def find_cause(self, error: BaseException) -> "dict[str, str] | None":
        """Return the failed attempt that an error goes back to.

        Only the first error of a chain counts. Those after it may be a fallback from something that
        only the stand-in refuses. And the last must follow from it, not merely come after it.
        """
        first = list_causes(error)[-1]
        attempt = self._describe(first)
        if attempt is None:
            return None

        is_named = os.path.basename(attempt["name"]) in str(error)
        is_wrapped = error.__cause__ is not None or isinstance(error, ImportError)
        return attempt if is_named or is_wrapped or self._describe(error) else None

    def _describe(self, error: BaseException) -> "dict[str, str] | None":
        for raised, attempt in reversed(self._attempts):
            if raised is error or str(raised) in str(error):
                return attempt

        if isinstance(error, ModuleNotFoundError) and error.name:
            return {"kind": "module", "name": error.name}

        # A shell says with this status that it found no such program.
        if isinstance(error, subprocess.CalledProcessError) and error.returncode == 127:
            words = error.cmd.split() if isinstance(error.cmd, str) else []
            if words and shutil.which(words[0]) is None and "=" not in words[0]:
                return {"kind": "program", "name": words[0], "error": "[Errno 2] by a shell"}
        return None

    def _wrap(self, owner: object, function: str, kind: str, name: Callable[..., Any]) -> None:
        original = getattr(owner, function)

        def record(*arguments: Any, **keywords: Any) -> Any:
            try:
                return original(*arguments, **keywords)
            except (OSError, ImportError) as error:
                tried = os.fsdecode(name(*arguments) or "")
                attempt = {"kind": kind, "name": tried, "error": str(error)}
                self._attempts.append((error, attempt))
                self._send(attempt)
                raise

        setattr(owner, function, record)

    def _send(self, attempt: "dict[str, str]") -> None:
        if os.getpid() == self._pid:
            with contextlib.suppress(OSError):  # a package has closed the descriptor
                send(self._descriptor, attempt=attempt)


def name_program(process: object, command: Any, executable: Any, *_: object) -> Any:
    is_one_word = isinstance(command, (str, bytes, os.PathLike))
    return executable or (command if is_one_word else command[0])


def run_statement(descriptor: int, recorder: Recorder, module: str, text: str) -> None:
    """Run `import module`, or a statement of the application, and send its outcome."""
    send(descriptor, starting=text, module=module)
    mark_stderr(module)
    probe_pid = os.getpid()
    started = time.monotonic()

    outcome: dict[str, object] = {"result": "ok"}
    try:
        if text == f"import {module}":
            importlib.import_module(module)
        else:
            exec(text, {})
    except BaseException as error:
        if os.getpid() != probe_pid:
            end_forked_child(error)
        outcome = {**describe_error(error), "cause": recorder.find_cause(error)}

    if os.getpid() != probe_pid:
        os._exit(0)  # a child that the package forked, and that has returned
    send(descriptor, ended=text, seconds=time.monotonic() - started, **outcome)


def load_extensions(descriptor: int, extensions: "list[Any]", deadline: float) -> None:
    """Load one variant of each extension that the imports have left, until time runs out."""
    mapped = set(list_mapped_files() or ())
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)

    for variants, candidates in extensions:
        loaded = [path for path in variants if os.path.realpath(path) in mapped]
        if loaded:
            send(descriptor, extension=loaded[0], error="")
            continue

        for path, module in candidates:
            error = load_in_child(path, module, seconds=deadline - time.monotonic())
            if not error or path == candidates[-1][0]:
                send(descriptor, extension=path, error=error)
                break


def load_in_child(path: str, module: str, seconds: float) -> str:
    """Return why a file does not load, or "". A fork keeps it from meeting the next one."""
    if seconds <= 0:
        return "there was no time left for it"

    read_end, write_end = os.pipe()
    pid = os.fork()
    if pid == 0:
        signal.signal(signal.SIGALRM, signal.SIG_DFL)
        signal.setitimer(signal.ITIMER_REAL, seconds)
        faulthandler.disable()
        os.write(
            write_end, load_with_wheels(path, module).encode("utf-8", "replace")[:4000] + b"\n"
        )
        os._exit(0)

    os.close(write_end)
    os.waitpid(pid, 0)
    os.set_blocking(read_end, False)
    with open(read_end, "rb") as pipe:
        answer = pipe.read()
    return answer.decode("utf-8", "replace").strip() if answer else "it crashes or hangs"


def load_with_wheels(path: str, module: str) -> str:
    """Load a file after what it needs from NVIDIA's wheels, which packages open by path."""
    opened = set()
    while True:
        error = load_file(path, module)
        absent = re.search(r"(lib[\w.+-]+): cannot open shared object", error)
        if absent is None or absent[1] in opened:
            return error

        opened.add(absent[1])
        for directory in sys.path:
            for library in glob.glob(f"{glob.escape(directory)}/nvidia/*/lib/{absent[1]}")[:1]:
                load_file(library, module="")


def load_file(path: str, module: str) -> str:
    try:
        if module:
            spec: Any = importlib.util.spec_from_file_location(module, path)
            spec.loader.exec_module(importlib.util.module_from_spec(spec))
        else:
            importlib.import_module("ctypes").CDLL(path)
    except BaseException as error:
        return f"{type(error).__name__}: {error}"
    return ""


def main() -> None:
    request = json.load(sys.stdin)
    started = time.monotonic()
    descriptor = int(os.environ.pop("ENVCHECK_ANSWER_FD"))
    os.set_inheritable(descriptor, False)
    faulthandler.enable(descriptor, all_threads=False)
    faulthandler.dump_traceback_later(request["seconds"], file=descriptor)

    # The loader has read it. A child would mix its log into output that a package parses.
    os.environ.pop("LD_DEBUG", None)
    send(descriptor, at_start=list_mapped_files())

    recorder = Recorder(descriptor)
    recorder.install()
    sys.meta_path.insert(0, Heartbeat(descriptor))
    setup = JobSetup(request["setup"])
    setup.apply(request["modules"])

    for module in request["modules"]:
        setup.set_variables(module)
        run_statement(descriptor, recorder, module, f"import {module}")
    send(descriptor, imported=list_mapped_files())

    for module, text in request["statements"]:
        if is_imported(module) and text != f"import {module}":
            run_statement(descriptor, recorder, module, text)
    send(descriptor, maps=list_mapped_files())
    mark_stderr("")

    for module in filter(is_imported, request["questions"]):
        ask_module(descriptor, module, request["questions"][module])

    faulthandler.cancel_dump_traceback_later()
    deadline = min(started + request["seconds"], time.monotonic() + request["seconds"] / 2)
    load_extensions(descriptor, request["extensions"], deadline)

    send(descriptor, finished=True)

    # How a process ends with no real GPU says nothing about the job.
    os._exit(0)


if __name__ == "__main__":
    main()
