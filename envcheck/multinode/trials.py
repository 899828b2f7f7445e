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
from envcheck.rules.multinode.trial import AllReduceResult, Logins, Round

# Beyond about 360 ranks the probe's sums are no longer exact in float32, and each host costs a few descriptors.
MAX_RANKS = 128


def perform(choice: PlannedAllReduce, plan: Plan, matrix: Matrix) -> AllReduceResult:
    trial = AllReduceResult(choice.way, choice.used, tuple(node.label for node in choice.nodes))
    try:
        peers = Peers(choice.nodes, choice.way.python, plan, matrix)
        if not RankStarter(choice.way, choice.nodes, peers, plan).can_start:
            return replace(
                trial, skipped="there is no mpirun or mpiexec on PATH that starts ranks over ssh"
            )
        trial = replace(trial, logins=_try_logins(choice, peers, plan))
        nodes = [
            node
            for node in choice.nodes
            if not trial.logins or node.label not in trial.logins.refused
        ]
        if nodes[:1] != choice.nodes[:1]:
            return trial
        rounds = (
            _round(RankStarter(choice.way, some, peers, plan), some) for some in in_rounds(nodes)
        )
        return replace(trial, rounds=tuple(rounds))
    except TargetError as error:
        return replace(trial, lost=str(error))


def in_rounds(nodes: Sequence[JobMember]) -> list[list[JobMember]]:
    """Of nearly equal size. The first node is in each, which joins them."""
    count = math.ceil((len(nodes) - 1) / (MAX_RANKS - 1))
    others = len(nodes) - 1
    return [
        [nodes[0], *nodes[1 + n * others // count : 1 + (n + 1) * others // count]]
        for n in range(count)
    ]


def _try_logins(choice: PlannedAllReduce, peers: Peers, plan: Plan) -> Logins | None:
    """None where the ranks are not started over ssh."""
    first, *others = choice.nodes
    if apart := [node.label for node in choice.nodes if not peers.address(node)]:
        return Logins(first.label, peers.ssh_port, dict.fromkeys(apart, ""))
    launcher = RANK_LAUNCHERS.get(choice.way.kind)
    if (choice.way.kind != "mpi" and launcher is None) or first.node.scheduler:
        return None
    refused = peers.refusals(others, ssh_options=launcher.ssh_options if launcher else ())
    if refused and choice.way.kind == "mpi":
        # Its own files may give the launcher other options for ssh, or another program.
        pair = [first, next(node for node in others if node.label in refused)]
        if RankStarter(choice.way, pair, peers, plan).starts_ranks():
            return None
    return Logins(first.label, peers.ssh_port, refused)


def _round(launch: RankStarter, nodes: Sequence[JobMember]) -> Round:
    """Another launcher is tried only while the ranks have not come together, and never after a timeout."""
    runs: list[Run] = []
    for attempt in launch.attempts():
        runs.append(attempt())
        if runs[-1].one_world or runs[-1].ended in ("hang", "slow", "skipped", "no-gpu"):
            break
    return Round(tuple(node.label for node in nodes), tuple(runs))
