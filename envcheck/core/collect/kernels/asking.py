"""Runs a probe that names each step before taking it, so that a crash or a hang has a place."""

from __future__ import annotations

import contextlib
import json
import signal
from typing import Any, Mapping, Sequence

from envcheck.core.collect.environment import scrub
from envcheck.core.collect.imports import script
from envcheck.core.collect.survey import Survey
from envcheck.core.facts.kernels import Ending
from envcheck.core.probes.child import Ended, run_child

MAX_TEXT = 4000


def ask(
    survey: Survey, python: Sequence[str], probe: str, request: Mapping[str, object], env: Mapping[str, str]
) -> tuple[Ending, dict[str, Any]]:
    """How it ended, and the last value that it gave for each key."""
    argv = [*python, "-c", script(probe), json.dumps(request)]
    try:
        ended = run_child(argv, env=env, cwd=survey.launch.workdir, timeout=survey.plan.timeout)
    except OSError as error:
        return Ending("unable", detail=f"{error.filename or python[0]}: {error.strerror}"), {}
    said: dict[str, Any] = {}
    for line in ended.answer.decode("utf-8", "replace").splitlines():
        with contextlib.suppress(ValueError):
            said.update(json.loads(line) if line.startswith("{") else {})
    result, detail = (said["result"], said.get("detail", "")) if "result" in said else _unanswered(survey, ended)
    if result == "ok":
        return Ending(), said
    stderr = scrub(ended.stderr.decode("utf-8", "replace"), survey.env)[-MAX_TEXT:]
    if "step" not in said:
        last = stderr.strip().rpartition("\n")[2]
        return Ending("unable", detail=f"{python[0]} did not start the probe: {last or detail}"), said
    return Ending(result, said["step"], said.get("code"), scrub(detail, survey.env)[:MAX_TEXT], stderr), said


def _unanswered(survey: Survey, ended: Ended) -> tuple[str, str]:
    if ended.timed_out or ended.status is None:
        return "hang", f"no answer in {survey.plan.timeout:g} s" + ", and SIGKILL did not end it" * (
            ended.status is None
        )
    if ended.status < 0:
        known = {member.value: member.name for member in signal.Signals}
        return "crash", known.get(-ended.status, f"signal {-ended.status}")
    return "exit", f"exit status {ended.status}"
