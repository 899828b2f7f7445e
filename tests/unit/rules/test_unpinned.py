"""A complaint and its healthy twin, for the rules that have no pinned complaint."""

from dataclasses import replace
from datetime import date

from envcheck.core.facts.collectives import CollectiveConfig, Collectives, Rank, Run
from envcheck.core.facts.components import Component, Installation
from envcheck.core.facts.kernels import Driver, GpuRun, Kernels
from envcheck.core.facts.loading import EntryPoint
from envcheck.core.facts.target import Activation, Facts, Measurement
from envcheck.core.findings import Finding, Outcome
from envcheck.matrix import Matrix, Waiver
from envcheck.rules.engine.waivers import apply_waivers
from envcheck.rules.fleet.differences import compare_nodes
from envcheck.rules.multinode import allreduce, builds, gpus, logins
from envcheck.rules.multinode.results import AllReduceResult, Logins, Round
from envcheck.run.options import Options
from envcheck.run.pipeline import validate
from envcheck.targets.base import ignore_progress
from tests.support import fleet
from tests.support.rules import assert_complains, assert_quiet, findings_of, matrix_of

MPI = CollectiveConfig("mpi", "host", library="/opt/libmpi.so.12", launcher="mpirun")
NODES = ("a", "b")
FAULT = Finding("library-missing", "libfast.so.1", Outcome.FAIL, "It is missing.")
TODAY = date(2026, 6, 1)


def two_ranks(nodes=("", ""), total=3):
    return tuple(Rank("done", rank, 2, total, node=node) for rank, node in enumerate(nodes))


def judge_allreduce(ranks):
    run = Run("mpi", "host", launcher="mpirun", ranks=ranks, ended="exit")
    result = AllReduceResult(MPI, True, NODES, rounds=(Round(NODES, (run,)),))
    return allreduce.judge_allreduce(result, dict.fromkeys(NODES, Facts()), Matrix(), True)


def test_package_version():
    def judge(wanted):
        facts = fleet.node(1, packages={"gpulib": "1.0"})
        return findings_of(["package-version"], facts, matrix_of(f'packages.gpulib = "{wanted}"'))

    assert assert_complains("package-version", judge("2.0")).subject == "gpulib"
    assert_quiet("package-version", judge("1.0"))


def test_entrypoint_environment():
    def judge(**how):
        facts = Facts(tier="exec", activation=Activation(("/entrypoint.sh",), **how))
        return findings_of(["entrypoint-environment"], facts, Matrix())

    assert_complains("entrypoint-environment", judge(applied=False, reason="it starts the job"))
    assert_quiet("entrypoint-environment", judge(applied=True, changed=("PATH",)))


def test_python_extension():
    def judge(unknown):
        entry = EntryPoint("gpulib/ops.so", "extension", "discovered", package="gpulib")
        facts = Facts(entry_points=(replace(entry, unknown=unknown),))
        return findings_of(["python-extension"], facts, Matrix())

    assert_complains("python-extension", judge("its framework could not be read"))
    assert_quiet("python-extension", judge(""))


def test_reference():
    matrix = matrix_of('reference = [{ figure = "copy-to-device", value = 50, below = "10%" }]')

    def judge(speed):
        facts = Facts(tier="gpu", figures=(Measurement("copy-to-device", speed, "GB/s"),))
        return findings_of(["reference"], facts, matrix)

    assert "at least 45" in assert_complains("reference", judge(44)).message
    assert_quiet("reference", judge(45))


def test_nccl_transport():
    def judge(network):
        run = Run("nccl", library="/lib/libnccl.so.2", ranks=two_ranks(), ended="exit")
        collectives = Collectives((replace(run, network=network),), adapters=True)
        facts = Facts(tier="gpu", collectives=collectives)
        return findings_of(["nccl-transport"], facts, Matrix(fabric="infiniband"))

    assert "TCP between nodes" in assert_complains("nccl-transport", judge("Socket")).message
    assert_quiet("nccl-transport", judge("IB"))


def test_slurm_gpus():
    def judge(seen):
        facts = Facts(tier="gpu", kernels=Kernels((Driver(gpus=(GpuRun(),) * seen),)))
        return gpus.judge_granted_gpus({"a": facts}, {"a": []}, 2, Matrix())

    assert_complains("slurm-gpus", judge(0))
    assert_quiet("slurm-gpus", judge(2))


def test_job_allreduce():
    assert_complains("job-allreduce", judge_allreduce(two_ranks(NODES, total=2)))
    assert_quiet("job-allreduce", judge_allreduce(two_ranks(NODES)))


def test_job_placement():
    assert_complains("job-placement", judge_allreduce(two_ranks(("a", "a"))))
    assert_quiet("job-placement", judge_allreduce(two_ranks(NODES)))


def test_job_builds():
    def with_nccl(version):
        library = Installation("/lib/libnccl.so.2", version, default=True)
        return Facts(components={"nccl": Component((library,))})

    def judge(version):
        return builds.compare_builds({"a": with_nccl("2.21.5"), "b": with_nccl(version)})

    assert "2.18.1 on b" in assert_complains("job-builds", judge("2.18.1")).message
    assert_quiet("job-builds", judge("2.21.5"))


def test_job_ssh():
    def judge(refused):
        return logins.judge_logins(AllReduceResult(MPI, True, NODES, Logins("a", 22, refused)))

    assert_complains("job-ssh", judge({"b": "Connection refused"}))
    assert_quiet("job-ssh", judge({}))


def test_node_differs():
    def judge(driver):
        nodes = {"n1": fleet.node(1), "n2": fleet.node(2), "n3": fleet.node(3, driver=driver)}
        return compare_nodes(nodes, "slurm://gpu")

    assert "n3" in assert_complains("node-differs", judge("535.104.05")).message
    assert_quiet("node-differs", judge("550.54.15"))


def test_target_error(tmp_path):
    def judge(text):
        (tmp_path / "facts.json").write_text(text)
        return validate(
            [str(tmp_path / "facts.json")], Options(), Matrix(), ignore_progress
        ).findings

    whole = fleet.STORED.read_text()

    assert_complains("target-error", judge(whole[: len(whole) // 2]))
    assert_quiet("target-error", judge(whole))


def test_waiver_unused():
    waivers = [Waiver(FAULT.rule, "the host mounts it")]

    assert_complains("waiver-unused", apply_waivers([], waivers, TODAY))
    assert_quiet("waiver-unused", apply_waivers([FAULT], waivers, TODAY))


def test_waiver_expired():
    def judge(until):
        waiver = Waiver(FAULT.rule, "the host mounts it", until=until)
        return apply_waivers([FAULT], [waiver], TODAY)

    assert_complains("waiver-expired", judge(date(2026, 5, 31)))
    assert_quiet("waiver-expired", judge(TODAY))
