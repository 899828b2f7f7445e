"""One job on several hosts or containers, with real launchers over a real sshd.

All share one loopback interface.
"""

from pathlib import Path

import pytest

from tests.support import images as lab_images
from tests.support.cluster import SYSTEM_PATH, Lab, Ssh, stack, until
from tests.support.images import cached, run
from tests.support.needs import need_tool

pytestmark = pytest.mark.integration
JOB = "[job]\ntogether = true\nssh_port = 12345\n"
HOROVOD = 'extends = "horovod-cpu"\ncommands = ["ssh", "sshd"]\njob.together = true'
WORKERS = {"w1": "127.0.0.1", "w2": "127.0.0.3"}


@pytest.fixture
def ssh(tmp_path):
    with Ssh(tmp_path, private=True) as made:
        (tmp_path / "hostfile").write_text("127.0.0.1 slots=8\n127.0.0.3:8\n")
        yield made


def two_hosts(ssh, kind, names=tuple(WORKERS)):
    env = stack(kind, ssh.folder)
    for (name, address), hostname in zip(WORKERS.items(), names, strict=True):
        ssh.host(name, address, 22, hostname=hostname, **env)
    return env


@pytest.mark.parametrize("kind", ["mpich", "openmpi", "torch"])
def test_the_hosts_of_a_hostfile(ssh, kind):
    two_hosts(ssh, kind)
    result = ssh.validate("ssh://./hostfile", ssh.option, "--timeout=60")
    result.has("pass", "job-allreduce", "rank 0 of 2 on w1, sum 3", "rank 1 of 2 on w2, sum 3")
    assert result.status == 0, result.text


def test_open_mpi_gives_its_ranks_a_variable_that_no_command_line_shows(ssh):
    two_hosts(ssh, "openmpi")
    log = ssh.folder / "logins"
    wrapper = ssh.bin / "ssh"
    wrapper.write_text(wrapper.read_text().replace("exec ", f'echo "$@" >> {log}; exec '))
    files_before = set(Path("/tmp").glob("envcheck-????????"))

    result = ssh.validate(
        "ssh://./hostfile", ssh.option, "--env=OMPI_MCA_btl_tcp_if_include=127.0.0.0/8"
    )
    result.has("pass", "job-allreduce")
    assert "orted" in log.read_text()
    assert "127.0.0.0/8" not in log.read_text()
    assert not [
        path
        for path in set(Path("/tmp").glob("envcheck-????????")) - files_before
        if path.is_file()
    ]

    result = ssh.validate(
        "ssh://./hostfile", ssh.option, "--env=OMPI_MCA_btl_tcp_if_include=nosuch0", "--timeout=20"
    )
    result.has("warn", "job-allreduce", "nosuch0")


def test_many_nodes_behind_a_jump_host_with_default_settings(ssh):
    ssh.host("jump")
    port = ssh.host("node", settings="MaxStartups 100")
    names = [f"n{number}" for number in range(24)]
    for name in names:
        ssh.alias(name, "127.0.0.1", port)
    (ssh.folder / "many").write_text("\n".join(names))

    result = ssh.validate("ssh://./many", ssh.option, "--engine-option=-Jjump", "--tier=static")
    assert [target["name"] for target in result.report["targets"] if target["facts"]] == [
        f"ssh://{n}" for n in names
    ]


def test_two_hosts_of_one_name(ssh):
    two_hosts(ssh, "mpich", ("same", "same"))
    ssh.validate("ssh://./hostfile", ssh.option).has(
        "fail", "job-placement", "2 of them are on same"
    )


@pytest.mark.parametrize("kind", ["mpich", "openmpi"])
def test_the_launcher_s_port(ssh, kind):
    env = two_hosts(ssh, kind)
    words, matrix = ("ssh://w1", "ssh://w2", ssh.option), f'commands = ["mpirun"]\n{JOB}'
    result = ssh.validate(*words, matrix=matrix)
    result.has("fail", "job-ssh", "w1 cannot log in to w2", "Connection refused", "port 12345")
    assert not result.of("job-allreduce")
    ssh.host("for-the-job", WORKERS["w2"], 12345, hostname="other", **env)
    ssh.validate(*words, matrix=matrix).has("pass", "job-allreduce", "rank 1 of 2 on other")


