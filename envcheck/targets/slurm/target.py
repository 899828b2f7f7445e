"""The nodes of a Slurm partition, of a node list, or of the current allocation."""

from __future__ import annotations

import contextlib
import os
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor

from envcheck.errors import TargetError, UsageError
from envcheck.model.progress import Progress
from envcheck.model.wording import count
from envcheck.targets.base import BaseTarget, Target, silent
from envcheck.targets.job_node import JobNode
from envcheck.targets.slurm import job as slurm_job
from envcheck.targets.slurm import tools as slurm_tools
from envcheck.targets.slurm.clusters import CLUSTER_OPTION, cluster_of_own_job, named_cluster
from envcheck.targets.slurm.job import Allocation
from envcheck.targets.slurm.tools import NodeState
from envcheck.targets.transport.collector import Command, NotStarted
from envcheck.targets.transport.remote import HANGS, Absent, Cluster, Remote
from envcheck.targets.transport.remote_shell import SHELL_SCRIPT

AT_ONCE = 64
_FORMS = "Write slurm://PARTITION, slurm://n[1-3], or slurm:// inside an allocation."
_TASK_ENDED = re.compile(
    r"(?m)^srun: (error: \S+ task \d+: Exited with exit code|(launch/\S+ \S+ )?Terminating).*$"
)
_PARTITION_OPTION = re.compile(r"(?:--partition=|-p)(.+)")
_SHARE = "Run again later, or share it: --engine-option=--gpus-per-node=1."


class SlurmNode(Remote):
    def __init__(self, state: NodeState, allocation: Allocation, timeout: float = 0.0) -> None:
        super().__init__(f"slurm://{state.name}", state.name, hostname=state.name, timeout=timeout)
        self.allocation = allocation
        self.state = state
        self.ssh_port = None

    @property
    def scheduler(self) -> Allocation:
        return self.allocation

    @property
    def hardware(self) -> str:
        return f"{self.state.partition}, {count(self.state.gpus, 'GPU')} each"

    def address(self) -> str:
        return self.state.address

    def as_job_node(self) -> JobNode:
        return self

    def _may_use_gpus(self, present: bool) -> bool:
        """Where Slurm hands GPUs out, only those of the job count."""
        return bool(self.allocation.gpus_each) or (present and not self.state.gpus)

    def _shell(self) -> Command:
        return self.allocation.step([self.host], ["/bin/sh", "-c", SHELL_SCRIPT])

    def _unreached(self, status: int | None, said: str) -> str:
        slurm_job.check_options("srun", said)
        now = self.state
        with contextlib.suppress(TargetError):
            now = next(
                iter(slurm_tools.nodes(f"--nodes={self.host}", cluster=self.allocation.cluster)),
                now,
            )
        known = "" if now.may_run else f" Slurm now lists it as {now}."
        if status is None:
            return f"it hangs: srun ran no command there within {self.start_timeout:g} s.{known} {HANGS}"
        return f"srun ran no command there: {slurm_tools.complaint(said)}.{known} Check slurmd and its log on the node."

    def _check_start(self, program: str, failure: NotStarted) -> None:
        if "srun: error:" in _TASK_ENDED.sub("", failure.output):
            raise TargetError(self._unreached(failure.status, failure.output))


