"""Images and running containers of an engine."""

from __future__ import annotations

import contextlib
import os
import re
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

from envcheck.core.facts import Facts
from envcheck.core.plan import DOCKER_PATH, Launch, Plan
from envcheck.core.tree import Tree
from envcheck.errors import TargetError, UsageError
from envcheck.targets import gpus
from envcheck.targets.engine import LABEL, Engine
from envcheck.targets.history import Recipe, trace
from envcheck.targets.prefix import CannotRun, PrefixTarget
from envcheck.targets.tar import open_tar
from envcheck.targets.transport import Command, NotStarted, Progress, last_line

_ENGINE_SPEAKS = re.compile(r"Error response from daemon|OCI runtime|^Error: ", re.MULTILINE)
_GPUS_REFUSED = re.compile(r"device driver|nvidia-container|CDI|GPU vendor|device information", re.IGNORECASE)
_OPTION_REFUSED = re.compile(r"unknown (shorthand )?flag|invalid argument|flag needs an argument|conflicting options")
_ARCHITECTURES = {"x86_64": "amd64", "aarch64": "arm64"}


class _GpusRefused(Exception):
    """The engine would not start the container with GPUs."""


class _EngineTarget(PrefixTarget):
    id: str

    def __init__(self, name: str, engine: Engine, record: Mapping[str, Any], launch: Launch) -> None:
        super().__init__(name, launch)
        self.id = record["Id"] if launch.kind == "container" else "sha256:" + record["Id"].split(":")[-1]
        self._engine = engine

    def _check_start(self, program: str, failure: NotStarted) -> None:
        if re.search("unable to find (user|group)", failure.output):
            raise TargetError(f"its USER {self._launch.user} does not exist ({failure}). Add it, or use a number.")
        if re.search("no space left|cannot connect|error during connect|is not running", failure.output, re.I):
            raise TargetError(f"{self._engine.name} failed: {failure}")
        if _ENGINE_SPEAKS.search(failure.output) and not re.search(f'["`]{re.escape(program)}["`]', failure.output):
            raise CannotRun(f"{self._engine.name} cannot start a process there ({failure})")

    @contextlib.contextmanager
    def _exported(self, container: str, progress: Progress) -> Iterator[tuple[Tree, Launch]]:
        progress(f"exporting the files of {self.name}")
        with tempfile.TemporaryFile() as file:  # it has no name, so it goes with the process
            self._engine.finish(Command([self._engine.name, "export", container]), file)
            try:
                files = open_tar(file)
            except TargetError as error:
                raise TargetError(f"the export of its files cannot be read: {error}") from None
            yield files.for_job(self._launch)


class Image(_EngineTarget):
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
            raise TargetError(f"{reference} is an image for {record['Os']}, and envcheck checks Linux.")
        super().__init__(name, engine, record, launch_of("image", record.get("Config") or {}))
        self.digest = _repo_digest(reference, record.get("RepoDigests") or ())
        self._architecture = record.get("Architecture") or engine.architecture
        self._launch = replace(self._launch, hostname=os.uname().nodename)
        self._options = ["--no-healthcheck", "--pull=never", f"--label={LABEL}={os.getpid()}"]
        self._options += [f"--platform={platform}"] if platform else []
        self._options += [] if any(option.startswith("--net") for option in options) else ["--network=none"]
        self._users_options = tuple(options)
        self._chooses_gpus = gpus.chooses_gpus(options)
        self._access = gpus.access(engine.name, options)
        self._gpu_options = self._access.options
        self.default_tier = "gpu" if self._chooses_gpus or any(self._access) else "exec"

    def _gather(self, plan: Plan, progress: Progress) -> Facts:
        facts = self._with_or_without_gpus(plan, progress)
        return replace(facts, history=trace(facts, plan, Recipe(self._engine.history(self.id), self._launch.env)))

    def _with_or_without_gpus(self, plan: Plan, progress: Progress) -> Facts:
        """If the GPUs cannot be handed over, everything else is still checked."""
        limit = self._access.lacking if plan.tier == "gpu" else ""
        if plan.tier == "gpu" and not limit:
            self._launch = replace(self._launch, with_gpus=self._chooses_gpus or bool(self._gpu_options))
            try:
                return super()._gather(plan, progress)
            except _GpusRefused as refusal:
                if self._chooses_gpus:
                    raise TargetError(f"{refusal}. Check --engine-option, and the NVIDIA Container Toolkit.") from None
                limit = str(refusal)
        self._gpu_options, self._launch = (), replace(self._launch, with_gpus=self._chooses_gpus)
        return replace(super()._gather(replace(plan, tier="exec") if limit else plan, progress), gpu_limit=limit)

    def _check_start(self, program: str, failure: NotStarted) -> None:
        if (self._gpu_options or self._chooses_gpus) and _GPUS_REFUSED.search(failure.output):
            raise _GpusRefused(f"{self._engine.name} refused to pass the GPUs on ({failure})")
        if self._users_options and _OPTION_REFUSED.search(failure.output):
            raise UsageError(
                f"{self._engine.name} refused an --engine-option: {failure.output.strip().splitlines()[0]}"
            )
        super()._check_start(program, failure)

    @contextlib.contextmanager
    def _command(
        self, argv: Sequence[str], blank: Sequence[str] = (), env: Mapping[str, str] | None = None
    ) -> Iterator[Command]:
        if self._architecture != self._engine.architecture:
            raise CannotRun(f"it is built for {self._architecture}, and the engine runs {self._engine.architecture}")
        with self._engine.new_container() as (name, held):
            head = ["run", "--rm", "--interactive", "--log-driver=none", f"--name={name}", *self._options]
            head += [*self._gpu_options, *self._users_options]
            tail = [f"--entrypoint={argv[0]}", self.id, *argv[1:]]
            with self._engine.client(head, tail, blank, env or {}, held) as command:
                yield command

    @contextlib.contextmanager
    def _files(self, progress: Progress) -> Iterator[tuple[Tree, Launch]]:
        with self._engine.new_container() as (name, held):
            create = ["create", f"--name={name}", *self._options, "--entrypoint=/never-started", self.id]
            self._engine.finish(Command([self._engine.name, *create], descriptors=(held,)))
            with self._exported(name, progress) as files:
                yield files


