"""Runs one all-reduce on this machine."""

from __future__ import annotations

import json
import os
import re
import sys
from dataclasses import replace
from typing import Any

from envcheck.core.context import TargetContext
from envcheck.core.facts.collectives import Run
from envcheck.core.frameworks.ecosystem import NO_GPU_ERROR
from envcheck.core.frameworks.probe_code import with_rank_code
from envcheck.core.process.child import ChildResult, run_child
from envcheck.core.process.hang_detector import HangDetector
from envcheck.core.process.protocol import read_probe_script
from envcheck.core.redaction import redact
from envcheck.core.subjects.collectives import data
from envcheck.core.subjects.collectives.results import (
    excerpt_output,
    read_nccl_network,
    read_nccl_transports,
    read_run,
)
from envcheck.core.subjects.collectives.tasks import AllReduceTask

MAX_LOG_BYTES = 16 << 20
SPARE_SECONDS = 5.0  # for ranks_probe to start, and to clean up after its own deadline
FINALIZE_TIMEOUT = 2.0  # for MPI_Finalize, which removes shared memory
# The script of a rank and its request, which ranks_probe writes
RANK_ARGUMENTS = (f"{data.SCRATCH}/rank.py", f"{data.SCRATCH}/task")


def run_allreduce(context: TargetContext, task: AllReduceTask) -> Run:
    """Run a task, and return its `run` with the results filled in."""
    if task.request is None:
        return task.run

    context.progress(f"running an all-reduce: {task.run.kind} {task.run.variant}".rstrip())
    timeout = min(task.timeout, context.plan.timeout)
    detector = HangDetector(timeout)

    try:
        if task.argv:
            ended = _run_ranks(context, task, task.request, detector)
        else:
            ended = _run_in_one_process(context, task, detector)
    except OSError as error:
        detail = f"{error.filename or sys.executable}: {error.strerror}"
        return replace(task.run, ended="skipped", detail=detail)

    run = read_run(
        task.run,
        answer=ended.answer.decode("utf-8", "replace"),
        status=None if ended.timed_out else ended.status,
        timeout=timeout,
        env=context.env,
        was_at_work=ended.status is not None and bool(detector.explain_slowness()),
    )
    run = replace(run, seconds=round(ended.seconds, 2))

    output = (ended.stdout + b"\n" + ended.stderr).decode("utf-8", "replace")
    if task.on_gpu:
        run = _add_nccl_choices(run, output, context.env)
    if not run.failed:
        return run

    run = replace(run, output=excerpt_output(redact(output, context.env)))
    if not task.on_gpu:
        reason = _find_skip_reason(run)
        if reason:
            return replace(run, ended="skipped", detail=reason)
    return run


def _run_in_one_process(
    context: TargetContext, task: AllReduceTask, detector: HangDetector
) -> ChildResult:
    probe = read_probe_script("subjects.collectives.allreduce_probe")
    return run_child(
        [sys.executable, "-I", "-S", "-c", probe, json.dumps(task.request)],
        env=_make_environment(context, task),
        cwd=context.launch.workdir,
        timeout=context.plan.timeout,
        keep=MAX_LOG_BYTES,
        watch=detector.watch,
    )


def _run_ranks(
    context: TargetContext, task: AllReduceTask, request: dict[str, Any], detector: HangDetector
) -> ChildResult:
    """Have ranks_probe start the launcher, or else the ranks themselves."""
    has_launcher = bool(task.run.launcher)
    if has_launcher or request.get("fork"):
        process_variables: list[dict[str, str]] = [{}]  # one process, which starts the ranks
    else:
        process_variables = [{"RANK": str(rank)} for rank in range(task.run.expected)]

    scratch_parents = ("/tmp", "/dev/shm", context.env.get("TMPDIR") or "/tmp", "/var/tmp")
    ranks_request = {
        "rank_script": read_probe_script("subjects.collectives.allreduce_probe"),
        "rank_request": {**with_rank_code(request), "ranks": task.run.expected},
        "argv": [*task.argv, *RANK_ARGUMENTS],
        "env": _make_environment(context, task),
        "process_variables": process_variables,
        "isolate_network": has_launcher,
        "timeout": min(task.timeout, context.plan.timeout),
        "exit_timeout": FINALIZE_TIMEOUT if has_launcher else 0,
        "scratch_parents": list(dict.fromkeys(scratch_parents)),
    }

    return run_child(
        [sys.executable, "-I", "-S", "-c", read_probe_script("subjects.collectives.ranks_probe")],
        env=os.environ,
        cwd=context.launch.workdir,
        timeout=context.plan.timeout + SPARE_SECONDS,
        stdin=json.dumps(ranks_request).encode(),
        keep=MAX_LOG_BYTES,
        watch=detector.watch_descendants,
    )


def _make_environment(context: TargetContext, task: AllReduceTask) -> dict[str, str]:
    """Return the job's variables, changed so that the ranks stay on this machine."""
    env = _without_variables(context.env, data.ALLOCATION_VARIABLES)

    if task.argv:
        env.update(data.SINGLE_NODE_ENV)
        if not os.path.isdir(env.get("HOME", "")):
            env["HOME"] = data.SCRATCH

    if task.on_gpu:
        env = _without_variables(env, data.NCCL_UNWANTED_VARIABLES)
        return {**env, **data.NCCL_ENV}

    env = _without_variables(env, data.HARDWARE_VARIABLES)
    return {**env, **data.CPU_ONLY_ENV}


def _without_variables(env: dict[str, str], pattern: re.Pattern[str]) -> dict[str, str]:
    return {name: value for name, value in env.items() if not pattern.fullmatch(name)}


def _add_nccl_choices(run: Run, log: str, env: dict[str, str]) -> Run:
    """Return the run with the network, transports and libfabric provider that NCCL logged."""
    run = replace(
        run, network=redact(read_nccl_network(log), env), transports=read_nccl_transports(log)
    )

    match = data.NCCL_OFI_PROVIDER.search(log)
    if match:
        return replace(run, provider=match.group(1))
    return run


def _find_skip_reason(run: Run) -> str:
    """Return how the conditions of the test itself made a run fail, or "" if they did not."""
    # Ranks that have joined a world are past those conditions.
    if any(rank.size is not None for rank in run.ranks):
        return ""

    errors = "\n".join(rank.error for rank in run.ranks)
    loader_errors = "\n".join(
        line for line in run.output.splitlines() if "error while loading shared" in line
    )
    if re.search(NO_GPU_ERROR, f"{errors}\n{loader_errors}"):
        return "it loads only with a GPU's driver"

    for pattern, reason in data.SKIP_REASONS:
        if re.search(pattern, f"{errors}\n{run.output}"):
            return reason
    return ""
