"""The allocation in which nodes are checked, and the steps that run in it."""

from __future__ import annotations

import contextlib
import os
import re
import select
import subprocess
import time
import uuid
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import IO, cast

from envcheck.errors import TargetError, UsageError
from envcheck.targets.slurm import tools as slurm
from envcheck.targets.slurm.tools import NodeState
from envcheck.targets.transport.collector import Command, running, swept

WAIT = 60  # seconds in the queue
MINUTES, FEWEST_MINUTES = 60, 10  # the job's own limit, and how far backfill may lower it
_FOR_STEPS = re.compile(
    r"--(mpi|export|chdir|cpu-bind|propagate|task-(pro|epi)log|(no-)?container|environment|uenv)"
)
_NAMES_A_SHARE = re.compile(r"--(gres=|gpus|cpus-per|oversubscribe|exclusive|tres-per)|-[Gcs]")
_BAD_OPTION = re.compile(
    r".*(unrecognized option|invalid option|requires an argument|is ambiguous).*"
)
# salloc gives the job back when this ends, and this ends when envcheck's end of the pipe closes.
_HOLD = ("/bin/sh", "-c", 'echo "envcheck-job=$SLURM_JOB_ID."; read -r nothing')


@dataclass(frozen=True, eq=False)
class Allocation:
    job: str
    gpus: dict[str, int]  # by node
    options: tuple[str, ...] = ()  # the user's, for each step
    cluster: str = ""

    @property
    def gpus_each(self) -> int:
        """Slurm 22.05 refuses a step more GPUs than the job has on its poorest node, wherever the step runs."""
        return min(self.gpus.values())

    def step(self, nodes: Sequence[str], argv: Sequence[str], mpi: str | None = "none") -> Command:
        """One task on each node. With `mpi` None, the user's or the site's choice holds."""
        hostlist = nodes[0] if len(nodes) == 1 else slurm.fold(nodes)
        words = ["srun", "--quiet", "--job-name=envcheck", *self.options]
        if any(self.gpus.values()) and not any(
            option.startswith(("--gres=", "--gpus", "-G")) for option in self.options
        ):
            words.append(f"--gres=gpu:{self.gpus_each}" if self.gpus_each else "--gres=none")
        words += [
            f"--jobid={self.job}",
            "--overlap",
            f"--nodelist={hostlist}",
            f"--nodes={len(nodes)}",
        ]
        words += [f"--ntasks={len(nodes)}", "--ntasks-per-node=1", "--kill-on-bad-exit=1"]
        return Command(
            [*words, *([f"--mpi={mpi}"] if mpi else []), *argv], slurm.environment(self.cluster)
        )


def check_options(program: str, said: str) -> None:
    if refused := _BAD_OPTION.search(said):
        raise UsageError(f"{program} refused an --engine-option: {refused[0]}")


def for_steps(options: Sequence[str]) -> tuple[str, ...]:
    """Those of the user's options that srun takes. The rest are salloc's."""
    return tuple(filter(_FOR_STEPS.match, options))


@contextlib.contextmanager
def allocated(
    wanted: Sequence[NodeState],
    others: Sequence[str],
    options: Sequence[str],
    *,
    cluster: str,
    timeout: float,
) -> Iterator[Allocation]:
    """One job on as many of these nodes as are free. They are alike, and `others` are the rest of their partition.

    Their prologs may take `timeout` seconds.
    """
    own = [option for option in options if not _FOR_STEPS.match(option)]
    others = [
        *others,
        *(option.partition("=")[2] for option in own if option.startswith("--exclude=")),
    ]
    name = f"envcheck-{uuid.uuid4().hex[:12]}"  # by which the job is cancelled, even while it is in the queue
    cancel = ["scancel", "--quiet", f"--user={os.getuid()}", f"--name={name}"]
    with swept(cancel, slurm.environment(cluster), slurm.PATIENCE) as held:
        argv = [
            "salloc",
            *_request(wanted, own),
            *own,
            f"--job-name={name}",
            f"--partition={wanted[0].partition}",
        ]
        argv += [f"--exclude={slurm.fold(others)}"] if others else []
        with running(Command([*argv, *_HOLD], slurm.environment(cluster), (held,))) as process:
            job = _granted(process, _seconds_in_queue(argv), max(slurm.PATIENCE, timeout))
            yield Allocation(job, slurm.shares(job, cluster), for_steps(options), cluster)


def _request(wanted: Sequence[NodeState], own: Sequence[str]) -> list[str]:
    """Whole nodes, so that every GPU is seen and nobody's job is disturbed, unless the user names a share."""
    limit = min(MINUTES, wanted[0].minutes or MINUTES)
    words = [f"--nodes=1-{len(wanted)}", f"--immediate={WAIT}", "--no-kill", "--no-bell"]
    if not any(option.startswith(("--time", "-t")) for option in own):
        words += [f"--time={limit}", f"--time-min={min(FEWEST_MINUTES, limit)}"]
    if not any(map(_NAMES_A_SHARE.match, own)):
        words += ["--exclusive", *([f"--gres=gpu:{wanted[0].gpus}"] if wanted[0].gpus else [])]
    return words


def _seconds_in_queue(argv: Sequence[str]) -> int:
    return max(
        int(found[1]) for word in argv if (found := re.fullmatch(r"(?:--immediate=|-I)(\d+)", word))
    )


def _granted(process: subprocess.Popen[bytes], queue_seconds: float, prolog_seconds: float) -> str:
    pipes = [cast(IO[bytes], pipe).fileno() for pipe in (process.stdout, process.stderr)]
    said, deadline = "", time.monotonic() + queue_seconds + prolog_seconds
    while pipes and (ready := select.select(pipes, [], [], max(0, deadline - time.monotonic()))[0]):
        data = os.read(ready[0], 1 << 16)
        said += data.decode("utf-8", "replace")
        if found := re.search(r"envcheck-job=(\d+)\.", said):
            return found[1]
        if "Granted job allocation" in said:  # and now it waits for the nodes' prologs
            deadline = min(deadline, time.monotonic() + prolog_seconds)
        if not data:
            pipes.remove(ready[0])
    check_options("salloc", said)
    if pipes:
        raise TargetError(
            f"the job's nodes were not ready within {prolog_seconds:g} s, which --timeout raises"
        )
    raise TargetError(slurm.complaint(said))
