"""The health checks of examples/, run as far as they can be without an engine."""

import subprocess
import sys
from pathlib import Path

import pytest
import yaml

from envcheck.core.health.command import TIMEOUT
from tests.support import doubles
from tests.support.doubles import management
from tests.support.health import bundle
from tests.support.images import run
from tests.support.project import EXAMPLES

INSTALLED = "/usr/local/bin/envcheck.pyz"


@pytest.fixture
def shell(tmp_path):
    """Runs a script with the test's own bundle, over the doubles and an scontrol that prints."""
    path = bundle(tmp_path, "gpus = 1")
    management.nvml(tmp_path)
    doubles.libcuda(tmp_path)
    (tmp_path / "python3").symlink_to(sys.executable)
    (tmp_path / "scontrol").write_text('#!/bin/sh\nprintf "[%s]" "$@"\n')
    (tmp_path / "scontrol").chmod(0o755)

    def execute(script, **env):
        env = {"PATH": str(tmp_path), "LD_LIBRARY_PATH": str(tmp_path), **env}
        argv = ["/bin/sh", "-c", script.replace(INSTALLED, str(path))]
        done = subprocess.run(argv, env=env, capture_output=True, text=True, timeout=90)
        return done.returncode, done.stdout + done.stderr

    return execute


def test_the_pod_fits_the_schema_and_its_commands_run(shell):
    path = EXAMPLES / "kubernetes.yaml"
    assert "passed" in run(Path(sys.executable).with_name("kubernetes-validate"), "--strict", path)
    spec = yaml.safe_load(path.read_text())["spec"]
    probe = spec["containers"][0]["livenessProbe"]
    assert probe["exec"]["command"][-1] == "health"
    assert probe["timeoutSeconds"] > TIMEOUT + 2
    for command in (spec["initContainers"][0]["command"], probe["exec"]["command"]):
        assert [shell(" ".join(command), DOUBLE_GPUS=count)[0] for count in "10"] == [0, 1]


@pytest.mark.integration
def test_the_slurm_prolog_waits_for_a_slow_start_and_drains_for_a_hang(shell):
    prolog = (EXAMPLES / "slurm-prolog.sh").read_text()
    assert shell(prolog, SLURMD_NODENAME="n1", DOUBLE_NVML_FAULT="nvmlInit:sleep40") == (0, "")

    status, said = shell(prolog, SLURMD_NODENAME="n1", DOUBLE_NVML_FAULT="nvmlInit:hang")
    assert status == 1
    assert "[State=DRAIN]" in said
    assert "nvmlInit hangs" in said


def test_the_apptainer_test(shell):
    definition = (EXAMPLES / "apptainer.def").read_text()
    assert f"%files\n    envcheck.pyz {INSTALLED}\n" in definition
    assert [
        shell(definition.partition("\n%test\n")[2], DOUBLE_GPUS=count)[0] for count in "10"
    ] == [0, 1]


def test_the_slurm_prolog_drains_with_the_reason(shell):
    prolog = (EXAMPLES / "slurm-prolog.sh").read_text()
    assert shell(prolog, SLURMD_NODENAME="n1", CUDA_VISIBLE_DEVICES="") == (0, "")
    status, said = shell(prolog, SLURMD_NODENAME="n1", DOUBLE_NVML_ECC="3")
    assert status == 1
    assert said.startswith(
        "[update][NodeName=n1][State=DRAIN][Reason=envcheck: unhealthy: gpu-state: GPU 0 has had 3"
    )
