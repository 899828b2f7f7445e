"""Real sshd and Slurm daemons on loopback.

A node is this machine under another name, with variables of its own.
"""

import contextlib
import json
import os
import shutil
import signal
import socket
import subprocess
import sys
import time
from pathlib import Path

import psutil

from tests.support.images import cached, run, wheel
from tests.support.needs import need, need_root, need_tool, works

SYSTEM_PATH = "/usr/bin:/bin"


def until(condition, seconds=60):
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, f"still false after {seconds} s: {condition}"
        time.sleep(0.1)
    return value


def free_port():
    with socket.socket() as handle:
        handle.bind(("127.0.0.1", 0))
        return handle.getsockname()[1]


def environment(prefix, *requirements):
    """A virtual environment of this machine's Python with real wheels, such as those of an MPI."""
    run("/usr/bin/python3", "-m", "venv", "--without-pip", prefix)
    if requirements:
        wheels = [wheel(each, "--python-version=3.11") for each in requirements]
        run(
            sys.executable,
            "-m",
            "pip",
            "--python",
            f"{prefix}/bin/python3",
            "install",
            "--no-deps",
            *wheels,
        )
    return f"{prefix}/bin:{SYSTEM_PATH}"


def conda(name, *packages):
    """A conda environment that works where it is kept."""
    create = (need_tool("micromamba"), "create", "--yes", "--quiet", "--channel=conda-forge")
    return cached(
        name,
        lambda p: run(
            *create, "--prefix", p, f"--relocate-prefix={p.parent.parent / name}", *packages
        ),
    )


def stack(name, folder):
    """The variables under which a job uses a real MPI, or PyTorch with none."""
    if name == "mpich":
        return {
            "PATH": environment(folder / "mpich", "mpich==5.0.2", "mpi4py==4.1.2"),
            "HYDRA_IFACE": "lo",
        }
    if name == "torch":
        prefix = conda("cluster-torch-py39", "python=3.9", "pytorch=2.1=cpu*", "numpy<2")
        return {"PATH": f"{prefix}/bin:{SYSTEM_PATH}", "GLOO_SOCKET_IFNAME": "lo"}
    prefix = conda("cluster-openmpi-4.1", "openmpi=4.1")
    settings = {
        "pml": "ob1",
        "btl": "self,tcp",
        "btl_tcp_if_include": "lo",
        "oob_tcp_if_include": "lo",
    }
    settings = {f"OMPI_MCA_{key}": value for key, value in settings.items()}
    return {"PATH": f"{prefix}/bin:{SYSTEM_PATH}", "LD_LIBRARY_PATH": f"{prefix}/lib", **settings}


class Result:
    """Of `envcheck validate`."""

    def __init__(self, done, report):
        self.status, self.text = done.returncode, done.stdout + done.stderr
        self.report = (
            json.loads(report.read_text()) if report.exists() and report.stat().st_size else {}
        )

    def of(self, rule):
        return [found for found in self.report.get("findings", ()) if found["rule"] == rule]

    def has(self, outcome, rule, *words):
        texts = [json.dumps(found) for found in self.of(rule) if found["outcome"] == outcome]
        assert any(all(word in text for word in words) for text in texts), (
            self.of(rule),
            self.text,
        )


