"""Imports one module in the job's own Python, and says what happened.

Run with `-c` and a JSON request as its argument. It answers in lines of JSON, most important first, since any
later step may crash. faulthandler writes to the same descriptor, and so does `Beats`.
"""

import sys

# The job's working directory is first on sys.path, and must not supply this script's own imports.
_JOB_PATH = list(sys.path)
sys.path[:] = [entry for entry in _JOB_PATH if entry]

import faulthandler  # noqa: E402
import importlib.machinery  # noqa: E402
import json  # noqa: E402
import os  # noqa: E402
import signal  # noqa: E402
from time import monotonic  # noqa: E402

BEAT_SECONDS = 0.05


class Beats:
    """A finder that finds nothing, and sends a NUL while the number of modules grows. See pace.py."""

    def __init__(self, descriptor: int) -> None:
        self._descriptor = descriptor
        self._loaded, self._due = 0, 0.0

    def find_spec(self, name: str, path: object = None, target: object = None) -> None:
        if len(sys.modules) > self._loaded and monotonic() >= self._due:
            self._loaded, self._due = len(sys.modules), monotonic() + BEAT_SECONDS
            try:
                os.write(self._descriptor, b"\0")
            except (
                OSError
            ):  # the package has closed it, which must not become the error of its import
                return


def say(descriptor: int, **answer: object) -> None:
    data = b"\n" + json.dumps(answer).encode() + b"\n"
    while data:
        data = data[os.write(descriptor, data) :]


def mapped_files() -> "list[str] | None":
    try:
        with open("/proc/self/maps", "rb") as maps:
            fields = [os.fsdecode(line).rstrip("\n").split(None, 5) for line in maps]
    except OSError:
        return None
    return sorted(
        {row[5] for row in fields if len(row) == 6 and "x" in row[1] and row[5].startswith("/")}
    )


def describe(error: BaseException) -> "dict[str, object]":
    """Packages wrap the real error in one of their own, so the whole chain is read."""
    chain: list[BaseException] = []
    link: BaseException | None = error
    while link is not None and link not in chain:
        chain.append(link)
        link = link.__cause__ or link.__context__
    frames, opened = [], ""
    for cause in chain:
        if isinstance(cause, ImportError) and (cause.path or "").endswith(".so"):
            opened = opened or str(cause.path)
        trace = cause.__traceback__
        while trace is not None:
            frame = trace.tb_frame
            if cause is error:
                frames.append(
                    f"{frame.f_code.co_filename}:{trace.tb_lineno} in {frame.f_code.co_name}"
                )
            if (
                trace.tb_next is None
                and frame.f_globals.get("__name__") == "ctypes"
                and isinstance(cause, OSError)
            ):
                opened = opened or str(frame.f_locals.get("name") or "")
            trace = trace.tb_next
    return {
        "result": "exit" if isinstance(error, SystemExit) else "exception",
        "errors": [f"{type(cause).__name__}: {cause}" for cause in chain],
        "missing_module": (error.name or "") if isinstance(error, ModuleNotFoundError) else "",
        "frames": frames,
        "opened": opened,
    }


def check_contents(module: object) -> None:
    """Any folder imports, as a namespace package: one that may not be read too, or that an uninstall left."""
    folders = () if getattr(module, "__file__", None) else getattr(module, "__path__", ())
    if folders and not any(
        name != "__pycache__" for folder in folders for name in os.listdir(folder)
    ):
        name = getattr(module, "__name__", "")
        raise ModuleNotFoundError(f"{name} is only an empty folder", name=name)


def library_version(path: str, function: str, style: str) -> "int | str | None":
    import ctypes

    call = getattr(ctypes.CDLL(path, os.RTLD_NOLOAD), function)
    value = ctypes.c_int(0)
    if style in ("returns", "text"):
        call.restype = ctypes.c_size_t if style == "returns" else ctypes.c_char_p
        answer = call()
        return answer.decode() if isinstance(answer, bytes) else int(answer)
    if style == "fills":
        return None if call(ctypes.byref(value)) else value.value
    parts = [None if call(index, ctypes.byref(value)) else str(value.value) for index in range(3)]
    return None if None in parts else ".".join(map(str, parts))


def watch_exit(descriptor: int, seconds: float) -> None:
    """Have SIGALRM end a process that does not get through its exit. Unlike a thread, it outlasts the interpreter."""
    faulthandler.cancel_dump_traceback_later()
    signal.signal(signal.SIGALRM, signal.SIG_DFL)
    faulthandler.register(signal.SIGALRM, descriptor, all_threads=False, chain=True)
    signal.setitimer(signal.ITIMER_REAL, seconds)


def end_forked_child(error: BaseException) -> None:
    """End a child that the package forked, with no answer. A normal exit would wait for faulthandler's lost thread."""
    status = error.code if isinstance(error, SystemExit) else 1
    if status is None:
        status = 0
    os._exit(status if isinstance(status, int) else 1)


def main() -> None:
    request = json.loads(sys.argv.pop())
    out = int(os.environ.pop("ENVCHECK_ANSWER_FD"))
    os.set_inheritable(out, False)
    faulthandler.enable(out, all_threads=False)
    faulthandler.dump_traceback_later(request["seconds"], file=out)
    say(
        out,
        executable=sys.executable,
        path=_JOB_PATH,
        suffixes=importlib.machinery.EXTENSION_SUFFIXES,
        version=sys.version.split()[0],
        env=dict(os.environ),
    )
    sys.path[:] = _JOB_PATH
    sys.meta_path.insert(0, Beats(out))
    module, own_pid = None, os.getpid()
    try:
        for name in request["modules"]:
            module = importlib.import_module(name)
            check_contents(module)
    except BaseException as error:
        if os.getpid() != own_pid:
            end_forked_child(error)
        say(out, maps=mapped_files(), **describe(error))
        os._exit(1)
    maps = mapped_files()
    say(out, result="ok", maps=maps)
    for name, expression in request["questions"]:
        say(out, asking=name)
        try:
            say(out, question=name, answer=str(eval(expression, {"module": module})))
        except Exception as error:
            say(out, question=name, answer=f"error: {type(error).__name__}: {error}")
    for prefix, function, style in request["calls"]:
        for path in maps or ():
            if os.path.basename(path).startswith((prefix + ".", prefix + "-")):
                say(out, asking=function)
                try:
                    say(out, library=path, version=library_version(path, function, style))
                except (OSError, AttributeError, ImportError, ValueError):
                    continue
    watch_exit(out, request["exit_seconds"])


if __name__ == "__main__":
    main()
