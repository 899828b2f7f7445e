"""slurm:// against real daemons, in a network namespace that has only loopback."""

import signal
import subprocess
import sys

import pytest

from tests.support import doubles
from tests.support.cluster import Slurm, stack, until
from tests.support.doubles import collectives
from tests.support.project import PROJECT

pytestmark = pytest.mark.integration


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    with Slurm(tmp_path_factory.mktemp("slurm"), "SelectTypeParameters=CR_CPU") as made:
        yield made


@pytest.fixture
def slurm(cluster):
    yield cluster
    cluster.call("scancel", "--user=root")
    for node in cluster.NODES:
        cluster.set(node)
        cluster.slurmd[node].send_signal(signal.SIGCONT)
        cluster.call("scontrol", "update", f"NodeName={node}", "State=RESUME")
    cluster.wait_until_idle()


@pytest.fixture(scope="module")
def mpich(tmp_path_factory):
    return stack("mpich", tmp_path_factory.mktemp("mpich"))["PATH"]


def gathered(result):
    return {each["name"]: each["facts"] for each in result.report["targets"] if each["facts"]}


def occupy(slurm, nodes):
    count = len(nodes.split(","))
    slurm.call(
        "sbatch", "--exclusive", f"-N{count}", f"-w{nodes}", "-o/dev/null", "--wrap=sleep 300"
    )
    until(lambda: slurm.jobs() == ["RUNNING"])


def test_one_node_is_drained_and_one_differs(slurm, mpich):
    slurm.call("scontrol", "update", "NodeName=n3", "State=DRAIN", "Reason=fan 2 | ticket 7")
    slurm.set("n2", NCCL_IB_DISABLE="1")
    result = slurm.validate("slurm://debug", matrix="[env]\nNCCL_IB_DISABLE = false", PATH=mpich)
    assert result.status == 1, result.text
    result.has("unknown", "node-skipped", "slurm://n3", "drained (fan 2 | ticket 7)")
    assert {each["target"] for each in result.report["findings"] if each["outcome"] == "fail"} == {
        "slurm://n2"
    }
    assert [facts["system"]["hostname"] for facts in gathered(result).values()] == ["n1", "n2"]
    result.has(
        "pass",
        "job-allreduce",
        "srun --mpi=pmi2",
        "rank 0 of 2 on n1, sum 3",
        "rank 1 of 2 on n2, sum 3",
    )
    result.has("pass", "job-placement", "2 different nodes")
    assert not slurm.jobs()


def test_the_wrong_plugin_makes_worlds_of_one(slurm, mpich):
    result = slurm.validate("slurm://n[1-2]", "--engine-option=--mpi=none", PATH=mpich)
    assert result.status == 1
    result.has("fail", "job-allreduce", "rank 0 of its own world", "--mpi=list")
    slurm.validate("slurm://n1,n2", matrix='commands = ["srun"]', PATH=mpich).has(
        "warn", "job-allreduce", "MpiDefault"
    )


@pytest.mark.parametrize("family", ["mpich", "openmpi"])
def test_a_job_that_uses_mpirun(slurm, tmp_path, family):
    result = slurm.validate(
        "slurm://debug", matrix='commands = ["mpirun"]', **stack(family, tmp_path)
    )
    result.has(
        "pass", "job-allreduce", "under mpirun", "on n1", "on n2", "rank 2 of 3 on n3, sum 6"
    )


def test_torch_distributed_where_there_is_no_mpi(slurm, tmp_path):
    path = stack("torch", tmp_path)["PATH"]
    result = slurm.validate("slurm://n[1-2]", "--env=GLOO_SOCKET_IFNAME=lo", PATH=path)
    result.has("pass", "job-allreduce", "gloo", "rank 1 of 2 on n2, sum 3")
    result = slurm.validate("slurm://n[1-2]", "--env=GLOO_SOCKET_IFNAME=ib9", PATH=path)
    result.has("fail", "job-allreduce", "ib9", "GLOO_SOCKET_IFNAME")


