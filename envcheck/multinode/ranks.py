"""The command of one rank, and what the ranks reported.

Nothing is installed on the nodes and they may share no directory, so the probe travels inside its
command, and reports on stdout.
"""

from __future__ import annotations

import json
import os
import re
import subprocess
import time
import uuid
import zlib
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from envcheck.core.agent import Output
from envcheck.core.facts.collectives import CollectiveConfig, Run
from envcheck.core.frameworks.probe_code import with_rank_code
from envcheck.core.frameworks.registry import BY_PACKAGE
from envcheck.core.plan import Plan
from envcheck.core.process.protocol import read_probe_script
from envcheck.core.redaction import redact
from envcheck.core.subjects.collectives.data import MULTINODE_ENV, NCCL_LOG_ENV
from envcheck.core.subjects.collectives.results import excerpt_output, read_nccl_network, read_run
from envcheck.errors import TargetError
from envcheck.targets.base import Target

GRACE_SECONDS = 5  # this long after the deadline, a rank ends itself
_UNREACHABLE_STATUS = 255  # as ssh has it
_ENCODED_PROBE = re.compile(r"[0-9a-f]{200,}")  # where a launcher's log repeats the command


class RankCommand:
    """The command that each rank runs in one start of an all-reduce.

    Further keyword arguments are added to the task that the probe receives.
    """

    def __init__(
        self, config: CollectiveConfig, rank_count: int, plan: Plan, **task_fields: Any
    ) -> None:
        self._config = config
        self._rank_count = rank_count
        self.plan = plan

        self.env = dict(MULTINODE_ENV)
        if config.on_gpu:
            self.env.update(NCCL_LOG_ENV)
        self.env.update(plan.env)

        self._mark = uuid.uuid4().hex  # tells the probe's lines from the rest of the output
        self._task = {
            **with_rank_code(json.loads(config.task)),
            "ranks": rank_count,
            "mark": self._mark,
            "seconds": int(plan.timeout) + GRACE_SECONDS,
            **task_fields,
        }
        self._start_time = time.monotonic()

    def build_argv(self, **task_fields: Any) -> list[str]:
        """Return the command. No word of it has a blank, at which some launchers would split it."""
        request = json.dumps({**self._task, **task_fields})
        source = f"import sys;sys.argv.append({request!r})\n"
        source += read_probe_script("subjects.collectives.allreduce_probe")

        encoded = zlib.compress(source.encode()).hex()
        code = f"exec(__import__('zlib').decompress(bytes.fromhex('{encoded}')))"

        # Only a framework needs the job's site-packages.
        if self._config.kind in BY_PACKAGE:
            return [self._config.python, "-c", code]
        return [self._config.python, "-I", "-S", "-c", code]

    def read_result(self, outputs: Sequence[Output], launcher: str) -> Run:
        """Return the record of this all-reduce, from the outputs of the commands that ran it."""
        text = "\n".join(f"{output.stdout}\n{output.stderr}" for output in outputs)
        marked_line = re.compile(rf"(?m)^.*?{self._mark}(.*)$")
        answer = "\n".join(marked_line.findall(text))
        env = {**os.environ, **self.env}

        run = Run(
            kind=self._config.kind,
            variant=self._config.variant,
            entries=self._config.entries,
            library=self._config.library,
            launcher=launcher,
            expected=self._rank_count,
        )
        run = read_run(
            run, answer, status=_combine_statuses(outputs), timeout=self.plan.timeout, env=env
        )

        log = marked_line.sub("", text)
        log = redact(_ENCODED_PROBE.sub("...", log), env)
        return replace(
            run,
            seconds=round(time.monotonic() - self._start_time, 2),
            network=read_nccl_network(log),
            output=excerpt_output(log) if run.failed else "",
        )


def run_on_target(
    target: Target, argv: Sequence[str], *, env: Mapping[str, str], timeout: float, input: str = ""
) -> Output:
    """Run a command on a target. A timeout, or a node that has gone, is reported in the output."""
    try:
        completed = target.run(argv, env=env, timeout=timeout, input=input)
    except subprocess.TimeoutExpired as expired:
        return Output(
            status=None, stdout=str(expired.stdout or ""), stderr=str(expired.stderr or "")
        )
    except TargetError as error:
        return Output(status=_UNREACHABLE_STATUS, stdout="", stderr=str(error))

    return Output(completed.returncode, completed.stdout, completed.stderr)


def _combine_statuses(outputs: Sequence[Output]) -> int | None:
    """Return the first failing exit status, or else None if a command timed out, or else 0."""
    for output in outputs:
        if output.status:
            return output.status

    if any(output.status is None for output in outputs):
        return None
    return 0
