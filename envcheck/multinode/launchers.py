"""Starts one rank on each node, as a job would: with srun, mpirun or horovodrun, or one by one."""

from __future__ import annotations

import os
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import partial

from envcheck.core.agent import Output
from envcheck.core.facts.collectives import CollectiveConfig, Run
from envcheck.core.facts.target import Facts
from envcheck.core.frameworks.registry import RANK_LAUNCHERS
from envcheck.core.plan import Plan
from envcheck.errors import TargetError
from envcheck.model.wording import base_name
from envcheck.multinode.jobs import JobMember
from envcheck.multinode.peers import Peers
from envcheck.multinode.ranks import RankCommand, run_on_target
from envcheck.multinode.variables import select_private
from envcheck.targets.slurm import tools as slurm_tools
from envcheck.targets.transport.process import Command, run_command
from envcheck.targets.transport.remote import build_shell_script

HELLO_TIMEOUT = 20.0

_SUPPORTED_MPI_FAMILIES = ("openmpi", "mpich")
# Through these, the launchers of Open MPI, MPICH and Intel MPI take options for ssh.
_SSH_ARGUMENT_VARIABLES = (
    "OMPI_MCA_plm_rsh_args",
    "PRTE_MCA_plm_ssh_args",
    "HYDRA_LAUNCHER_EXTRA_ARGS",
    "I_MPI_HYDRA_BOOTSTRAP_EXEC_EXTRA_ARGS",
)
# These describe the step that mpirun itself runs in, which has one task.
_SLURM_STEP_VARIABLES = (
    "SLURM_NTASKS",
    "SLURM_NPROCS",
    "SLURM_STEP_ID",
    "SLURM_STEPID",
    "SLURM_DISTRIBUTION",
    "SLURM_MPI_TYPE",
)