def test_a_busy_node_does_not_hold_up_the_rest(slurm):
    occupy(slurm, "n1")
    result = slurm.validate("slurm://debug")
    assert (result.status, result.report["checked"], result.report["skipped"]) == (0, 2, 1)
    result.has("unknown", "node-skipped", "slurm://n1", "busy")
    assert list(gathered(result)) == ["slurm://n2", "slurm://n3"]
    result.has("skip", "job-allreduce", "no two of them have a working MPI")
    assert slurm.jobs() == ["RUNNING"]


@pytest.mark.parametrize("names", [["slurm://n[1-2]"], ["slurm://debug", "slurm://n1"]])
def test_a_busy_node_that_was_named_is_an_error(slurm, names):
    occupy(slurm, "n1")
    result = slurm.validate(*names, "--tier=static", "--engine-option=--immediate=2")
    assert result.status == 3
    result.has("unknown", "target-error", "slurm://n1", "busy")


def test_a_partition_with_no_free_node_is_no_pass(slurm):
    occupy(slurm, "n1,n2,n3")
    result = slurm.validate("slurm://debug", "--engine-option=--immediate=2")
    assert (result.status, len(result.of("target-error"))) == (3, 3)
    result.has("unknown", "target-error", "slurm://n3", "busy")


def test_a_kind_of_node_that_is_all_busy_and_one_that_is_partly_in_use(slurm):
    slurm.call("sbatch", "-pgpu", "-wg2", "--gres=gpu:1", "-o/dev/null", "--wrap=sleep 300")
    until(lambda: slurm.jobs() == ["RUNNING"])

    words = ("slurm://gpu", "--tier=static", "--engine-option=--immediate=2")
    result = slurm.validate(*words)
    assert (result.status, list(gathered(result))) == (0, ["slurm://g1"]), result.text
    result.has("unknown", "node-skipped", "slurm://g2", "busy")

    shared = slurm.validate(*words, "--engine-option=--gpus-per-node=1")
    assert (shared.report["checked"], shared.report["skipped"]) == (2, 0), shared.text


@pytest.mark.parametrize(
    ("partition", "node", "flags", "words"),
    [
        ("debug", "n2", "ignore_jobs", "is reserved"),
        ("debug", "n2", "maint", "was not checked"),
        ("gpu", "g2", "ignore_jobs", "is reserved"),
    ],
)
def test_a_reserved_node_is_skipped(slurm, partition, node, flags, words):
    reservation = ("starttime=now", "duration=10", "users=nobody", f"flags={flags}")
    slurm.call("scontrol", "create", "reservationname=held", f"nodes={node}", *reservation)
    try:
        # Slurm changes the node's state a moment after the reservation starts.
        until(lambda: "idle" not in slurm.call("sinfo", "-h", f"-n{node}", "-o%T").stdout)
        options = ("--tier=static", "--engine-option=--immediate=2")
        result = slurm.validate(f"slurm://{partition}", *options)
    finally:
        slurm.call("scontrol", "delete", "reservationname=held")

    assert result.status == 0, result.text
    result.has("unknown", "node-skipped", f"slurm://{node}", words)


@pytest.mark.parametrize(
    ("meanwhile", "status", "rule", "words"),
    [
        ("sbatch --exclusive -wn2 -o/dev/null --wrap='sleep 300'", 0, "node-skipped", "busy"),
        ("scontrol update NodeName=n2 State=DOWN Reason=smoke", 3, "target-error", "smoke"),
    ],
)
def test_a_node_that_changes_after_it_was_listed(slurm, tmp_path, meanwhile, status, rule, words):
    (tmp_path / "salloc").write_text(
        f"#!/bin/sh\n{meanwhile}\n"
        'while [ "$(sinfo -h -nn2 -pdebug -o%T)" = idle ]; do sleep 0.1; done\n'
        'exec /usr/bin/salloc "$@"\n'
    )
    (tmp_path / "salloc").chmod(0o755)

    result = slurm.validate("slurm://debug", "--tier=static", PATH=f"{tmp_path}:/usr/bin:/bin")
    assert (result.status, list(gathered(result))) == (status, ["slurm://n1", "slurm://n3"])
    result.has("unknown", rule, "slurm://n2", words)


