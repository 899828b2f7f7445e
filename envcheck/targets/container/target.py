"""Images and running containers of an engine."""

from __future__ import annotations

import contextlib
import os
import re
import subprocess
import tempfile
import uuid
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

from envcheck.core.agent import Output
from envcheck.core.facts.target import Facts, Fallback, Gap
from envcheck.core.filesystem import FileSystem, within
from envcheck.core.kinds import TargetKind
from envcheck.core.plan import DOCKER_PATH, Launch, Plan
from envcheck.errors import TargetError, UsageError
from envcheck.model.progress import Progress
from envcheck.targets.archive.tar import open_tar
from envcheck.targets.container import gpus
from envcheck.targets.container.engine import LABEL, PATIENCE, Engine
from envcheck.targets.container.engine_images import (
    Record,
    architecture_of,
    is_index,
    list_manifests,
    other_platforms,
    platform_of,
    select_platform,
)
from envcheck.targets.container.engine_variables import without_line_breaks
from envcheck.targets.container.history import Recipe, trace
from envcheck.targets.hosts_file import OWN_ADDRESS
from envcheck.targets.job_node import JobNode
from envcheck.targets.transport.collector import Command, NotStarted, last_line, swept
from envcheck.targets.transport.prefix import CannotRun, PrefixTarget, TryAgain

__all__ = ["Container", "Image", "architecture_of", "familiar", "launch_of", "repository"]

_ENGINE_SPEAKS = re.compile(r"Error response from daemon|OCI runtime|^Error: ", re.MULTILINE)
_GPUS_REFUSED = re.compile(
    r"device driver|nvidia-container|CDI|GPU vendor|device information", re.IGNORECASE
)
_OPTION_REFUSED = re.compile(
    r"unknown (shorthand )?flag|invalid argument|flag needs an argument|conflicting options"
)
_ENGINE_FAILED = 125  # the status of `run` and `exec`
# Threads count too. Eight ranks with several pools of one thread a core stay below it on the largest nodes.
MAX_PROCESSES = 16384
# Kills each process whose environment holds $0. `read` drops the NUL bytes, and no other program is needed.
_KILL_MARKED = """
for round in 1 2 3; do
  for process in /proc/[0-9]*; do
    while IFS= read -r line || [ -n "$line" ]; do
      case $line in *"$0"*) kill -s KILL "${process#/proc/}"; break;; esac
    done < "$process/environ"
  done
done 2>/dev/null
"""


class _GpusRefused(Exception):
    """The engine would not start the container with GPUs."""


class _EngineTarget(PrefixTarget):
    def __init__(
        self, name: str, engine: Engine, record: Mapping[str, Any], launch: Launch
    ) -> None:
        super().__init__(name, launch)
        self.engine_id: str = (
            record["Id"] if launch.kind == "container" else "sha256:" + record["Id"].split(":")[-1]
        )
        self.id = self.engine_id
        self._engine = engine

    def _check_start(self, program: str, failure: NotStarted) -> None:
        if re.search("unable to find (user|group)", failure.output):
            raise TargetError(
                f"its USER {self._launch.user} does not exist ({failure}). Add it, or use a number."
            )
        if re.search(
            "no space left|cannot connect|error during connect|is not running", failure.output, re.I
        ):
            raise TargetError(f"{self._engine.name} failed: {failure}")

        is_from_engine = failure.status == _ENGINE_FAILED or _ENGINE_SPEAKS.search(failure.output)
        is_about_program = re.search(f'["`]{re.escape(program)}["`]', failure.output)
        if is_from_engine and not is_about_program:
            raise CannotRun(
                f"{self._engine.name} cannot start a process there ({failure})", Fallback.ENGINE
            )

    @contextlib.contextmanager
    def _exported(self, container: str, progress: Progress) -> Iterator[tuple[FileSystem, Launch]]:
        progress(f"exporting the files of {self.name}")
        with tempfile.TemporaryFile() as file:  # it has no name, so it goes with the process
            self._engine.finish(Command([self._engine.program, "export", container]), file)
            try:
                files = open_tar(file)
            except TargetError as error:
                raise TargetError(f"the export of its files cannot be read: {error}") from None
            yield files.for_job(self._launch)


