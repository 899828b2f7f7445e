"""Finds the code that a Python command line runs, through launchers and servers.

A new launcher or server is one row of `_LAUNCHERS`.
"""

from __future__ import annotations

import posixpath
import re
import shlex
from typing import Mapping, NamedTuple

from envcheck.core.compat import Literal
from envcheck.core.frameworks.registry import FRAMEWORKS
from envcheck.core.job.expansion import is_known

# An "import" is a module that a server imports. "unknown" is code that cannot be told.
CodeKind = Literal["script", "module", "inline", "import", "unknown"]


class Code(NamedTuple):
    """Something that a Python process runs."""

    kind: CodeKind
    target: str  # a path, a module or a text
    is_launcher: bool = False  # it is no part of the application
    attribute: str = ""  # the name that a server takes from the module
    directories: tuple[str, ...] = ()  # that a server puts first on sys.path
    settings: str = ""  # a file of a server's settings, which may add to those
    pages: str = ""  # a pattern for the scripts beside it that its launcher runs on demand


class _Launcher(NamedTuple):
    """A Python program that runs a script or a module, or serves `module:name`."""

    flags: str = ""  # its options that take no value, without their dashes
    subcommand: str = ""
    serves: bool = False
    pages: str = ""
    app_option: str = ""  # with which, or with -A or a variable, it is told the module to import


# From each one's own --help. An option that is not listed is taken to have a value.
_ACCELERATE = _Launcher(
    """m module q quiet cpu multi-gpu tpu ipex use-deepspeed use-fsdp use-megatron-lm use-xpu debug
    same-network dynamo-use-fullgraph dynamo-use-dynamic enable-cpu-affinity"""
)
_DEEPSPEED = _Launcher(
    """module no-local-rank no-ssh no-ssh-check force-multi save-pid elastic-training q quiet
    bind-cores-to-rank"""
)
_SERVER = _Launcher(
    """reload factory preload proxy-headers no-proxy-headers access-log no-access-log use-colors
    no-use-colors no-server-header no-date-header capture-output D daemon call""",
    serves=True,
)
# By the name of the console script, or of the module
_LAUNCHERS = {
    **{
        name: _Launcher(flags)
        for framework in FRAMEWORKS
        for name, flags in framework.script_launchers.items()
    },
    **dict.fromkeys(("accelerate-launch", "accelerate.commands.launch"), _ACCELERATE),
    "accelerate": _ACCELERATE._replace(subcommand="launch"),
    **dict.fromkeys(("deepspeed", "ds", "deepspeed.launcher.runner"), _DEEPSPEED),
    **dict.fromkeys(("uvicorn", "gunicorn", "hypercorn", "daphne", "granian"), _SERVER),
    "waitress-serve": _SERVER,
    "flask": _Launcher("debug no-debug", app_option="app"),
    "celery": _Launcher(app_option="app"),
    "streamlit": _Launcher(subcommand="run", pages="pages/*.py"),
    "cProfile": _Launcher("m"),
    "debugpy": _Launcher("m wait-for-client"),
}

_PYTHON_VALUE_OPTIONS = "cmWX"
_MODULE_NAME = r"[^\W\d]\w*(?:\.[^\W\d]\w*)*"
_APPLICATION = re.compile(rf"({_MODULE_NAME})(?::([^\W\d]\w*).*)?")
_WORKER_PACKAGES = ("gevent", "eventlet", "tornado")  # that gunicorn knows by their names
_DIRECTORY_OPTIONS = ("app-dir", "chdir", "pythonpath", "working-dir")


def find_code(arguments: list[str], env: Mapping[str, str]) -> list[Code]:
    """Return what an interpreter runs when given these arguments: a launcher, then its code.

    The list is empty for an interactive interpreter.
    """
    code, rest = _read_interpreter_arguments(arguments)
    if code is None:
        return []

    name = posixpath.basename(code.target) if code.kind == "script" else code.target
    launcher = _LAUNCHERS.get(name) if code.kind in ("script", "module") else None
    if launcher is None or (launcher.subcommand and rest[:1] != [launcher.subcommand]):
        return [code]

    options, operands = _split_arguments(launcher, rest[1:] if launcher.subcommand else rest)
    if launcher.app_option:
        module = (
            options.get(launcher.app_option) or options.get("A") or env.get(f"{name.upper()}_APP")
        )
        match = _APPLICATION.fullmatch(re.sub(r"\.py\b", "", module or ""))
        if match is None or "workdir" in options:
            return [code]
        launched = [Code("import", match[1], attribute=match[2] or "")]
    elif launcher.serves:
        launched = _find_served_code(name, options, operands, env)
    else:
        launched = [_find_launched_code(options, operands)._replace(pages=launcher.pages)]
    return [code._replace(is_launcher=True), *launched]