def test_drained_nodes_can_be_left_out(slurm):
    for expected in (["n1", "n2", "n3"], ["n1", "n2"]):
        drained = slurm.call("sinfo", "-h", "-t", "down,drain,fail", "-o", "%N").stdout.strip()
        exclude = f"--engine-option=--exclude={drained}"
        result = slurm.validate("slurm://debug", "--tier=static", exclude)
        assert result.status == 0, result.text
        assert list(gathered(result)) == [f"slurm://{name}" for name in expected]

        slurm.call("scontrol", "update", "NodeName=n3", "State=DRAIN", "Reason=fan")


def test_a_node_that_hangs_and_one_that_is_down(slurm):
    slurm.call("scontrol", "update", "NodeName=n1", "State=DOWN", "Reason=no power")
    slurm.slurmd["n2"].send_signal(signal.SIGSTOP)
    result = slurm.validate("slurm://debug")
    result.has("unknown", "node-skipped", "slurm://n1", "down (no power)")
    result.has("unknown", "target-error", "slurm://n2", "ran no command")
    assert list(gathered(result)) == ["slurm://n3"]
    assert set(slurm.jobs()) <= {"COMPLETING"}


@pytest.mark.parametrize("name", ["slurm://", "slurm://n[1-2]"])
def test_the_current_allocation_is_used_and_kept(slurm, mpich, name):
    script = '"$@" && test "$(squeue -h -o%i)" = "$SLURM_JOB_ID"'
    inside = (
        "salloc",
        "--exclusive",
        "-N2",
        "-wn[1-2]",
        "--ntasks-per-node=2",
        "sh",
        "-c",
        script,
        "sh",
    )
    result = slurm.validate(name, inside=inside, PATH=mpich)
    assert (result.status, list(gathered(result))) == (0, ["slurm://n1", "slurm://n2"]), result.text
    result.has("pass", "job-allreduce", "across 2 nodes")


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGKILL])
@pytest.mark.parametrize("state", ["PENDING", "RUNNING"])
def test_no_job_is_left(slurm, number, state):
    others = ["RUNNING"] * (state == "PENDING")
    if others:
        occupy(slurm, "n1")
    matrix = slurm.folder / "slow.toml"
    matrix.write_text(
        'schema = 1\n[[check]]\nname = "slow"\n'
        f'run = ["sh", "-c", "touch {slurm.folder}/{number}; sleep 99"]'
    )
    words = ("validate", "slurm://n1", f"--matrix={matrix}", "--engine-option=--immediate=600")
    with subprocess.Popen(
        [*slurm.enter, sys.executable, "-m", "envcheck", *words], env=slurm.env
    ) as process:
        until(lambda: state in slurm.jobs() and (others or (slurm.folder / str(number)).exists()))
        process.send_signal(number)
    assert process.returncode in (-number, 128 + number)
    until(lambda: slurm.jobs() == others, 30)


def test_each_node_gets_all_its_gpus_and_must_see_them(slurm):
    result = slurm.validate("slurm://gpu")
    visible = [facts["env"]["CUDA_VISIBLE_DEVICES"] for facts in gathered(result).values()]
    assert visible == ["0,1", "0,1,2,3"]
    result.has("fail", "slurm-gpus", "4 GPUs", "none on g2")


