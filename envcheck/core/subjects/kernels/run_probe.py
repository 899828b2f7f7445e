"""Runs a probe that reports each step before it takes it, so that a crash or a hang has a place."""

from __future__ import annotations

import json
from typing import Any, Mapping, Sequence

from envcheck.core.context import TargetContext
from envcheck.core.facts.kernels import Ending
from envcheck.core.health.probing import BEFORE_FIRST_STEP, EXIT_STEP
from envcheck.core.process.child import ChildResult, run_child
from envcheck.core.process.hang_detector import HangDetector
from envcheck.core.process.protocol import describe_ending, parse_answers, read_probe_script
from envcheck.core.redaction import redact

MAX_TEXT_LENGTH = 4000


def run_probe(
    context: TargetContext,
    python: Sequence[str],
    probe: str,
    request: Mapping[str, object],
    env: Mapping[str, str],
) -> tuple[Ending, dict[str, Any]]:
    """Run a probe, and return how it ended and the last value that it gave for each key."""
    argv = [*python, "-c", read_probe_script(probe), json.dumps(request)]
    timeout = context.plan.timeout
    detector = HangDetector(timeout)

    try:
        ended = run_child(
            argv, env=env, cwd=context.launch.workdir, timeout=timeout, watch=detector.watch
        )
    except OSError as error:
        return Ending("unable", detail=f"{error.filename or python[0]}: {error.strerror}"), {}

    answer: dict[str, Any] = {}
    for line in parse_answers(ended.answer.decode("utf-8", "replace")):
        answer.update(line)

    return _read_ending(context, ended, answer, detector=detector, python=python[0]), answer


def _read_ending(
    context: TargetContext,
    ended: ChildResult,
    answer: dict[str, Any],
    *,
    detector: HangDetector,
    python: str,
) -> Ending:
    result = answer.get("result", "ok")
    detail = answer.get("detail", "")
    if result == "ok":  # the probe reported no fault of its own
        result, detail = _describe_process_end(ended, detector, context.plan.timeout)

    step = answer.get("step", BEFORE_FIRST_STEP)
    if step == EXIT_STEP and (ended.status == 0 or result == "slow"):
        return Ending()

    stderr = redact(ended.stderr.decode("utf-8", "replace"), context.env)[-MAX_TEXT_LENGTH:]
    if step == BEFORE_FIRST_STEP and result not in ("crash", "slow"):
        last_line = stderr.strip().rpartition("\n")[2]
        return Ending("unable", detail=f"{python} did not start the probe: {last_line or detail}")

    return Ending(
        result=result,
        step=step,
        code=answer.get("code"),
        detail=redact(detail, context.env)[:MAX_TEXT_LENGTH],
        stderr=stderr,
    )


def _describe_process_end(
    ended: ChildResult, detector: HangDetector, timeout: float
) -> tuple[str, str]:
    """Return hang, slow, crash or exit, and the detail."""
    if ended.status is None:
        return "hang", f"no answer in {timeout:g} s, and SIGKILL did not stop it"
    if ended.timed_out and detector.explain_slowness():
        return "slow", f"it was still running after {timeout:g} s"

    status = None if ended.timed_out else ended.status
    return describe_ending(status, timeout)
