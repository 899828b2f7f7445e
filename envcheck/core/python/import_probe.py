"""Imports modules in the job's own Python, and says what happened to each.

Run with `-c` and a JSON request as its argument. It answers in lines of JSON, most important first,
since any later step may crash. faulthandler writes to the same descriptor, and so does `Heartbeat`.
"""

import faulthandler
import importlib.machinery
import json
import os
import signal
import sys
from time import monotonic

from envcheck.core.python.job_setup_probe import START_PATH, JobSetup

HEARTBEAT_INTERVAL = 0.05  # seconds
# Written to stderr before each import, with the module's name. import_results.py splits there.
STDERR_MARK = b"\n\0envcheck imports %s\0\n"


class Heartbeat:
    """A finder that finds nothing, and sends a NUL while the number of modules grows.

    From those, process/hang_detector.py tells a slow import from one that hangs.
    """

    def __init__(self, descriptor: int) -> None:
        self._descriptor = descriptor
        self._module_count = 0
        self._next_beat = 0.0

    def find_spec(self, name: str, path: object = None, target: object = None) -> None:
        if len(sys.modules) <= self._module_count or monotonic() < self._next_beat:
            return

        self._module_count = len(sys.modules)
        self._next_beat = monotonic() + HEARTBEAT_INTERVAL
        try:
            os.write(self._descriptor, b"\0")
        except OSError:
            # The package has closed it, which must not become the error of its import.
            return


class LoadWatcher:
    """A finder that finds nothing, and notes which files the import of some modules maps.

    It also sees a module that another one imports, which therefore needs no process of its own.
    """

    def __init__(self, descriptor: int, watched: "list[str]") -> None:
        self._descriptor = descriptor
        self._watched = set(watched)
        self._at_start = set(list_mapped_files() or ())
        # For each import in progress, when it began and what was mapped by then
        self._started: dict[str, tuple[float, set[str]]] = {}

    def find_spec(self, name: str, path: object = None, target: object = None) -> None:
        try:
            self.report_finished()
        except OSError:
            return  # the package has closed the descriptor

        if name in self._watched and name not in sys.modules:
            self._started[name] = self.take_snapshot()

    def take_snapshot(self) -> "tuple[float, set[str]]":
        return monotonic(), set(list_mapped_files() or ())

    def report_finished(self) -> None:
        """Send the outcome of each watched module whose import has come to its end."""
        for name in filter(is_imported, list(self._started)):
            snapshot = self._started.pop(name, None)
            if snapshot is not None:
                self.report(name, snapshot, result="ok")

    def forget(self, name: str) -> None:
        """Stop watching a module, whose outcome the caller reports."""
        self._watched.discard(name)
        self._started.pop(name, None)

    def report(self, name: str, since: "tuple[float, set[str]]", **outcome: object) -> None:
        """Send a module's outcome, with the files of the interpreter and those that it added."""
        started, mapped_before = since
        by_others = mapped_before - self._at_start

        maps = list_mapped_files()
        if maps is not None:
            maps = [path for path in maps if path not in by_others]

        send(self._descriptor, module=name, maps=maps, seconds=monotonic() - started, **outcome)


def is_imported(name: str) -> bool:
    """Return whether a module's code has run to its end. This wakes no lazy module."""
    try:
        attributes = object.__getattribute__(sys.modules[name], "__dict__")
    except (KeyError, AttributeError):
        return False
    return not getattr(attributes.get("__spec__"), "_initializing", False)


def send(descriptor: int, **answer: object) -> None:
    data = b"\n" + json.dumps(answer).encode() + b"\n"
    while data:
        written = os.write(descriptor, data)
        data = data[written:]


def list_mapped_files() -> "list[str] | None":
    """Return the files that this process has mapped as code, or None if there is no /proc."""
    try:
        with open("/proc/self/maps", "rb") as maps:
            lines = [os.fsdecode(line).rstrip("\n") for line in maps]
    except OSError:
        return None

    paths = set()
    for line in lines:
        # The fields are address, permissions, offset, device, inode and path.
        fields = line.split(None, 5)
        if len(fields) == 6 and "x" in fields[1] and fields[5].startswith("/"):
            paths.add(fields[5])

    return sorted(paths)