def test_nccl_across_a_share_of_the_gpus(slurm, tmp_path):
    doubles.libcuda(tmp_path)
    collectives.libnccl(tmp_path, source="libnccl_across.c")
    env = {"LD_LIBRARY_PATH": str(tmp_path), "DOUBLE_FOLDER": str(tmp_path)}
    inside = ("salloc", "-pgpu", "-N2", "--gpus-per-node=1")
    result = slurm.validate("slurm://", inside=inside, **env)
    result.has("pass", "slurm-gpus", "1 GPU")
    result.has("pass", "job-allreduce", "NCCL 2.21.5", "rank 1 of 2 on g2, sum 3", "Socket")
    result = slurm.validate(
        "slurm://", inside=inside, DOUBLE_FAULT="ncclCommInitRank:wrong@1", **env
    )
    result.has("fail", "job-allreduce", "rank 1 got a wrong sum", "NCCL_SOCKET_IFNAME")


@pytest.mark.parametrize(
    ("words", "status", "said"),
    [
        (["slurm://debgu"], 3, "Its partitions are debug, gpu"),
        (["slurm://n[3-4]"], 3, "no partition or node n4"),
        (["slurm://n[3-"], 3, "n[3-"),
        (["slurm://n1", "--engine-option=--acount=x"], 2, "unrecognized option"),
        (["slurm://n1", "--engine-option=--mem=1T"], 3, "Memory specification"),
    ],
)
def test_what_slurm_refuses(slurm, words, status, said):
    result = slurm.validate(*words)
    assert (result.status, said in result.text) == (status, True), result.text


@pytest.mark.parametrize(
    ("flags", "fault"), [("", "fails"), ("Alloc", "fails"), ("Alloc", "hangs")]
)
def test_one_node_s_prolog_does_not_take_the_others_with_it(tmp_path, flags, fault):
    (tmp_path / "prolog").write_text(f'#!/bin/sh\n[ "$SLURMD_NODENAME {fault}" != "n2 fails" ]\n')
    (tmp_path / "prolog").chmod(0o755)
    with Slurm(
        tmp_path, f"Prolog={tmp_path}/prolog\n" + f"PrologFlags={flags}" * bool(flags)
    ) as slurm:
        if fault == "hangs":
            slurm.slurmd["n2"].send_signal(signal.SIGSTOP)
        result = slurm.validate("slurm://debug", "--tier=static")
    assert list(gathered(result)) == ["slurm://n1", "slurm://n3"], result.text
    result.has(
        "unknown",
        "target-error",
        "slurm://n2",
        "Prolog error" if fault == "fails" else "not responding",
    )


def test_a_step_that_takes_over_a_minute_to_start(tmp_path):
    with Slurm(tmp_path) as slurm:
        (tmp_path / "task").write_text("#!/bin/sh\nsleep 65\n")
        result = slurm.validate("slurm://n1", "--tier=static")
    assert list(gathered(result)) == ["slurm://n1"], result.text


@pytest.mark.parametrize("matrix", ['accelerator = "none"', "gpus = 8"])
def test_the_prolog_example_drains_a_node_that_fails(tmp_path, matrix):
    (tmp_path / "node.toml").write_text(f"schema = 1\n{matrix}")
    bundle = tmp_path / "envcheck.pyz"
    subprocess.run(
        [
            sys.executable,
            "-m",
            "envcheck",
            "bundle",
            f"--matrix={tmp_path}/node.toml",
            "-o",
            bundle,
        ],
        check=True,
    )
    example = (PROJECT / "examples/slurm-prolog.sh").read_text()
    (tmp_path / "prolog").write_text(example.replace("/usr/local/bin/envcheck.pyz", str(bundle)))
    (tmp_path / "prolog").chmod(0o755)
    with Slurm(tmp_path, f"Prolog={tmp_path}/prolog") as slurm:
        done = slurm.call("srun", "-wn1", "--immediate=20", "echo", "ran")
        reasons = slurm.call("sinfo", "-R", "-h", "-o%N %E").stdout
        assert (done.stdout, reasons.startswith("n1 envcheck: ")) == (
            ("", True) if "gpus" in matrix else ("ran\n", False)
        ), reasons
