"""What the programs that entrypoints call are known to do. A new wrapper is one row of `WRAPPERS`."""

from __future__ import annotations

import posixpath
import re
from typing import NamedTuple

from envcheck.core.frameworks.registry import FRAMEWORKS


class Wrapper(NamedTuple):
    """A program that runs the command which follows its own arguments."""

    valued: tuple[str, ...] = ()  # options that take the next word
    operands: int = 0  # words between the options and the command
    verb: str = ""  # the subcommand, for a manager of environments


_CONDA = Wrapper(
    ("-n", "--name", "-p", "--prefix", "-r", "--root-prefix", "--cwd", "-a", "-e"), verb="run"
)
_INIT = Wrapper(("-p", "-e", "-r", "--rewrite"))
INITS = ("tini", "tini-static", "docker-init", "podman-init", "dumb-init", "catatonit")
CONDAS = ("conda", "mamba", "micromamba")
WRAPPERS = {
    **dict.fromkeys(INITS, _INIT),
    **dict.fromkeys(CONDAS, _CONDA),
    "pixi": Wrapper(("-e", "--environment", "--manifest-path"), verb="run"),
    "pipenv": Wrapper(verb="run"),
    "poetry": Wrapper(verb="run"),
    "uv": Wrapper(("--project", "--directory", "--python", "--extra", "--group"), verb="run"),
    "busybox": Wrapper(),
    "command": Wrapper(),
    "env": Wrapper(("-u", "--unset", "-C", "--chdir")),
    "exec": Wrapper(("-a",)),
    "fixuid": Wrapper(),
    "gosu": Wrapper(operands=1),
    "nice": Wrapper(("-n",)),
    "nohup": Wrapper(),
    "runuser": Wrapper(("-u", "-g", "-G")),
    "setpriv": Wrapper(("--reuid", "--regid", "--groups", "--inh-caps")),
    "stdbuf": Wrapper(("-i", "-o", "-e")),
    "su-exec": Wrapper(operands=1),
    "sudo": Wrapper(("-u", "--user", "-g", "--group")),
    "time": Wrapper(),
}
USER_SWITCHERS = ("chroot", "doas", "fixuid", "gosu", "runuser", "setpriv", "su", "su-exec", "sudo")
SHELLS = ("sh", "bash", "dash", "ash", "ksh", "zsh")
# These may be given the arguments, and run none of them.
PRINTERS = ("echo", "printf", "logger", ":", "true", "which", "type", "getopt", "getopts")
SYSTEM_FOLDERS = ("/bin", "/sbin", "/usr/bin", "/usr/sbin", "/etc/init.d")
_LAUNCHER = re.compile(
    r"deepspeed|accelerate|mpi(run|exec).*|srun|ray|jupyter.*|uvicorn|gunicorn|streamlit|supervisord|.*\.py|"
    + "|".join(program for framework in FRAMEWORKS for program in framework.programs)
)
_INTERPRETER = re.compile(r"i?python[\d.]*|node|java|julia|Rscript")


def starts_a_job(argv: list[str]) -> bool:
    """Whether a command is, by its name, somebody's workload and no part of setting up."""
    name = posixpath.basename(argv[0])
    if _INTERPRETER.fullmatch(name):
        return not {"-c", "-V", "--version"} & set(argv[1:2])
    return bool(_LAUNCHER.fullmatch(name))


def unwrap(argv: list[str]) -> tuple[dict[str, str], list[str]] | None:
    """A wrapper's options and the command that it runs; None for any other command."""
    wrapper = WRAPPERS.get(posixpath.basename(argv[0]))
    if wrapper is None or argv[:2] in (["command", "-v"], ["command", "-V"]):
        return None
    options, rest = split_options(argv[1:], wrapper.valued)
    if wrapper.verb:
        if rest[:1] != [wrapper.verb]:
            return None
        more, rest = split_options(rest[1:], wrapper.valued)
        options.update(more)
    return options, rest[wrapper.operands :]


def split_options(
    words: list[str], valued: tuple[str, ...] = ()
) -> tuple[dict[str, str], list[str]]:
    options = {}
    rest = list(words)
    while rest and rest[0].startswith(("-", "+")):
        name, equals, value = rest.pop(0).partition("=")
        if name == "--":
            break
        options[name] = rest.pop(0) if name in valued and rest and not equals else value
    return options, rest


def shell_options(words: list[str]) -> tuple[str, list[str]]:
    """The letters of a shell's options, and the words after them."""
    letters = ""
    rest = list(words)
    while rest and rest[0].startswith(("-", "+")):
        option = rest.pop(0)
        if option == "--":
            break
        short = "l" if option == "--login" else "" if option.startswith("--") else option[1:]
        letters += short
        if short.endswith(("o", "O")) or option in ("--rcfile", "--init-file"):
            del rest[:1]
    return letters, rest
