"""The files of examples/, run as far as they can be here: the Dockerfile's lines in a real container."""

import json
import re
import subprocess
import sys
import time
from pathlib import Path

import pytest
import yaml

from envcheck.core.health.command import TIMEOUT
from tests.support import doubles
from tests.support.doubles import management
from tests.support.images import run
from tests.test_health import bundle

EXAMPLES = Path(__file__).parent.parent / "examples"
INSTALLED = "/usr/local/bin/envcheck.pyz"
SECOND = 10**9


def wait_for(container, status, words):
    for _ in range(150):
        health = json.loads(run("docker", "inspect", "--format={{json .State.Health}}", container))
        last = (health["Log"] or [{"Output": ""}])[-1]
        if health["Status"] == status and words in last["Output"]:
            return last["ExitCode"], last["Output"].count("\n")
        time.sleep(0.2)
    pytest.fail(f"never {status} with {words!r}: {health}")


def test_docker_sees_the_gpu_disappear_and_hang(images, tmp_path):
    lines = (EXAMPLES / "Dockerfile").read_text()
    (place,) = re.findall(r"(?m)^COPY envcheck.pyz (\S+)$", lines)
    command = json.loads(re.search(r"(?m)^HEALTHCHECK .*CMD (.*)$", lines)[1])
    driver = management.nvml(tmp_path / "driver").parent
    image = images.derive(
        "py37",
        {place: bundle(tmp_path, 'accelerator = "cuda"\ngpus = 2')},
        env={"LD_LIBRARY_PATH": "/driver", "DOUBLE_GPUS": "2", "DOUBLE_FILE": "/driver/settings"},
        user="12345:12345",
        config={
            "Healthcheck": {
                "Test": ["CMD", *command, "--timeout=3"],
                "Interval": SECOND // 2,
                "Retries": 1,
            }
        },
    )
    options = ["--read-only", "--cap-drop=ALL", f"--volume={driver}:/driver:ro"]
    container = images.start(image, "sleep", "300", options=options)
    try:
        assert wait_for(container, "healthy", "healthy: 2 x NVIDIA H100") == (0, 1)
        (driver / "libnvidia-ml.so.1").unlink()
        assert wait_for(
            container, "unhealthy", "gpu-missing: There is no GPU: libnvidia-ml.so.1"
        ) == (1, 1)
        management.nvml(driver)
        assert wait_for(container, "healthy", "healthy: 2 x NVIDIA H100") == (0, 1)
        (driver / "settings").write_text("DOUBLE_NVML_FAULT=nvmlDeviceGetCount:hang\n")
        assert wait_for(container, "unhealthy", "does not answer: nvmlDeviceGetCount hangs") == (
            1,
            1,
        )
    finally:
        run("docker", "rm", "--force", container)


@pytest.fixture
def shell(tmp_path):
    """Runs a script with the bundle in a folder of the test, over the doubles, and an scontrol that prints."""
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


def test_docker_waits_for_the_checks_own_deadline():
    seconds = re.search(
        r"(?m)^HEALTHCHECK --timeout=(\d+)s ", (EXAMPLES / "Dockerfile").read_text()
    )[1]
    assert int(seconds) > TIMEOUT + 2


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
