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
from envcheck.model.wording import base_name, format_list
from envcheck.targets.base import Target
from envcheck.targets.job_node import JobNode

# The higher the layer that is tried, the more of the job it covers.
_KINDS_HIGHEST_FIRST = (
    *RANK_LAUNCHERS,
    "mpi",
    *(package for package, framework in BY_PACKAGE.items() if framework.distributed),
    "nccl",
    "rccl",
)


class JobMember(NamedTuple):
    """A target that has been inspected, and may be part of a job."""

    group: str  # the name that the user typed
    target: Target
    facts: Facts
    findings: Sequence[Finding] = ()  # those on this node alone

    @property
    def node(self) -> JobNode:
        """The target as a node of a job. Only a target that can be one is ever part of a job."""
        node = self.target.as_job_node()
        assert node is not None
        return node

    @property
    def is_named_alone(self) -> bool:
        """Whether the user named this very target, and not a cluster that it belongs to."""
        return self.group == self.target.name

    @property
    def label(self) -> str:
        """The target's name without its scheme."""
        return self.target.name.partition("://")[2]


class Job(NamedTuple):
    name: str
    nodes: list[JobMember]
    is_declared: bool  # the matrix says that they are one job


class PlannedAllReduce(NamedTuple):
    """One all-reduce to run."""

    config: CollectiveConfig  # as the first node has it
    nodes: list[JobMember]
    is_used: bool  # something shows that the job communicates like this


def select_named_alone(members: Sequence[JobMember]) -> list[JobMember]:
    """Return the containers and hosts that were named one by one."""
    selected = []
    for member in members:
        node = member.target.as_job_node()
        if node and not node.scheduler and member.is_named_alone:
            selected.append(member)
    return selected


def find_jobs(gathered: Sequence[JobMember], matrix: Matrix) -> Iterator[Job]:
    """Yield the jobs that these targets form.

    The nodes of one allocation or one hostfile are a job unless the matrix denies it. Other targets
    are a job only if it says so.
    """
    together = matrix.job.get("together")
    if together is False:
        return

    is_declared = bool(together)
    used_names = set()
    for members in _group_members(gathered, join_named_alone=is_declared):
        groups = dict.fromkeys(member.group for member in members)
        name = format_list(list(groups))

        # One name may stand for nodes of several kinds.
        if name in used_names and members[0].node.hardware:
            name += f" ({members[0].node.hardware})"

        used_names.add(name)
        yield Job(name, members, is_declared)


def choose_allreduces(job: Job, matrix: Matrix) -> list[PlannedAllReduce]:
    """Return the all-reduces to run: at most one on the CPU, then at most one on the GPUs.

    Each is what the job uses, on the most nodes that have it at the same paths.
    """
    is_under_slurm = job.nodes[0].node.scheduler is not None

    candidates = []
    for candidate in _list_candidates(job, matrix):
        # Under Slurm, a framework's ranks are MPI's, and srun starts them.
        if is_under_slurm and candidate.config.kind in RANK_LAUNCHERS:
            continue
        if len(candidate.nodes) > 1:
            candidates.append(candidate)

    candidates.sort(key=_rank_candidate)
    on_cpu = [candidate for candidate in candidates if not candidate.config.on_gpu]
    on_gpu = [candidate for candidate in candidates if candidate.config.on_gpu]
    return on_cpu[:1] + on_gpu[:1]


def _group_members(members: Sequence[JobMember], join_named_alone: bool) -> list[list[JobMember]]:
    """Group the members by allocation or hostfile. Those named alone are one group, or none."""
    groups: dict[object, list[JobMember]] = {}

    for member in members:
        node = member.target.as_job_node()
        if not node:
            continue

        if node.scheduler:
            groups.setdefault(node.scheduler, []).append(member)
        elif not member.is_named_alone:
            groups.setdefault(member.group, []).append(member)
        elif join_named_alone:
            groups.setdefault(None, []).append(member)

    return list(groups.values())


def _list_candidates(job: Job, matrix: Matrix) -> list[PlannedAllReduce]:
    """Return each all-reduce that some node can run, with all the nodes that can."""
    candidates: dict[Hashable, PlannedAllReduce] = {}

    for member in job.nodes:
        if not member.facts.collectives:
            continue

        for config in member.facts.collectives.ways:
            key = (config.kind, config.variant, config.library, config.python)
            if key not in candidates:
                is_used = _is_used(config, member.facts, matrix)
                candidates[key] = PlannedAllReduce(config, nodes=[], is_used=is_used)
            candidates[key].nodes.append(member)

    return list(candidates.values())


def _rank_candidate(candidate: PlannedAllReduce) -> tuple[bool, int, int]:
    layer = _KINDS_HIGHEST_FIRST.index(candidate.config.kind)
    return not candidate.is_used, layer, -len(candidate.nodes)


def _is_used(config: CollectiveConfig, facts: Facts, matrix: Matrix) -> bool:
    """Return whether something shows that the job communicates with this configuration."""
    applied_matrix, _ = apply_conditions(facts, matrix)
    case = Case(facts, applied_matrix)
    users = [entry for entry in case.entry_points if entry.label in config.entries]

    if config.kind in RANK_LAUNCHERS:
        if not users:
            return False
        if not declared_launchers(case):
            return True
        return RANK_LAUNCHERS[config.kind].name in map(base_name, case.matrix.commands)

    if config.kind != "mpi":
        return bool(users) or config.on_gpu

    # Distributions install an MPI whether or not a job uses it.
    if declared_launchers(case) or matrix.mpi.get("gpu_aware") or matrix.require.get("mpi"):
        return True
    return any(map(calls_mpi, users))
