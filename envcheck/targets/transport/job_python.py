"""Where the collector could not try the job's Python, it is started by itself, to tell a crash from an old Python."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace

from envcheck.core.agent import Output
from envcheck.core.facts.loading import EntryPoint, Probe
from envcheck.core.facts.target import Facts
from envcheck.core.filesystem import FileSystem
from envcheck.core.job.activation import as_job, failed_entrypoint
from envcheck.core.plan import Launch, Plan
from envcheck.core.process.child import Ended
from envcheck.core.process.protocol import ending, killed_by
from envcheck.core.redaction import redact

MAX_STDERR = 4000
_STARTED = "envcheck-started"
# Python 2 runs it too. It has no blanks, so that an ENTRYPOINT with a bare $@ keeps it whole.
_PROGRAM = "print('envcheck-'+'started')"


Run = Callable[[Sequence[str]], Output]


def start_job_python(facts: Facts, tree: FileSystem, launch: Launch, plan: Plan, run: Run) -> Facts:
    """Return the facts of the files, with the failure of the job's Python or of its ENTRYPOINT if there is one."""
    python = _find_job_python(facts, plan)
    if python is None:
        return facts

    alone = [python, "-B", "-c", _PROGRAM]
    wrapped, _ = as_job(tree, launch, plan, alone)
    job_launch = replace(launch, env={**launch.env, **plan.env})

    output = run(wrapped)
    if _has_started(output):
        return facts

    if wrapped != alone and _has_started(run(alone)):
        return replace(
            facts, activation=failed_entrypoint(tree, job_launch, plan, _as_ended(output))
        )
    return _with_failed_start(facts, python, _as_probe(output, job_launch, plan))


def start_bare_python(facts: Facts, launch: Launch, plan: Plan, run: Run) -> Facts:
    """Do the same at tier static, which runs neither the ENTRYPOINT nor start-up hooks."""
    if (
        facts.python is None or facts.activation
    ):  # what the ENTRYPOINT sets may be all that the interpreter lacks
        return facts

    output = run([facts.python.path, "-B", "-S", "-c", _PROGRAM])
    if _has_started(output):
        return facts

    job_launch = replace(launch, env={**launch.env, **plan.env})
    return _with_failed_start(facts, facts.python.path, _as_probe(output, job_launch, plan))


def _find_job_python(facts: Facts, plan: Plan) -> str | None:
    activation = facts.unapplied
    if activation and activation.python and not plan.python:
        return activation.python
    return facts.python.path if facts.python else None


def _has_started(output: Output) -> bool:
    return output.status == 0 and _STARTED in output.stdout


def _as_ended(output: Output) -> Ended:
    return Ended(
        status=output.status,
        timed_out=output.status is None,
        seconds=0.0,
        answer=b"",
        stdout=output.stdout.encode(),
        stderr=output.stderr.encode(),
    )


def _as_probe(output: Output, launch: Launch, plan: Plan) -> Probe:
    signal_number = killed_by(output.status)
    status = -signal_number if signal_number else output.status
    result, error = ending(status, plan.timeout)
    return Probe(result=result, error=error, stderr=redact(output.stderr, launch.env)[-MAX_STDERR:])


def _with_failed_start(facts: Facts, python: str, probe: Probe) -> Facts:
    interpreter = EntryPoint(name="python", kind="interpreter", origin="core", path=python)
    others = []
    for entry in facts.entry_points:
        if entry.kind != "interpreter":
            others.append(entry)
        elif entry.path == python:
            interpreter = entry
    return replace(facts, entry_points=(replace(interpreter, probe=probe), *others))