class Image(_EngineTarget):
    chooses_platform = True

    def __init__(
        self,
        name: str,
        reference: str,
        engine: Engine,
        platform: str | None,
        progress: Progress,
        options: Sequence[str] = (),
    ) -> None:
        record = _local_or_pulled(engine, reference, platform, progress)
        if record.get("Os", "linux") != "linux":
            raise TargetError(
                f"{reference} is an image for {record['Os']}, and envcheck checks Linux."
            )
        super().__init__(name, engine, record, launch_of("image", record.get("Config") or {}))
        self.digest = _repo_digest(reference, record.get("RepoDigests") or ())
        self._architecture = record.get("Architecture") or engine.architecture
        self._launch = replace(self._launch, hostname=os.uname().nodename)
        self._options = ["--no-healthcheck", "--pull=never", f"--label={LABEL}={os.getpid()}"]
        self._record = record
        # Of an index, DOCKER_DEFAULT_PLATFORM would otherwise start another platform than the one inspected.
        chosen_platform = platform_of(record) if is_index(record) else platform
        if chosen_platform:
            self._options.append(f"--platform={chosen_platform}")
        self._options += _network_options(engine, options)
        self._is_restricted = False
        self._restrict(not _has_option(options, "--privileged"))
        self._users_options = tuple(options)
        self._chooses_gpus = gpus.chooses_gpus(options)
        self._access = gpus.access(engine.name, options)
        self._gpu_options = self._access.options
        self.default_tier = "gpu" if self._chooses_gpus or any(self._access) else "exec"

    def _gather(self, plan: Plan, progress: Progress) -> Facts:
        facts = self._with_or_without_gpus(plan, progress)

        platform = platform_of(self._record)
        history_options = [f"--platform={platform}"] if is_index(self._record) else []
        recipe = Recipe(self._engine.history(self.engine_id, *history_options), self._launch.env)
        manifests = list_manifests(self._engine, self._record) or []
        return replace(
            facts,
            history=trace(facts, plan, recipe),
            other_platforms=other_platforms(manifests, platform),
        )

    def _run(self, argv: list[str], plan: Plan, input: str) -> subprocess.CompletedProcess[str]:
        try:
            return super()._run(argv, plan, input)
        except _GpusRefused as refusal:
            self._give_up_gpus(refusal)
            return super()._run(argv, plan, input)

    def _with_or_without_gpus(self, plan: Plan, progress: Progress) -> Facts:
        """If the GPUs cannot be handed over, everything else is still checked."""
        limit = self._access.lacking if plan.tier == "gpu" else ""
        if plan.tier == "gpu" and not limit:
            self._launch = replace(
                self._launch, with_gpus=self._chooses_gpus or bool(self._gpu_options)
            )
            try:
                return super()._gather(plan, progress)
            except _GpusRefused as refusal:
                self._give_up_gpus(refusal)
                limit = str(refusal)
        self._gpu_options, self._launch = (), replace(self._launch, with_gpus=self._chooses_gpus)
        facts = super()._gather(replace(plan, tier="exec") if limit else plan, progress)
        if facts.fallback is Fallback.ENGINE:  # the GPUs were not the cause
            return facts
        return replace(facts, gpu_limit=limit)

    def _give_up_gpus(self, refusal: _GpusRefused) -> None:
        if self._chooses_gpus:
            raise TargetError(
                f"{refusal}. Check --engine-option, and the NVIDIA Container Toolkit."
            ) from None
        self._gpu_options = ()

    def _restrict(self, is_restricted: bool) -> None:
        self._is_restricted = is_restricted
        self._launch = replace(self._launch, no_new_privileges=is_restricted)

    def _restrictions(self) -> list[str]:
        """Return the options that restrict the container, less those that the user has set."""
        options = []
        if self._launch.no_new_privileges and not any(
            "no-new-privileges" in each for each in self._users_options
        ):
            options.append("--security-opt=no-new-privileges")
        # Podman has a limit of its own. Docker ignores ours where the kernel has no pids controller.
        if self._is_restricted and self._engine.name == "docker":
            options.append(f"--pids-limit={MAX_PROCESSES}")
        return options

    def _check_start(self, program: str, failure: NotStarted) -> None:
        """Before a refusal counts, the container is tried without each option that envcheck has added."""
        with_runtime = gpus.through_nvidia_runtime(self._gpu_options, failure.output)
        if with_runtime:
            self._gpu_options = with_runtime
            raise TryAgain

        if (self._gpu_options or self._chooses_gpus) and _GPUS_REFUSED.search(failure.output):
            raise _GpusRefused(f"{self._engine.name} refused to pass the GPUs on ({failure})")
        if self._users_options and _OPTION_REFUSED.search(failure.output):
            raise UsageError(
                f"{self._engine.name} refused an --engine-option: {failure.output.strip().splitlines()[0]}"
            )

        try:
            super()._check_start(program, failure)
        except CannotRun:
            self._try_without_restrictions()
            if self._gpu_options and not self._chooses_gpus:
                raise _GpusRefused(
                    f"{self._engine.name} refused to pass the GPUs on ({failure})"
                ) from None
            raise

        # Under no-new-privileges, AppArmor and SELinux may forbid the change to the container's profile.
        if "operation not permitted" in failure.output:
            self._try_without_restrictions()

    def _try_without_restrictions(self) -> None:
        if self._is_restricted:
            self._restrict(False)
            raise TryAgain

    @contextlib.contextmanager
    def _command(
        self, argv: Sequence[str], blank: Sequence[str] = (), env: Mapping[str, str] | None = None
    ) -> Iterator[Command]:
        if self._architecture != self._engine.architecture:
            raise CannotRun(
                f"it is built for {self._architecture}, and the engine runs {self._engine.architecture}"
            )

        argv, variables = without_line_breaks(argv, env or {})
        with self._engine.new_container() as (name, held):
            head = [
                "run",
                "--rm",
                "--interactive",
                "--log-driver=none",
                f"--name={name}",
                *self._options,
            ]
            head += [*self._restrictions(), *self._gpu_options, *self._users_options]
            tail = [f"--entrypoint={argv[0]}", self.engine_id, *argv[1:]]
            with self._engine.client(head, tail, blank, variables, held) as command:
                yield command

    @contextlib.contextmanager
    def _files(self, progress: Progress) -> Iterator[tuple[FileSystem, Launch]]:
        with self._engine.new_container() as (name, held):
            create = [
                "create",
                f"--name={name}",
                *self._options,
                "--entrypoint=/never-started",
                self.engine_id,
            ]
            self._engine.finish(Command([self._engine.program, *create], descriptors=(held,)))
            with self._exported(name, progress) as files:
                yield files


