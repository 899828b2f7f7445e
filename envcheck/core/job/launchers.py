"""The launchers that start another command, such as mpirun and numactl.

Unlike a wrapper, a launcher is a part of the job, and is never run. A new one is a row of
`_LAUNCHERS`.
"""

from __future__ import annotations

import posixpath
import re
from typing import NamedTuple

from envcheck.core.frameworks.registry import FRAMEWORKS
from envcheck.core.job import programs


class Launcher(NamedTuple):
    """How many values its options take. Names are given without dashes."""

    flags: str = ""  # the options that take none
    singles: str = ""  # those that take one
    pairs: str = ""  # those that take two
    operands: int = 0  # words between the options and the command
    subcommand: str = ""


class LaunchedCommand(NamedTuple):
    argv: list[str]
    variables: dict[str, str]  # that the launcher sets for it
    workdir: str  # empty if the launcher leaves that alone
    is_guess: bool  # an unknown option may have been misread


# From mpirun(1) of Open MPI 4 and 5, and `mpiexec.hydra -help`
_MPI = Launcher(
    flags="""allow-run-as-root oversubscribe nooversubscribe tag-output timestamp-output v verbose q
        quiet display-map display-allocation report-bindings use-hwthread-cpus nolocal pernode
        merge-stderr-to-stdout enable-recovery genvall envall l prepend-rank""",
    singles="""n np c N H host hosts hostfile machinefile f x bind-to map-by rank-by npernode ppn
        prefix wdir wd output-filename genvlist envlist launcher iface""",
    pairs="mca gmca prtemca pmixmca genv env",
)
_LAUNCHERS = {
    **dict.fromkeys(("mpirun", "mpiexec", "orterun", "prterun"), _MPI),
    "srun": Launcher(
        flags="l label u unbuffered v verbose K kill-on-bad-exit exclusive overlap exact pty",
        singles="n ntasks N nodes c cpus-per-task G gpus p partition t time w J o e D chdir mpi",
    ),
    **{
        name: Launcher(*options)
        for framework in FRAMEWORKS
        for name, options in framework.command_launchers.items()
    },
    "chrt": Launcher(flags="b f i o r batch fifo idle other rr", operands=1),
    "ionice": Launcher(flags="t", singles="c n"),
    "numactl": Launcher(flags="l localalloc a all", singles="N m C i p cpunodebind membind"),
    "nsys": Launcher(singles="o output t trace s sample f", subcommand="profile"),
    "setsid": Launcher(flags="c f w ctty fork wait"),
    "taskset": Launcher(flags="a c all-tasks cpu-list", operands=1),
    "timeout": Launcher(flags="v foreground preserve-status", singles="k s signal", operands=1),
    "xvfb-run": Launcher(flags="a l auto-servernum", singles="n s e f p server-args server-num"),
}
_VARIANT_SUFFIX = re.compile(r"\.(openmpi|mpich|hydra)$")


def find_launched_command(argv: list[str]) -> LaunchedCommand | None:
    """Return the command that a launcher starts, or None if the program is no launcher."""
    launcher = _LAUNCHERS.get(_VARIANT_SUFFIX.sub("", posixpath.basename(argv[0])))
    if launcher is None or (launcher.subcommand and argv[1:2] != [launcher.subcommand]):
        return None

    rest = argv[2:] if launcher.subcommand else argv[1:]
    options: list[list[str]] = []
    is_guess = False
    while rest and rest[0].startswith("-"):
        name, equals, value = rest.pop(0).lstrip("-").partition("=")
        if not name:
            break
        if equals:
            options.append([name, value])
            continue

        count = _count_values(launcher, name)
        if count is None:
            is_guess = True
            count = int(bool(rest) and _may_be_value(rest[0]))
        options.append([name, *rest[:count]])
        del rest[:count]

    workdirs = [option[-1] for option in options if option[0] in ("wdir", "wd", "chdir")]
    return LaunchedCommand(
        argv=rest[launcher.operands :],
        variables=_read_variables(options),
        workdir=next(iter(workdirs), ""),
        is_guess=is_guess,
    )


def _count_values(launcher: Launcher, option: str) -> int | None:
    """Return how many values an option takes, or None if the option is unknown."""
    for count, names in enumerate((launcher.flags, launcher.singles, launcher.pairs)):
        if option in names.split():
            return count
    return None


def _may_be_value(word: str) -> bool:
    if word.startswith("-") or word.endswith(".sh") or word in programs.SHELLS:
        return False
    return not programs.is_workload([word])


def _read_variables(options: list[list[str]]) -> dict[str, str]:
    variables = {}
    for option, *values in options:
        name, equals, value = "=".join(values).partition("=")
        if option in ("x", "genv", "env") and equals:
            variables[name] = value

    return variables
