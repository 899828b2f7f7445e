"""Which targets are one job, and what that job would communicate with. Nothing is run here."""

from __future__ import annotations

from collections.abc import Hashable, Iterator, Sequence
from typing import NamedTuple

from envcheck.core.facts.collectives import CollectiveConfig
from envcheck.core.facts.target import Facts
from envcheck.core.findings import Finding
from envcheck.core.frameworks.registry import BY_PACKAGE, RANK_LAUNCHERS
from envcheck.matrix import Matrix
from envcheck.model.case import Case
from envcheck.model.conditions import apply_conditions
from envcheck.model.mpi import calls_mpi, declared_launchers
from envcheck.model.wording import base, listed
from envcheck.targets.base import Target
from envcheck.targets.job_node import JobNode


class JobMember(NamedTuple):
    group: str  # the name that the user typed
    target: Target
    facts: Facts
    findings: Sequence[Finding] = ()  # those on this node alone

    @property
    def node(self) -> JobNode:
        """Only a target that has one is ever part of a job."""
        node = self.target.as_job_node()
        assert node is not None
        return node

    @property
    def is_named_alone(self) -> bool:
        """Whether the user named this very target, and not a cluster that it belongs to."""
        return self.group == self.target.name

    @property
    def label(self) -> str:
        return self.target.name.partition("://")[2]


class Job(NamedTuple):
    name: str
    nodes: list[JobMember]
    declared: bool  # the matrix says that they are one job


class PlannedAllReduce(NamedTuple):
    """One all-reduce to run."""

    way: CollectiveConfig  # as the first node has it
    nodes: list[JobMember]
    used: bool  # something shows that the job communicates this way


def apart(gathered: Sequence[JobMember]) -> list[JobMember]:
    """Containers and hosts that were named one by one."""
    return [
        each
        for each in gathered
        if each.target.as_job_node() and not each.node.scheduler and each.is_named_alone
    ]


def find_jobs(gathered: Sequence[JobMember], matrix: Matrix) -> Iterator[Job]:
    """The nodes of one allocation or one hostfile are a job unless the matrix denies it. Others, if it says so."""
    together = matrix.job.get("together")
    sets: dict[object, list[JobMember]] = {}
    for each in gathered if together is not False else ():
        node = each.target.as_job_node()
        if node and node.scheduler:
            sets.setdefault(node.scheduler, []).append(each)
        elif node and (together or not each.is_named_alone):
            sets.setdefault(None if each.is_named_alone else each.group, []).append(each)
    names: list[str] = []
    for nodes in sets.values():
        name = listed(list(dict.fromkeys(each.group for each in nodes)))
        if name in names and nodes[0].node.hardware:  # nodes of several kinds
            name += f" ({nodes[0].node.hardware})"
        names.append(name)
        yield Job(name, nodes, bool(together))


def choose(job: Job, matrix: Matrix) -> list[PlannedAllReduce]:
    """One on the CPU and one on the GPUs: what the job uses, on the most nodes that have it at the same paths."""
    offers: dict[Hashable, PlannedAllReduce] = {}
    for node in job.nodes:
        for way in node.facts.collectives.ways if node.facts.collectives else ():
            key = way.kind, way.variant, way.library, way.python
            if key not in offers:
                offers[key] = PlannedAllReduce(way, [], _is_used(way, node.facts, matrix))
            offers[key].nodes.append(node)
    by_slurm = (
        job.nodes[0].node.scheduler is not None
    )  # there a framework's ranks are MPI's, started by srun
    able = [
        each
        for each in offers.values()
        if len(each.nodes) > 1 and not (by_slurm and each.way.kind in RANK_LAUNCHERS)
    ]
    able.sort(key=lambda each: (not each.used, _ORDER.index(each.way.kind), -len(each.nodes)))
    on_cpu = [each for each in able if not each.way.on_gpu]
    return on_cpu[:1] + [each for each in able if each.way.on_gpu][:1]


# The higher the layer that is tried, the more of the job it covers.
_ORDER = (
    *RANK_LAUNCHERS,
    "mpi",
    *(package for package, framework in BY_PACKAGE.items() if framework.distributed),
    "nccl",
    "rccl",
)


def _is_used(way: CollectiveConfig, facts: Facts, matrix: Matrix) -> bool:
    """Distributions install an MPI whether or not a job uses it."""
    case = Case(facts, apply_conditions(facts, matrix)[0])
    users = [entry for entry in case.entry_points if entry.label in way.entries]
    if way.kind in RANK_LAUNCHERS:
        return bool(users) and (
            not declared_launchers(case)
            or RANK_LAUNCHERS[way.kind].name in map(base, case.matrix.commands)
        )
    if way.kind != "mpi":
        return bool(users) or way.on_gpu
    is_asked = declared_launchers(case) or matrix.mpi.get("gpu_aware") or matrix.require.get("mpi")
    return bool(is_asked) or any(map(calls_mpi, users))
