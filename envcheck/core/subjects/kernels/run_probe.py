"""Runs a probe that names each step before taking it, so that a crash or a hang has a place."""

from __future__ import annotations

import json
from typing import Any, Mapping, Sequence

from envcheck.core.context import TargetContext
from envcheck.core.facts.kernels import Ending
from envcheck.core.health.probing import BEFORE_FIRST_STEP, EXIT
from envcheck.core.process.child import Ended, run_child
from envcheck.core.process.hang_detector import HangDetector
from envcheck.core.process.protocol import answers, ending, script
from envcheck.core.redaction import redact

MAX_TEXT = 4000


def ask(
    context: TargetContext,
    python: Sequence[str],
    probe: str,
    request: Mapping[str, object],
    env: Mapping[str, str],
) -> tuple[Ending, dict[str, Any]]:
    """How it ended, and the last value that it gave for each key."""
    argv = [*python, "-c", script(probe), json.dumps(request)]
    pace = HangDetector(context.plan.timeout)
    try:
        ended = run_child(
            argv,
            env=env,
            cwd=context.launch.workdir,
            timeout=context.plan.timeout,
            watch=pace.watch,
        )
    except OSError as error:
        return Ending("unable", detail=f"{error.filename or python[0]}: {error.strerror}"), {}

    said = {
        key: value
        for line in answers(ended.answer.decode("utf-8", "replace"))
        for key, value in line.items()
    }
    step = said.get("step", BEFORE_FIRST_STEP)
    if said.get("result", "ok") != "ok":
        result, detail = said["result"], said.get("detail", "")
    else:
        result, detail = _how_it_ended(context, ended, pace)
    if step == EXIT and (ended.status == 0 or result == "slow"):
        return Ending(), said

    stderr = redact(ended.stderr.decode("utf-8", "replace"), context.env)[-MAX_TEXT:]
    if step == BEFORE_FIRST_STEP and result not in ("crash", "slow"):
        last = stderr.strip().rpartition("\n")[2]
        return Ending(
            "unable", detail=f"{python[0]} did not start the probe: {last or detail}"
        ), said
    return Ending(
        result, step, said.get("code"), redact(detail, context.env)[:MAX_TEXT], stderr
    ), said


def _how_it_ended(context: TargetContext, ended: Ended, pace: HangDetector) -> tuple[str, str]:
    timeout = context.plan.timeout
    if ended.status is None:
        return "hang", f"no answer in {timeout:g} s, and SIGKILL did not end it"
    if ended.timed_out and pace.excuse():
        return "slow", f"it was still at work after {timeout:g} s"
    return ending(None if ended.timed_out else ended.status, timeout)
