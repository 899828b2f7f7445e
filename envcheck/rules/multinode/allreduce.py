"""Whether one rank on each node completes an all-reduce, and whether those ranks really are on different nodes."""

from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import replace

from envcheck.core.facts.collectives import CollectiveConfig, Run
from envcheck.core.facts.target import Facts
from envcheck.core.findings import Evidence, Finding, Outcome, line, worst
from envcheck.core.frameworks.ecosystem import THROUGH_SSH
from envcheck.core.frameworks.registry import BY_PACKAGE, RANK_LAUNCHERS
from envcheck.matrix import Matrix
from envcheck.model import mpi as usage
from envcheck.model.stored_findings import NOT_ONE_JOB
from envcheck.model.wording import base, count, listed, titled
from envcheck.rules.collectives import ranks
from envcheck.rules.engine.define import describe
from envcheck.rules.engine.tags import Tag
from envcheck.rules.multinode.trial import AllReduceResult, Round

JOB_ALLREDUCE = describe(
    "job-allreduce",
    """One rank on each node of a job does not complete an all-reduce with the right sum.

    Cause: The launcher and the MPI do not speak the same protocol, so that each process is rank 0 of its own world
    and the job exits 0; or a firewall, a wrong interface or a fabric setting keeps the nodes apart. It only warns
    where nothing shows that a job uses this MPI.

    Fix: Read the output in the finding. Under Slurm, name the plugin with --engine-option=--mpi=NAME. Name the
    interface that joins the nodes with --env, as the job does.
    """,
    explained_by=["job-builds"],
    tags=[Tag.MULTINODE],
)
JOB_PLACEMENT = describe(
    "job-placement",
    """Ranks that should be on different nodes are on the same one, by Slurm's name for it or else its host name.

    Cause: Two names lead to one machine, the launcher starts every rank where it runs, or two machines have the same
    host name, by which MPI and NCCL tell which ranks share memory and GPUs.

    Fix: Name each machine once, give each a host name of its own, and check the launcher's remote shell.
    """,
    tags=[Tag.MULTINODE],
)
_ANY = "all-reduce"
_INTERFACES = {
    "openmpi": "OMPI_MCA_btl_tcp_if_include or UCX_NET_DEVICES",
    "mpich": "FI_TCP_IFACE or UCX_NET_DEVICES",
    "gloo": "GLOO_SOCKET_IFNAME",
    "nccl": "NCCL_SOCKET_IFNAME and NCCL_IB_HCA",
}


def not_asked_for(matrix: Matrix) -> Iterator[Finding]:
    """For targets that were named one by one, under a matrix that names a launcher."""
    if "together" not in matrix.job and set(THROUGH_SSH) & set(map(base, matrix.commands)):
        yield Finding(
            rule=JOB_ALLREDUCE.name,
            subject=_ANY,
            outcome=Outcome.SKIP,
            message="No all-reduce was run across these targets: nothing says that they are one job.",
            fix="If they are, set together = true under [job].",
            code=NOT_ONE_JOB,
        )


def alone(node: str) -> Finding:
    message = (
        f"No all-reduce was run across nodes: {node} is the only one of its job or allocation."
    )
    return Finding(JOB_ALLREDUCE.name, _ANY, Outcome.SKIP, message)


def nothing_to_run(nodes: Mapping[str, Facts]) -> Finding:
    reason = "no two of them have a working MPI, torch.distributed or NCCL at the same path"
    fix = "Load the job's modules or environment first, or name them with --python and --env."
    if all(facts.tier == "static" for facts in nodes.values()):
        reason, fix = "the static tier runs nothing", "Use --tier exec."
    message = f"No all-reduce was run across the {len(nodes)} nodes: {reason}."
    return Finding(JOB_ALLREDUCE.name, _ANY, Outcome.SKIP, message, (), fix)


def judge(
    trial: AllReduceResult, nodes: Mapping[str, Facts], matrix: Matrix, declared: bool
) -> Iterator[Finding]:
    subject, name = _subject(trial.way), _name(trial.way, nodes[trial.nodes[0]])
    if trial.skipped:
        message = f"No all-reduce was run across nodes with {name}: {trial.skipped}."
        yield Finding(JOB_ALLREDUCE.name, subject, Outcome.SKIP, message)
    if trial.lost:
        message = f"No all-reduce could be started with {name}: {trial.lost}."
        yield Finding(
            JOB_ALLREDUCE.name,
            subject,
            Outcome.UNKNOWN,
            message,
            (),
            "Check that node, and run again.",
            True,
        )
    if not trial.rounds:
        return
    placed = [each for each in trial.rounds if each.run.ranks]
    crowded = next(filter(None, map(_crowded, placed)), None)
    if crowded:
        yield replace(
            crowded, subject=subject, outcome=Outcome.FAIL if trial.used else Outcome.WARN
        )
        return
    found = worst(_judge(trial, each, name, matrix) for each in trial.rounds)
    if found.outcome is Outcome.PASS:
        total = len({node for each in trial.rounds for node in each.nodes})
        yield Finding(
            JOB_PLACEMENT.name, subject, Outcome.PASS, f"The ranks were on {total} different nodes."
        )
        found = _with_coverage(
            found, trial, [node for node in nodes if node not in trial.nodes], declared
        )
    yield replace(found, subject=subject)


