"""Docker and Podman, through their command-line clients."""

from __future__ import annotations

import contextlib
import json
import os
import re
import shutil
import subprocess
import tempfile
import threading
import uuid
from collections.abc import Iterator, Mapping, Sequence
from typing import IO, Any, cast

from envcheck.errors import TargetError, UsageError
from envcheck.targets.container.engine_variables import as_env_file
from envcheck.targets.transport.collector import Command, last_line, running, swept

ENGINES = ("docker", "podman")
LABEL = "envcheck.pid"  # on every container that envcheck makes
PATIENCE = 120.0  # seconds for a call that moves no image
_NOT_FOUND = re.compile(
    r"no such (image|container|object)|not known|failed to find image", re.IGNORECASE
)


class NoEngine(TargetError):
    """There is none, or the one that is `installed` does not answer."""

    def __init__(self, message: str, installed: bool = False) -> None:
        super().__init__(message)
        self.installed = installed


class Engine:
    def __init__(self, name: str | None = None) -> None:
        self.program = self.name = _choose(name)
        done = self.call("version", "--format", "{{json .}}")
        if done.returncode:
            raise NoEngine(self._unreachable(last_line(done.stderr)), installed=True)
        version = self._json(done.stdout)
        if "OsArch" in (version.get("Client") or {}):  # podman-docker installs Podman as `docker`
            self.name = "podman"
        side = version.get("Server") or version["Client"]  # a local Podman has no server
        self.architecture: str = side.get("Arch") or side["OsArch"].partition("/")[2]

    def call(
        self, *words: str, timeout: float | None = PATIENCE
    ) -> subprocess.CompletedProcess[str]:
        try:
            return subprocess.run(
                [self.program, *words],
                stdin=subprocess.DEVNULL,
                capture_output=True,
                text=True,
                errors="replace",
                timeout=timeout,
            )
        except subprocess.TimeoutExpired:
            raise TargetError(
                f"`{self.name} {words[0]}` did not answer within {timeout:g} s"
            ) from None
        except OSError as error:
            raise TargetError(f"{self.name} could not be started: {error.strerror}") from None

    def inspect(self, kind: str, name: str, *options: str) -> dict[str, Any] | None:
        """The engine's record of an image or container; None if it has none."""
        done = self.call(kind, "inspect", *options, "--", name)
        if done.returncode == 0:
            return dict(self._json(done.stdout)[0])
        if _NOT_FOUND.search(done.stderr):
            return None
        raise TargetError(f"{self.name} cannot inspect {name}: {last_line(done.stderr)}")

    def get(self, path: str) -> Any:
        """Return the answer of Docker's API, over the client's own connection. Return None if there is none."""
        request = f"GET {path} HTTP/1.0\r\nHost: docker\r\n\r\n".encode()
        with running(Command([self.program, "system", "dial-stdio"])) as process:
            stdin, stdout = cast(list[IO[bytes]], [process.stdin, process.stdout])
            deadline = threading.Timer(PATIENCE, process.kill)
            deadline.start()
            try:
                # The daemon drops a request whose sender has closed its side, so stdin stays open.
                stdin.write(request)
                stdin.flush()
                head, _, body = stdout.read().partition(b"\r\n\r\n")
                return json.loads(body) if head.split()[1:2] == [b"200"] else None
            except (OSError, ValueError):
                return None
            finally:
                deadline.cancel()

    def has_containerd_store(self) -> bool:
        if self.name != "docker":
            return False
        return (
            "io.containerd.snapshotter"
            in self.call("info", "--format={{json .DriverStatus}}").stdout
        )

    def history(self, image: str, *options: str) -> list[str]:
        """The instructions that built an image, oldest first. It only adds to the evidence, so it may be empty."""
        with contextlib.suppress(TargetError, ValueError):
            done = self.call(
                "history", "--no-trunc", "--format={{json .CreatedBy}}", *options, "--", image
            )
            lines = filter(None, done.stdout.split("\n") if done.returncode == 0 else ())
            return [str(json.loads(line)) for line in lines][::-1]
        return []

    def finish(self, command: Command, stdout: int | IO[bytes] = subprocess.DEVNULL) -> None:
        """Run a client to its end, however long the image takes to copy."""
        with running(command, stdout) as process:
            try:
                said = process.communicate()[1].decode("utf-8", "replace")
            finally:
                process.kill()
        if process.returncode:
            cause = last_line(said) or f"status {process.returncode}"
            fix = " Free some space, or set TMPDIR to a larger disk." * (
                "no space left" in said.lower()
            )
            raise TargetError(f"`{self.name} {command.argv[1]}` failed: {cause}.{fix}")

    @contextlib.contextmanager
    def new_container(self) -> Iterator[tuple[str, int]]:
        """A name whose container is removed afterwards, and a descriptor that its maker must inherit."""
        name = f"envcheck-{uuid.uuid4().hex[:12]}"
        with swept([self.program, "rm", "--force", "--volumes", name], patience=PATIENCE) as held:
            yield name, held

    @contextlib.contextmanager
    def client(
        self,
        head: Sequence[str],
        tail: Sequence[str],
        blank: Sequence[str],
        env: Mapping[str, str],
        *held: int,
    ) -> Iterator[Command]:
        """A `run` or `exec` with variables set. Values stay off the command line, which anyone can read."""
        options = [f"--env={name}=" for name in blank]
        with contextlib.ExitStack() as stack:
            if env:
                file = stack.enter_context(tempfile.TemporaryFile())
                file.write(os.fsencode(as_env_file(env)))
                file.seek(0)
                options.append(f"--env-file=/dev/fd/{file.fileno()}")
                held = (*held, file.fileno())
            yield Command([self.program, *head, *options, *tail], descriptors=held)

    def _json(self, text: str) -> Any:
        try:
            return json.loads(text)
        except ValueError:
            raise TargetError(
                f"{self.name} answered with something other than JSON: {text[:200]!r}"
            ) from None

    def _unreachable(self, cause: str) -> str:
        if "permission denied" in cause.lower():
            fix = "Run as a user who may use it (for Docker, a member of the group docker), or go rootless."
        elif self.name == "docker":
            fix = "Start it (systemctl start docker), check DOCKER_HOST, or use --engine podman."
        else:
            fix = "`podman info` shows more; --engine docker uses Docker instead."
        return f"the {self.name} engine cannot be reached: {cause}\n{fix}"


def _choose(name: str | None) -> str:
    if name is not None and name not in ENGINES:
        raise UsageError(f"the engine is {' or '.join(ENGINES)}, not {name!r}")
    wanted = [name] if name else ENGINES
    for candidate in wanted:
        if shutil.which(candidate):
            return candidate
    raise NoEngine(
        f"images and containers need an engine, and there is no {' or '.join(wanted)} on PATH. "
        "Install one, or skopeo for an image in a registry, or name an archive of the image."
    )
