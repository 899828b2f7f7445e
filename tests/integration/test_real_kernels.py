"""The probes on real hiprtc, HIP and frameworks, as far as they go without a GPU."""

import json
import os
import sys

import pytest

from envcheck.core.frameworks.probe_code import probe_code
from envcheck.core.frameworks.registry import BY_MODULE
from envcheck.core.process.child import run_child
from envcheck.core.process.protocol import parse_answers, read_probe_script
from envcheck.core.subjects.kernels.data import find_error_in_message
from envcheck.core.subjects.kernels.kernel_probe import KERNEL_NAME
from envcheck.run.options import Options
from envcheck.run.pipeline import validate
from tests.support import doubles
from tests.support.images import cached, run
from tests.support.needs import need_tool
from tests.support.real_wheels import installed
from tests.support.roots import Verdict

pytestmark = pytest.mark.integration
COMPILE = (
    "import os, sys; from envcheck.core.subjects.kernels.kernel_probe import Hip;"
    "os.write(1, Hip(sys.argv[1]).code(sys.argv[2], ['libabsent.so', sys.argv[1]]))"
)


@pytest.fixture(scope="module")
def hip():
    create = (
        need_tool("micromamba"),
        "create",
        "--yes",
        "--quiet",
        "--channel=conda-forge",
        "--prefix",
    )
    return (
        cached(
            "conda-hip-with-comgr-6.3.3",
            lambda prefix: run(*create, prefix, "hip-runtime-amd=6.3.3"),
        )
        / "lib"
    )


def on_this_node(python=None, **env):
    options = Options(
        tier="gpu", env={name: str(value) for name, value in env.items()}, python=python
    )
    return Verdict(validate(["node"], options, options.load_matrix(), lambda step: None))


@pytest.mark.parametrize("library", ["libhiprtc.so.6", "libamdhip64.so.6"])
@pytest.mark.parametrize("target", ["gfx908", "gfx90a:sramecc+:xnack-", "gfx942"])
def test_hiprtc_compiles_the_kernel(hip, library, target):
    ended = run_child(
        [sys.executable, "-c", COMPILE, str(hip / library), target],
        env=os.environ,
        cwd=".",
        timeout=120,
    )
    assert ended.stdout.startswith(b"\x7fELF"), ended.stderr
    assert f"amdhsa--{target}".encode() in ended.stdout
    assert f"{KERNEL_NAME}.kd".encode() in ended.stdout


def test_hip_finds_no_gpu(hip):
    verdict = on_this_node(LD_LIBRARY_PATH=hip, ROCR_VISIBLE_DEVICES="-1")
    verdict.has(
        "fail",
        "gpu-missing",
        "gpu",
        "hipInit returned error 100",
        "ROCR_VISIBLE_DEVICES='-1' hides",
    )


def probe(site, framework, device):
    request = {
        "framework": framework,
        "code": probe_code(BY_MODULE[framework], "Compute"),
        "device": device,
    }
    argv = [
        need_tool("python3.11"),
        "-B",
        "-c",
        read_probe_script("subjects.kernels.framework_probe"),
        json.dumps(request),
    ]
    env = {**os.environ, "PYTHONPATH": str(site), "CUDA_VISIBLE_DEVICES": ""}
    ended = run_child(argv, env=env, cwd="/", timeout=300)
    assert ended.status == 0, ended.stderr
    return {
        key: value for line in parse_answers(ended.answer.decode()) for key, value in line.items()
    }


@pytest.mark.parametrize(
    ("framework", "requirements", "without_gpu"),
    [
        ("torch", ("torch", "torchvision"), "error"),
        ("tensorflow", ("tensorflow-cpu",), "cpu"),
        ("jax", ("jax",), "cpu"),
        ("cupy", ("cupy-cuda13x",), "error"),
    ],
)
def test_the_arithmetic_is_right_and_the_cpu_is_never_taken_for_a_gpu(
    framework, requirements, without_gpu
):
    site = installed(*requirements)
    said = probe(site, framework, "cpu")
    assert (said["result"], len(said["checked"])) == ("ok", 2 if framework == "cupy" else 3), said
    said = probe(site, framework, "gpu")
    assert said["result"] == without_gpu, said
    assert without_gpu == "cpu" or find_error_in_message("cuda", said["detail"]).code in (
        35,
        100,
    ), said


def test_paddle_computes_on_the_cpu_and_refuses_a_gpu_that_it_was_not_built_for():
    site = installed("paddlepaddle", "setuptools")

    on_cpu = probe(site, "paddle", "cpu")
    on_gpu = probe(site, "paddle", "gpu")

    assert (on_cpu["result"], len(on_cpu["checked"])) == ("ok", 3), on_cpu
    assert on_gpu["result"] == "error", on_gpu


def test_real_torch_over_a_driver_that_it_cannot_use(tmp_path):
    doubles.libcuda(tmp_path)
    site = installed("torch", "torchvision")
    verdict = on_this_node(need_tool("python3.11"), PYTHONPATH=site, LD_LIBRARY_PATH=tmp_path)
    verdict.has("pass", "gpu-kernel", "cuda:0")
    verdict.has("fail", "framework-kernel", "torch", "the start failed")
