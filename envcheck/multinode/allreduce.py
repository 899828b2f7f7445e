"""Runs one chosen all-reduce over the nodes of a job, and records what happened."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import replace

from envcheck.core.facts.collectives import Run
from envcheck.core.frameworks.registry import RANK_LAUNCHERS
from envcheck.core.plan import Plan
from envcheck.errors import TargetError
from envcheck.matrix import Matrix
from envcheck.multinode.jobs import JobMember, PlannedAllReduce
from envcheck.multinode.launchers import RankStarter
from envcheck.multinode.peers import Peers
from envcheck.rules.multinode.results import AllReduceResult, Logins, Round

# Beyond about 360 ranks the probe's sums are no longer exact in float32, and each host costs a few
# descriptors.
MAX_RANKS = 128

_FINAL_ENDINGS = ("hang", "slow", "skipped", "no-gpu")  # no other launcher is tried after these
_NO_LAUNCHER = "there is no mpirun or mpiexec on PATH that starts ranks over ssh"


def run_allreduce(planned: PlannedAllReduce, plan: Plan, matrix: Matrix) -> AllReduceResult:
    """Run an all-reduce on those of its nodes that the first one can reach."""
    labels = tuple(member.label for member in planned.nodes)
    result = AllReduceResult(planned.config, planned.is_used, labels)

    try:
        peers = Peers(planned.nodes, planned.config.python, plan, matrix)
        if not RankStarter(planned.config, planned.nodes, peers, plan).can_start:
            return replace(result, skip_reason=_NO_LAUNCHER)

        logins = _try_logins(planned, peers, plan)
        result = replace(result, logins=logins)

        refused = logins.refused if logins else {}
        if planned.nodes[0].label in refused:
            return result

        reachable = [member for member in planned.nodes if member.label not in refused]
        rounds = []
        for members in split_into_rounds(reachable):
            starter = RankStarter(planned.config, members, peers, plan)
            rounds.append(_run_round(starter, members))

        return replace(result, rounds=tuple(rounds))
    except TargetError as error:
        return replace(result, lost_reason=str(error))


def split_into_rounds(nodes: Sequence[JobMember]) -> list[list[JobMember]]:
    """Split the nodes into rounds of nearly equal size, with at most `MAX_RANKS` in each.

    The first node is in every round, which joins them.
    """
    first, *others = nodes
    round_count = math.ceil(len(others) / (MAX_RANKS - 1))

    rounds = []
    for index in range(round_count):
        start = index * len(others) // round_count
        end = (index + 1) * len(others) // round_count
        rounds.append([first, *others[start:end]])
    return rounds


def _try_logins(planned: PlannedAllReduce, peers: Peers, plan: Plan) -> Logins | None:
    """Return which nodes the first cannot reach, or None if the ranks are not started over ssh."""
    first, *others = planned.nodes

    without_address = [member.label for member in planned.nodes if not peers.get_address(member)]
    if without_address:
        return Logins(first.label, peers.ssh_port, refused=dict.fromkeys(without_address, ""))

    is_mpi = planned.config.kind == "mpi"
    framework_launcher = RANK_LAUNCHERS.get(planned.config.kind)
    needs_launcher = is_mpi or framework_launcher is not None
    if not needs_launcher or first.node.scheduler:
        return None

    ssh_options = framework_launcher.ssh_options if framework_launcher else ()
    refused = peers.find_refused_logins(others, ssh_options)

    # MPI's own files may give its launcher other options for ssh, or another program.
    if refused and is_mpi:
        first_refused = next(member for member in others if member.label in refused)
        starter = RankStarter(planned.config, [first, first_refused], peers, plan)
        if starter.launcher_reaches_all_nodes():
            return None

    return Logins(first.label, peers.ssh_port, refused)


def _run_round(starter: RankStarter, members: Sequence[JobMember]) -> Round:
    """Try one launcher after another, until the ranks come together or trying is pointless."""
    runs: list[Run] = []
    for attempt in starter.list_attempts():
        run = attempt()
        runs.append(run)
        if run.one_world or run.ended in _FINAL_ENDINGS:
            break

    return Round(nodes=tuple(member.label for member in members), runs=tuple(runs))
