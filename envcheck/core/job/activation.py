"""The environment that a job really starts in, once the ENTRYPOINT has run.

An ENTRYPOINT that only wraps its arguments is run around a command that prints the environment.
One that is the application is never run, and its changes are worked out from its text. A change
that could not be applied is reported, with the lines that make it.
"""

from __future__ import annotations

import contextlib
from dataclasses import replace
from typing import Sequence

from envcheck.core.facts.target import Activation
from envcheck.core.filesystem import FileSystem, Unreadable
from envcheck.core.job.entrypoint import CommandAnalysis, read_command, read_wrapper
from envcheck.core.job.expansion import is_known
from envcheck.core.job.exports import read_exports, with_host_libraries
from envcheck.core.job.main_process import read_main_process
from envcheck.core.job.run_entrypoint import NotApplied, capture_environment, diagnose_failure
from envcheck.core.job.scope import ShellState
from envcheck.core.plan import Launch, Plan
from envcheck.core.process.child import ANSWER_FD, ChildResult
from envcheck.core.redaction import SEARCH_VARIABLES, Redactor

# Shells, container engines and envcheck set these. A change in them is not the ENTRYPOINT's doing.
_BOOKKEEPING_VARIABLES = ("_", "SHLVL", "PWD", "OLDPWD", "HOSTNAME", "TERM", ANSWER_FD)


def activate(tree: FileSystem, launch: Launch, plan: Plan) -> tuple[Launch, Activation | None]:
    """Return the launch with the job's variables and working directory.

    With it comes a record of the ENTRYPOINT's part in them, if it has any.
    """
    launch = prepare_launch(tree, launch, plan)
    command = launch.entrypoint + launch.cmd
    if not command and not launch.own_init:
        return launch, None

    analysis = read_command(tree, launch, command, plan.variables)
    if launch.kind == "container":
        return _activate_from_main_process(launch, plan, analysis)

    wrapper = read_wrapper(tree, launch, plan.variables)
    if wrapper.prefix is None:
        reason = "the ENTRYPOINT is the application itself, so it is never run"
        return launch, _record_unapplied(command, analysis, reason)

    job = launch
    if launch.entrypoint:
        try:
            env, workdir = capture_environment(wrapper, launch, plan)
            job = _with_environment(launch, env, workdir)
        except NotApplied as error:
            if error.failure:
                return launch, _record_failure(launch.entrypoint, wrapper, error)
            if wrapper.evidence:
                return launch, _record_unapplied(launch.entrypoint, wrapper, str(error))

    cmd_evidence = tuple(line for line in analysis.evidence if line not in wrapper.evidence)
    if cmd_evidence:
        reason = "the change is part of the image's own command, which is never run"
        return job, _record_unapplied(command, replace(analysis, evidence=cmd_evidence), reason)

    return job, _record_applied(launch.entrypoint, wrapper, before=launch, after=job)


def prepare_launch(tree: FileSystem, launch: Launch, plan: Plan) -> Launch:
    """Return the launch with the plan's variables and command, before any of that has run."""
    launch = replace(launch, env=_initial_environment(tree, launch, plan))
    if plan.command and launch.kind != "container":  # whose own command has already run
        return replace(launch, entrypoint=(), cmd=plan.command)
    return launch


def with_job_state(tree: FileSystem, launch: Launch, state: ShellState, *, start: Launch) -> Launch:
    """Return the launch with the variables and directory that a command was read to leave.

    `start` is the launch before that command. What was seen of it counts where the text is unclear.
    """
    was_observed = launch.image_env is not None
    env = dict(launch.env)
    for name, value in state.list_environment().items():
        is_unclear = name in state.guessed or not is_known(value) or bool(state.unread_code)
        if value == start.env.get(name) or (was_observed and is_unclear):
            continue

        if is_known(value):
            env[name] = value
        elif name in SEARCH_VARIABLES:
            env[name] = ":".join(filter(is_known, value.split(":")))

    for name in SEARCH_VARIABLES:
        if name in start.env and name not in state.variables:
            env.pop(name, None)

    workdir = launch.workdir
    with contextlib.suppress(Unreadable):
        if state.workdir != start.workdir and tree.is_directory(state.workdir):
            workdir = state.workdir

    return replace(launch, env=env, workdir=workdir, image_env=launch.image_env or launch.env)