def _crowded(round: Round) -> Finding | None:
    node, number = Counter(each.node for each in round.run.ranks).most_common(1)[0]
    if number < 2:
        return None
    message = f"One rank was started for each of {listed(round.nodes)}, and {number} of them are on {node}."
    fix = "Name each machine once, give each a host name of its own, and check the launcher's remote shell."
    return Finding(
        JOB_PLACEMENT.name, "", Outcome.FAIL, message, tuple(ranks.evidence(round.run)), fix
    )


def _judge(trial: AllReduceResult, round: Round, name: str, matrix: Matrix) -> Finding:
    run = round.run
    if run.ended in ("skipped", "no-gpu"):
        return Finding(
            JOB_ALLREDUCE.name,
            "",
            Outcome.SKIP,
            f"No all-reduce was run across nodes with {name}: {run.detail}.",
        )
    how = f"across {count(len(round.nodes), 'node')} with {name}" + (
        f" under {run.launcher}" if run.launcher else ""
    )
    tried = [_attempt(each) for each in round.runs if each is not run]
    evidence = (
        *tried,
        *([line("network", run.network)] if run.network else []),
        *ranks.evidence(run),
    )
    if not run.worked:
        message = f"An all-reduce {how} failed: {ranks.what_happened(run)}.{_stragglers(round)}"
        outcome = Outcome.FAIL if trial.used else Outcome.WARN
        failure = Finding(
            JOB_ALLREDUCE.name, "", outcome, message, evidence, _fix(trial.way, run, name)
        )
        return ranks.unless_slow(run, how, failure)
    message = f"An all-reduce {how} worked: {ranks.what_happened(run)}."
    if not tried:
        return Finding(JOB_ALLREDUCE.name, "", Outcome.PASS, message, evidence)
    message += f" Under plain srun, {ranks.what_happened(round.runs[0])}."
    if "srun" not in map(base, matrix.commands):
        return Finding(JOB_ALLREDUCE.name, "", Outcome.PASS, message, evidence)
    fix = f"Start jobs with `{run.launcher}` and pass that as an --engine-option, or set MpiDefault in slurm.conf."
    return Finding(JOB_ALLREDUCE.name, "", Outcome.WARN, message, evidence, fix)


def _attempt(run: Run) -> Evidence:
    said = f": {run.output.splitlines()[0]}" if run.output and not run.ranks else ""
    return line("tried", f"{run.launcher}: {ranks.what_happened(run)}{said}")


def _with_coverage(
    found: Finding, trial: AllReduceResult, absent: list[str], declared: bool
) -> Finding:
    if len(trial.rounds) > 1:
        found = replace(
            found,
            message=f"{found.message} So did all {len(trial.rounds)} rounds, over every node.",
        )
    if not absent:
        return found
    message = f"{found.message} {listed(absent)} took no part, for want of a working copy at the same path."
    fix = "Install the same software at the same paths on every node."
    return replace(
        found, outcome=Outcome.UNKNOWN, message=message, fix=fix, declared=declared and trial.used
    )


def _stragglers(round: Round) -> str:
    """Where ranks go by the names that the nodes were given, those that never reported."""
    heard = {each.node for each in round.run.ranks}
    silent = [node for node in round.nodes if node not in heard]
    return (
        f" No rank started on {listed(silent)}."
        if heard and silent and heard <= set(round.nodes)
        else ""
    )


def _fix(way: CollectiveConfig, run: Run, name: str) -> str:
    if ranks.is_split(run) or (
        run.launcher.startswith("srun") and way.kind == "mpi" and "PMI" in run.output
    ):
        plugin = " `srun --mpi=list` shows Slurm's, and --engine-option=--mpi=NAME picks one."
        fix = (
            f"Start jobs with a launcher whose process manager (PMI or PMIx) {name} was built for."
        )
        return fix + plugin * run.launcher.startswith("srun")
    if "unrecognized argument bootstrap-exec-args" in run.output:
        return "MPICH refuses horovodrun's -p. Set Port in the nodes' ssh_config, and remove `ssh_port` from [job]."
    if len(run.ranks) < run.expected:
        return "Mend what the output names. Every node needs the launcher and Python at the same paths."
    family = "openmpi" if way.is_open_mpi else "mpich"
    if way.kind in RANK_LAUNCHERS:
        variables = "the MPI's own setting"
    elif way.on_gpu:
        variables = _INTERFACES["nccl"]
    else:
        variables = _INTERFACES.get(way.variant, _INTERFACES[family])
    return f"Open the firewall between the nodes, or name the interface that joins them in {variables}, with --env."


def _subject(way: CollectiveConfig) -> str:
    return way.variant if way.kind in BY_PACKAGE else way.kind


def _name(way: CollectiveConfig, facts: Facts) -> str:
    distributed = BY_PACKAGE[way.kind].distributed if way.kind in BY_PACKAGE else None
    if distributed:
        return f"{distributed.module} and {way.variant}"
    library = facts.mpi.library(way.library) if facts.mpi else None
    return (
        usage.title(library)
        if library
        else titled(facts, way.library)
        if way.library
        else way.variant
    )
