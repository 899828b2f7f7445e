"""Kernels on this machine's real GPUs. Without one, these fail."""

import sys

import pytest

from envcheck.run.options import Options
from envcheck.run.pipeline import validate
from tests.support.roots import Verdict

pytestmark = pytest.mark.gpu


def judge(**env):
    options = Options(tier="gpu", env=env, python=sys.executable)
    return Verdict(validate(["node"], options, options.load_matrix(), lambda step: None))


@pytest.fixture(scope="module")
def verdict():
    found = judge()
    found.has("pass", "gpu-missing", "gpu")
    return found


def test_every_gpu_computes_and_copies(verdict):
    for driver in verdict.facts.kernels.drivers:
        for gpu in driver.gpus:
            verdict.has("pass", "gpu-kernel", driver.name(gpu), "copy-to-device", "copy-to-host")
            assert gpu.arch.startswith(("sm_", "gfx"))


def test_every_installed_framework_computes(verdict):
    assert [found for found in verdict.complaints if found.rule == "framework-kernel"] == []


@pytest.mark.usefixtures("verdict")
def test_hidden_gpus_are_missing():
    judge(CUDA_VISIBLE_DEVICES="-1", HIP_VISIBLE_DEVICES="-1").has(
        "fail", "gpu-missing", "gpu", "hides them all"
    )
