"""Asks Slurm's own commands about nodes and jobs. Their text output needs no plugin, unlike their JSON."""

from __future__ import annotations

import os
import re
import shutil
from collections.abc import Sequence
from typing import NamedTuple

from envcheck.errors import TargetError
from envcheck.targets.transport.collector import Command
from envcheck.targets.transport.prefix import output_of

PATIENCE = 60.0
_CHUNK = 2000  # names, well within what Linux allows one argument
# Slurm's commands read these as options, so those of an outer job or step would shape ours.
_OF_A_JOB = re.compile(
    r"(SLURM|SLURMD|SRUN|SINFO|SQUEUE|SCANCEL|PMI)_\w+|PMIX_(?!MCA_|INSTALL_|PREFIX)\w+"
)
# These choose the cluster, the credentials, the account or the job's environment. No job sets them for its steps.
_OF_THE_USER = re.compile(
    r"SLURM_(CONF|CONF_SERVER|JWT|SACK_\w+|ACCOUNT|QOS|RESERVATION|WCKEY|MPI_TYPE|EXPORT_ENV|NETWORK|TREE_WIDTH"
    r"|TASK_(PRO|EPI)LOG|PMIX_\w+|PMI_KVS_\w+)|SRUN_(EXPORT_ENV|CONTAINER)|PMI_(FANOUT\w*|TIME)"
)
# A user who starts jobs with srun has set these as SLURM_NAME, and salloc reads only SALLOC_NAME.
_ALSO_FOR_SALLOC = ("ACCOUNT", "QOS", "RESERVATION", "WCKEY")
_FLAGS = {
    "*": "not responding",
    "~": "powered down",
    "%": "powering down",
    "!": "about to power down",
}
_FLAGS |= {"#": "powering up", "$": "in maintenance", "@": "waiting for a reboot", "^": "rebooting"}
_BUSY = ("allocated", "mixed", "completing", "planned", "blocked")
_GPUS = re.compile(r"(?:^|,)(?:gres[:/])?gpu(?::[^:,(]+)*?:(\d+)(?=[(,]|$)")


class NodeState(NamedTuple):
    name: str
    partition: str
    is_default: bool  # its partition is
    is_open: bool  # its partition is up
    minutes: int | None  # the partition's limit
    state: str
    gpus: int
    address: str
    reason: str

    @property
    def word(self) -> str:
        return re.split(r"[^a-z_]", self.state)[0]

    @property
    def flags(self) -> list[str]:
        return [words for flag, words in _FLAGS.items() if flag in self.state]

    @property
    def may_run(self) -> bool:
        return self.word in ("idle", "reserved", *_BUSY) and not self.flags

    @property
    def is_busy(self) -> bool:
        return self.word in _BUSY

    def __str__(self) -> str:
        return ", ".join([self.word, *self.flags]) + (f" ({self.reason})" if self.reason else "")


def environment(cluster: str = "") -> dict[str, str]:
    """Return the variables for one of Slurm's commands. With no `cluster`, it asks that of slurm.conf."""
    env = {}
    for name, value in os.environ.items():
        if _OF_THE_USER.fullmatch(name) or not _OF_A_JOB.fullmatch(name):
            env[name] = value

    for setting in _ALSO_FOR_SALLOC:
        if value := env.get(f"SLURM_{setting}", ""):
            env.setdefault(f"SALLOC_{setting}", value)

    env.pop("SALLOC_CLUSTERS", None)
    if cluster:
        env["SLURM_CLUSTERS"] = cluster
    return env


def require(*programs: str) -> None:
    for program in programs:
        if not shutil.which(program):
            raise TargetError(
                f"there is no {program} on PATH. Run envcheck on a login node, or use ssh://."
            )


def call(*argv: str, cluster: str = "") -> str:
    output = output_of(Command(argv, environment(cluster)), "", PATIENCE)
    if output.status != 0:
        cause = (
            f"no answer in {PATIENCE:g} s"
            if output.status is None
            else complaint(output.stderr or output.stdout)
        )
        raise TargetError(
            f"{argv[0]} failed: {cause}. `scontrol ping` tells whether the controller is up."
        )
    return output.stdout


def complaint(said: str) -> str:
    """Slurm names the cause first, and its consequences after."""
    errors = (
        re.findall(r"error: (.+)", said) or said.strip().splitlines()[-1:] or ["it gave no reason"]
    )
    return "; ".join(list(dict.fromkeys(error.strip().rstrip(".") for error in errors))[:2])[:500]


def nodes(*options: str, cluster: str = "") -> list[NodeState]:
    """One for each node in each of its partitions."""
    argv = ["sinfo", "--all", "--Node", "--noheader", "--format=%N|%P|%a|%l|%T|%G|%o|%E", *options]
    lines = call(*argv, cluster=cluster).splitlines()
    return [_node(*line.split("|", 7)) for line in lines if line.count("|") >= 7]


def _node(*fields: str) -> NodeState:
    name, partition, available, limit, state, gres, address, reason = (
        field.strip() for field in fields
    )
    about = partition.rstrip("*"), partition.endswith("*"), available == "up", minutes(limit)
    return NodeState(
        name, *about, state, gpus(gres), address, "" if reason in ("none", "(null)") else reason
    )


def minutes(limit: str) -> int | None:
    """Of [[days-]hours:]minutes:seconds; None for "infinite"."""
    match = re.fullmatch(r"(?:(?:(\d+)-)?(\d+):)?(\d+):\d+", limit)
    return match and max(1, (int(match[1] or 0) * 24 + int(match[2] or 0)) * 60 + int(match[3]))


def gpus(gres: str) -> int:
    """Of such as gpu:a100:4(S:0-1),gpu:t4:2,shard:8."""
    return sum(map(int, _GPUS.findall(gres)))


def expand(hostlist: str) -> list[str]:
    return list(dict.fromkeys(call("scontrol", "show", "hostnames", hostlist).split()))


def fold(names: Sequence[str]) -> str:
    chunks = (",".join(names[start : start + _CHUNK]) for start in range(0, len(names), _CHUNK))
    return ",".join(call("scontrol", "show", "hostlist", chunk).strip() for chunk in chunks)


def shares(job: str, cluster: str = "") -> dict[str, int]:
    """The nodes of a running job, and how many GPUs it has on each."""
    record = call("scontrol", "--details", "show", "job", job, cluster=cluster)
    # A job array's first task has the array's number, and all its tasks are shown.
    record = next(
        (each for each in re.split(r"(?m)^(?=JobId=)", record) if each.startswith(f"JobId={job} ")),
        record,
    )
    state = re.search(r"\bJobState=(\w+)", record)
    if not state or state[1] not in ("RUNNING", "CONFIGURING"):
        raise TargetError(f"job {job} is {state[1].lower() if state else 'gone'}, and not running")
    rows = re.findall(r"(?m)^\s+Nodes=(\S+) CPU_IDs=.*?(?:GRES=(\S*))?$", record)
    by_count: dict[int, list[str]] = {}
    for hostlist, gres in rows:
        by_count.setdefault(gpus(gres), []).append(hostlist)
    return {name: count for count, lists in by_count.items() for name in expand(",".join(lists))}
