"""GPUs reach an image's container by themselves. The machine's devices are files here; the engine is real."""

import json
import os

import pytest

from envcheck.cli.main import main
from envcheck.core.collect import collect
from envcheck.core.filesystem import DirectoryFileSystem
from envcheck.core.plan import DOCKER_PATH, Launch, Plan
from envcheck.matrix import Matrix
from envcheck.rules.evaluation import evaluate
from envcheck.targets.container import gpus
from envcheck.targets.schemes import open_target
from tests.support import stacks
from tests.support.engines import wrap_docker
from tests.support.files import Files
from tests.support.images import base_image
from tests.support.needs import need_root


@pytest.fixture
def machine(tmp_path, monkeypatch):
    files = Files(tmp_path / "machine", "/")
    monkeypatch.setattr(gpus, "ROOT", files.folder)
    monkeypatch.setenv("PATH", f"{files.at('/bin')}:{os.environ['PATH']}")
    monkeypatch.setattr(gpus, "_HOOKS", ("envcheck-test-hook",))
    return files


def install_toolkit(machine):
    machine.write("/bin/envcheck-test-hook", "#!/bin/sh\n")


def test_the_options_follow_what_the_machine_has(machine, monkeypatch):
    install_toolkit(machine)
    assert gpus.access("docker") == gpus.Access()
    assert open_target("node").default_tier == "exec"
    machine.write("/dev/nvidiactl")  # libcuda makes this one, when root runs it with no driver
    assert open_target("node").default_tier == "exec"
    machine.write("/proc/driver/nvidia/version")
    assert open_target("node").default_tier == "gpu"
    assert gpus.access("docker").options == ("--gpus=all", "--shm-size=1g")
    assert "CDI" in gpus.access("podman").lacking
    machine.write("/etc/cdi/nvidia.yaml", "kind: nvidia.com/gpu\n")
    machine.write("/dev/infiniband/uverbs0")
    assert {"--device=nvidia.com/gpu=all", "--device=/dev/infiniband", "--cap-add=IPC_LOCK"} < {
        *gpus.access("podman").options
    }
    monkeypatch.setenv("DOCKER_HOST", "tcp://127.0.0.1:1")
    assert gpus.access("docker") == gpus.Access()


def test_gvisor_has_gpus_and_no_version_of_the_driver(machine):
    machine.write("/proc/driver/nvidia/params")
    assert not gpus.has_gpu()
    machine.write("/dev/nvidiactl")
    assert gpus.has_gpu()


def test_only_an_option_for_gpus_takes_their_choice_over():
    choosing = (
        "--gpus=device=0",
        "--runtime=nvidia",
        "--device=nvidia.com/gpu=0",
        "--device=amd.com/gpu=all",
    )
    others = (
        "--mount=type=bind,src=/opt/nvidia,dst=/n",
        "--env=PATH=/usr/local/nvidia/bin",
        "-v/nvidia:/n",
    )
    assert [option for option in (*choosing, *others) if gpus.chooses_gpus([option])] == list(
        choosing
    )


def test_a_users_choice_of_gpus_keeps_the_shared_memory(machine):
    assert gpus.access("docker", ["--gpus=device=0,1"]).options == ("--shm-size=1g",)
    assert gpus.access("docker", ["--gpus=device=0,1", "--ipc=host"]).options == ()


def test_amds_devices_come_with_their_groups(machine):
    need_root()
    for path, group in (("/dev/kfd", 109), ("/dev/dri/renderD128", 109), ("/dev/dri/card0", 44)):
        machine.write(path)
        os.chown(machine.at(path), 0, group)
    assert gpus.access("docker").options[:4] == (
        "--device=/dev/kfd",
        "--device=/dev/dri",
        "--group-add=44",
        "--group-add=109",
    )


def test_rootless_podman_keeps_the_callers_groups(machine, monkeypatch):
    need_root()
    machine.write("/dev/kfd")
    os.chown(machine.at("/dev/kfd"), 0, 109)
    assert "--group-add=109" in gpus.access("podman").options

    monkeypatch.setattr(os, "geteuid", lambda: 1000)
    assert gpus.access("podman").options == (
        "--device=/dev/kfd",
        "--group-add=keep-groups",
        "--shm-size=1g",
    )
    assert gpus.access("podman", ["--group-add=video"]).options == (
        "--device=/dev/kfd",
        "--shm-size=1g",
    )
    assert "--group-add=109" in gpus.access("docker").options


@pytest.mark.parametrize(
    ("config", "has"),
    [
        ({"DeviceRequests": [{"Count": -1}]}, True),
        ({"Devices": [{"PathOnHost": "/dev/kfd"}]}, True),
        ({"Privileged": True}, False),
    ],
)
def test_a_running_container_with_gpus(machine, config, has):
    assert gpus.container_has_gpu({"HostConfig": config}) == has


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
        "docker refused to pass the GPUs on" if configured else "lacks the NVIDIA Container Toolkit"
    ) in message
    assert judged(tmp_path, "--tier", "gpu")[:3] == (1, "exec", "fail")
    assert judged(tmp_path, "--tier", "exec")[:3] == (0, "exec", "skip")


# What nvidia-container-runtime-hook says in any mode but `legacy`
JETSON = (
    "docker: Error response from daemon: OCI runtime create failed: invoking the NVIDIA Container Runtime Hook "
    "directly (e.g. specifying the docker --gpus flag) is not supported. Please use the NVIDIA Container Runtime "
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


@pytest.mark.parametrize("mounted", [True, False])
def test_an_injected_driver_is_not_a_baked_one(root, mounted):
    stacks.torch(root)
    driver = "/usr/lib/x86_64-linux-gnu/libcuda.so.580.65.06"
    root.library(driver, soname="libcuda.so.1")
    root.link("/usr/lib/x86_64-linux-gnu/libcuda.so.1", driver)
    root.write("/dev/nvidiactl")
    root.write(
        "/proc/driver/nvidia/version",
        "NVRM version: NVIDIA UNIX x86_64 Kernel Module  580.65.06  Sun\n",
    )
    root.write(
        "/proc/self/mountinfo",
        f"91 80 8:1 {driver} {driver} ro,nosuid - ext4 /dev/sda1 rw\n" * mounted,
    )
    facts = collect(
        DirectoryFileSystem(str(root.folder)),
        Launch("image", {"PATH": DOCKER_PATH}, with_gpus=True),
        Plan(),
        print,
    )
    found = {
        (f.rule, f.outcome.value) for f in evaluate(facts, Matrix()) if f.rule.startswith("driver-")
    }
    assert found == {("driver-version", "pass"), *([] if mounted else [("driver-baked", "fail")])}
