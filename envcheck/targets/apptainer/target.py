"""A SIF file or a sandbox, as `apptainer exec` starts it."""

from __future__ import annotations

import contextlib
import errno
import os
import re
import subprocess
from abc import abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

from envcheck.core.facts.target import Facts, Fallback
from envcheck.core.filesystem import DirectoryFileSystem, FileSystem, Unreadable
from envcheck.core.job.exports import PLACEHOLDER_HOME, read_env_scripts, read_exports
from envcheck.core.job.main_process import parse_environ
from envcheck.core.kinds import TargetKind
from envcheck.core.plan import DOCKER_PATH, EnvScripts, Launch, Plan
from envcheck.core.subjects.apptainer.data import ENV_DIRECTORY, HOST_MOUNTED_DIRECTORIES
from envcheck.core.subjects.files import search_files
from envcheck.errors import TargetError
from envcheck.model.progress import Progress
from envcheck.targets.apptainer.hidden_files import Searches, add_hidden_files, mark_scripts_unseen
from envcheck.targets.apptainer.runtime import (
    Runtime,
    detect_gpu_options,
    has_gpu_option,
    kill_on_exit,
    make_scratch_directory,
)
from envcheck.targets.apptainer.sif import Sif
from envcheck.targets.base import ignore_progress
from envcheck.targets.squashfs.unpacking import find_unsquashfs, list_squashfs, unpack_squashfs
from envcheck.targets.transport.collector import CollectorNotStarted
from envcheck.targets.transport.prefix import (
    START_TIMEOUT,
    WRONG_CPU_ERROR,
    CannotRun,
    PrefixTarget,
)
from envcheck.targets.transport.process import Command, find_error_line, run_command

# The image's scripts may print too, so the command line is printed first to mark where the
# variables start.
_PRINT_ENVIRONMENT = ("cat", "/proc/self/cmdline", "/proc/self/environ")
_ENVIRONMENT_MARK = "\0".join(_PRINT_ENVIRONMENT[1:]) + "\0"
# The shell and Apptainer set these for their own use.
_IGNORED_VARIABLES = ("_", "PWD", "PS1", "PROMPT_COMMAND", "APPTAINER_BIND", "SINGULARITY_BIND")
_OWN_SETUP = "Apptainer starts it as its caller, on a read-only image, and has rules of its own"

# An error of Apptainer's own, which may be in colour
_RUNTIME_ERROR = re.compile(r"^(?:\x1b\[\d+m)?(?:FATAL|ERROR) *:", re.MULTILINE)
_MAX_RUNTIME_ERROR_LENGTH = 500
# Apptainer prints this for a script that it cannot parse, and goes on without that whole script.
_SCRIPT_ERROR = re.compile(r"^source: /.*", re.MULTILINE)
_MAX_SCRIPT_ERROR_LENGTH = 1000


def read_launch(kind: TargetKind, tree: FileSystem) -> Launch:
    """Return how a job starts in an image, from reading its environment scripts. None is run."""
    try:
        texts = read_env_scripts(tree)
    except Unreadable as error:
        raise TargetError(f"its environment cannot be read: {error}") from None

    return Launch(
        kind=kind,
        env=read_exports(texts).env,
        hostname=os.uname().nodename,
        apptainer=EnvScripts(texts),
    )


