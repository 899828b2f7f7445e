"""Gets the values of --env to the ranks without a command line, which every user of a node can read.

Open MPI's mpirun repeats each MCA variable on its daemons' command lines, and horovodrun with gloo repeats every
variable (horovod/runner/gloo_run.py). So the launcher gets only what it needs itself. The rest waits on each node
in a file that only the user may read.
"""

from __future__ import annotations

import re
from collections.abc import Mapping

from envcheck.core.frameworks.base import RankLauncher

_MCA = r"(OMPI|PRTE|PMIX)_MCA_"
_MCA_OF_THE_LAUNCHER = (
    r"(PRTE|PMIX)_MCA_\w+"
    r"|OMPI_MCA_(ess|grpcomm|hwloc|if|iof|mca|odls|oob|opal_net|opal_if|orte|plm|pmix|ras|regx|rmaps|routed|rtc)(_\w+)?"
)
_OF_ANY_LAUNCHER = (
    r"\w*PATH|HOME|TMPDIR|SSH_AUTH_SOCK|PYTHON\w+|(LD|HYDRA|I_MPI|OPAL|OMPI_ALLOW)_\w+"
)


def select_private(variables: Mapping[str, str], launcher: RankLauncher | None) -> dict[str, str]:
    """Return the variables that the launcher would show on a command line, and has no use for."""
    private = {}
    for name, value in variables.items():
        is_shown = launcher is not None or re.match(_MCA, name)
        is_needed = re.fullmatch(f"{_MCA_OF_THE_LAUNCHER}|{_OF_ANY_LAUNCHER}", name)
        is_its_own = launcher is not None and re.fullmatch(launcher.own_variables, name)
        if is_shown and not (is_needed or is_its_own):
            private[name] = value
    return private