class Lab:
    """Daemons that end with it.

    With `private`, they and every client share a network that has only loopback.
    """

    def __init__(self, folder, private=False):
        self.folder, self.enter, self.env, self._daemons = Path(folder), [], dict(os.environ), []
        if private:
            need_root()
            need_tool("ip", "iproute2")
            need(works("unshare", "--net", "--uts", "true"), "needs network namespaces")
            # Slurm resolves nothing unless there is a second address.
            setup = (
                "ip link set lo up && ip addr add 127.0.0.2/8 dev lo && hostname localhost && : "
                "> up"
            )
            holder = self.daemon(
                "network", "unshare", "--net", "--uts", "sh", "-c", f"{setup} && exec sleep 1d"
            )
            until((self.folder / "up").exists)
            self.enter = ["nsenter", f"--target={holder.pid}", "--net", "--uts"]

    def __enter__(self):
        return self

    def __exit__(self, *_):
        for daemon in reversed(self._daemons):
            with contextlib.suppress(psutil.NoSuchProcess):
                for process in [*psutil.Process(daemon.pid).children(recursive=True), daemon]:
                    with contextlib.suppress(psutil.NoSuchProcess):
                        process.send_signal(signal.SIGKILL)
            daemon.wait()

    def daemon(self, name, *argv):
        with open(self.folder / f"{name}.out", "w") as log:
            how = {
                "stdin": subprocess.DEVNULL,
                "stdout": log,
                "stderr": log,
                "cwd": self.folder,
                "env": self.env,
            }
            self._daemons.append(subprocess.Popen([*self.enter, *map(str, argv)], **how))
        return self._daemons[-1]

    def call(self, *argv, **env):
        argv = [*self.enter, *map(str, argv)]
        how = {"stdin": subprocess.DEVNULL, "capture_output": True, "text": True, "timeout": 600}
        return subprocess.run(argv, env={**self.env, **env}, cwd=self.folder, **how)

    def validate(self, *words, matrix=None, inside=(), **env):
        report = self.folder / "report.json"
        report.unlink(missing_ok=True)
        if matrix is not None:
            (self.folder / "matrix.toml").write_text(f"schema = 1\n{matrix}")
            words = (*words, "--matrix", self.folder / "matrix.toml")
        command = (sys.executable, "-m", "envcheck", "validate", *words, "--json", report)
        return Result(self.call(*inside, *command, **env), report)


class Ssh(Lab):
    """~/.ssh is never touched: `ssh` on the nodes' PATH takes `config`, as `option` does."""

    def __init__(self, folder, private=False):
        self._sshd = shutil.which("sshd", path="/usr/sbin") or need_tool("sshd", "openssh-server")
        ssh = need_tool("ssh", "openssh-client")
        super().__init__(folder, private)
        if os.geteuid() == 0:
            os.makedirs("/run/sshd", exist_ok=True)  # which the service would make
        for name in ("host_key", "key"):
            run("ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", self.folder / name)
        (self.folder / "known_hosts").write_text("* " + (self.folder / "host_key.pub").read_text())
        self.config = self.folder / "config"
        self.option = f"--engine-option=-F{self.config}"
        self.config.write_text(
            f"IdentityFile {self.folder}/key\nIdentitiesOnly yes\nIdentityAgent none\n"
            f"UserKnownHostsFile {self.folder}/known_hosts\n"
        )
        self.bin = self.folder / "bin"
        self.bin.mkdir()
        (self.bin / "ssh").write_text(f'#!/bin/sh\nexec {ssh} -F {self.config} "$@"\n')
        (self.bin / "ssh").chmod(0o755)

    def host(self, name, address="127.0.0.1", port=None, *, hostname=None, settings="", **env):
        """Starts one, and makes `name` an alias for it. Returns its port."""
        port, home = port or free_port(), self.folder / name
        home.mkdir()
        env = {"HOME": home, **env, "PATH": f"{self.bin}:{env.get('PATH', SYSTEM_PATH)}"}
        variables = " ".join(f'"{key}={value}"' for key, value in env.items())
        (home / "sshd_config").write_text(
            f"{settings}\nListenAddress {address}:{port}\nHostKey {self.folder}/host_key\n"
            f"PidFile {home}/pid\n"
            f"AuthorizedKeysFile {self.folder}/key.pub\nStrictModes no\nUsePAM no\n"
            "PermitUserRC no\n"
            f"SetEnv {variables}\n"
        )
        renamed = (
            ("unshare", "--uts", "sh", "-c", 'hostname "$0" && exec "$@"', hostname)
            if hostname
            else ()
        )
        self.daemon(name, *renamed, self._sshd, "-D", "-e", "-f", home / "sshd_config")
        until((home / "pid").exists)
        self.alias(name, address, port)
        return port

    def alias(self, name, address, port):
        with self.config.open("a") as file:
            file.write(f"Host {name}\n  HostName {address}\n  Port {port}\n")


