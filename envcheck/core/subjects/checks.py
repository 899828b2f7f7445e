"""Runs the matrix's own commands, and reads their output."""

from __future__ import annotations

import math
import re

from envcheck.core.facts.checks import TIMED_OUT, Checked
from envcheck.core.facts.target import Measurement
from envcheck.core.plan import TIERS, Check
from envcheck.core.process.child import ChildResult, run_child
from envcheck.core.redaction import Redactor
from envcheck.core.subjects.context import CollectorContext

MAX_OUTPUT_SIZE = 16 << 20  # bytes of each stream that are searched
MAX_OUTPUT_LINES = 8  # the last ones are kept in the facts
MAX_LINE_LENGTH = 300
MAX_VALUES = 10000


def collect_checks(collector: CollectorContext) -> tuple[Checked, ...]:
    """Run the checks that the tier allows, and return their results.

    They run one after another, so that they do not disturb each other's measurements.
    """
    plan = collector.context.plan

    results = []
    for check in plan.checks:
        if TIERS.index(check.tier) <= TIERS.index(plan.tier):
            results.append(_run_check(collector, check))
    return tuple(results)


def _run_check(collector: CollectorContext, check: Check) -> Checked:
    context = collector.context
    context.progress(f"running {check.name}")

    timeout = check.timeout or context.plan.timeout
    try:
        ended = run_child(
            check.argv,
            env=context.env,
            cwd=context.launch.workdir,
            timeout=timeout,
            keep=MAX_OUTPUT_SIZE,
        )
    except (OSError, ValueError) as refusal:
        return Checked(check.name, f"cannot be started: {getattr(refusal, 'strerror', refusal)}")

    output = b"\n".join((ended.stdout, ended.stderr)).decode("utf-8", "replace")
    error = _describe_failure(ended, timeout)

    missing = [pattern for pattern in check.find if not re.search(pattern, output, re.M)]
    for name, pattern in check.figures.items():
        value = _find_last_number(pattern, output)
        if value is None:
            missing.append(pattern)
        elif not error:
            collector.measurements.append(Measurement(name, value))

    redactor = Redactor(context.env)
    redactor.add_command_line(check.argv)
    lines = [line for line in output.splitlines() if line.strip()]

    return Checked(
        name=check.name,
        error=error,
        missing=tuple(missing),
        forbidden=_redact_and_shorten(redactor, _find_forbidden(check, output)),
        values=_redact_and_shorten(redactor, _find_values(check, output)),
        output=_redact_and_shorten(redactor, lines[-MAX_OUTPUT_LINES:]),
        seconds=round(ended.seconds, 2),
    )


def _describe_failure(ended: ChildResult, timeout: float) -> str:
    """Return what went wrong with a command, or nothing if it succeeded."""
    if ended.timed_out or ended.status is None:
        return f"{TIMED_OUT} {timeout:g} s"
    if ended.status < 0:
        return f"was killed by signal {-ended.status}"
    if ended.status > 0:
        return f"exited with status {ended.status}"
    if max(len(ended.stdout), len(ended.stderr)) >= MAX_OUTPUT_SIZE:
        return f"printed more than the {MAX_OUTPUT_SIZE >> 20} MiB that are searched"
    return ""


def _find_last_number(pattern: str, output: str) -> float | None:
    """Return the last match as a number. Benchmarks print their summary after their warm-up."""
    try:
        number = float(re.findall(pattern, output, re.M)[-1])
    except (IndexError, ValueError):
        return None
    return number if math.isfinite(number) else None


def _find_forbidden(check: Check, output: str) -> list[str]:
    texts = []
    for pattern in check.forbid:
        match = re.search(pattern, output, re.M)
        if match:
            texts.append(match.group())

    return texts


def _find_values(check: Check, output: str) -> list[str]:
    if not check.distinct:
        return []
    return re.findall(check.distinct, output, re.M)[:MAX_VALUES]


def _redact_and_shorten(redactor: Redactor, lines: list[str]) -> tuple[str, ...]:
    # Cutting a line first could leave a part of a secret that nothing recognises.
    return tuple(redactor.text(line)[:MAX_LINE_LENGTH] for line in lines)