def describe_error(error: BaseException) -> "dict[str, object]":
    """Return the answer for an import that raised.

    Packages wrap the real error in one of their own, so the whole chain is read.
    """
    chain = list_causes(error)

    failed_library = ""
    for cause in chain:
        failed_library = failed_library or find_failed_library(cause)

    missing_module = ""
    if isinstance(error, ModuleNotFoundError):
        missing_module = error.name or ""

    return {
        "result": "exit" if isinstance(error, SystemExit) else "exception",
        "errors": [f"{type(cause).__name__}: {cause}" for cause in chain],
        "missing_module": missing_module,
        "frames": list_frames(error),
        "opened": failed_library,
    }


def list_causes(error: BaseException) -> "list[BaseException]":
    """Return an error and all that led to it, the outermost first."""
    chain: list[BaseException] = []
    cause: BaseException | None = error
    while cause is not None and cause not in chain:
        chain.append(cause)
        cause = cause.__cause__ or cause.__context__

    return chain


def list_frames(error: BaseException) -> "list[str]":
    frames = []
    trace = error.__traceback__
    while trace is not None:
        code = trace.tb_frame.f_code
        frames.append(f"{code.co_filename}:{trace.tb_lineno} in {code.co_name}")
        trace = trace.tb_next

    return frames


def find_failed_library(error: BaseException) -> str:
    """Return the library that `import` or ctypes could not open, if that is what an error is."""
    if isinstance(error, ImportError) and (error.path or "").endswith(".so"):
        return str(error.path)

    trace = error.__traceback__
    if trace is None or not isinstance(error, OSError):
        return ""

    while trace.tb_next is not None:
        trace = trace.tb_next

    innermost = trace.tb_frame
    if innermost.f_globals.get("__name__") != "ctypes":
        return ""
    return str(innermost.f_locals.get("name") or "")


def check_not_empty(module: object) -> None:
    """Raise if a module is a namespace package with nothing in it.

    Any directory imports as one, even one that may not be read, or that an uninstall left.
    """
    if getattr(module, "__file__", None):
        return

    directories = getattr(module, "__path__", ())
    if not directories:
        return

    for directory in directories:
        if any(name != "__pycache__" for name in os.listdir(directory)):
            return

    name = getattr(module, "__name__", "")
    raise ModuleNotFoundError(f"{name} is only an empty directory", name=name)


def ask_module(descriptor: int, module: str, questions: "list[list[str]]") -> None:
    """Evaluate each of a framework's questions, and send the answers."""
    for name, expression in questions:
        send(descriptor, asking=name)
        try:
            answer = str(eval(expression, {"module": sys.modules[module]}))
        except Exception as error:
            answer = f"error: {type(error).__name__}: {error}"
        send(descriptor, module=module, question=name, answer=answer)


def try_statement(descriptor: int, statement: str) -> None:
    """Run one of the application's statements that import from a package, and send its error."""
    # This answer stands if no other follows.
    send(descriptor, asking="a statement", statement=statement, errors=["a crash or a hang"])
    try:
        exec(statement, {})
        send(descriptor, statement=statement, errors=[])
    except (Exception, SystemExit) as error:
        is_import_error = any(isinstance(cause, ImportError) for cause in list_causes(error))
        errors = describe_error(error)["errors"]
        send(descriptor, statement=statement, errors=errors, is_import_error=is_import_error)


def ask_libraries(descriptor: int, paths: "list[str]", calls: "list[list[str]]") -> None:
    """Send the version of each loaded library that has a function to tell it."""
    for stem, function, style in calls:
        for path in paths:
            if not os.path.basename(path).startswith((stem + ".", stem + "-")):
                continue

            send(descriptor, asking=function)
            try:
                version = call_version_function(path, function, style)
                send(descriptor, library=path, version=version)
            except (OSError, AttributeError, ImportError, ValueError):
                continue


