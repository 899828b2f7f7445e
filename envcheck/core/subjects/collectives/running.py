"""Runs one all-reduce, and reads what its ranks said."""

from __future__ import annotations

import json
import math
import os
import re
import sys
from dataclasses import replace
from typing import Any, NamedTuple

from envcheck.core.context import TargetContext
from envcheck.core.facts.collectives import Rank, Run
from envcheck.core.facts.loading import EntryPoint
from envcheck.core.frameworks.ecosystem import NO_GPU
from envcheck.core.frameworks.probe_code import with_rank_code
from envcheck.core.loader.process import Mapped
from envcheck.core.process.child import Ended, run_child
from envcheck.core.process.hang_detector import STILL, HangDetector
from envcheck.core.process.protocol import answers, ending, script
from envcheck.core.redaction import redact
from envcheck.core.subjects.collectives import data as known

MAX_TEXT, MAX_LOG = 3000, 16 << 20
SPARE_SECONDS = 5.0  # for ranks_probe to start, and to clear up after its own deadline
LINGER = 2.0  # for MPI_Finalize, which removes shared memory
RANK = (f"{known.SCRATCH}/rank.py", f"{known.SCRATCH}/task")


class AllReduceTask(NamedTuple):
    run: Run  # as it stands before the start; with no task, as it stays
    task: dict[str, Any] | None = None  # the request of allreduce_probe
    argv: tuple[
        str, ...
    ] = ()  # of the launcher, or else of each rank; empty if one process holds all ranks
    on_gpu: bool = False
    seconds: float = math.inf  # if it has less time than the plan allows


def skipped(run: Run, reason: str) -> AllReduceTask:
    return AllReduceTask(replace(run, ended="skipped", detail=reason))


def loads(entry: EntryPoint) -> bool:
    return not any(not problem.lazy for problem in entry.problems) and (
        not entry.probe or entry.probe.result == "ok"
    )


def opening(library: Mapped) -> dict[str, Any]:
    """The part of a task that loads a library as the job would: each file after those that it needs."""
    seen, needs = [library], []

    def visit(mapped: Mapped) -> None:
        for need in mapped.needs:
            if need not in seen:
                seen.append(need)
                visit(need)
                needs.append((need.binary.soname, need.binary.path))

    visit(library)
    return {"library": library.binary.path, "needs": needs}


def perform(context: TargetContext, job: AllReduceTask) -> Run:
    if job.task is None:
        return job.run
    context.progress(f"running an all-reduce: {job.run.kind} {job.run.variant}".rstrip())
    timeout = min(job.seconds, context.plan.timeout)
    pace = HangDetector(timeout)
    try:
        ended = (
            _launch(context, job, job.task, pace)
            if job.argv
            else _in_one_process(context, job, pace)
        )
    except OSError as error:
        return replace(
            job.run, ended="skipped", detail=f"{error.filename or sys.executable}: {error.strerror}"
        )
    output = (ended.stdout + b"\n" + ended.stderr).decode("utf-8", "replace")
    answer, status = (
        ended.answer.decode("utf-8", "replace"),
        None if ended.timed_out else ended.status,
    )
    was_at_work = ended.status is not None and bool(pace.excuse())
    run = read_run(job.run, answer, status, timeout, context.env, was_at_work=was_at_work)
    run = replace(run, seconds=round(ended.seconds, 2))
    if job.on_gpu:
        run = replace(
            run, network=redact(network(output), context.env), transports=transports(output)
        )
        provider = known.NCCL_OFI_PROVIDER.search(output)
        if provider:
            run = replace(run, provider=provider.group(1))
    if not run.failed:
        return run
    run = replace(run, output=excerpt(redact(output, context.env)))
    reason = _excuse(run) if not job.on_gpu else ""
    return replace(run, ended="skipped", detail=reason) if reason else run


def network(log: str) -> str:
    found = (pattern.search(log) for pattern in known.NCCL_NETWORK)
    return next((each.group(1).strip() for each in found if each), "")


def transports(log: str) -> tuple[str, ...]:
    return tuple(
        sorted(
            {
                name.replace("direct shared memory", "SHM")
                for name in known.NCCL_TRANSPORT.findall(log)
            }
        )
    )


def _environment(context: TargetContext, job: AllReduceTask) -> dict[str, str]:
    env = {
        name: value
        for name, value in context.env.items()
        if not known.OF_THE_ALLOCATION.fullmatch(name)
    }
    if job.argv:
        env = {**env, **known.ON_ONE_MACHINE}
        env["HOME"] = env["HOME"] if os.path.isdir(env.get("HOME", "")) else known.SCRATCH
    if job.on_gpu:
        return {
            **{name: value for name, value in env.items() if name not in known.NOT_FOR_NCCL},
            **known.FOR_NCCL,
        }
    env = {name: value for name, value in env.items() if not known.OF_THE_HARDWARE.fullmatch(name)}
    return {**env, **known.ON_THE_CPU}