class Container(_EngineTarget):
    def __init__(self, name: str, reference: str, engine: Engine) -> None:
        record = engine.inspect("container", reference)
        if record is None:
            raise TargetError(f"{engine.name} has no container {reference}. `{engine.name} ps` lists them.")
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
        super().__init__(name, engine, record, replace(launch, own_init=own_init, hostname=os.uname().nodename))
        self.default_tier = "gpu" if gpus.container_has_gpu(record) else "exec"

    def _command(
        self, argv: Sequence[str], blank: Sequence[str] = (), env: Mapping[str, str] | None = None
    ) -> contextlib.AbstractContextManager[Command]:
        return self._engine.client(["exec", "--interactive"], [self.id, *argv], blank, env or {})

    def _files(self, progress: Progress) -> contextlib.AbstractContextManager[tuple[Tree, Launch]]:
        return self._exported(self.id, progress)


def launch_of(kind: str, config: Mapping[str, Any]) -> Launch:
    variables = dict(entry.split("=", 1) for entry in config.get("Env") or () if "=" in entry)
    return Launch(
        kind,
        {"PATH": DOCKER_PATH, **variables},
        config.get("WorkingDir") or "/",
        tuple(word for index, word in enumerate(config.get("Entrypoint") or ()) if word or index),
        tuple(config.get("Cmd") or ()),
        config.get("User") or "",
    )


def _local_or_pulled(engine: Engine, reference: str, platform: str | None, progress: Progress) -> dict[str, Any]:
    record = _local(engine, reference, platform)
    if record is not None:
        return record
    progress(f"pulling {reference}")
    done = engine.call(
        "pull", "--quiet", *([f"--platform={platform}"] if platform else []), "--", reference, timeout=None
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


def _local(engine: Engine, reference: str, platform: str | None) -> dict[str, Any] | None:
    record = engine.inspect("image", reference)
    if record is None or platform is None or record.get("Architecture") == architecture_of(platform):
        return record
    # Docker's containerd store keeps several platforms under one name; other engines refuse the option.
    with contextlib.suppress(TargetError):
        other = engine.inspect("image", reference, f"--platform={platform}")
        return other and {**other, "Id": record["Id"]}
    return None


def _repo_digest(reference: str, known: Sequence[str]) -> str | None:
    """An image that was built here and never pushed has none."""
    own = [each for each in known if familiar(repository(each)) == familiar(repository(reference))]
    return next((each.partition("@")[2] for each in (reference, *own, *known) if "@" in each), None)


def repository(reference: str) -> str:
    return re.sub(r":[\w.-]*$", "", reference.partition("@")[0])


def familiar(reference: str) -> str:
    """Without the registry and namespace that a short name implies."""
    return re.sub(r"^((index\.)?docker\.io/)?(library/)?", "", reference)


def architecture_of(platform: str) -> str:
    match = re.fullmatch(r"(?:linux/)?(\w+)(?:/v\w+)?", platform)
    if match is None:
        raise UsageError(f"a platform is written as linux/amd64 or linux/arm64, not {platform!r}")
    return _ARCHITECTURES.get(match[1], match[1])