def update_activation(
    activation: Activation | None, state: ShellState, plan: Plan, *, before: Launch, after: Launch
) -> Activation | None:
    """Return the record of changes that were not run as applied, if their text tells them all."""
    if activation is None or activation.applied or activation.failure:
        return activation

    unclear = [
        name
        for name in (*SEARCH_VARIABLES, *plan.variables)
        if name in state.guessed or not is_known(state.variables.get(name, ""))
    ]
    if unclear or state.unread_code:
        return activation

    changed = _list_changed_variables(before, after)
    return replace(activation, applied=True, reason="", changed=changed) if changed else None


def wrap_as_job(
    tree: FileSystem, launch: Launch, plan: Plan, argv: Sequence[str]
) -> tuple[list[str], Launch]:
    """Return the command line and the launch that put `argv` in the job's place. Nothing is run."""
    launch, _ = activate(tree, launch, replace(plan, tier="static"))
    if launch.kind == "container":
        return list(argv), launch
    return read_wrapper(tree, launch).wrap(argv), launch


def describe_failed_entrypoint(
    tree: FileSystem, launch: Launch, plan: Plan, ended: ChildResult
) -> Activation:
    """Return the record of an ENTRYPOINT that was run elsewhere, and did not run its command."""
    wrapper = read_wrapper(tree, launch, plan.variables)
    return _record_failure(launch.entrypoint, wrapper, diagnose_failure(ended, launch, plan))


def _initial_environment(tree: FileSystem, launch: Launch, plan: Plan) -> dict[str, str]:
    """Return the image's variables, with the plan's on top."""
    scripts = launch.apptainer
    if not scripts:
        return {**launch.env, **plan.env}

    image_env = launch.env
    if not scripts.applied:
        image_env = read_exports(scripts.texts, tree).env
    env = {**image_env, **plan.env}

    # `apptainer exec --env` keeps the directory of the host's libraries on the path.
    if plan.env.get("LD_LIBRARY_PATH"):
        env["LD_LIBRARY_PATH"] = with_host_libraries(plan.env["LD_LIBRARY_PATH"])
    return env


def _activate_from_main_process(
    launch: Launch, plan: Plan, analysis: CommandAnalysis
) -> tuple[Launch, Activation | None]:
    """Take the environment from a running container, whose ENTRYPOINT has already run."""
    command = launch.entrypoint + launch.cmd
    if not launch.own_init:
        reason = "the container's main process is not visible"
        return launch, _record_unapplied(command, analysis, reason)

    try:
        process = read_main_process()
    except OSError as error:
        reason = f"its main process cannot be read: {error.strerror}"
        return launch, _record_unapplied(command, analysis, reason)

    if "PATH" not in process.env:  # as after setproctitle(3)
        reason = "its main process has overwritten its environment"
        return launch, _record_unapplied(command, analysis, reason)

    job = _with_environment(launch, {**process.env, **plan.env}, process.workdir)
    activation = _record_applied(command, analysis, before=launch, after=job)
    if activation is None and process.is_shell:
        reason = "its main process is a shell, whose variables cannot be read"
        return job, _record_unapplied(command, analysis, reason)

    return job, activation


def _with_environment(launch: Launch, env: dict[str, str], workdir: str) -> Launch:
    kept = {name: value for name, value in launch.env.items() if name in _BOOKKEEPING_VARIABLES}
    taken = {name: value for name, value in env.items() if name not in _BOOKKEEPING_VARIABLES}
    return replace(launch, env={**kept, **taken}, workdir=workdir, image_env=launch.env)


def _list_changed_variables(before: Launch, after: Launch) -> tuple[str, ...]:
    names = sorted({*before.env, *after.env})
    return tuple(name for name in names if before.env.get(name) != after.env.get(name))


def _record_applied(
    command: tuple[str, ...], analysis: CommandAnalysis, *, before: Launch, after: Launch
) -> Activation | None:
    """Return the record of the variables that a command changed, or None if it changed none."""
    changed = _list_changed_variables(before, after)
    if not changed:
        return None

    return Activation(
        command=Redactor(after.env).words(command),
        applied=True,
        evidence=analysis.evidence,
        python=analysis.python,
        changed=changed,
    )


def _record_unapplied(
    command: tuple[str, ...], analysis: CommandAnalysis, reason: str
) -> Activation | None:
    """Return the record of changes that were not applied, or None if the command makes none."""
    if not analysis.evidence:
        return None

    return Activation(
        command=Redactor().words(command),
        applied=False,
        reason=reason,
        evidence=analysis.evidence,
        python=analysis.python,
    )


def _record_failure(
    command: tuple[str, ...], analysis: CommandAnalysis, error: NotApplied
) -> Activation:
    return Activation(
        command=Redactor().words(command),
        applied=False,
        reason=str(error),
        evidence=analysis.evidence,
        python=analysis.python,
        failure=error.failure,
    )
