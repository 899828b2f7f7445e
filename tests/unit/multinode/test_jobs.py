"""Which targets are one job, what is run across them, and the verdicts.

tests/integration runs the real launchers.
"""

from dataclasses import replace

import pytest

from envcheck import matrix as matrices
from envcheck.core.facts.collectives import CollectiveConfig, Collectives, Rank, Run
from envcheck.core.facts.components import Component, Installation
from envcheck.core.facts.kernels import Driver, GpuRun, Kernels
from envcheck.core.facts.loading import EntryPoint
from envcheck.core.facts.target import Facts
from envcheck.core.frameworks.horovod import Horovodrun
from envcheck.core.plan import Plan
from envcheck.core.subjects.collectives.allreduce_probe import PERIOD
from envcheck.errors import UsageError
from envcheck.matrix import Matrix
from envcheck.multinode.allreduce import MAX_RANKS, split_into_rounds
from envcheck.multinode.jobs import JobMember, choose_allreduces, find_jobs
from envcheck.multinode.judge import judge
from envcheck.multinode.variables import select_private
from envcheck.rules.multinode import allreduce, gpus, logins
from envcheck.rules.multinode.results import AllReduceResult, Logins, Round
from envcheck.targets.base import ignore_progress
from envcheck.targets.schemes import open_target
from envcheck.targets.slurm import tools as slurm_tools
from envcheck.targets.slurm.job import Allocation
from envcheck.targets.slurm.target import SlurmNode
from envcheck.targets.ssh.names import Login
from envcheck.targets.ssh.target import SshHost

TOGETHER = Matrix(job={"together": True})
MPI = CollectiveConfig("mpi", "host", library="/opt/libmpi.so.12", launcher="mpirun")
GLOO = CollectiveConfig("torch", "gloo", ("import torch",))
TORCH = EntryPoint("torch", "import", "core", package="torch")


def node(name, facts=None, group=None):
    return JobMember(
        group or f"ssh://{name}",
        SshHost(f"ssh://{name}", Login(name), ()),
        facts or Facts(tier="exec"),
    )


def horovod(version, *traits):
    entry = EntryPoint("horovod.torch", "import", "core", package="horovod", traits=traits)
    return Facts(
        entry_points=(entry,),
        components={"horovod": Component((Installation("/horovod", version),))},
    )


def verdicts(findings):
    return [(found.rule, found.outcome.value) for found in findings]


def test_hosts_named_one_by_one_are_a_job_only_if_the_matrix_says_so():
    nodes = [node("a", horovod("0.28.1")), node("b", horovod("0.27.0"))]
    assert judge(nodes, Plan(), Matrix(), ignore_progress) == []
    (hint,) = judge(nodes, Plan(), Matrix(commands=("horovodrun",)), ignore_progress)
    assert hint.outcome.value == "skip"
    assert "together = true" in hint.fix
    (found,) = judge(nodes, Plan(), TOGETHER, ignore_progress)
    assert (found.rule, found.outcome.value, found.target) == (
        "job-builds",
        "fail",
        "ssh://a and ssh://b",
    )
    assert "0.27.0 on b, and 0.28.1 on a" in found.message


def test_a_hostfile_is_a_job_unless_the_matrix_denies_it():
    nodes = [node(name, group="ssh://./hosts") for name in "ab"]
    assert verdicts(judge(nodes, Plan(), Matrix(), ignore_progress)) == [("job-allreduce", "skip")]
    assert judge(nodes, Plan(), Matrix(job={"together": False}), ignore_progress) == []


@pytest.mark.parametrize(("traits", "outcome"), [(("mpi", "nccl"), "pass"), (("mpi",), "fail")])
def test_one_version_of_horovod_can_be_two_builds(traits, outcome):
    nodes = [node("a", horovod("0.28.1", "mpi", "nccl")), node("b", horovod("0.28.1", *traits))]
    assert verdicts(judge(nodes, Plan(), TOGETHER, ignore_progress))[0] == ("job-builds", outcome)


@pytest.mark.parametrize(("commands", "kind"), [((), "torch"), (("mpirun",), "mpi")])
def test_an_idle_mpi_gives_way_to_what_the_job_uses(commands, kind):
    facts = Facts(entry_points=(TORCH,), collectives=Collectives(ways=(MPI, GLOO)))
    matrix = replace(TOGETHER, commands=commands)
    (job,) = find_jobs([node("odd"), node("a", facts), node("b", facts)], matrix)
    (choice,) = choose_allreduces(job, matrix)
    assert (choice.config.kind, choice.is_used, [each.label for each in choice.nodes]) == (
        kind,
        True,
        ["a", "b"],
    )


@pytest.mark.parametrize("count", [2, MAX_RANKS, MAX_RANKS + 1, 1000])
def test_rounds_cover_every_node_and_keep_the_sums_exact(count):
    rounds = split_into_rounds(range(count))
    assert [each for some in rounds for each in some[1:]] == list(range(1, count))
    assert all(
        some[0] == 0 and len(some) > 1 and sum(range(len(some) + 1)) * PERIOD < 2**24
        for some in rounds
    )


