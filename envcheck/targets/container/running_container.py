"""The target `container://NAME`: a running container, reached with the engine's `exec`."""

from __future__ import annotations

import contextlib
import os
import uuid
from collections.abc import Mapping, Sequence
from dataclasses import replace

from envcheck.core.agent import Output
from envcheck.core.facts.target import Facts, Gap
from envcheck.core.filesystem import FileSystem, is_within
from envcheck.core.plan import Launch, Plan
from envcheck.core.subjects.files import may_match_below
from envcheck.errors import TargetError
from envcheck.model.progress import Progress
from envcheck.targets.container import gpus
from envcheck.targets.container.engine import CALL_TIMEOUT, Engine
from envcheck.targets.container.engine_images import InspectRecord
from envcheck.targets.container.engine_target import EngineTarget, build_launch
from envcheck.targets.container.engine_variables import split_multiline_variables
from envcheck.targets.job_node import JobNode
from envcheck.targets.transport.prefix import CannotRun
from envcheck.targets.transport.process import Command, removing_afterwards

# Kills each process whose environment holds $0. `read` drops the NUL bytes, so no other program is
# needed.
_KILL_MARKED_SCRIPT = """
for round in 1 2 3; do
  for process in /proc/[0-9]*; do
    while IFS= read -r line || [ -n "$line" ]; do
      case $line in *"$0"*) kill -s KILL "${process#/proc/}"; break;; esac
    done < "$process/environ"
  done
done 2>/dev/null
"""


class Container(EngineTarget):
    """A running container. It is also a `JobNode`."""

    ssh_port = None
    scheduler = None
    hardware = ""
    start_seconds = 0.0

    def __init__(self, name: str, reference: str, engine: Engine) -> None:
        record = _inspect_running_container(engine, reference)
        super().__init__(name, engine, record["Id"], _build_container_launch(record))

        self.host = reference
        self.default_tier = "gpu" if gpus.container_has_gpu(record) else "exec"
        self._mount_points = [mount["Destination"] for mount in record.get("Mounts") or ()]

    def as_job_node(self) -> JobNode:
        return self

    def address(self) -> None:
        """Return None, because a container has an address on each of its networks."""

    def _gather_without_agent(self, reason: CannotRun, plan: Plan, progress: Progress) -> Facts:
        """Read an export of the container, which leaves out what is mounted.

        Each mount is recorded as a gap if programs or libraries are looked for there, and as unseen
        by each of the matrix's file patterns that leads into it.
        """
        facts = super()._gather_without_agent(reason, plan, progress)

        searched = [*facts.search_path.configured, *facts.search_path.default]
        for variable in ("PATH", "LD_LIBRARY_PATH"):
            directories = facts.env.get(variable, "").split(":")
            searched += filter(None, directories)

        gap_reason = "it is mounted, and only a Python 3.7 or later in the container could read it"
        gaps = list(facts.gaps)
        for mount_point in self._mount_points:
            if any(_is_overlapping(directory, mount_point) for directory in searched):
                gaps.append(Gap(topic="libraries", subject=mount_point, reason=gap_reason))

        files = dict(facts.files)
        for pattern, search in facts.files.items():
            for mount_point in self._mount_points:
                if may_match_below(pattern, mount_point):
                    files[pattern] = replace(search, unseen=f"{mount_point}: {gap_reason}")

        return replace(facts, gaps=tuple(gaps), files=files)

    def _build_command(
        self, argv: Sequence[str], blank: Sequence[str] = (), env: Mapping[str, str] | None = None
    ) -> contextlib.AbstractContextManager[Command]:
        argv, variables = split_multiline_variables(argv, env or {})
        return self._engine.build_command(
            ["exec", "--interactive"], [self.engine_id, *argv], blank=blank, env=variables
        )

    def _run_without_agent(self, argv: Sequence[str], plan: Plan, input: str) -> Output:
        """Run a command, and then kill what is left of it.

        Ending the engine's client leaves the command running. So it carries a mark in its
        environment, by which a second command finds it.
        """
        mark = uuid.uuid4().hex
        marked_plan = replace(plan, env={**plan.env, "ENVCHECK_RUN": mark})

        kill_in_container = ["/bin/sh", "-c", _KILL_MARKED_SCRIPT, mark]
        kill_argv = [self._engine.program, "exec", self.engine_id, *kill_in_container]
        with removing_afterwards(kill_argv, patience=CALL_TIMEOUT):
            return super()._run_without_agent(argv, marked_plan, input)

    def _open_files(
        self, progress: Progress
    ) -> contextlib.AbstractContextManager[tuple[FileSystem, Launch]]:
        return self._export_files(self.engine_id, progress)


def _inspect_running_container(engine: Engine, reference: str) -> InspectRecord:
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

    return record


def _build_container_launch(record: InspectRecord) -> Launch:
    # Podman 4 joins a container's Entrypoint into one string. Path and Args keep the words apart.
    words = [record["Path"], *(record.get("Args") or ())]
    cmd = record["Config"].get("Cmd") or ()
    entrypoint = words[: len(words) - len(cmd)]
    launch = build_launch("container", {**record["Config"], "Entrypoint": entrypoint})

    has_own_init = record["HostConfig"].get("PidMode") in (None, "", "private")
    return replace(launch, own_init=has_own_init, hostname=os.uname().nodename)


def _is_overlapping(first: str, second: str) -> bool:
    return is_within(first, second) or is_within(second, first)
