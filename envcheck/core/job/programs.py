"""What the programs that entrypoints call are known to do.

A new wrapper is one row of `WRAPPERS`.
"""

from __future__ import annotations

import posixpath
import re
from typing import NamedTuple

from envcheck.core.frameworks.registry import FRAMEWORKS


class Wrapper(NamedTuple):
    """A program that runs the command which follows its own arguments."""

    value_options: tuple[str, ...] = ()  # options that take the next word
    operands: int = 0  # words between the options and the command
    subcommand: str = ""  # only a manager of environments has one


class WrappedCommand(NamedTuple):
    """The command line of a wrapper, taken apart."""

    options: dict[str, str]  # the wrapper's own
    operands: list[str]  # its own too
    argv: list[str]  # what it runs


INITS = ("tini", "tini-static", "docker-init", "podman-init", "dumb-init", "catatonit")
CONDAS = ("conda", "mamba", "micromamba")

_INIT = Wrapper(("-p", "-e", "-r", "--rewrite"))
_CONDA = Wrapper(
    ("-n", "--name", "-p", "--prefix", "-r", "--root-prefix", "--cwd", "-a", "-e"), subcommand="run"
)
_UV_VALUE_OPTIONS = """
    --project --directory --python -p --package --extra --no-extra --group --no-group --only-group
    --with -w --with-editable --with-requirements --env-file --cache-dir --config-file --index
    --default-index --index-url -i --extra-index-url --find-links -f --index-strategy --link-mode
    --python-preference --prerelease --resolution --color
"""
WRAPPERS = {
    **dict.fromkeys(INITS, _INIT),
    **dict.fromkeys(CONDAS, _CONDA),
    "pixi": Wrapper(("-e", "--environment", "--manifest-path"), subcommand="run"),
    "pipenv": Wrapper(subcommand="run"),
    "poetry": Wrapper(("-C", "--directory", "-P", "--project"), subcommand="run"),
    "uv": Wrapper(tuple(_UV_VALUE_OPTIONS.split()), subcommand="run"),
    "builtin": Wrapper(),
    "busybox": Wrapper(),
    "command": Wrapper(),
    "env": Wrapper(("-u", "--unset", "-C", "--chdir")),
    "exec": Wrapper(("-a",)),
    "fixuid": Wrapper(),
    "gosu": Wrapper(operands=1),
    "nice": Wrapper(("-n",)),
    "nohup": Wrapper(),
    "runuser": Wrapper(("-u", "--user", "-g", "--group", "-G")),
    "setpriv": Wrapper(("--reuid", "--regid", "--groups", "--inh-caps", "--bounding-set")),
    "stdbuf": Wrapper(("-i", "-o", "-e")),
    "su-exec": Wrapper(operands=1),
    "sudo": Wrapper(("-u", "--user", "-g", "--group")),
    "time": Wrapper(),
}

USER_SWITCHERS = ("chroot", "doas", "fixuid", "gosu", "runuser", "setpriv", "su", "su-exec", "sudo")
SHELLS = ("sh", "bash", "dash", "ash", "ksh", "zsh")
# These may be given the arguments, and run none of them.
PRINTERS = ("echo", "printf", "logger", ":", "true", "which", "type", "getopt", "getopts")
SYSTEM_DIRECTORIES = ("/bin", "/sbin", "/usr/bin", "/usr/sbin", "/etc/init.d")

