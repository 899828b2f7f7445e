"""The target `node`: this machine, or the container that envcheck runs in."""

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
from envcheck.targets.transport.collector import CollectorNotStarted
from envcheck.targets.transport.prefix import PrefixTarget
from envcheck.targets.transport.process import Command


class LocalNode(PrefixTarget):
    """This machine. Commands run with no prefix, and the collector on envcheck's own Python."""

    def __init__(self) -> None:
        if not sys.platform.startswith("linux"):
            raise TargetError(
                f"this machine runs {sys.platform}, but envcheck checks only Linux. Name an image."
            )

        launch = Launch(
            kind="node",
            env=dict(os.environ),
            workdir=os.getcwd(),
            hostname=os.environ.get("SLURMD_NODENAME", ""),
        )
        super().__init__("node", launch)
        self.default_tier = "gpu" if has_gpu() else "exec"

    def _find_interpreters(self, plan: Plan) -> Iterator[str]:
        yield sys.executable

    @contextlib.contextmanager
    def _build_command(
        self, argv: Sequence[str], blank: Sequence[str] = (), env: Mapping[str, str] | None = None
    ) -> Iterator[Command]:
        variables = dict(self._launch.env)
        variables.update(dict.fromkeys(blank, ""))
        variables.update(env or {})
        yield Command(argv, variables)

    @contextlib.contextmanager
    def _open_files(self, progress: Progress) -> Iterator[tuple[FileSystem, Launch]]:
        yield DirectoryFileSystem("/"), self._launch

    def _check_start(self, program: str, failure: CollectorNotStarted) -> None:
        """Do nothing, because there is no prefix that could have failed."""