class Container(_EngineTarget):
    ssh_port = None
    scheduler = None
    hardware = ""
    start_seconds = 0.0

    def __init__(self, name: str, reference: str, engine: Engine) -> None:
        self.host = reference
        record = engine.inspect("container", reference)
        if record is None:
            raise TargetError(
                f"{engine.name} has no container {reference}. `{engine.name} ps` lists them."
            )
        status = record["State"]["Status"]
        if status != "running":
            verb = "unpause" if status == "paused" else "start"
            raise TargetError(
                f"the container {reference} is not running ({status}). "
                f"Run `{engine.name} {verb} {reference}`, or name its image."
            )
        # Podman 4 joins a container's Entrypoint into one string; Path and Args keep the words apart.
        words = [record["Path"], *(record.get("Args") or ())]
        entrypoint = words[: len(words) - len(record["Config"].get("Cmd") or ())]
        launch = launch_of("container", {**record["Config"], "Entrypoint": entrypoint})
        own_init = record["HostConfig"].get("PidMode") in (None, "", "private")
        super().__init__(
            name, engine, record, replace(launch, own_init=own_init, hostname=os.uname().nodename)
        )
        self.default_tier = "gpu" if gpus.container_has_gpu(record) else "exec"
        self._mounts = [mount["Destination"] for mount in record.get("Mounts") or ()]

    def as_job_node(self) -> JobNode:
        return self

    def address(self) -> None:
        """Return None, since a container has an address on each of its networks."""

    def _read_after(self, reason: CannotRun, plan: Plan, progress: Progress) -> Facts:
        """An export leaves out what is mounted. That is a gap wherever programs or libraries are looked for."""
        facts = super()._read_after(reason, plan, progress)

        searched = [*facts.search_path.configured, *facts.search_path.default]
        for name in ("PATH", "LD_LIBRARY_PATH"):
            searched += filter(None, facts.env.get(name, "").split(":"))

        why = "it is mounted, and only a Python 3.7 or later in the container could read it"
        gaps = [
            Gap(topic="libraries", subject=mount, reason=why)
            for mount in self._mounts
            if any(within(directory, mount) or within(mount, directory) for directory in searched)
        ]
        return replace(facts, gaps=(*facts.gaps, *gaps))

    def _command(
        self, argv: Sequence[str], blank: Sequence[str] = (), env: Mapping[str, str] | None = None
    ) -> contextlib.AbstractContextManager[Command]:
        argv, variables = without_line_breaks(argv, env or {})
        return self._engine.client(
            ["exec", "--interactive"], [self.engine_id, *argv], blank, variables
        )

    def _run_without_agent(self, argv: Sequence[str], plan: Plan, input: str) -> Output:
        """Ending the client leaves the command running, so it carries a mark by which a second command finds it."""
        mark = uuid.uuid4().hex
        kill_marked = [
            self._engine.program,
            "exec",
            self.engine_id,
            "/bin/sh",
            "-c",
            _KILL_MARKED,
            mark,
        ]
        with swept(kill_marked, patience=PATIENCE):
            return super()._run_without_agent(
                argv, replace(plan, env={**plan.env, "ENVCHECK_RUN": mark}), input
            )

    def _files(
        self, progress: Progress
    ) -> contextlib.AbstractContextManager[tuple[FileSystem, Launch]]:
        return self._exported(self.engine_id, progress)