# The builtins of bash that neither run a command nor change what a later one sees
PASSIVE_BUILTINS = re.compile(
    r":|alias|bg|break|caller|command|compgen|complete|continue|dirs|disown|echo|enable|false|fg"
    r"|hash|help|history|jobs|kill|let|printf|pwd|shopt|times|trap|true|type|ulimit|umask|unalias"
    r"|wait|bind|compopt|fc|logout|suspend"
)
# These are builtins too, although WRAPPERS lists them.
WRAPPING_BUILTINS = ("builtin", "command", "exec", "time")
# A script asks these something, so they may well fail.
PROBES = re.compile(
    r"cmp|command|curl|diff|findmnt|getent|[ef]?grep|id|kill|ls|lsmod|lspci|mountpoint|nc|pgrep"
    r"|pidof|ping|ps|stat|wget"
)
# These only keep a container alive, or show something. They are no job.
IDLERS = re.compile(
    r"cat|date|df|echo|env|fish|free|hostname|h?top|id|init|ipython3?|ls|nvcc|nvidia-smi|printenv"
    r"|ps|rocm-smi|rocminfo|service|sleep|sshd|systemd|tail|t?csh|tee|true|uname|watch|whoami|yes"
)
# A GPU runtime or a cluster mounts these into a container.
HOST_PROGRAMS = re.compile(
    r"nvidia-(smi|debugdump|persistenced|modprobe|imex.*|cuda-mps-.*)|nv-fabricmanager"
    r"|(rocm|amd)-smi|s(run|batch|control|info|queue)|docker-init|podman-init"
)

_PYTHON = re.compile(r"python(\d(\.\d+[tdm]{0,2})?)?")
_WORKLOAD = re.compile(
    r"deepspeed|accelerate|mpi(run|exec).*|srun|ray"
    r"|jupyter.*|uvicorn|gunicorn|streamlit|supervisord|.*\.py|"
    + "|".join(program for framework in FRAMEWORKS for program in framework.programs)
)
_INTERPRETER = re.compile(r"i?python[\d.]*|node|java|julia|Rscript")


def is_python(path: str) -> bool:
    """Return whether a program has the name of a Python interpreter."""
    return _PYTHON.fullmatch(posixpath.basename(path)) is not None


def is_workload(argv: list[str]) -> bool:
    """Return whether a command is, by its name, somebody's job and no part of setting up."""
    name = posixpath.basename(argv[0])
    if _INTERPRETER.fullmatch(name):
        return argv[1:2] not in (["-c"], ["-V"], ["--version"])
    return bool(_WORKLOAD.fullmatch(name))


def is_application(argv: list[str]) -> bool:
    """Return whether a command is a workload, or a program outside the system's directories."""
    program = argv[0]
    is_in_system = posixpath.dirname(program) in SYSTEM_DIRECTORIES
    return is_workload(argv) or ("/" in program and not is_in_system)


def unwrap(argv: list[str]) -> WrappedCommand | None:
    """Return a wrapper's options and the command that it runs, or None for any other command."""
    wrapper = WRAPPERS.get(posixpath.basename(argv[0]))
    if wrapper is None or argv[:2] in (["command", "-v"], ["command", "-V"]):
        return None

    options, rest = split_options(argv[1:], wrapper.value_options)
    if wrapper.subcommand:
        if rest[:1] != [wrapper.subcommand]:
            return None
        subcommand_options, rest = split_options(rest[1:], wrapper.value_options)
        options.update(subcommand_options)

    return WrappedCommand(options, rest[: wrapper.operands], rest[wrapper.operands :])


def split_options(
    words: list[str], value_options: tuple[str, ...]
) -> tuple[dict[str, str], list[str]]:
    """Return the leading options with their values, and the words after them."""
    options = {}
    rest = list(words)
    while rest and rest[0].startswith(("-", "+")):
        name, equals, value = rest.pop(0).partition("=")
        if name == "--":
            break

        if name in value_options and rest and not equals:
            value = rest.pop(0)
        options[name] = value

    return options, rest


def split_shell_options(words: list[str]) -> tuple[str, list[str]]:
    """Return the letters of a shell's options, and the words after them."""
    flags = ""
    rest = list(words)
    while rest and rest[0].startswith(("-", "+")):
        option = rest.pop(0)
        if option == "--":
            break

        if option == "--login":
            flags += "l"
        elif option in ("--rcfile", "--init-file"):
            del rest[:1]
        elif not option.startswith("--"):
            flags += option[1:]
            if option.endswith(("o", "O")):  # as in `-o pipefail`
                del rest[:1]

    return flags, rest
