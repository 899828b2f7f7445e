"""Whether one rank on each node completes an all-reduce, and really is on a node of its own."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

from envcheck.core.facts.collectives import CollectiveConfig, Run
from envcheck.core.facts.target import Facts
from envcheck.core.findings import Basis, Evidence, Finding, Outcome, line, worst
from envcheck.core.frameworks.ecosystem import SSH_LAUNCHERS
from envcheck.core.frameworks.registry import BY_PACKAGE, RANK_LAUNCHERS
from envcheck.matrix import Matrix
from envcheck.model import mpi
from envcheck.model.stored_findings import NOT_ONE_JOB
from envcheck.model.wording import base_name, describe_library, format_count, format_list
from envcheck.rules.collectives import ranks
from envcheck.rules.engine.define import define_rule_without_check
from envcheck.rules.engine.tags import Tag
from envcheck.rules.multinode.results import AllReduceResult, Round

JOB_ALLREDUCE = define_rule_without_check(
    "job-allreduce",
    """An all-reduce with one rank on each node of a job does not complete with the correct sum.

    Cause: The launcher and the MPI do not speak the same protocol, so that each process is rank 0
    of its own world and the job exits 0; or a firewall, a wrong interface or a fabric setting
    prevents the nodes from communicating. This is only a warning if nothing shows that a job uses
    this MPI.

    Fix: Read the output in the finding. Under Slurm, name the plugin with
    --engine-option=--mpi=NAME. Name the interface that joins the nodes with --env, as the job does.
    """,
    explained_by=["job-builds"],
    tags=[Tag.MULTINODE],
)
JOB_PLACEMENT = define_rule_without_check(
    "job-placement",
    """Ranks that should be on different nodes are on the same one.

    Cause: Two names resolve to one machine, the launcher starts every rank where it runs, or two
    machines have the same host name, which MPI and NCCL use to decide which ranks share memory and
    GPUs. A node is identified by its Slurm name, or else by its host name.

    Fix: Name each machine once, give each a host name of its own, and check the launcher's remote
    shell.
    """,
    tags=[Tag.MULTINODE],
)

# The subject of a finding that is about no library in particular.
_GENERAL_SUBJECT = "all-reduce"

_INTERFACE_VARIABLES = {
    "openmpi": "OMPI_MCA_btl_tcp_if_include or UCX_NET_DEVICES",
    "mpich": "FI_TCP_IFACE or UCX_NET_DEVICES",
    "gloo": "GLOO_SOCKET_IFNAME",
    "nccl": "NCCL_SOCKET_IFNAME and NCCL_IB_HCA",
}


def report_not_one_job(matrix: Matrix) -> Iterator[Finding]:
    """Yield a skip for targets that were named one by one, if the matrix names a launcher."""
    names_launcher = any(base_name(command) in SSH_LAUNCHERS for command in matrix.commands)
    if "together" in matrix.job or not names_launcher:
        return

    yield Finding(
        rule=JOB_ALLREDUCE.name,
        subject=_GENERAL_SUBJECT,
        outcome=Outcome.SKIP,
        message="No all-reduce was run across these targets: nothing says that they are one job.",
        fix="If they are, set together = true under [job].",
        code=NOT_ONE_JOB,
    )


def report_single_node(node: str) -> Finding:
    """Return the skip for a job that has only one node."""
    message = (
        f"No all-reduce was run across nodes: {node} is the only one of its job or allocation."
    )
    return _make_finding(_GENERAL_SUBJECT, Outcome.SKIP, message)


def report_nothing_to_run(nodes: Mapping[str, Facts]) -> Finding:
    """Return the skip for nodes that have no way to run an all-reduce together."""
    if all(facts.tier == "static" for facts in nodes.values()):
        reason = "the static tier runs nothing"
        fix = "Use --tier exec."
    else:
        reason = "no two of them have a working MPI, torch.distributed or NCCL at the same path"
        fix = (
            "Load the job's modules or environment first, or specify them with --python and --env."
        )

    message = f"No all-reduce was run across the {len(nodes)} nodes: {reason}."
    return _make_finding(_GENERAL_SUBJECT, Outcome.SKIP, message, fix=fix)


def judge_allreduce(
    trial: AllReduceResult, nodes: Mapping[str, Facts], matrix: Matrix, declared: bool
) -> Iterator[Finding]:
    """Yield the findings on one all-reduce. With `declared`, the matrix says that it is one job."""
    basis: Basis = "gpu" if trial.config.on_gpu else "run"
    for finding in _judge_trial(trial, nodes, matrix, declared):
        was_run = bool(trial.rounds) and finding.outcome is not Outcome.SKIP
        yield replace(finding, basis=basis) if was_run else finding


def _judge_trial(
    trial: AllReduceResult, nodes: Mapping[str, Facts], matrix: Matrix, declared: bool
) -> Iterator[Finding]:
    subject = _choose_subject(trial.config)
    library = _describe_library(trial.config, nodes[trial.nodes[0]])

    if trial.skip_reason:
        yield _report_skipped(subject, library, trial.skip_reason)
    if trial.lost_reason:
        message = f"No all-reduce could be started with {library}: {trial.lost_reason}."
        fix = "Check that node, and run again."
        yield _make_finding(subject, Outcome.UNKNOWN, message, fix=fix, declared=True)
    if not trial.rounds:
        return

    misplacement = _find_misplaced_ranks(trial)
    if misplacement:
        yield misplacement
        return

    verdict = worst(_judge_round(trial, round_, library, matrix) for round_ in trial.rounds)
    if verdict.outcome is not Outcome.PASS:
        yield verdict
        return

    yield _report_correct_placement(trial)
    absent_nodes = [node for node in nodes if node not in trial.nodes]
    yield _add_coverage(verdict, trial, absent_nodes, declared)


def _find_misplaced_ranks(trial: AllReduceResult) -> Finding | None:
    """Return a finding for the first round in which several ranks were on one node."""
    for round_ in trial.rounds:
        ranks_per_node = Counter(rank.node for rank in round_.best_run.ranks)
        if not ranks_per_node:
            continue

        node, rank_count = ranks_per_node.most_common(1)[0]
        if rank_count < 2:
            continue

        message = (
            f"One rank was started for each of {format_list(round_.nodes)}, "
            f"and {rank_count} of them are on {node}."
        )
        fix = (
            "Name each machine once, give each a host name of its own, "
            "and check the launcher's remote shell."
        )
        return Finding(
            rule=JOB_PLACEMENT.name,
            subject=_choose_subject(trial.config),
            outcome=Outcome.FAIL if trial.is_used else Outcome.WARN,
            message=message,
            details=tuple(ranks.describe_ranks(round_.best_run)),
            fix=fix,
        )
    return None


def _report_correct_placement(trial: AllReduceResult) -> Finding:
    nodes: set[str] = set()
    for round_ in trial.rounds:
        nodes.update(round_.nodes)

    message = f"The ranks were on {len(nodes)} different nodes."
    return Finding(JOB_PLACEMENT.name, _choose_subject(trial.config), Outcome.PASS, message)


def _judge_round(trial: AllReduceResult, round_: Round, library: str, matrix: Matrix) -> Finding:
    subject = _choose_subject(trial.config)
    run = round_.best_run
    if run.ended in ("skipped", "no-gpu"):
        return _report_skipped(subject, library, run.detail)

    setup = f"across {format_count(len(round_.nodes), 'node')} with {library}"
    if run.launcher:
        setup += f" under {run.launcher}"

    other_runs = [other for other in round_.runs if other is not run]
    evidence = [_describe_attempt(other) for other in other_runs]
    if run.network:
        evidence.append(line("network", run.network))
    evidence += ranks.describe_ranks(run)

    if not run.worked:
        message = f"An all-reduce {setup} failed: {ranks.describe_result(run)}."
        silent_nodes = _list_silent_nodes(round_)
        if silent_nodes:
            message += f" No rank started on {format_list(silent_nodes)}."

        outcome = Outcome.FAIL if trial.is_used else Outcome.WARN
        fix = _choose_fix(trial.config, run, library)
        failure = _make_finding(subject, outcome, message, evidence=evidence, fix=fix)
        return ranks.downgrade_if_slow(run, setup, failure)

    message = f"An all-reduce {setup} worked: {ranks.describe_result(run)}."
    if other_runs:
        message += f" Under plain srun, {ranks.describe_result(round_.runs[0])}."

    if other_runs and "srun" in map(base_name, matrix.commands):
        fix = (
            f"Start jobs with `{run.launcher}` and pass that as an --engine-option, "
            "or set MpiDefault in slurm.conf."
        )
        return _make_finding(subject, Outcome.WARN, message, evidence=evidence, fix=fix)
    return _make_finding(subject, Outcome.PASS, message, evidence=evidence)


def _report_skipped(subject: str, library: str, reason: str) -> Finding:
    message = f"No all-reduce was run across nodes with {library}: {reason}."
    return _make_finding(subject, Outcome.SKIP, message)


def _describe_attempt(run: Run) -> Evidence:
    text = f"{run.launcher}: {ranks.describe_result(run)}"
    if run.output and not run.ranks:
        text += f": {run.output.splitlines()[0]}"
    return line("tried", text)


def _add_coverage(
    verdict: Finding, trial: AllReduceResult, absent_nodes: list[str], declared: bool
) -> Finding:
    """Return a pass that says how many rounds it covers, or `unknown` if nodes took no part."""
    message = verdict.message
    if len(trial.rounds) > 1:
        message += f" All {len(trial.rounds)} rounds worked, covering every node."
    if not absent_nodes:
        return replace(verdict, message=message)

    message += (
        f" {format_list(absent_nodes)} did not participate, "
        "because there is no working copy at the same path."
    )
    return replace(
        verdict,
        outcome=Outcome.UNKNOWN,
        message=message,
        fix="Install the same software at the same paths on every node.",
        declared=declared and trial.is_used,
    )


def _list_silent_nodes(round_: Round) -> list[str]:
    """Return the nodes from which no rank reported.

    That is known only if some did, and they go by the names that the nodes were given.
    """
    reported = {rank.node for rank in round_.best_run.ranks}
    if not reported or not reported.issubset(round_.nodes):
        return []
    return [node for node in round_.nodes if node not in reported]


def _choose_fix(config: CollectiveConfig, run: Run, library: str) -> str:
    is_under_srun = run.launcher.startswith("srun")
    has_pmi_error = is_under_srun and config.kind == "mpi" and "PMI" in run.output
    if ranks.has_split_world(run) or has_pmi_error:
        fix = (
            "Start jobs with a launcher whose process manager (PMI or PMIx) "
            f"{library} was built for."
        )
        if is_under_srun:
            fix += (
                " `srun --mpi=list` lists Slurm's plugins, "
                "and --engine-option=--mpi=NAME picks one."
            )
        return fix

    if "unrecognized argument bootstrap-exec-args" in run.output:
        return (
            "MPICH refuses horovodrun's -p. Set Port in the nodes' ssh_config, "
            "and remove `ssh_port` from [job]."
        )

    if len(run.ranks) < run.expected:
        return (
            "Fix the error in the output above. "
            "Every node needs the launcher and Python at the same paths."
        )

    variables = _name_interface_variables(config)
    return (
        "Open the firewall between the nodes, "
        f"or name the interface that joins them in {variables}, with --env."
    )


def _name_interface_variables(config: CollectiveConfig) -> str:
    """Return in words the variables that select the network interface."""
    if config.kind in RANK_LAUNCHERS:
        return "the MPI's own setting"
    if config.on_gpu:
        return _INTERFACE_VARIABLES["nccl"]
    if config.variant in _INTERFACE_VARIABLES:
        return _INTERFACE_VARIABLES[config.variant]
    if config.is_open_mpi:
        return _INTERFACE_VARIABLES["openmpi"]
    return _INTERFACE_VARIABLES["mpich"]


def _choose_subject(config: CollectiveConfig) -> str:
    if config.kind in BY_PACKAGE:
        return config.variant
    return config.kind


def _describe_library(config: CollectiveConfig, facts: Facts) -> str:
    """Return what the ranks communicate through, such as "torch.distributed and gloo"."""
    framework = BY_PACKAGE.get(config.kind)
    if framework and framework.distributed:
        return f"{framework.distributed.module} and {config.variant}"

    if facts.mpi:
        mpi_library = facts.mpi.library(config.library)
        if mpi_library:
            return mpi.mpi_title(mpi_library)

    if config.library:
        return describe_library(facts, config.library)
    return config.variant


def _make_finding(
    subject: str,
    outcome: Outcome,
    message: str,
    *,
    evidence: Sequence[Evidence] = (),
    fix: str = "",
    declared: bool = False,
) -> Finding:
    """Return a finding of `job-allreduce`."""
    return Finding(
        rule=JOB_ALLREDUCE.name,
        subject=subject,
        outcome=outcome,
        message=message,
        details=tuple(evidence),
        fix=fix,
        declared=declared,
    )
