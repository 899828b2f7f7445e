"""Runs the matrix's own commands, and reads their output."""

from __future__ import annotations

import math
import re

from envcheck.core.facts.checks import TIMED_OUT, Checked
from envcheck.core.facts.target import Measurement
from envcheck.core.plan import TIERS, Check
from envcheck.core.process.child import Ended, run_child
from envcheck.core.redaction import Redactor
from envcheck.core.subjects.context import CollectorContext

KEPT_OUTPUT = 16 << 20
LAST_LINES, LONGEST_LINE, MOST_VALUES = 8, 300, 10000


def collect_checks(collector: CollectorContext) -> tuple[Checked, ...]:
    """One after another, so that they do not disturb each other's figures."""
    plan = collector.context.plan
    return tuple(
        _run(collector, check)
        for check in plan.checks
        if TIERS.index(check.tier) <= TIERS.index(plan.tier)
    )


def _run(collector: CollectorContext, check: Check) -> Checked:
    context = collector.context
    context.progress(f"running {check.name}")
    timeout = check.timeout or context.plan.timeout
    try:
        ended = run_child(
            check.argv,
            env=context.env,
            cwd=context.launch.workdir,
            timeout=timeout,
            keep=KEPT_OUTPUT,
        )
    except (OSError, ValueError) as refusal:
        return Checked(check.name, f"cannot be started: {getattr(refusal, 'strerror', refusal)}")
    text = b"\n".join((ended.stdout, ended.stderr)).decode("utf-8", "replace")
    error = _error(ended, timeout)
    measured = {name: _last_number(pattern, text) for name, pattern in check.figures.items()}
    collector.figures += [
        Measurement(name, value)
        for name, value in measured.items()
        if value is not None and not error
    ]
    missing = [pattern for pattern in check.find if not re.search(pattern, text, re.M)]
    missing += [check.figures[name] for name, value in measured.items() if value is None]
    forbidden = (re.search(pattern, text, re.M) for pattern in check.forbid)
    values = re.findall(check.distinct, text, re.M)[:MOST_VALUES] if check.distinct else []

    # Before a line is cut, which could leave a part of a secret that nothing recognises.
    redactor = Redactor(context.env)
    redactor.add_command_line(check.argv)

    def safe(lines: list[str]) -> tuple[str, ...]:
        return tuple(redactor.text(line)[:LONGEST_LINE] for line in lines)

    return Checked(
        check.name,
        error,
        tuple(missing),
        safe([found.group() for found in forbidden if found]),
        safe(values),
        safe([line for line in text.splitlines() if line.strip()][-LAST_LINES:]),
        round(ended.seconds, 2),
    )


def _error(ended: Ended, timeout: float) -> str:
    if ended.timed_out or ended.status is None:
        return f"{TIMED_OUT} {timeout:g} s"
    if ended.status:
        return (
            f"was ended by signal {-ended.status}"
            if ended.status < 0
            else f"exited with status {ended.status}"
        )
    if max(len(ended.stdout), len(ended.stderr)) >= KEPT_OUTPUT:
        return f"printed more than the {KEPT_OUTPUT >> 20} MiB that are searched"
    return ""


def _last_number(pattern: str, text: str) -> float | None:
    """Benchmarks print their warm-up first and their summary last."""
    try:
        number = float(re.findall(pattern, text, re.M)[-1])
    except (IndexError, ValueError):
        return None
    return number if math.isfinite(number) else None
