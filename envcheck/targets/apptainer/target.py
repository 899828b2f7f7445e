"""A SIF file or a sandbox, as `apptainer exec` starts it."""

from __future__ import annotations

import contextlib
import errno
import os
import re
import shutil
import subprocess
from abc import abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from envcheck.core.facts.target import Facts, Fallback
from envcheck.core.filesystem import DirectoryFileSystem, FileSystem, Unreadable
from envcheck.core.job.exports import HOME, read_exports, read_scripts
from envcheck.core.job.process import parse_environ
from envcheck.core.kinds import TargetKind
from envcheck.core.plan import DOCKER_PATH, EnvScripts, Launch, Plan
from envcheck.core.subjects.apptainer.data import ENV_FOLDER, HOST_FOLDERS
from envcheck.errors import TargetError
from envcheck.model.progress import Progress
from envcheck.targets.apptainer.runtime import (
    Runtime,
    chooses_gpus,
    gpu_options,
    scratch_folder,
    tied,
)
from envcheck.targets.apptainer.sif import Sif
from envcheck.targets.apptainer.squashfs import unpacked
from envcheck.targets.transport.collector import Command, NotStarted, last_line
from envcheck.targets.transport.prefix import OTHER_CPU, STARTUP, CannotRun, PrefixTarget, output_of

# The first file marks where the second starts, since the scripts may print too.
_DUMP = ("cat", "/proc/self/cmdline", "/proc/self/environ")
_DUMP_MARK = "\0".join(_DUMP[1:]) + "\0"
_BOOKKEEPING = ("_", "PWD", "PS1", "PROMPT_COMMAND", "APPTAINER_BIND", "SINGULARITY_BIND")
_RUNTIME_SPEAKS = re.compile(r"^(?:\x1b\[\d+m)?(?:FATAL|ERROR) *:", re.MULTILINE)
_UNPARSED = re.compile(r"^source: /.*", re.MULTILINE)  # Apptainer goes on without that whole script


def launch_of(kind: TargetKind, tree: FileSystem) -> Launch:
    try:
        texts = read_scripts(tree)
    except Unreadable as error:
        raise TargetError(f"its environment cannot be read: {error}") from None
    return Launch(
        kind, read_exports(texts).env, hostname=os.uname().nodename, apptainer=EnvScripts(texts)
    )


class _ApptainerTarget(PrefixTarget):
    def __init__(
        self, name: str, launch: Launch, runtime: Runtime | None, options: Sequence[str]
    ) -> None:
        super().__init__(name, launch)
        if runtime and options:
            runtime.check_options(options)
        self._path = os.path.realpath(
            name
        )  # or it could pass for an option or docker://, or be /dev/stdin
        self._as_read = launch
        self._runtime = runtime
        self._users_options = tuple(options)
        self._gpu_options = () if chooses_gpus(options) else gpu_options()
        self._options: list[str] = []
        self._scratch = Path()
        self.default_tier = "gpu" if self._gpu_options or chooses_gpus(options) else "exec"

    @abstractmethod
    def _tree(self, progress: Progress) -> contextlib.AbstractContextManager[FileSystem]: ...

    def _gather(self, plan: Plan, progress: Progress) -> Facts:
        with self._session(plan, progress):
            return super()._gather(plan, progress)

    def _run(self, argv: list[str], plan: Plan, input: str) -> subprocess.CompletedProcess[str]:
        with self._session(
            replace(plan, tier=self.default_tier, timeout=STARTUP), lambda line: None
        ):
            return super()._run(argv, plan, input)

    @contextlib.contextmanager
    def _session(self, plan: Plan, progress: Progress) -> Iterator[None]:
        """Above tier static, the scripts run once, and every later command gets the variables that they left."""
        with scratch_folder() if self._runtime else contextlib.nullcontext(Path()) as self._scratch:
            on_gpu = self._gpu_options if plan.tier == "gpu" else ()
            self._options = [*on_gpu, *self._users_options]
            self._launch = replace(
                self._as_read, with_gpus=bool(on_gpu) or chooses_gpus(self._users_options)
            )
            if plan.executes:
                # As under a plain `apptainer exec`, the job may write to these and to its working directory.
                self._options += [f"--bind={self._scratch}{path}:{path}" for path in HOST_FOLDERS]
                self._launch = replace(self._launch, workdir=HOME)
                progress("applying the environment")
                with contextlib.suppress(CannotRun):  # which the collector's own start meets again
                    self._launch = self._with_environment(self._launch, plan.timeout)
            yield

    def _with_environment(self, launch: Launch, timeout: float) -> Launch:
        scripts = launch.apptainer or EnvScripts({})
        with tied(self._start(_DUMP, None)) as command:
            ended = output_of(command, "", max(timeout, STARTUP))
        _, mark, environ = ended.stdout.rpartition(_DUMP_MARK)
        if mark and ended.status == 0:
            unparsed = "; ".join(_UNPARSED.findall(ended.stderr))[:1000]
            env = {
                name: value
                for name, value in parse_environ(environ.encode()).items()
                if name not in _BOOKKEEPING
            }
            return replace(
                launch, env=env, apptainer=replace(scripts, applied=True, failure=unparsed)
            )
        if '"cat"' in ended.stderr or not read_exports(scripts.texts).code:
            return launch  # what plain exports break, the loader's rules name
        if output_of(self._start(_DUMP, {"PATH": DOCKER_PATH}), "", STARTUP).status != 0:
            return launch  # it is no fault of the scripts
        said = last_line(ended.stderr) or f"status {ended.status}"
        return replace(
            launch,
            apptainer=replace(scripts, failure="they hang" if ended.status is None else said),
        )

    @contextlib.contextmanager
    def _command(
        self, argv: Sequence[str], blank: Sequence[str] = (), env: Mapping[str, str] | None = None
    ) -> Iterator[Command]:
        yield self._start(argv, {**self._launch.env, **dict.fromkeys(blank, ""), **(env or {})})

    def _start(self, argv: Sequence[str], env: Mapping[str, str] | None) -> Command:
        if self._runtime is None:
            raise CannotRun("there is no apptainer or singularity on PATH")
        if not self._runtime.allows_binds:
            raise CannotRun(f"the site's {self._runtime.name}.conf has `user bind control = no`")
        return self._runtime.command(self._scratch, self._path, self._options, argv, env)

    def _check_start(self, program: str, failure: NotStarted) -> None:
        name = self._runtime.name if self._runtime else "apptainer"
        said = [line for line in failure.output.splitlines() if _RUNTIME_SPEAKS.match(line)]
        if not said or re.search(rf'["\s]{re.escape(program)}\b', said[-1]):
            return

        reason = f"{name} cannot start a container here ({' '.join(said[-1].split())[:500]})"
        raise CannotRun(
            reason, Fallback.EXPECTED if OTHER_CPU.search(failure.output) else Fallback.ENGINE
        )

    @contextlib.contextmanager
    def _files(self, progress: Progress) -> Iterator[tuple[FileSystem, Launch]]:
        with self._tree(progress) as tree:
            yield (
                tree,
                replace(
                    self._launch, as_job_user=False, with_gpus=False, workdir=self._as_read.workdir
                ),
            )


