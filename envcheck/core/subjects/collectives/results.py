"""Reads the result of an all-reduce from its ranks' reports and from its log."""

from __future__ import annotations

import re
from dataclasses import replace
from typing import Any

from envcheck.core.facts.collectives import Rank, Run
from envcheck.core.process.hang_detector import STALL_SHARE
from envcheck.core.process.protocol import describe_ending, parse_answers
from envcheck.core.redaction import redact
from envcheck.core.subjects.collectives.data import NCCL_NETWORKS, NCCL_TRANSPORT, NCCL_WARNING

MAX_EXCERPT_LENGTH = 3000
_RANK_FIELDS = ("step", "rank", "size", "sum", "uniform", "node")


def read_run(
    run: Run,
    answer: str,
    status: int | None,
    timeout: float,
    env: dict[str, str],
    was_at_work: bool = False,
) -> Run:
    """Return `run` with what its ranks reported. The status is None if it ran out of time.

    Running out of time is "slow", and no hang, if a rank reported in the last half of the time, or
    if the caller saw from outside that it `was_at_work`.
    """
    latest: dict[str, Any] = {"status": status}
    by_process: dict[str, dict[str, Any]] = {}
    for line in parse_answers(answer):
        latest.update(line)
        if "id" in line:
            by_process.setdefault(line["id"], {}).update(line)

    ranks = [_read_rank(fields, env) for fields in by_process.values()]
    ranks.sort(key=lambda rank: rank.rank or 0)

    process_end, detail = describe_ending(latest["status"], timeout)
    run = replace(
        run,
        expected=latest.get("gpus", run.expected),
        ranks=tuple(ranks),
        ended=latest.get("ended", process_end),
        detail=redact(latest.get("detail", detail), env),
        bandwidth=round(latest["bandwidth"], 2) if "bandwidth" in latest else None,
    )

    last_report = max((fields.get("elapsed", 0) for fields in by_process.values()), default=0)
    was_progressing = was_at_work or last_report > timeout * STALL_SHARE
    if run.ended == "hang" and was_progressing and not _has_reported_fault(run):
        return replace(run, ended="slow", detail=f"it was still running after {timeout:g} s")
    return run


def _read_rank(fields: dict[str, Any], env: dict[str, str]) -> Rank:
    reported = {name: fields[name] for name in _RANK_FIELDS if name in fields}
    return Rank(**reported, error=redact(fields.get("error", ""), env))


def _has_reported_fault(run: Run) -> bool:
    """Return whether a rank has already reported an error, a wrong world or a wrong sum."""
    return any(
        rank.error
        or rank.size not in (None, run.expected)
        or rank.sum not in (None, run.total)
        or not rank.uniform
        for rank in run.ranks
    )


def read_nccl_network(log: str) -> str:
    """Return the network that NCCL's log says it chose, such as IB or Socket, or else ""."""
    for pattern in NCCL_NETWORKS:
        match = pattern.search(log)
        if match:
            return match.group(1).strip()
    return ""


def read_nccl_transports(log: str) -> tuple[str, ...]:
    """Return the transports by which NCCL's log says it connected the GPUs, such as P2P."""
    names = {name.replace("direct shared memory", "SHM") for name in NCCL_TRANSPORT.findall(log)}
    return tuple(sorted(names))


def excerpt_output(output: str) -> str:
    """Return the part of a failed run's output that is worth showing: NCCL's warnings, if any.

    A long output keeps its start too, since what launchers print last is only that a rank has gone.
    """
    lines = NCCL_WARNING.findall(output) or output.splitlines()
    useful = [line.strip() for line in lines if re.search(r"\w", line) and "NCCL INFO" not in line]

    text = "\n".join(dict.fromkeys(useful))
    if len(text) <= MAX_EXCERPT_LENGTH:
        return text

    half = MAX_EXCERPT_LENGTH // 2
    return f"{text[:half]}\n...\n{text[-half:]}"