class _ApptainerTarget(PrefixTarget):
    """What a SIF file and a sandbox share. Without a runtime, only the files can be read."""

    def __init__(
        self, name: str, launch: Launch, runtime: Runtime | None, options: Sequence[str]
    ) -> None:
        super().__init__(name, launch)
        if runtime and options:
            runtime.check_options(options)

        # The name itself could pass for an option or for docker://, or it could be /dev/stdin.
        self._path = os.path.realpath(name)
        self._static_launch = launch  # as it is before any of the image's scripts has run
        self._runtime = runtime
        self._user_options = tuple(options)

        self._user_chooses_gpus = has_gpu_option(options)
        self._gpu_options = () if self._user_chooses_gpus else detect_gpu_options()
        self.default_tier = "gpu" if self._gpu_options or self._user_chooses_gpus else "exec"

        # Each session sets these anew.
        self._options: list[str] = []
        self._scratch = Path()

    @abstractmethod
    def _open_file_system(
        self, progress: Progress
    ) -> contextlib.AbstractContextManager[FileSystem]:
        """Yield the image's files, to be read from this machine."""

    @abstractmethod
    def _search_again(self, searches: Searches, plan: Plan) -> Searches:
        """Return what can be learned about these patterns where the job's container cannot look."""

    def gather(self, plan: Plan, progress: Progress = ignore_progress) -> Facts:
        facts = super().gather(replace(plan, user="", read_only=False), progress)
        if plan.user or plan.read_only:
            return replace(facts, setup_limit=_OWN_SETUP)
        return facts

    def _gather(self, plan: Plan, progress: Progress) -> Facts:
        with self._open_session(plan, progress):
            facts = super()._gather(plan, progress)

        files = add_hidden_files(facts.files, partial(self._search_again, plan=plan))
        return replace(facts, files=files)

    def _run(self, argv: list[str], plan: Plan, input: str) -> subprocess.CompletedProcess[str]:
        session_plan = replace(plan, tier=self.default_tier, timeout=START_TIMEOUT)
        with self._open_session(session_plan, ignore_progress):
            return super()._run(argv, plan, input)

    @contextlib.contextmanager
    def _open_session(self, plan: Plan, progress: Progress) -> Iterator[None]:
        """Prepare the scratch directory, the options and the variables for a series of commands."""
        with contextlib.ExitStack() as stack:
            if self._runtime:
                self._scratch = stack.enter_context(make_scratch_directory())

            gpu_options = self._gpu_options if plan.tier == "gpu" else ()
            with_gpus = bool(gpu_options) or self._user_chooses_gpus
            self._options = [*gpu_options, *self._user_options]
            self._launch = replace(self._static_launch, with_gpus=with_gpus)

            if plan.executes:
                self._prepare_execution(plan, progress)
            yield

    def _prepare_execution(self, plan: Plan, progress: Progress) -> None:
        """Run the image's scripts once. Every later command gets the variables that they left."""
        # As under a plain `apptainer exec`, the job may write to these and its working directory.
        for path in HOST_MOUNTED_DIRECTORIES:
            self._options.append(f"--bind={self._scratch}{path}:{path}")
        self._launch = replace(self._launch, workdir=PLACEHOLDER_HOME)

        progress("applying the environment")
        with contextlib.suppress(CannotRun):  # it is raised again when the collector is started
            self._launch = self._apply_env_scripts(self._launch, plan.timeout)

    def _apply_env_scripts(self, launch: Launch, timeout: float) -> Launch:
        """Return the launch with the variables that the scripts set, or with how they failed."""
        scripts = launch.apptainer or EnvScripts({})
        with kill_on_exit(self._build_exec_command(_PRINT_ENVIRONMENT, env=None)) as command:
            output = run_command(command, input="", timeout=max(timeout, START_TIMEOUT))

        _, mark, environ = output.stdout.rpartition(_ENVIRONMENT_MARK)
        if mark and output.status == 0:
            errors = "; ".join(_SCRIPT_ERROR.findall(output.stderr))
            scripts = replace(scripts, applied=True, failure=errors[:_MAX_SCRIPT_ERROR_LENGTH])
            return replace(launch, env=_parse_job_variables(environ), apptainer=scripts)

        if not self._is_fault_of_scripts(scripts, output.stderr):
            return launch

        if output.status is None:
            failure = "they hang"
        else:
            failure = find_error_line(output.stderr) or f"status {output.status}"
        return replace(launch, apptainer=replace(scripts, failure=failure))

    def _is_fault_of_scripts(self, scripts: EnvScripts, stderr: str) -> bool:
        """Return whether code in the image's scripts kept the variables from being printed."""
        is_cat_missing = '"cat"' in stderr
        # What plain exports break is reported by the loader's rules.
        if is_cat_missing or not read_exports(scripts.texts).code:
            return False

        without_scripts = self._build_exec_command(_PRINT_ENVIRONMENT, env={"PATH": DOCKER_PATH})
        return run_command(without_scripts, input="", timeout=START_TIMEOUT).status == 0

    @contextlib.contextmanager
    def _build_command(
        self, argv: Sequence[str], blank: Sequence[str] = (), env: Mapping[str, str] | None = None
    ) -> Iterator[Command]:
        variables = {**self._launch.env, **dict.fromkeys(blank, ""), **(env or {})}
        yield self._build_exec_command(argv, variables)

    def _build_exec_command(self, argv: Sequence[str], env: Mapping[str, str] | None) -> Command:
        """Return the command that runs `argv` in a container, or raise CannotRun.

        If `env` is None, the image's own scripts run and set the variables.
        """
        if self._runtime is None:
            raise CannotRun("there is no apptainer or singularity on PATH")
        if not self._runtime.allows_binds:
            raise CannotRun(f"the site's {self._runtime.name}.conf has `user bind control = no`")

        return self._runtime.build_command(
            argv, image=self._path, options=self._options, env=env, scratch=self._scratch
        )

    def _check_start(self, program: str, failure: CollectorNotStarted) -> None:
        errors = [line for line in failure.output.splitlines() if _RUNTIME_ERROR.match(line)]
        if not errors:
            return

        last_error = errors[-1]
        is_about_program = re.search(rf'["\s]{re.escape(program)}\b', last_error)
        if is_about_program:
            return

        runtime_name = self._runtime.name if self._runtime else "apptainer"
        cause = " ".join(last_error.split())[:_MAX_RUNTIME_ERROR_LENGTH]
        fallback = Fallback.EXPECTED if WRONG_CPU_ERROR.search(failure.output) else Fallback.ENGINE
        raise CannotRun(f"{runtime_name} cannot start a container here ({cause})", fallback)

    @contextlib.contextmanager
    def _open_files(self, progress: Progress) -> Iterator[tuple[FileSystem, Launch]]:
        with self._open_file_system(progress) as tree:
            workdir = self._static_launch.workdir
            yield tree, replace(self._launch, as_job_user=False, with_gpus=False, workdir=workdir)


