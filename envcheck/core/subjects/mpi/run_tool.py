"""Runs a program that describes an MPI, such as `mpirun --version` or `ompi_info`."""

from __future__ import annotations

from typing import Mapping, Sequence

from envcheck.core.context import TargetContext
from envcheck.core.process.child import run_child

TOOL_TIMEOUT = 30.0


def run_tool(
    context: TargetContext, argv: Sequence[str], extra_env: Mapping[str, str] | None = None
) -> str:
    """Return what a program answers as a probe, or else what it prints.

    Return "" at tier static, and if it fails. The caller then goes by the files alone.
    """
    if not context.plan.executes:
        return ""

    env = {**context.env, **(extra_env or {})}
    timeout = min(context.plan.timeout, TOOL_TIMEOUT)
    try:
        ended = run_child(argv, env=env, cwd=context.launch.workdir, timeout=timeout)
    except OSError:
        return ""

    if ended.status != 0:
        return ""
    output = ended.answer or ended.stdout + ended.stderr
    return output.decode("utf-8", "replace")
