"""Starts one rank on each node, as a job would: with srun, with mpirun or horovodrun, or one by one."""

from __future__ import annotations

import contextlib
import os
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import partial

from envcheck.core.agent import Output
from envcheck.core.facts.collectives import CollectiveConfig, Run
from envcheck.core.frameworks.registry import RANK_LAUNCHERS
from envcheck.core.plan import Plan
from envcheck.errors import TargetError
from envcheck.model.wording import base
from envcheck.multinode.jobs import JobMember
from envcheck.multinode.peers import Peers
from envcheck.multinode.ranks import Ranks, run_on
from envcheck.multinode.variables import select_private
from envcheck.targets.slurm import tools as slurm_tools
from envcheck.targets.transport.collector import Command
from envcheck.targets.transport.prefix import output_of
from envcheck.targets.transport.remote import in_sh

HELLO_SECONDS = 20.0
_SSH_ARGUMENTS = ("OMPI_MCA_plm_rsh_args", "PRTE_MCA_plm_ssh_args", "HYDRA_LAUNCHER_EXTRA_ARGS")
_SSH_ARGUMENTS_OF_INTEL = "I_MPI_HYDRA_BOOTSTRAP_EXEC_EXTRA_ARGS"
# Of the step that mpirun itself runs in, which has one task. Hydra would also hand the node's name to every rank.
_OF_ONE_TASK = (
    "SLURM_NTASKS",
    "SLURM_NPROCS",
    "SLURM_STEP_ID",
    "SLURM_STEPID",
    "SLURM_DISTRIBUTION",
    "SLURM_MPI_TYPE",
)


