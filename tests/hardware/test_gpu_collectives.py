"""All-reduces on this machine's real GPUs.

NCCL or RCCL must be on the library search path, or torch installed.
"""

import pytest

from envcheck.run.options import Options
from envcheck.run.pipeline import validate

pytestmark = pytest.mark.gpu


@pytest.fixture(scope="module")
def facts():
    options = Options(tier="gpu")
    return validate(["node"], options, options.load_matrix(), lambda step: None).targets[0].facts


def test_nccl_or_rccl_reduces_over_every_gpu(facts):
    runs = facts.collectives.of_kind("nccl", "rccl")
    assert runs, "there is no working GPU, or no NCCL or RCCL"
    for run in runs:
        assert run.worked, run
        assert run.expected == len(
            facts.kernels.driver("cuda" if run.kind == "nccl" else "rocm").gpus
        )
        assert run.network, "its log names no network"
        assert bool(run.transports) == bool(run.bandwidth) == (run.expected > 1), run


def test_no_other_collective_fails(facts):
    assert any(driver.gpus for driver in facts.kernels.drivers), "there is no GPU"
    assert [run for run in facts.collectives.runs if run.failed] == []
