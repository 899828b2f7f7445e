"""examples/project, under plain pytest and as a gate."""

import shutil
import subprocess
import sys
import xml.etree.ElementTree as ElementTree

import pytest

from tests.support import mpi, stacks
from tests.support.project import PROJECT
from tests.support.roots import need_sandbox


@pytest.fixture
def project(tmp_path, root):
    need_sandbox()
    stacks.torch(root)
    mpi.openmpi(root, "/opt/mpi", "5.0.5", cuda=True)
    root.write("trainer/__main__.py", "print('usage: trainer')")
    root.package("trainer", "1.4", "import torch")
    root.write("/app/config.yaml")
    return shutil.copytree(PROJECT / "examples/project", tmp_path / "project")


def run(directory, *words):
    """Return the exit status, and the outcome of each JUnit case."""
    done = subprocess.run([sys.executable, "-m", *map(str, words)], cwd=directory)

    outcomes = {}
    for case in ElementTree.parse(directory / "junit.xml").iter("testcase"):
        marks = [child.tag for child in case if child.tag in ("failure", "error", "skipped")]
        outcomes[case.get("name")] = marks[0] if marks else "passed"
    return done.returncode, outcomes


@pytest.mark.integration
def test_under_pytest_from_a_directory_below_its_settings(project, root):
    options = [f"--envcheck={root.folder}", "--envcheck-require=trainer=1.4"]

    status, outcomes = run(project / "tests", "pytest", *options, "--junitxml=junit.xml")

    assert status == 0
    expected = {
        "file[/app/config.yaml]",
        "package-version[trainer]",
        "nccl-debug-level[NCCL_DEBUG]",
        "gpu-arch[torch on gpu=H100,driver=580.65.06]",
        "test_mpi_takes_gpu_buffers",
        "test_the_trainer_shows_its_usage",
    }
    assert expected <= {name for name, outcome in outcomes.items() if outcome == "passed"}


def test_as_a_gate(project, root):
    root.write("/app/src/.git/HEAD")
    command = ["envcheck", "validate", root.folder, "tests", "--pytest", "--matrix=envcheck.toml"]
    options = ["--require=trainer=1.5", "--env=NCCL_DEBUG=TRACE", "--junit=junit.xml"]

    status, outcomes = run(project, *command, *options)

    assert status == 1
    assert {name for name, outcome in outcomes.items() if outcome == "failure"} == {
        "file[/app/**/.git]",
        "package-version[trainer]",
        "nccl-debug-level[NCCL_DEBUG]",
    }
    assert outcomes["test_nccl_can_register_buffers"] == "passed"