class RankStarter:
    """Starts the ranks of one all-reduce on these nodes."""

    def __init__(
        self, config: CollectiveConfig, members: Sequence[JobMember], peers: Peers, plan: Plan
    ) -> None:
        self._config = config
        self._members = members
        self._first = members[0]
        self._peers = peers
        self._scheduler = self._first.node.scheduler
        self._framework_launcher = RANK_LAUNCHERS.get(config.kind)
        self._mpi_family = _find_mpi_family(self._first.facts, config.launcher)

        # The ranks' time runs while their steps start, which a task prolog can make slow.
        start_times = [member.node.start_seconds for member in members if member.node.scheduler]
        self._plan = replace(plan, timeout=plan.timeout + int(max(start_times, default=0)))

    @property
    def can_start(self) -> bool:
        """Whether anything can start the ranks. MPI needs Slurm, or a launcher that is known."""
        if self._config.kind != "mpi" or self._scheduler:
            return True
        return self._mpi_family in _SUPPORTED_MPI_FAMILIES

    def list_attempts(self) -> Iterator[Callable[[], Run]]:
        """Yield a function for each way in which a job may start these ranks, likeliest first."""
        if self._config.kind != "mpi" and self._framework_launcher is None:
            yield self._start_directly
        elif self._scheduler is None:
            yield self._start_with_launcher
        else:
            yield from self._list_slurm_attempts(self._scheduler.options)

    def launcher_reaches_all_nodes(self) -> bool:
        """Return whether the launcher starts a rank on every node, by its own settings."""
        plan = replace(self._plan, timeout=min(self._plan.timeout, HELLO_TIMEOUT))
        run = self._start_with_launcher(plan, kind="hello")
        return len(run.ranks) == len(self._members)

    def _list_slurm_attempts(self, srun_options: Sequence[str]) -> Iterator[Callable[[], Run]]:
        has_mpi_option = any(option.startswith("--mpi") for option in srun_options)
        if has_mpi_option or "SLURM_MPI_TYPE" in os.environ:
            # The user has chosen srun's plugin, so nothing else is tried.
            yield partial(self._start_with_srun, plugin=None)
            return

        declared_commands = set(map(base_name, self._plan.commands))
        may_use_launcher = (
            self._mpi_family in _SUPPORTED_MPI_FAMILIES and "srun" not in declared_commands
        )
        if may_use_launcher and base_name(self._config.launcher) in declared_commands:
            yield self._start_with_launcher
            return

        yield partial(self._start_with_srun, plugin=None)
        for plugin in self._list_srun_plugins():
            yield partial(self._start_with_srun, plugin=plugin)
        if may_use_launcher:
            yield self._start_with_launcher

    def _list_srun_plugins(self) -> list[str]:
        """Return the MPI plugins that srun offers, the one that suits this MPI best first."""
        try:
            command = Command(["srun", "--mpi=list"], slurm_tools.build_environment())
            output = run_command(command, input="", timeout=slurm_tools.COMMAND_TIMEOUT)
        except TargetError:
            return []

        offered = re.findall(r"\w+", output.stdout + output.stderr)
        preferred = ("pmix", "pmi2") if self._config.is_open_mpi else ("pmi2", "pmix")
        return [plugin for plugin in preferred if plugin in offered]

    def _start_with_srun(self, plugin: str | None) -> Run:
        command = RankCommand(self._config, len(self._members), self._plan)
        output = self._run_slurm_step(command, plugin)

        launcher = f"srun --mpi={plugin}" if plugin else "srun"
        return command.read_result([output], launcher)

    def _run_slurm_step(self, command: RankCommand, plugin: str | None) -> Output:
        assert self._scheduler is not None
        hosts = [member.node.host for member in self._members]
        step = self._scheduler.build_step_command(hosts, ["/bin/sh", "-s"], plugin)

        # srun hands its stdin to every task, so no variable's value shows in the login node's list
        # of processes.
        script = build_shell_script(command.build_argv(), command.env) + "\n"
        return run_command(step, script, self._plan.timeout)

    def _start_directly(self) -> Run:
        """Start the ranks of torch.distributed or NCCL, which meet at the first node unaided."""
        rank_count = len(self._members)
        rendezvous = {
            "master": self._peers.get_address(self._first),
            "port": self._peers.find_free_port(),
        }

        if self._scheduler:
            labels = [member.label for member in self._members]
            command = RankCommand(self._config, rank_count, self._plan, order=labels, **rendezvous)
            output = self._run_slurm_step(command, plugin="none")
            return command.read_result([output], launcher="srun")

        command = RankCommand(self._config, rank_count, self._plan, **rendezvous)

        def run_rank(rank: int) -> Output:
            target = self._members[rank].target
            argv = command.build_argv(rank=rank)
            return run_on_target(target, argv, env=command.env, timeout=self._plan.timeout)

        with ThreadPoolExecutor(rank_count) as pool:
            outputs = list(pool.map(run_rank, range(rank_count)))
            return command.read_result(outputs, launcher="")

    def _start_with_launcher(self, plan: Plan | None = None, **task: str) -> Run:
        """Start the ranks with mpirun or the framework's launcher, on the first node."""
        plan = plan or self._plan
        private_env = select_private(plan.env, self._framework_launcher)

        with self._peers.keep_variable_files(self._members, private_env) as paths:
            command = RankCommand(
                self._config, len(self._members), plan, variable_files=paths, **task
            )
            env = {name: value for name, value in command.env.items() if name not in private_env}
            return self._run_launcher(command, env)

    def _run_launcher(self, command: RankCommand, env: Mapping[str, str]) -> Run:
        argv = self._build_launcher_argv(list(env)) + command.build_argv()

        if self._scheduler:
            argv = self._build_unset_prefix() + argv
            env = {**self._make_batch_variables(), **env}
        else:
            env = {**self._make_ssh_variables(), **env}

        output = run_on_target(self._first.target, argv, env=env, timeout=command.plan.timeout)
        return command.read_result([output], self._config.launcher)

    def _build_launcher_argv(self, variables: Sequence[str]) -> list[str]:
        """Return the launcher and its options, for one rank on each node."""
        launcher = self._config.launcher
        hosts = [self._peers.get_launcher_host(member) for member in self._members]

        if self._framework_launcher:
            slots = [(host, 1) for host in hosts]
            return [launcher, *self._framework_launcher.arguments(slots, self._peers.ssh_port)]

        rank_count = str(len(hosts))
        host_list = ",".join(hosts)
        if self._mpi_family == "mpich":
            return [launcher, "-n", rank_count, "-ppn", "1", "-hosts", host_list]

        argv = [launcher, "--allow-run-as-root", "-n", rank_count]
        argv += ["--host", host_list, "--map-by", "node"]

        # Hydra and horovodrun pass every variable on, and Open MPI only those that it is told of.
        path_names = [name for name in ("PATH", "LD_LIBRARY_PATH") if name in self._first.facts.env]
        for name in dict.fromkeys([*path_names, *variables]):
            argv += ["-x", name]
        return argv

    def _build_unset_prefix(self) -> list[str]:
        """Return an env(1) command that hides from the launcher the Slurm step that it runs in."""
        names = list(_SLURM_STEP_VARIABLES)
        if self._mpi_family == "mpich":
            names.append("SLURMD_NODENAME")  # Hydra would hand this node's name to every rank

        return ["/usr/bin/env", *(f"-u{name}" for name in names)]

    def _make_ssh_variables(self) -> dict[str, str]:
        """Return the variables that give mpirun the ssh port. A framework's launcher needs none."""
        if not self._peers.ssh_port or self._framework_launcher:
            return {}

        variables = {}
        for name in _SSH_ARGUMENT_VARIABLES:
            job_arguments = self._first.facts.env.get(name, "")
            variables[name] = f"-p {self._peers.ssh_port} {job_arguments}".strip()
        return variables

    def _make_batch_variables(self) -> dict[str, str]:
        """Return the variables that a batch script on just these nodes would see."""
        hostlist = slurm_tools.fold_hostlist([member.label for member in self._members])
        node_count = str(len(self._members))

        return {
            "SLURM_NODELIST": hostlist,
            "SLURM_JOB_NODELIST": hostlist,
            "SLURM_NNODES": node_count,
            "SLURM_JOB_NUM_NODES": node_count,
            "SLURM_TASKS_PER_NODE": f"1(x{node_count})",
            "SLURM_OVERLAP": "1",
        }


def _find_mpi_family(facts: Facts, launcher_name: str) -> str | None:
    """Return the family of the MPI launcher with this name, if there is one."""
    if facts.mpi:
        for launcher in facts.mpi.launchers:
            if launcher.name == launcher_name:
                return launcher.family
    return None