class Slurm(Cluster):
    def __init__(
        self, name: str, wanted: str, options: Sequence[str], timeout: float = 0.0
    ) -> None:
        if not re.fullmatch(r"([\w\[][\w.,\[\]+-]*)?", wanted, re.ASCII):
            raise UsageError(f"{wanted!r} is not a partition or a list of nodes. {_FORMS}")
        self._job = os.environ.get("SLURM_JOB_ID", "")
        if not (wanted or self._job.isdigit()):
            raise UsageError(f"slurm:// is the current allocation, and there is none. {_FORMS}")

        self.name, self._wanted, self._timeout = name, wanted, timeout
        self._options = [option for option in options if not CLUSTER_OPTION.fullmatch(option)]
        if not wanted and len(self._options) < len(options):
            raise UsageError(
                f"--clusters cannot apply to slurm://, which is the current allocation. {_FORMS}"
            )
        self._cluster = named_cluster(options) if wanted else ""

        with self._failures():
            slurm_tools.require("sinfo", "scontrol", "salloc", "srun", "scancel")

    @contextlib.contextmanager
    def members(self, progress: Progress = silent) -> Iterator[Sequence[BaseTarget]]:
        with contextlib.ExitStack() as jobs:
            with self._failures():
                members = self._open(jobs, progress)
            yield members

    def _open(self, jobs: contextlib.ExitStack, progress: Progress) -> list[BaseTarget]:
        own = self._own_allocation()
        if own:
            self._cluster = own.cluster
        known = slurm_tools.nodes(cluster=self._cluster)
        chosen = self._choose(known, own)
        found: dict[str, BaseTarget] = {}
        queues: dict[
            tuple[str, int], list[NodeState]
        ] = {}  # a job asks the same of each of its nodes
        for node in chosen:
            if (
                own and node.name in own.gpus and node.word != "down"
            ):  # a draining node still runs its jobs
                found[node.name] = SlurmNode(node, own, self._timeout)
            elif node.may_run and node.is_open:
                queues.setdefault((node.partition, node.gpus), []).append(node)
            else:
                found[node.name] = _absent(node)
        for (partition, _), nodes in queues.items():
            progress(f"waiting for nodes of {partition}")
            found |= self._take(
                nodes, [node.name for node in known if node.partition == partition], jobs
            )
        return [found[node.name] for node in chosen]

    def _take(
        self, nodes: list[NodeState], partition: list[str], jobs: contextlib.ExitStack
    ) -> dict[str, BaseTarget]:
        """One node whose prolog fails or hangs ends the whole job. The others are then asked for again."""
        names = {node.name for node in nodes}
        others = [name for name in partition if name not in names]
        try:
            with contextlib.ExitStack() as attempt:
                request = slurm_job.allocated(
                    nodes, others, self._options, cluster=self._cluster, timeout=self._timeout
                )
                job = attempt.enter_context(request)
                members: dict[str, BaseTarget] = {
                    node.name: SlurmNode(node, job, self._timeout)
                    if node.name in job.gpus
                    else _absent(node)
                    for node in nodes
                }
                _start_prologs(members.values(), job)
                jobs.push(attempt.pop_all())
                return members
        except TargetError as error:
            refusal = str(error)
        now = {node.name: node for node in slurm_tools.nodes(cluster=self._cluster)}
        lost = {name: _absent(now[name]) for name in names if name in now and not now[name].may_run}
        rest = [node for node in nodes if node.name not in lost]
        if lost and rest:
            return lost | self._take(rest, partition, jobs)
        return lost | {node.name: _absent(node, refusal) for node in rest}

    def _own_allocation(self) -> Allocation | None:
        """Its nodes would be busy to a new job. A variable that has outlived its job counts only for slurm://."""
        is_in_another_cluster = self._cluster not in ("", os.environ.get("SLURM_CLUSTER_NAME"))
        if not self._job.isdigit() or is_in_another_cluster:
            return None

        try:
            cluster = self._cluster or cluster_of_own_job()
            gpus = slurm_tools.shares(self._job, cluster)
        except TargetError:
            if not self._wanted:
                raise
            return None

        options = slurm_job.for_steps(self._options) if self._wanted else self._options
        return Allocation(job=self._job, gpus=gpus, options=tuple(options), cluster=cluster)

    def _choose(self, known: list[NodeState], own: Allocation | None) -> list[NodeState]:
        known = _in_named_partition(known, self._options)
        if partition := [node for node in known if node.partition == self._wanted]:
            return partition
        names = slurm_tools.expand(self._wanted) if self._wanted else list(own.gpus if own else ())
        best = _in_fewest_partitions(known, set(names))
        unknown = [name for name in names if name not in best]
        if unknown or not names:
            partitions = ", ".join(sorted({node.partition for node in known})[:20])
            lacks = unknown[0] if unknown else self._wanted
            if any(map(_PARTITION_OPTION.fullmatch, self._options)):
                raise TargetError(
                    f"{lacks} is not in {partitions}, the partition that --engine-option names."
                )

            slurm = f"Slurm's cluster {self._cluster}" if self._cluster else "Slurm"
            raise TargetError(
                f"{slurm} has no partition or node {lacks}. Its partitions are {partitions}."
            )
        return [best[name] for name in names]


def _start_prologs(members: Iterable[Target], job: Allocation) -> None:
    """A node runs its prolog before its first step. Raises TargetError if the job has not survived them."""
    nodes = [member for member in members if isinstance(member, SlurmNode)]
    pool = ThreadPoolExecutor(AT_ONCE)
    try:
        reached = list(pool.map(SlurmNode.is_reached, nodes))
    finally:
        pool.shutdown(
            wait=False, cancel_futures=True
        )  # after Ctrl-C, the end of the job ends those under way
    if not all(reached):
        slurm_tools.shares(job.job, job.cluster)


def _in_named_partition(known: list[NodeState], options: Sequence[str]) -> list[NodeState]:
    """Return the nodes as members of the partition that the user's options name, if they name one."""
    named = [match[1] for match in map(_PARTITION_OPTION.fullmatch, options) if match]
    if not named:
        return known

    members = [node for node in known if node.partition in named[-1].split(",")]
    if not members:
        raise TargetError(f"Slurm has no partition {named[-1]}, which --engine-option names.")
    return members


def _in_fewest_partitions(known: list[NodeState], names: set[str]) -> dict[str, NodeState]:
    """Each node in the open partition that has most of them; among equals, the default."""
    rows = [node for node in known if node.name in names]
    sizes = Counter(node.partition for node in rows)
    rows.sort(
        key=lambda node: (node.is_open, sizes[node.partition], node.is_default, node.partition)
    )
    return {node.name: node for node in rows}


def _absent(node: NodeState, refusal: str = "") -> Absent:
    if not node.may_run:
        fix = f"Mend that, then run `scontrol update NodeName={node.name} State=RESUME`, or leave the node out."
        fix = fix if node.reason else "Run again once it is in service, or leave it out."
        reason = f"Slurm lists it as {node}. {fix}"
    elif not node.is_open:
        reason = f"its partition {node.partition} is not up. Name another, or wait until it is."
    elif node.is_busy and (
        not refusal or "busy" in refusal or "Unable to allocate resources" in refusal
    ):
        reason = f"it is busy with other jobs, and was not checked. {_SHARE}"
    else:
        cause = f": {refusal}" if refusal else f" (it is {node})"
        fix = "Pass what your jobs need, such as --engine-option=--account=NAME, or wait longer with --immediate."
        reason = f"Slurm did not grant it{cause}. {fix}"
    return Absent(f"slurm://{node.name}", reason)
