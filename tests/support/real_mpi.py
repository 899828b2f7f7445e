"""Roots with real builds of MPI, and commands that run in them."""

import subprocess

import pytest

from tests.support import images, roots
from tests.support.needs import need_tool


@pytest.fixture
def debian(tmp_path, monkeypatch):
    make = images.BASES["bookworm"][0]
    monkeypatch.setitem(
        images.BASES, "mpi", (make, "bookworm", "python3,openmpi-bin,mpich,python3-mpi4py")
    )
    monkeypatch.setitem(roots.SITES, "mpi", roots.SITES["bookworm"])
    return roots.Root(tmp_path, "mpi")


def conda(root, name, *packages):
    """An environment at /opt/conda, first on PATH."""
    create = (
        "env",
        "CONDA_OVERRIDE_CUDA=12.9",
        need_tool("micromamba"),
        "create",
        "--yes",
        "--channel=conda-forge",
    )
    made = images.cached(
        f"conda-{name}",
        lambda path: images.run(
            *create, "--prefix", path, "--relocate-prefix=/opt/conda", *packages
        ),
    )
    images.run("cp", "-a", "--reflink=auto", made, root.at("/opt/conda"))
    root.env["PATH"] = "/opt/conda/bin:/usr/bin"


def inside(root, *argv):
    roots.need_sandbox()
    mounts = ("--ro-bind", root.folder, "/", "--dev", "/dev", "--proc", "/proc", "--tmpfs", "/tmp")
    env = {"PATH": "/usr/bin", "HOME": "/root", **root.env}
    settings = [word for pair in env.items() for word in ("--setenv", *pair)]
    command = ["bwrap", *mounts, "--unshare-all", "--clearenv", *settings, *argv]
    return subprocess.run(command, capture_output=True, text=True, timeout=120)
