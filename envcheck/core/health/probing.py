"""Runs a probe of a GPU driver, and tells a slow start from a hang and a crash.

A probe names each step before it takes it. Without persistence mode, NVIDIA's driver brings every GPU up for the
first process that opens it, and down after the last. That takes 25 to 40 s on 8 GPUs (Azure/AgentBaker, pull
requests 2829 and 2897), so the steps that do it get more time than the others.
"""

from __future__ import annotations

import contextlib
import os
import signal
import sys
import time
from typing import Any, Mapping, NamedTuple, Sequence

from envcheck.core.process.child import Ended, run_child
from envcheck.core.process.protocol import answers, script, signal_name

START_TIMEOUT = 45.0  # a start that takes longer is a hang
BEFORE_FIRST_STEP = "the probe's start"
EXIT = "exit"  # the step in which the libraries' exit handlers run
_SLOW_STEPS = ("nvmlInit", "nvmlDeviceGetHandleByIndex", "cuInit", EXIT)

SLOW_FIX = (
    "Raise --timeout. Without persistence mode NVIDIA's driver needs up to 40 s to start; "
    "run nvidia-persistenced on the host to make that quick."
)
START_FIX = "Python crashes before any driver is loaded. Check LD_PRELOAD, LD_LIBRARY_PATH and /etc/ld.so.preload."


class Timeouts(NamedTuple):
    deadline: float  # of the whole probe, on the monotonic clock
    call: float  # seconds for one call that does not start or stop the GPUs

    @classmethod
    def after(cls, seconds: float) -> Timeouts:
        return cls(deadline=time.monotonic() + seconds, call=seconds)


class Failure(NamedTuple):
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
) -> tuple[list[dict[str, Any]], Failure | None]:
    """Return the lines of the probe's answer, and what kept it from a clean exit. Raises OSError if it cannot start."""
    argv = [sys.executable, "-I", "-S", "-B", "-c", script(probe), *arguments]
    clock = _StepClock(timeouts.call)
    allowed = max(0.0, timeouts.deadline - clock.started)
    ended = run_child(
        argv, env=env, cwd=cwd, timeout=allowed, stdin=stdin.encode(), keep=4096, watch=clock.watch
    )

    lines = answers(ended.answer.decode("utf-8", "replace"))
    step = _last_step(lines)
    if ended.timed_out or ended.status in (None, -signal.SIGALRM):
        waited = max(0.0, clock.started + ended.seconds - clock.step_started)
        return lines, _explain_timeout(step, waited, hang_after=min(timeouts.call, allowed / 2))
    return lines, _explain_exit(step, ended)


class _StepClock:
    """Notes when the probe last answered, and ends it if an ordinary call takes too long."""

    def __init__(self, call_timeout: float) -> None:
        self.started = self.step_started = time.monotonic()
        self._call_timeout = call_timeout
        self._answered = 0

    def watch(self, pid: int, answer: bytearray) -> None:
        if len(answer) > self._answered:
            self._answered = len(answer)
            self.step_started = time.monotonic()
        if time.monotonic() - self.step_started < self._call_timeout:
            return

        if _last_step(answers(answer.decode("utf-8", "replace"))) not in (
            BEFORE_FIRST_STEP,
            *_SLOW_STEPS,
        ):
            with contextlib.suppress(ProcessLookupError):
                os.killpg(pid, signal.SIGALRM)


def _last_step(lines: Sequence[Mapping[str, Any]]) -> str:
    return next((line["step"] for line in reversed(lines) if "step" in line), BEFORE_FIRST_STEP)


def _explain_timeout(step: str, waited: float, hang_after: float) -> Failure | None:
    if step == BEFORE_FIRST_STEP:
        return Failure("unknown", step, f"the probe did not start: no answer in {waited:.1f} s")
    if waited >= (START_TIMEOUT if step in _SLOW_STEPS else hang_after):
        return Failure("hang", step, f"{step} hangs: no answer in {waited:.1f} s")
    if step == EXIT:  # all was answered, and the GPUs are still going down
        return None
    return Failure("slow", step, f"{step} had run for {waited:.1f} s when the time was up")


def _explain_exit(step: str, ended: Ended) -> Failure | None:
    if ended.status == 0 and step == EXIT:
        return None
    if ended.status and ended.status < 0:
        return Failure("crash", step, f"{step} crashes with {signal_name(-ended.status)}")

    last_line = ended.stderr.decode("utf-8", "replace").strip().rpartition("\n")[2][:300]
    detail = f"the probe ended with status {ended.status}"
    return Failure("unknown", step, f"{detail}: {last_line}" if last_line else detail)