@pytest.fixture(scope="module")
def image(images, tmp_path_factory):
    """The base of the horovod stack: sshd, and one key that every container accepts."""
    make, suite, packages = lab_images.BASES["bookworm"]
    lab_images.BASES["sshd"] = (make, suite, f"{packages},openssh-server")
    key = tmp_path_factory.mktemp("key") / "id_ed25519"
    run(need_tool("ssh-keygen", "openssh-client"), "-q", "-t", "ed25519", "-N", "", "-f", key)
    files = {"/root/.ssh/id_ed25519": key, "/root/.ssh/authorized_keys": key.with_suffix(".pub")}
    files["/etc/ssh/ssh_config.d/job.conf"] = (
        "StrictHostKeyChecking no\nPort 12345\n"  # MPICH refuses horovodrun's -p
    )
    env = {
        "MPIR_CVAR_CH4_NETMOD": "ofi",
        "FI_PROVIDER": "tcp",
    }  # UCX takes loopback for one machine's own
    return images.derive(
        "sshd", files, env={"PATH": f"/opt/conda/bin:{SYSTEM_PATH}:/usr/sbin", **env}
    )


@pytest.fixture
def start(images, image):
    """Starts a worker with its own address, in the network of a container with only loopback."""
    create = (need_tool("micromamba"), "create", "--yes", "--quiet", "--channel=conda-forge")
    options = ("--relocate-prefix=/opt/conda", "horovod=0.28.1=cpu*", "pytorch=2.1=cpu*", "numpy<2")
    prefix = cached("conda-horovod", lambda path: run(*create, "--prefix", path, *options))
    names = [f"--add-host={name}:{address}" for name, address in WORKERS.items()]
    started = [images.start(image, "sleep", "1h", options=names)]

    def worker(name, *more, sshd=True):
        serve = f"mkdir -p /run/sshd; /usr/sbin/sshd -oListenAddress={WORKERS[name]}:12345;" * sshd
        how = (
            f"--network=container:{started[0]}",
            "--cap-add=SYS_ADMIN",
            f"--volume={prefix}:/opt/conda:ro",
            *more,
        )
        script = f"hostname {name}; {serve} touch /up; exec sleep 1h"
        started.append(
            run("docker", "run", "--detach", "--init", *how, image, "sh", "-c", script)[:12]
        )
        until(lambda: "up" in run("docker", "exec", started[-1], "ls", "/").split())
        return f"container://{started[-1]}"

    yield worker
    run("docker", "rm", "--force", *started)


def test_horovod_across_containers(start, tmp_path):
    result = Lab(tmp_path).validate(
        start("w1"), start("w2"), "--timeout=300", "--env=PRIVATE=value", matrix=HOROVOD
    )
    result.has(
        "pass", "job-allreduce", "horovod.torch under horovodrun", "on w1, sum 3", "on w2, sum 3"
    )
    result.has("pass", "job-builds", "Horovod 0.28.1")
    result.has("pass", "job-ssh")
    assert result.status == 0, result.text


def test_ssh_between_the_containers_does_not_work(start, tmp_path):
    result = Lab(tmp_path).validate(start("w1"), start("w2", sshd=False), matrix=HOROVOD)
    result.has("fail", "job-ssh", "horovodrun cannot start its ranks", "Start sshd", "port 12345")
    assert result.status == 1
    assert not result.of("job-allreduce")


def test_the_containers_hold_different_builds(start, tmp_path):
    (tmp_path / "horovod-0.27.0.dist-info").mkdir()
    (tmp_path / "horovod-0.27.0.dist-info/METADATA").write_text("Name: horovod\nVersion: 0.27.0\n")
    workers = start("w1"), start("w2", f"--volume={tmp_path}:/older:ro", "--env=PYTHONPATH=/older")
    result = Lab(tmp_path).validate(*workers, "--tier=static", matrix=HOROVOD)
    result.has("fail", "job-builds", "0.27.0", "0.28.1")
    apart = Lab(tmp_path).validate(*workers, "--tier=static", "--matrix=horovod-cpu")
    assert (apart.status, apart.of("job-builds")) == (0, []), apart.text