class Sandbox(_ApptainerTarget):
    def __init__(self, name: str, runtime: Runtime, options: Sequence[str]) -> None:
        super().__init__(name, launch_of("folder", DirectoryFileSystem(name)), runtime, options)

    def _gather(self, plan: Plan, progress: Progress) -> Facts:
        return super()._gather(plan, progress) if plan.executes else self._read(plan, progress)

    def _tree(self, progress: Progress) -> contextlib.AbstractContextManager[FileSystem]:
        return contextlib.nullcontext(DirectoryFileSystem(self._path))


class SifFile(_ApptainerTarget):
    def __init__(
        self, name: str, sif: Sif, runtime: Runtime | None, options: Sequence[str]
    ) -> None:
        self.id = sif.id
        self._sif = sif
        self._unsquashfs = _find_unsquashfs(runtime)
        with unpacked(self._unsquashfs, os.path.realpath(name), sif.offset, ENV_FOLDER) as tree:
            super().__init__(name, launch_of("image", tree), runtime, options)

    def _gather(self, plan: Plan, progress: Progress) -> Facts:
        facts = super()._gather(plan, progress)
        damaged = [*(facts.apptainer.damaged if facts.apptainer else ())]
        damaged += [gap.subject for gap in facts.gaps if gap.reason == os.strerror(errno.EIO)]
        if damaged:
            raise TargetError(
                f"the SIF file's root file system is damaged at {damaged[0]}. Copy or build it again."
            )
        return facts

    def _start(self, argv: Sequence[str], env: Mapping[str, str] | None) -> Command:
        if self._sif.machine not in ("", os.uname().machine):
            raise CannotRun(
                f"it is built for {self._sif.machine}, and this machine is {os.uname().machine}"
            )
        return super()._start(argv, env)

    def _tree(self, progress: Progress) -> contextlib.AbstractContextManager[FileSystem]:
        if self._sif.has_overlay:
            raise TargetError(
                "the SIF file has an overlay, which only a running container shows, and the collector cannot run in "
                "it here. Check it with Apptainer on its own kind of CPU, or without the overlay."
            )
        progress(f"unpacking the files of {self.name}")
        return unpacked(self._unsquashfs, self._path, self._sif.offset)


def _find_unsquashfs(runtime: Runtime | None) -> str:
    program = (runtime and shutil.which("unsquashfs", path=runtime.own_tools)) or shutil.which(
        "unsquashfs"
    )
    if not program:
        raise TargetError(
            "reading a SIF file takes unsquashfs, which is missing. Install Apptainer, or squashfs-tools 4.5 or later."
        )
    return program
