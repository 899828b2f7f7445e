"""Starts the job's Python by itself, where the collector could not run on it.

That tells a Python that crashes from one that is only too old for the collector.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace

from envcheck.core.agent import Output
from envcheck.core.facts.loading import EntryPoint, Probe
from envcheck.core.facts.target import Facts
from envcheck.core.filesystem import FileSystem
from envcheck.core.job.activation import describe_failed_entrypoint, wrap_as_job
from envcheck.core.plan import Launch, Plan
from envcheck.core.process.child import ChildResult
from envcheck.core.process.protocol import describe_ending, find_fatal_signal
from envcheck.core.redaction import redact

MAX_STDERR = 4000
_STARTED_ANSWER = "envcheck-started"
# Python 2 runs it too. It has no blanks, so that an ENTRYPOINT with a bare $@ keeps it whole.
_TEST_PROGRAM = "print('envcheck-'+'started')"

RunInTarget = Callable[[Sequence[str]], Output]


def check_job_python(
    facts: Facts, *, tree: FileSystem, launch: Launch, plan: Plan, run: RunInTarget
) -> Facts:
    """Return the facts, with the failure of the job's Python or its ENTRYPOINT if there is one."""
    python = _find_job_python(facts, plan)
    if python is None:
        return facts

    bare_argv = [python, "-B", "-c", _TEST_PROGRAM]
    job_argv, _ = wrap_as_job(tree, launch, plan, bare_argv)
    output = run(job_argv)
    if _has_started(output):
        return facts

    job_launch = _with_plan_variables(launch, plan)
    has_entrypoint = job_argv != bare_argv
    if has_entrypoint and _has_started(run(bare_argv)):
        activation = describe_failed_entrypoint(tree, job_launch, plan, _convert_to_ended(output))
        return replace(facts, activation=activation)

    probe = _convert_to_probe(output, job_launch, plan)
    return _with_failed_start(facts, python, probe)


def check_bare_python(facts: Facts, *, launch: Launch, plan: Plan, run: RunInTarget) -> Facts:
    """Return the facts, with the failure of the job's Python if it does not start.

    This is for tier static, so it runs neither the ENTRYPOINT nor start-up hooks.
    """
    if facts.python is None:
        return facts
    if facts.activation:  # what the ENTRYPOINT sets may be all that the interpreter lacks
        return facts

    output = run([facts.python.path, "-B", "-S", "-c", _TEST_PROGRAM])
    if _has_started(output):
        return facts

    probe = _convert_to_probe(output, _with_plan_variables(launch, plan), plan)
    return _with_failed_start(facts, facts.python.path, probe)


def _find_job_python(facts: Facts, plan: Plan) -> str | None:
    activation = facts.unapplied
    if activation and activation.python and not plan.python:
        return activation.python
    if facts.python:
        return facts.python.path
    return None


def _has_started(output: Output) -> bool:
    return output.status == 0 and _STARTED_ANSWER in output.stdout


def _with_plan_variables(launch: Launch, plan: Plan) -> Launch:
    return replace(launch, env={**launch.env, **plan.env})


def _convert_to_ended(output: Output) -> ChildResult:
    return ChildResult(
        status=output.status,
        timed_out=output.status is None,
        seconds=0.0,
        answer=b"",
        stdout=output.stdout.encode(),
        stderr=output.stderr.encode(),
    )


def _convert_to_probe(output: Output, launch: Launch, plan: Plan) -> Probe:
    status = output.status
    if signal_number := find_fatal_signal(status):
        status = -signal_number

    result, error = describe_ending(status, plan.timeout)
    stderr = redact(output.stderr, launch.env)
    return Probe(result=result, error=error, stderr=stderr[-MAX_STDERR:])


def _with_failed_start(facts: Facts, python: str, probe: Probe) -> Facts:
    """Return the facts with this Python, and its failed probe, as their only interpreter."""
    interpreter = EntryPoint(name="python", kind="interpreter", origin="core", path=python)
    other_entry_points = []
    for entry_point in facts.entry_points:
        if entry_point.kind != "interpreter":
            other_entry_points.append(entry_point)
        elif entry_point.path == python:
            interpreter = entry_point

    failed_interpreter = replace(interpreter, probe=probe)
    return replace(facts, entry_points=(failed_interpreter, *other_entry_points))
