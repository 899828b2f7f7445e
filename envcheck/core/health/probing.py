"""Runs a probe of a GPU driver, and tells a slow start from a hang and a crash.

A probe names each step before it takes it. Without persistence mode, NVIDIA's driver brings every
GPU up for the first process that opens it, and down after the last. That takes 25 to 40 s on 8 GPUs
(Azure/AgentBaker, pull requests 2829 and 2897), so the steps that do it get more time.
"""

from __future__ import annotations

import contextlib
import os
import signal
import sys
import time
from typing import Any, Mapping, NamedTuple, Sequence

from envcheck.core.process.child import ChildResult, run_child
from envcheck.core.process.protocol import parse_answers, read_probe_script, signal_name

START_TIMEOUT = 45.0  # a start that takes longer is a hang
BEFORE_FIRST_STEP = "the probe's start"
EXIT_STEP = "exit"  # the step in which the libraries' exit handlers run
_SLOW_STEPS = ("nvmlInit", "nvmlDeviceGetHandleByIndex", "cuInit", EXIT_STEP)
_MAX_OUTPUT = 4096
_MAX_ERROR_LENGTH = 300

SLOW_FIX = (
    "Raise --timeout. Without persistence mode NVIDIA's driver needs up to 40 s to start; "
    "run nvidia-persistenced on the host to make that quick."
)
START_FIX = (
    "Python crashes before any driver is loaded. Check LD_PRELOAD, LD_LIBRARY_PATH and "
    "/etc/ld.so.preload."
)


class Timeouts(NamedTuple):
    deadline: float  # of the whole probe, on the monotonic clock
    call: float  # seconds for one call that does not start or stop the GPUs

    @classmethod
    def after(cls, seconds: float) -> Timeouts:
        return cls(deadline=time.monotonic() + seconds, call=seconds)


class ProbeFailure(NamedTuple):
    """What kept a probe from a clean exit. The fields are also those of `Driver`."""

    state: str  # slow, hang, crash or unknown
    step: str
    detail: str


def run_probe(
    probe: str,
    arguments: Sequence[str],
    *,
    env: Mapping[str, str],
    cwd: str,
    timeouts: Timeouts,
    stdin: str = "",
) -> tuple[list[dict[str, Any]], ProbeFailure | None]:
    """Return the lines of the probe's answer, and any failure. Raise OSError if it cannot start."""
    argv = [sys.executable, "-I", "-S", "-B", "-c", read_probe_script(probe), *arguments]
    clock = _StepClock(timeouts.call)
    timeout = max(0.0, timeouts.deadline - clock.started)
    result = run_child(
        argv,
        env=env,
        cwd=cwd,
        timeout=timeout,
        stdin=stdin.encode(),
        keep=_MAX_OUTPUT,
        watch=clock.watch,
    )

    lines = parse_answers(result.answer.decode("utf-8", "replace"))
    step = _find_last_step(lines)
    if result.timed_out or result.status in (None, -signal.SIGALRM):
        ended_at = clock.started + result.seconds
        waited = max(0.0, ended_at - clock.step_started)
        return lines, _explain_timeout(step, waited, hang_after=min(timeouts.call, timeout / 2))

    return lines, _explain_exit(step, result)


class _StepClock:
    """Notes when the probe last answered, and ends it if an ordinary call takes too long."""

    def __init__(self, call_timeout: float) -> None:
        self.started = time.monotonic()
        self.step_started = self.started
        self._call_timeout = call_timeout
        self._answer_size = 0

    def watch(self, pid: int, answer: bytearray) -> None:
        if len(answer) > self._answer_size:
            self._answer_size = len(answer)
            self.step_started = time.monotonic()

        if time.monotonic() - self.step_started < self._call_timeout:
            return

        step = _find_last_step(parse_answers(answer.decode("utf-8", "replace")))
        if step != BEFORE_FIRST_STEP and step not in _SLOW_STEPS:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(pid, signal.SIGALRM)


def _find_last_step(lines: Sequence[Mapping[str, Any]]) -> str:
    for line in reversed(lines):
        if "step" in line:
            return str(line["step"])
    return BEFORE_FIRST_STEP


def _explain_timeout(step: str, waited: float, hang_after: float) -> ProbeFailure | None:
    if step == BEFORE_FIRST_STEP:
        detail = f"the probe did not start: no answer in {waited:.1f} s"
        return ProbeFailure("unknown", step, detail)

    if step in _SLOW_STEPS:
        hang_after = START_TIMEOUT
    if waited >= hang_after:
        return ProbeFailure("hang", step, f"{step} hangs: no answer in {waited:.1f} s")

    if step == EXIT_STEP:  # all was answered, and the GPUs are still going down
        return None
    return ProbeFailure("slow", step, f"{step} had run for {waited:.1f} s when the timeout expired")


def _explain_exit(step: str, result: ChildResult) -> ProbeFailure | None:
    if result.status == 0 and step == EXIT_STEP:
        return None
    if result.status and result.status < 0:
        return ProbeFailure("crash", step, f"{step} crashes with {signal_name(-result.status)}")

    stderr = result.stderr.decode("utf-8", "replace").strip()
    last_line = stderr.rpartition("\n")[2]

    detail = f"the probe exited with status {result.status}"
    if last_line:
        detail += f": {last_line[:_MAX_ERROR_LENGTH]}"
    return ProbeFailure("unknown", step, detail)