class RankStarter:
    def __init__(
        self, way: CollectiveConfig, nodes: Sequence[JobMember], peers: Peers, plan: Plan
    ) -> None:
        self._way, self._nodes, self._peers = way, nodes, peers
        # The ranks' time runs while their steps start, which a task prolog can make slow.
        starts = [each.node.start_seconds for each in nodes if each.node.scheduler]
        self._plan = replace(plan, timeout=plan.timeout + int(max(starts, default=0)))
        self._own_launcher = RANK_LAUNCHERS.get(way.kind)
        self._allocation = nodes[0].node.scheduler
        launchers = nodes[0].facts.mpi.launchers if nodes[0].facts.mpi else ()
        self._family = next((each.family for each in launchers if each.name == way.launcher), "")

    @property
    def can_start(self) -> bool:
        return (
            self._way.kind != "mpi"
            or bool(self._allocation)
            or self._family in ("openmpi", "mpich")
        )

    def attempts(self) -> Iterator[Callable[[], Run]]:
        """Each way in which a job may start these ranks, the likeliest first."""
        if self._way.kind != "mpi" and self._own_launcher is None:
            yield self._directly
        elif self._allocation is None:
            yield self._by_launcher
        else:
            yield from self._under_slurm(self._allocation.options)

    def starts_ranks(self) -> bool:
        """Whether the launcher reaches every node, by whatever means its own settings name."""
        plan = replace(self._plan, timeout=min(self._plan.timeout, HELLO_SECONDS))
        return len(self._by_launcher(plan, kind="hello").ranks) == len(self._nodes)

    def _under_slurm(self, options: Sequence[str]) -> Iterator[Callable[[], Run]]:
        is_chosen = "SLURM_MPI_TYPE" in os.environ or any(
            option.startswith("--mpi") for option in options
        )
        has_launcher = self._family in ("openmpi", "mpich")
        declared = set(map(base, self._plan.commands))
        if (
            has_launcher
            and base(self._way.launcher) in declared
            and "srun" not in declared
            and not is_chosen
        ):
            yield self._by_launcher
            return
        yield partial(self._by_srun, None)
        if not is_chosen:
            yield from (partial(self._by_srun, plugin) for plugin in self._plugins())
            yield from [self._by_launcher] if has_launcher and "srun" not in declared else []

    def _plugins(self) -> list[str]:
        with contextlib.suppress(TargetError):
            output = output_of(
                Command(["srun", "--mpi=list"], slurm_tools.environment()), "", slurm_tools.PATIENCE
            )
            listed = re.findall(r"\w+", output.stdout + output.stderr)
            order = ("pmix", "pmi2") if self._way.is_open_mpi else ("pmi2", "pmix")
            return [plugin for plugin in order if plugin in listed]
        return []

    def _by_srun(self, plugin: str | None) -> Run:
        ranks = Ranks(self._way, len(self._nodes), self._plan)
        return ranks.read([self._step(ranks, plugin)], f"srun --mpi={plugin}" if plugin else "srun")

    def _step(self, ranks: Ranks, plugin: str | None) -> Output:
        """srun hands its stdin to every task, so no variable's value shows on the login node's list of processes."""
        assert self._allocation is not None
        command = self._allocation.step(
            [each.node.host for each in self._nodes], ["/bin/sh", "-s"], plugin
        )
        return output_of(command, in_sh(ranks.argv(), ranks.env) + "\n", self._plan.timeout)

    def _directly(self) -> Run:
        """torch.distributed and NCCL need no launcher: the ranks meet at the first node."""
        meeting = {"master": self._peers.address(self._nodes[0]), "port": self._peers.free_port()}
        if self._allocation:
            ranks = Ranks(
                self._way,
                len(self._nodes),
                self._plan,
                order=[n.label for n in self._nodes],
                **meeting,
            )
            return ranks.read([self._step(ranks, "none")], "srun")
        ranks = Ranks(self._way, len(self._nodes), self._plan, **meeting)

        def start(rank: int) -> Output:
            return run_on(
                self._nodes[rank].target, ranks.argv(rank=rank), ranks.env, self._plan.timeout
            )

        with ThreadPoolExecutor(len(self._nodes)) as pool:
            return ranks.read(list(pool.map(start, range(len(self._nodes)))), "")

    def _by_launcher(self, plan: Plan | None = None, **task: str) -> Run:
        plan = plan or self._plan
        private = select_private(plan.env, self._own_launcher)
        with self._peers.variable_files(self._nodes, private) as paths:
            ranks = Ranks(self._way, len(self._nodes), plan, variable_files=paths, **task)
            env = {name: value for name, value in ranks.env.items() if name not in private}
            return self._run_launcher(ranks, env)

    def _run_launcher(self, ranks: Ranks, env: Mapping[str, str]) -> Run:
        argv = [*self._launcher(ranks, list(env)), *ranks.argv()]
        if self._allocation:
            unset = (*_OF_ONE_TASK, *(["SLURMD_NODENAME"] if self._family == "mpich" else []))
            argv = ["/usr/bin/env", *(f"-u{name}" for name in unset), *argv]
            env = {**self._as_a_batch(), **env}
        else:
            env = {**self._ssh_settings(), **env}
        return ranks.read(
            [run_on(self._nodes[0].target, argv, env, ranks.plan.timeout)], self._way.launcher
        )

    def _launcher(self, ranks: Ranks, variables: Sequence[str]) -> list[str]:
        name, count, hosts = (
            self._way.launcher,
            str(ranks.count),
            list(map(self._peers.for_launcher, self._nodes)),
        )
        if self._own_launcher:
            return [
                name,
                *self._own_launcher.arguments([(host, 1) for host in hosts], self._peers.ssh_port),
            ]
        if self._family == "mpich":
            return [name, "-n", count, "-ppn", "1", "-hosts", ",".join(hosts)]
        # Hydra and horovodrun pass every variable on, and Open MPI only those that it is told of.
        names = [
            *(each for each in ("PATH", "LD_LIBRARY_PATH") if each in self._nodes[0].facts.env),
            *variables,
        ]
        passed = [word for each in dict.fromkeys(names) for word in ("-x", each)]
        return [
            name,
            "--allow-run-as-root",
            "-n",
            count,
            "--host",
            ",".join(hosts),
            "--map-by",
            "node",
            *passed,
        ]

    def _ssh_settings(self) -> dict[str, str]:
        """A framework's launcher makes its own."""
        if not self._peers.ssh_port or self._own_launcher:
            return {}
        own = self._nodes[0].facts.env
        names = (*_SSH_ARGUMENTS, _SSH_ARGUMENTS_OF_INTEL)
        return {name: f"-p {self._peers.ssh_port} {own.get(name, '')}".strip() for name in names}

    def _as_a_batch(self) -> dict[str, str]:
        """What a batch script on just these nodes would see."""
        hostlist, count = slurm_tools.fold([node.label for node in self._nodes]), len(self._nodes)
        return {
            **dict.fromkeys(("SLURM_NODELIST", "SLURM_JOB_NODELIST"), hostlist),
            **dict.fromkeys(("SLURM_NNODES", "SLURM_JOB_NUM_NODES"), str(count)),
            "SLURM_TASKS_PER_NODE": f"1(x{count})",
            "SLURM_OVERLAP": "1",
        }