class Sandbox(_ApptainerTarget):
    """An image in a directory, as `apptainer build --sandbox` makes it."""

    def __init__(self, name: str, runtime: Runtime, options: Sequence[str]) -> None:
        launch = read_launch("folder", DirectoryFileSystem(name))
        super().__init__(name, launch, runtime, options)

    def _gather(self, plan: Plan, progress: Progress) -> Facts:
        if plan.executes:
            return super()._gather(plan, progress)
        return self._collect_from_files(plan, progress)

    def _search_again(self, searches: Searches, plan: Plan) -> Searches:
        return search_files(DirectoryFileSystem(self._path), searches)

    def _open_file_system(
        self, progress: Progress
    ) -> contextlib.AbstractContextManager[FileSystem]:
        return contextlib.nullcontext(DirectoryFileSystem(self._path))


class SifFile(_ApptainerTarget):
    """An image in a SIF file."""

    def __init__(
        self, name: str, sif: Sif, runtime: Runtime | None, options: Sequence[str]
    ) -> None:
        self.id = sif.id
        self._sif = sif
        self._unsquashfs = find_unsquashfs(runtime.tools_directory if runtime else None)

        with unpack_squashfs(
            self._unsquashfs, os.path.realpath(name), sif.offset, ENV_DIRECTORY
        ) as tree:
            launch = read_launch("image", tree)
        super().__init__(name, launch, runtime, options)

    def _gather(self, plan: Plan, progress: Progress) -> Facts:
        facts = super()._gather(plan, progress)

        if damaged_paths := _list_damaged_paths(facts):
            raise TargetError(
                f"the SIF file's root file system is damaged at {damaged_paths[0]}. "
                "Copy or build it again."
            )
        return facts

    def _search_again(self, searches: Searches, plan: Plan) -> Searches:
        if not self._sif.has_overlay:
            with list_squashfs(self._unsquashfs, self._path, self._sif.offset) as names:
                return search_files(names, searches)

        # Only a container shows what an overlay adds and deletes. At static, /tmp is not covered.
        if plan.executes:
            static_plan = replace(plan, tier="static", files=tuple(searches))
            return self._gather(static_plan, ignore_progress).files
        return mark_scripts_unseen(searches)

    def _build_exec_command(self, argv: Sequence[str], env: Mapping[str, str] | None) -> Command:
        machine = os.uname().machine
        if self._sif.machine not in ("", machine):
            raise CannotRun(f"it is built for {self._sif.machine}, and this machine is {machine}")
        return super()._build_exec_command(argv, env)

    def _open_file_system(
        self, progress: Progress
    ) -> contextlib.AbstractContextManager[FileSystem]:
        if self._sif.has_overlay:
            raise TargetError(
                "the SIF file has an overlay, which only a running container shows, and the "
                "collector cannot run in it here. Check it with Apptainer on the CPU architecture "
                "that it is built for, or without the overlay."
            )

        progress(f"unpacking the files of {self.name}")
        return unpack_squashfs(self._unsquashfs, self._path, self._sif.offset)


def _parse_job_variables(environ: str) -> dict[str, str]:
    variables = parse_environ(environ.encode())
    return {name: value for name, value in variables.items() if name not in _IGNORED_VARIABLES}


def _list_damaged_paths(facts: Facts) -> list[str]:
    """Return the paths in the image that the collector failed to read with an I/O error."""
    paths: list[str] = []
    if facts.apptainer:
        paths.extend(facts.apptainer.damaged)

    for gap in facts.gaps:
        if gap.reason == os.strerror(errno.EIO):
            paths.append(gap.subject)
    return paths