class Slurm(Lab):
    """n1 to n3 in the partition `debug`; g1 and g2, with two and four GPU files, in `gpu`."""

    NODES = ("n1", "n2", "n3", "g1", "g2")

    def __init__(self, folder, settings=""):
        for tool, package in (
            ("munged", "munge"),
            ("slurmctld",) * 2,
            ("slurmd",) * 2,
            ("srun", "slurm-client"),
        ):
            need_tool(tool, package)
        super().__init__(folder, private=True)
        self.env = {
            "PATH": f"{SYSTEM_PATH}:/usr/sbin",
            "HOME": str(folder),
            "SLURM_CONF": f"{folder}/slurm.conf",
        }
        self._configure(settings)
        run("mungekey", "--create", f"--keyfile={folder}/munge.key")
        files = [f"--{name}-file={folder}/munge.{name}" for name in ("key", "pid", "seed")]
        self.daemon(
            "munged", "munged", "--foreground", "--force", f"--socket={folder}/munge.sock", *files
        )
        until((self.folder / "munge.sock").exists)
        self.daemon("slurmctld", "slurmctld", "-D", "-c")
        self.slurmd = {name: self.daemon(name, "slurmd", "-D", "-N", name) for name in self.NODES}
        self.wait_until_idle()

    def wait_until_idle(self):
        until(
            lambda: (
                self.call("sinfo", "-h", "-N", "-o%T").stdout.split() == ["idle"] * len(self.NODES)
            )
        )

    def jobs(self):
        return self.call("squeue", "-h", "-o%T").stdout.split()

    def set(self, node, **env):
        """Variables that tasks get on this node alone."""
        (self.folder / f"{node}.env").write_text(
            "".join(f"export {name}={value}\n" for name, value in env.items())
        )

    def _configure(self, settings):
        folder = self.folder
        (folder / "task").write_text(f"#!/bin/sh\ncat {folder}/$SLURMD_NODENAME.env\n")
        (folder / "task").chmod(0o755)
        for name in self.NODES:
            (folder / "spool" / name).mkdir(parents=True)
            self.set(name)
        for index in range(4):
            (folder / f"gpu{index}").symlink_to(
                ("/dev/null", "/dev/zero", "/dev/full", "/dev/urandom")[index]
            )
        gres = (
            f"NodeName=g{n} Name=gpu Type=fake File={folder}/gpu[0-{2 * n - 1}]\n" for n in (1, 2)
        )
        (folder / "gres.conf").write_text("".join(gres))
        node = "NodeHostname=localhost NodeAddr=127.0.0.1 CPUs=2"
        (folder / "slurm.conf").write_text(f"""
ClusterName=lab
SlurmctldHost=localhost(127.0.0.1)
SlurmctldPort=16817
SlurmUser=root
AuthInfo=socket={folder}/munge.sock
CommunicationParameters=NoCtldInAddrAny,NoInAddrAny
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
TaskProlog={folder}/task
JobAcctGatherType=jobacct_gather/none
MpiDefault=none
SelectType=select/cons_tres
GresTypes=gpu
SlurmdParameters=config_overrides
ReturnToService=2
StateSaveLocation={folder}/state
SlurmdSpoolDir={folder}/spool/%n
SlurmctldPidFile={folder}/ctld.pid
SlurmdPidFile={folder}/%n.pid
{settings}
NodeName=n[1-3] {node} Port=[17001-17003]
NodeName=g1 {node} Port=17004 Gres=gpu:fake:2
NodeName=g2 {node} Port=17005 Gres=gpu:fake:4
PartitionName=debug Nodes=n[1-3] Default=YES MaxTime=30
PartitionName=gpu Nodes=g[1-2]
""")
