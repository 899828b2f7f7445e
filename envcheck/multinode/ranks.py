"""The command of one rank, and what the ranks said.

Nothing is installed on the nodes and they may share no folder, so the probe travels inside its command, and
reports on stdout.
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
from envcheck.core.process.protocol import script
from envcheck.core.redaction import redact
from envcheck.core.subjects.collectives.data import ACROSS_NODES, NCCL_LOG
from envcheck.core.subjects.collectives.running import excerpt, network, read_run
from envcheck.errors import TargetError
from envcheck.targets.base import Target

SPARE_SECONDS = 5  # after the deadline, a rank ends itself


class Ranks:
    """One start of an all-reduce."""

    def __init__(self, way: CollectiveConfig, count: int, plan: Plan, **more: Any) -> None:
        self.way, self.count, self.plan = way, count, plan
        self.env = {**ACROSS_NODES, **(NCCL_LOG if way.on_gpu else {}), **plan.env}
        self._mark = uuid.uuid4().hex
        seconds = int(plan.timeout) + SPARE_SECONDS
        self._task = {
            **with_rank_code(json.loads(way.task)),
            "ranks": count,
            "mark": self._mark,
            "seconds": seconds,
            **more,
        }
        self._started = time.monotonic()

    def argv(self, **more: Any) -> list[str]:
        """With no blank in any word, which some launchers would split."""
        request = json.dumps({**self._task, **more})
        source = f"import sys;sys.argv.append({request!r})\n" + script(
            "subjects.collectives.allreduce_probe"
        )
        code = f"exec(__import__('zlib').decompress(bytes.fromhex('{zlib.compress(source.encode()).hex()}')))"
        return [self.way.python, *(() if self.way.kind in BY_PACKAGE else ("-I", "-S")), "-c", code]

    def read(self, outputs: Sequence[Output], launcher: str) -> Run:
        text = "\n".join(f"{each.stdout}\n{each.stderr}" for each in outputs)
        said = re.compile(rf"(?m)^(.*?){self._mark}(.*)$")
        statuses = [each.status for each in outputs]
        status = next(filter(None, statuses), None if None in statuses else 0)
        env = {**os.environ, **self.env}
        run = Run(
            self.way.kind,
            self.way.variant,
            self.way.entries,
            self.way.library,
            launcher,
            self.count,
        )
        answer = "\n".join(found[2] for found in said.finditer(text))
        run = read_run(run, answer, status, self.plan.timeout, env)
        log = redact(re.sub(r"[0-9a-f]{200,}", "...", said.sub("", text)), env)
        seconds = round(time.monotonic() - self._started, 2)
        return replace(
            run, seconds=seconds, network=network(log), output=excerpt(log) if run.failed else ""
        )


def run_on(
    target: Target, argv: Sequence[str], env: Mapping[str, str], seconds: float, input: str = ""
) -> Output:
    """A node that has gone since it was gathered is one more way for the command to fail."""
    try:
        done = target.run(argv, env=env, timeout=seconds, input=input)
    except subprocess.TimeoutExpired as expired:
        return Output(None, str(expired.stdout or ""), str(expired.stderr or ""))
    except TargetError as error:
        return Output(255, "", str(error))
    return Output(done.returncode, done.stdout, done.stderr)