def call_version_function(path: str, function: str, style: str) -> "int | str | None":
    """Return what a loaded library gives as its version. `style` says how its function does so."""
    import ctypes

    call = getattr(ctypes.CDLL(path, os.RTLD_NOLOAD), function)
    if style in ("returns", "text"):
        call.restype = ctypes.c_size_t if style == "returns" else ctypes.c_char_p
        answer = call()
        return answer.decode() if isinstance(answer, bytes) else int(answer)

    # The other functions fill in an integer, and return 0 if that worked.
    value = ctypes.c_int(0)
    if style == "fills":
        status = call(ctypes.byref(value))
        return None if status else value.value

    parts = []
    for index in range(3):  # major, minor and patch
        status = call(index, ctypes.byref(value))
        if not status:
            parts.append(str(value.value))

    return ".".join(parts) if len(parts) == 3 else None


def watch_exit(descriptor: int, seconds: float) -> None:
    """Have SIGALRM end a process that does not get through its exit.

    Unlike a thread, the timer outlasts the interpreter.
    """
    faulthandler.cancel_dump_traceback_later()
    signal.signal(signal.SIGALRM, signal.SIG_DFL)
    faulthandler.register(signal.SIGALRM, descriptor, all_threads=False, chain=True)
    signal.setitimer(signal.ITIMER_REAL, seconds)


def end_forked_child(error: BaseException) -> None:
    """End a child that the package forked, with no answer.

    A normal exit would wait for faulthandler's thread, which the fork has lost.
    """
    if not isinstance(error, SystemExit):
        os._exit(1)
    if error.code is None:
        os._exit(0)
    os._exit(error.code if isinstance(error.code, int) else 1)


def run_import(descriptor: int, watcher: LoadWatcher, name: str) -> bool:
    """Import a module and send its outcome. Return whether it worked."""
    send(descriptor, importing=name)
    mark_stderr(name)

    probe_pid = os.getpid()
    watcher.forget(name)
    snapshot = watcher.take_snapshot()

    outcome: dict[str, object] = {"result": "ok"}
    try:
        check_not_empty(importlib.import_module(name))
    except BaseException as error:
        if os.getpid() != probe_pid:
            end_forked_child(error)
        outcome = describe_error(error)

    watcher.report_finished()
    watcher.report(name, snapshot, **outcome)
    return outcome["result"] == "ok"


def mark_stderr(name: str) -> None:
    try:
        sys.stderr.flush()
        os.write(2, STDERR_MARK % name.encode())
    except Exception:
        return  # a package has closed or replaced it


def main() -> None:
    request = json.loads(sys.argv.pop())
    descriptor = int(os.environ.pop("ENVCHECK_ANSWER_FD"))
    os.set_inheritable(descriptor, False)
    faulthandler.enable(descriptor, all_threads=False)
    faulthandler.dump_traceback_later(request["seconds"], file=descriptor)

    send(
        descriptor,
        executable=sys.executable,
        path=START_PATH,
        suffixes=importlib.machinery.EXTENSION_SUFFIXES,
        version=sys.version.split()[0],
        env=dict(os.environ),
    )

    setup = JobSetup(request["setup"])
    setup.apply(request["modules"])
    watcher = LoadWatcher(descriptor, [*request["modules"], *request["watched"]])
    sys.meta_path[:0] = [Heartbeat(descriptor), watcher]

    # It goes on after an exception, since a sound package may raise one where there is no GPU.
    worked = []
    for name in request["modules"]:
        setup.set_variables(name)
        worked.append(run_import(descriptor, watcher, name))
    send(descriptor, finished=True)

    for name, questions in request["questions"].items():
        if is_imported(name):
            ask_module(descriptor, name, questions)
    ask_libraries(descriptor, list_mapped_files() or [], request["calls"])

    for name, statement in request["statements"]:
        if not name or is_imported(name):
            try_statement(descriptor, statement)

    if worked and not any(worked):
        os._exit(1)
    watch_exit(descriptor, request["exit_seconds"])


if __name__ == "__main__":
    main()