def find_served_module(server: str, application: str) -> tuple[str, str]:
    """Return the parts of a `module:name` that Python code hands to a server, or empty ones."""
    match = _APPLICATION.fullmatch(application)
    is_server = server in _LAUNCHERS and _LAUNCHERS[server].serves
    return (match[1], match[2]) if is_server and match and match[2] else ("", "")


def _read_interpreter_arguments(arguments: list[str]) -> tuple[Code | None, list[str]]:
    """Return what an interpreter runs, and the arguments of that."""
    rest = list(arguments)
    while rest and rest[0].startswith("-"):
        option = rest.pop(0)
        if option == "--":
            break
        if option == "--check-hash-based-pycs":
            del rest[:1]
            continue

        match = re.fullmatch(
            rf"-[bBdEiIOPqsSuvx]*(?:([{_PYTHON_VALUE_OPTIONS}])(.*))?", option, re.S
        )
        if match is None or option == "-":  # it prints its version or help, or reads stdin
            return None, []

        letter, value = match.groups()
        if letter and not value:
            value = rest.pop(0) if rest else ""
        if letter == "c":
            return Code("inline", value), rest
        if letter == "m":
            return _make_code("module", value), rest

    if not rest:
        return None, []
    return _make_code("script", rest[0]), rest[1:]


def _make_code(kind: CodeKind, target: str) -> Code:
    return Code(kind if target and is_known(target) else "unknown", target)


def _split_arguments(launcher: _Launcher, words: list[str]) -> tuple[dict[str, str], list[str]]:
    """Return a launcher's options and its operands. Only a server has options after an operand."""
    flags = launcher.flags.split()
    options: dict[str, str] = {}
    operands: list[str] = []

    rest = words[::-1]
    while rest:
        word = rest.pop()
        if not word.startswith("-"):
            operands.append(word)
            if is_known(word) and not launcher.serves:
                break
            continue

        name, equals, value = word.lstrip("-").partition("=")
        name = name.replace("_", "-")
        has_attached_value = re.fullmatch(r"-[a-zA-Z]\d.*", word)  # as in -w4
        takes_next = name not in ("", *flags) and not equals and not has_attached_value
        if takes_next and rest and _may_be_value(launcher, rest[-1]):
            value = rest.pop()
        options[name] = value

    return options, operands


def _may_be_value(launcher: _Launcher, word: str) -> bool:
    return not word.startswith("-") and (launcher.serves or not word.endswith(".py"))


def _find_launched_code(options: dict[str, str], operands: list[str]) -> Code:
    # A variable before the script holds the launcher's options.
    target = operands[-1] if operands else ""
    is_after_variable = len(operands) > 1

    if "no-python" in options or not target:
        return Code("unknown", target)
    if ("m" in options or "module" in options) and not is_after_variable:
        return _make_code("module", target)
    if target.endswith(".py") and "://" not in target:
        return _make_code("script", target)
    return Code("unknown", target)


def _find_served_code(
    server: str, options: dict[str, str], operands: list[str], env: Mapping[str, str]
) -> list[Code]:
    options = {**_read_options_from_variables(server, env), **options}
    directories: list[str] = []
    for name in _DIRECTORY_OPTIONS:
        directories += filter(None, options.get(name, "").split(","))

    # Only gunicorn takes a module without a name.
    matches = filter(None, map(_APPLICATION.fullmatch, operands))
    application = next((match for match in matches if match[2] or server == "gunicorn"), None)
    if application is None or not is_known("".join(directories)):
        return [Code("unknown", " ".join(operands))]

    settings = options.get("c") or options.get("config") or f"{server}.conf.py"
    served = Code(
        kind="import",
        target=application[1],
        attribute=application[2] or "application",
        directories=tuple(directories),
        settings=settings,
    )

    worker = options.get("k") or options.get("worker-class", "")
    worker_module = worker if worker in _WORKER_PACKAGES else worker.rpartition(".")[0]
    if server == "gunicorn" and re.fullmatch(_MODULE_NAME, worker_module):
        return [served._replace(target=worker_module, attribute="", is_launcher=True), served]
    return [served]


def _read_options_from_variables(server: str, env: Mapping[str, str]) -> dict[str, str]:
    if server != "gunicorn":
        names = {name: f"{server}_{name}".upper().replace("-", "_") for name in _DIRECTORY_OPTIONS}
        return {option: env[variable] for option, variable in names.items() if variable in env}

    try:
        words = shlex.split(env.get("GUNICORN_CMD_ARGS", ""))
    except ValueError:
        return {}
    return _split_arguments(_SERVER, words)[0]
