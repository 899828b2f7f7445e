"""GPUs reach an image's container by themselves. The devices are files; the engine is real."""

import json
import os

import pytest

from envcheck.cli.main import main
from envcheck.targets.schemes import open_target
from tests.support.engines import wrap_docker
from tests.support.gpu_access import install_toolkit
from tests.support.gpu_access import machine as machine
from tests.support.images import base_image


def judged(tmp_path, *arguments):
    status = main(
        ["validate", base_image("bookworm"), "--json", str(tmp_path / "r.json"), *arguments]
    )
    report = json.loads((tmp_path / "r.json").read_text())
    assert "gpu-missing" not in [found["rule"] for found in report["findings"]]
    (gpu,) = [
        found
        for found in report["findings"]
        if (found["rule"], found["subject"]) == ("tier", "gpu")
    ]
    return status, report["targets"][0]["tier"], gpu["outcome"], gpu["message"]


@pytest.mark.integration
@pytest.mark.parametrize("configured", [False, True])
def test_a_host_without_the_nvidia_runtime_is_told_so(machine, tmp_path, configured):
    if os.path.exists("/proc/driver/nvidia/version"):
        pytest.skip("this engine may really have GPUs to pass on")
    machine.write("/dev/nvidiactl")
    machine.write("/proc/driver/nvidia/version")
    if configured:
        install_toolkit(machine)
    *verdict, message = judged(tmp_path)
    assert verdict == [0, "exec", "warn"]
    assert (
        "docker refused to pass the GPUs"
        if configured
        else "is missing the NVIDIA Container Toolkit"
    ) in message
    assert judged(tmp_path, "--tier", "gpu")[:3] == (1, "exec", "fail")
    assert judged(tmp_path, "--tier", "exec")[:3] == (0, "exec", "skip")


# What nvidia-container-runtime-hook says in any mode but `legacy`
JETSON = (
    "docker: Error response from daemon: OCI runtime create failed: "
    "invoking the NVIDIA Container Runtime Hook "
    "directly (e.g. specifying the docker --gpus flag) is not supported. Please use the NVIDIA "
    "Container Runtime "
    "(e.g. specify the --runtime=nvidia flag) instead.: unknown."
)


def test_a_jetson_gets_the_nvidia_runtime(machine, tmp_path, monkeypatch):
    machine.write("/dev/nvidiactl")
    machine.write("/proc/driver/nvidia/version")
    install_toolkit(machine)
    image = base_image("busybox")
    calls = wrap_docker(
        tmp_path, monkeypatch, refuses={"--gpus=all": JETSON}, drops=["--runtime=nvidia"]
    )

    assert open_target(image).run(["sh", "-c", "echo $NVIDIA_VISIBLE_DEVICES"]).stdout == "all\n"
    assert "--runtime=nvidia" in calls("run")[-1]


@pytest.mark.integration
def test_gpus_that_are_refused_in_other_words_cost_only_the_gpu_tier(
    machine, tmp_path, monkeypatch
):
    machine.write("/dev/nvidiactl")
    machine.write("/proc/driver/nvidia/version")
    install_toolkit(machine)
    wrap_docker(
        tmp_path, monkeypatch, refuses={"--gpus=all": "docker: Error response from daemon: no."}
    )
    assert judged(tmp_path)[:3] == (0, "exec", "warn")


@pytest.mark.integration
def test_further_engine_options(tmp_path, capsys):
    (tmp_path / "mounted.py").write_text("")
    (tmp_path / "m.toml").write_text('schema = 1\nimports = ["mounted"]')
    arguments = [
        "validate",
        base_image("bookworm"),
        "--matrix",
        str(tmp_path / "m.toml"),
        "--env=PYTHONPATH=/mnt",
    ]
    assert main(arguments) == 1
    assert (
        main(
            [
                *arguments,
                f"--engine-option=--volume={tmp_path}:/mnt:ro",
                "--engine-option=--network=none",
            ]
        )
        == 0
    )
    assert main([*arguments, "--engine-option=--no-such-thing"]) == 2
    assert "no-such-thing" in capsys.readouterr().err
    with pytest.raises(SystemExit, match="2"):
        main([*arguments, "--engine-option=alpine"])