def ran(*ranks, ended="exit", used=True, nodes="ab"):
    run = Run("mpi", "host", launcher="mpirun", ranks=ranks, ended=ended, detail="exit status 0")
    trial = AllReduceResult(MPI, used, ("a", "b"), rounds=(Round(("a", "b"), (run,)),))
    return list(allreduce.judge_allreduce(trial, dict.fromkeys(nodes, Facts()), TOGETHER, True))


def done(rank, on, size=2, total=3):
    return Rank("done", rank, size, total, node=on)


def test_the_world_the_sum_and_the_nodes_must_all_be_right():
    assert verdicts(ran(done(0, "a"), done(1, "b"))) == [
        ("job-placement", "pass"),
        ("job-allreduce", "pass"),
    ]
    assert verdicts(ran(done(0, "a"), done(1, "a"))) == [("job-placement", "fail")]
    assert verdicts(ran(done(0, "a"), done(1, "b", total=2))) == [("job-allreduce", "fail")]
    assert verdicts(ran(done(0, "a", 1, 1), done(0, "b", 1, 1))) == [("job-allreduce", "fail")]
    assert verdicts(ran()) == [("job-allreduce", "fail")]
    assert verdicts(ran(used=False)) == [("job-allreduce", "warn")]


def test_a_node_without_a_rank_is_named():
    assert "No rank started on b" in ran(Rank("MPI_Init", node="a"), ended="hang")[0].message
    partly = ran(done(0, "a"), done(1, "b"), nodes="abc")[-1]
    assert partly.blocks()
    assert "c did not participate" in partly.message


def test_a_login_that_fails_names_its_fix():
    trial = AllReduceResult(MPI, True, ("a", "b"), Logins("a", 12345, {}))
    assert verdicts(logins.judge_logins(trial)) == [("job-ssh", "pass")]
    (found,) = logins.judge_logins(
        replace(trial, logins=Logins("a", 12345, {"b": "Connection refused"}))
    )
    assert found.blocks()
    assert "Start sshd on b at port 12345" in found.fix


@pytest.mark.parametrize(("seen", "outcome"), [(2, "pass"), (1, "warn"), (0, "fail")])
def test_the_gpus_that_slurm_gave(seen, outcome):
    facts = Facts(tier="gpu", kernels=Kernels((Driver(gpus=(GpuRun(),) * seen),)))
    assert verdicts(gpus.judge_granted_gpus({"g1": facts}, {"g1": []}, 2, Matrix())) == [
        ("slurm-gpus", outcome)
    ]


@pytest.mark.parametrize(
    "text", ['together = "yes"', "ssh_port = 0", "ssh_port = true", 'addresses = { a = "-x" }']
)
def test_a_bad_job_table(tmp_path, text):
    (tmp_path / "m.toml").write_text(f"schema = 1\n[job]\n{text}")
    with pytest.raises(UsageError, match=r"job\.\w+"):
        matrices.load(str(tmp_path / "m.toml"))


@pytest.mark.parametrize("name", ["", "-w", "a b", "n1;id", "/etc/hosts"])
def test_what_is_no_partition(monkeypatch, name):
    monkeypatch.delenv("SLURM_JOB_ID", raising=False)
    with pytest.raises(UsageError, match="slurm://PARTITION"):
        open_target(f"slurm://{name}")


def test_nodes_owe_their_gpus_even_if_they_are_not_one_job():
    state = slurm_tools.NodeState("g1", "gpu", True, True, None, "idle", 2, "g1", "")
    target = SlurmNode(state, Allocation("7", {"g1": 2}))
    nodes = [JobMember("slurm://gpu", target, Facts(tier="gpu", kernels=Kernels()))]
    assert verdicts(judge(nodes, Plan(), Matrix(job={"together": False}), ignore_progress)) == [
        ("slurm-gpus", "fail")
    ]


def test_a_launcher_gets_only_the_variables_that_it_needs_or_passes_on_unseen():
    env = dict.fromkeys(
        ("HF_TOKEN", "LD_LIBRARY_PATH", "OMPI_MCA_btl", "OMPI_MCA_oob_tcp_if_include"), "x"
    )
    assert list(select_private(env, launcher=None)) == ["OMPI_MCA_btl"]
    assert list(select_private(env, launcher=Horovodrun())) == ["HF_TOKEN", "OMPI_MCA_btl"]


def test_slurm_s_spellings():
    kinds = (
        "(null)",
        "gpu:8",
        "gpu:a100:4(S:0,1),gpu:1g.5gb:7,shard:64",
        "gres/gpu:2080:2(IDX:0-1)",
        "gpumem:40",
    )
    assert list(map(slurm_tools.count_gpus, kinds)) == [0, 8, 11, 2, 0]
    assert list(
        map(slurm_tools.parse_time_limit, ("infinite", "5:00", "2:00:00", "1-00:30:00"))
    ) == [
        None,
        5,
        120,
        1470,
    ]
