"""This machine, or the container that envcheck runs in."""

from __future__ import annotations

import contextlib
import os
import sys
from collections.abc import Iterator, Mapping, Sequence

from envcheck.core.filesystem import DirectoryFileSystem, FileSystem
from envcheck.core.plan import Launch, Plan
from envcheck.errors import TargetError
from envcheck.model.progress import Progress
from envcheck.targets.container.gpus import has_gpu
from envcheck.targets.transport.collector import Command, NotStarted
from envcheck.targets.transport.prefix import PrefixTarget


class LocalNode(PrefixTarget):
    def __init__(self) -> None:
        if not sys.platform.startswith("linux"):
            raise TargetError(
                f"this machine runs {sys.platform}, and envcheck checks Linux. Name an image."
            )
        hostname = os.environ.get("SLURMD_NODENAME", "")
        super().__init__("node", Launch("node", dict(os.environ), os.getcwd(), hostname=hostname))
        self.default_tier = "gpu" if has_gpu() else "exec"

    def _interpreters(self, plan: Plan) -> Iterator[str]:
        yield sys.executable

    @contextlib.contextmanager
    def _command(
        self, argv: Sequence[str], blank: Sequence[str] = (), env: Mapping[str, str] | None = None
    ) -> Iterator[Command]:
        yield Command(argv, {**self._launch.env, **dict.fromkeys(blank, ""), **(env or {})})

    @contextlib.contextmanager
    def _files(self, progress: Progress) -> Iterator[tuple[FileSystem, Launch]]:
        yield DirectoryFileSystem("/"), self._launch

    def _check_start(self, program: str, failure: NotStarted) -> None:
        """There is no prefix to fail."""
