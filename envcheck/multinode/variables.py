"""Keeps the values of --env off command lines, which every user of a node can read.

Open MPI's mpirun repeats each MCA variable on its daemons' command lines, and horovodrun with gloo
repeats every variable (horovod/runner/gloo_run.py). So the launcher gets only what it needs itself.
The rest waits on each node in a file that only the user may read.
"""

from __future__ import annotations

import re
from collections.abc import Mapping

from envcheck.core.frameworks.base import RankLauncher

_MCA_PREFIX = re.compile(r"(OMPI|PRTE|PMIX)_MCA_")
_NEEDED_BY_LAUNCHERS = re.compile(
    r"""
    # The MCA parameters that mpirun itself reads
    (PRTE|PMIX)_MCA_\w+
    |OMPI_MCA_(ess|grpcomm|hwloc|if|iof|mca|odls|oob|opal_net|opal_if|orte|plm|pmix|ras|regx|rmaps
              |routed|rtc)(_\w+)?
    # What any launcher may need
    |\w*PATH|HOME|TMPDIR|SSH_AUTH_SOCK|PYTHON\w+|(LD|HYDRA|I_MPI|OPAL|OMPI_ALLOW)_\w+
    """,
    re.VERBOSE,
)


def select_private(variables: Mapping[str, str], launcher: RankLauncher | None) -> dict[str, str]:
    """Return the variables that the launcher would show on a command line, and has no use for.

    `launcher` is a framework's, or None for mpirun.
    """
    return {name: value for name, value in variables.items() if _is_private(name, launcher)}


def _is_private(name: str, launcher: RankLauncher | None) -> bool:
    if _NEEDED_BY_LAUNCHERS.fullmatch(name):
        return False
    if launcher is None:
        return bool(_MCA_PREFIX.match(name))
    return not re.fullmatch(launcher.own_variables, name)