def _in_one_process(context: TargetContext, job: AllReduceTask, pace: HangDetector) -> Ended:
    argv = [
        sys.executable,
        "-I",
        "-S",
        "-c",
        script("subjects.collectives.allreduce_probe"),
        json.dumps(job.task),
    ]
    env = _environment(context, job)
    return run_child(
        argv,
        env=env,
        cwd=context.launch.workdir,
        timeout=context.plan.timeout,
        keep=MAX_LOG,
        watch=pace.watch,
    )


def _launch(
    context: TargetContext, job: AllReduceTask, task: dict[str, Any], pace: HangDetector
) -> Ended:
    launched = bool(job.run.launcher)
    request = {
        "script": script("subjects.collectives.allreduce_probe"),
        "task": {**with_rank_code(task), "ranks": job.run.expected},
        "argv": [*job.argv, *RANK],
        "env": _environment(context, job),
        "copies": [{}]
        if launched or task.get("fork")
        else [{"RANK": str(rank)} for rank in range(job.run.expected)],
        "confine": launched,
        "linger": LINGER if launched else 0,
        "seconds": min(job.seconds, context.plan.timeout),
        "folders": list(
            dict.fromkeys(("/tmp", "/dev/shm", context.env.get("TMPDIR") or "/tmp", "/var/tmp"))
        ),
    }
    return run_child(
        [sys.executable, "-I", "-S", "-c", script("subjects.collectives.ranks_probe")],
        env=os.environ,
        cwd=context.launch.workdir,
        timeout=context.plan.timeout + SPARE_SECONDS,
        stdin=json.dumps(request).encode(),
        keep=MAX_LOG,
        watch=pace.watch_descendants,
    )


def read_run(
    run: Run,
    answer: str,
    status: int | None,
    timeout: float,
    env: dict[str, str],
    was_at_work: bool = False,
) -> Run:
    """`run` with what its ranks said. The status is None if it ran out of time.

    That is slow, and no hang, if a rank moved in the last half of the time or `was_at_work` says so from outside.
    """
    said: dict[str, Any] = {"status": status}
    by_process: dict[str, dict[str, Any]] = {}
    for line in answers(answer):
        said.update(line)
        if "id" in line:
            by_process.setdefault(line["id"], {}).update(line)
    ranks = sorted(
        (_rank(env, fields) for fields in by_process.values()), key=lambda each: each.rank or 0
    )
    how, detail = ending(said["status"], timeout)
    run = replace(
        run,
        expected=said.get("gpus", run.expected),
        ranks=tuple(ranks),
        ended=said.get("ended", how),
        detail=redact(said.get("detail", detail), env),
        bandwidth=round(said["bandwidth"], 2) if "bandwidth" in said else None,
    )

    last_move = max((fields.get("elapsed", 0) for fields in by_process.values()), default=0)
    if (
        run.ended == "hang"
        and (was_at_work or last_move > timeout * STILL)
        and not _shows_a_fault(run)
    ):
        return replace(run, ended="slow", detail=f"it was still at work after {timeout:g} s")
    return run


def _shows_a_fault(run: Run) -> bool:
    """Return whether a rank has already reported an error, a wrong world or a wrong sum."""
    return any(
        rank.error
        or rank.size not in (None, run.expected)
        or rank.sum not in (None, run.total)
        or not rank.uniform
        for rank in run.ranks
    )


def _rank(env: dict[str, str], fields: dict[str, Any]) -> Rank:
    names = ("step", "rank", "size", "sum", "uniform", "node")
    rank = Rank(**{name: fields[name] for name in names if name in fields})
    return replace(rank, error=redact(fields.get("error", ""), env))


def excerpt(output: str) -> str:
    """The start, since what launchers print last is only that a rank has gone."""
    lines = known.NCCL_WARNING.findall(output) or output.splitlines()
    kept = (line.strip() for line in lines if re.search(r"\w", line) and "NCCL INFO" not in line)
    text = "\n".join(dict.fromkeys(kept))
    return (
        text if len(text) <= MAX_TEXT else f"{text[: MAX_TEXT // 2]}\n...\n{text[-MAX_TEXT // 2 :]}"
    )


def _excuse(run: Run) -> str:
    """Why the test's own conditions stopped it, if they did. Ranks that have come together are past those."""
    if any(each.size is not None for each in run.ranks):
        return ""
    errors = "\n".join(each.error for each in run.ranks)
    unloadable = "\n".join(
        line for line in run.output.splitlines() if "error while loading shared" in line
    )
    if re.search(NO_GPU, f"{errors}\n{unloadable}"):
        return "it loads only with a GPU's driver"
    return next(
        (
            reason
            for text, reason in known.OF_THE_TEST
            if re.search(text, f"{errors}\n{run.output}")
        ),
        "",
    )
