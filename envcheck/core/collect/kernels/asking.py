"""Runs a probe that names each step before taking it, so that a crash or a hang has a place."""

from __future__ import annotations

import json
from typing import Any, Mapping, Sequence

from envcheck.core.collect.environment import scrub
from envcheck.core.collect.survey import Survey
from envcheck.core.facts.kernels import Ending
from envcheck.core.probes.child import Ended, run_child
from envcheck.core.probes.protocol import answers, ending, script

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
    said = {key: value for line in answers(ended.answer.decode("utf-8", "replace")) for key, value in line.items()}
    result, detail = (said["result"], said.get("detail", "")) if "result" in said else _unanswered(survey, ended)
    if result == "ok":
        return Ending(), said
    stderr = scrub(ended.stderr.decode("utf-8", "replace"), survey.env)[-MAX_TEXT:]
    if "step" not in said:
        last = stderr.strip().rpartition("\n")[2]
        return Ending("unable", detail=f"{python[0]} did not start the probe: {last or detail}"), said
    return Ending(result, said["step"], said.get("code"), scrub(detail, survey.env)[:MAX_TEXT], stderr), said


def _unanswered(survey: Survey, ended: Ended) -> tuple[str, str]:
    result, detail = ending(None if ended.timed_out else ended.status, survey.plan.timeout)
    return result, f"{detail}, and SIGKILL did not end it" if ended.status is None else detail