def launch_of(kind: TargetKind, config: Mapping[str, Any]) -> Launch:
    variables = dict(entry.split("=", 1) for entry in config.get("Env") or () if "=" in entry)
    return Launch(
        kind,
        {"PATH": DOCKER_PATH, **variables},
        config.get("WorkingDir") or "/",
        tuple(word for index, word in enumerate(config.get("Entrypoint") or ()) if word or index),
        tuple(config.get("Cmd") or ()),
        config.get("User") or "",
    )


def _has_option(options: Sequence[str], *names: str) -> bool:
    return any(option.startswith(names) for option in options)


def _network_options(engine: Engine, users_options: Sequence[str]) -> list[str]:
    """Return the options for a container with no network, which can still look up its own host name."""
    if _has_option(users_options, "--net"):
        return []
    if engine.name == "podman":  # which lists the name itself
        return ["--network=none"]

    named = [
        option.removeprefix("--hostname=")
        for option in users_options
        if option.startswith("--hostname=")
    ]
    if named:
        return ["--network=none", f"--add-host={named[-1]}:{OWN_ADDRESS}"]
    if _has_option(users_options, "--uts=host"):
        return ["--network=none", f"--add-host={os.uname().nodename}:{OWN_ADDRESS}"]

    hostname = uuid.uuid4().hex[:12]
    return ["--network=none", f"--hostname={hostname}", f"--add-host={hostname}:{OWN_ADDRESS}"]


def _local_or_pulled(
    engine: Engine, reference: str, platform: str | None, progress: Progress
) -> Record:
    local = engine.inspect("image", reference)
    record = local and select_platform(engine, local, platform)
    if record:
        return record

    # A pull would take the name from an image that was built here, and another image would be judged.
    if local and not local.get("RepoDigests"):
        raise TargetError(
            f"--platform {platform} cannot apply: {reference} is built for {platform_of(local)}.\n"
            f"Build it for {platform}, or leave --platform out."
        )

    progress(f"pulling {reference}")
    done = engine.call(
        "pull",
        "--quiet",
        *([f"--platform={platform}"] if platform else []),
        "--",
        reference,
        timeout=None,
    )
    record = None if done.returncode else _local(engine, reference, platform)
    if record is None:
        wanted = f"{reference} for {platform}" if platform else reference
        raise TargetError(
            f"{engine.name} has no image {wanted}, and could not pull it: "
            f"{last_line(done.stderr) or 'the registry has none'}\n"
            f"Check the name and tag, build the image, or run `{engine.name} login`."
        )
    return record


def _local(engine: Engine, reference: str, platform: str | None) -> Record | None:
    record = engine.inspect("image", reference)
    return record and select_platform(engine, record, platform)


def _repo_digest(reference: str, known: Sequence[str]) -> str | None:
    """An image that was built here and never pushed has none."""
    own = [each for each in known if familiar(repository(each)) == familiar(repository(reference))]
    return next((each.partition("@")[2] for each in (reference, *own, *known) if "@" in each), None)


def repository(reference: str) -> str:
    return re.sub(r":[\w.-]*$", "", reference.partition("@")[0])


def familiar(reference: str) -> str:
    """Without the registry and namespace that a short name implies."""
    return re.sub(r"^((index\.)?docker\.io/)?(library/)?", "", reference)
