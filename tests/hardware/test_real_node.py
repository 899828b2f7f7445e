"""The node's facts and the health check, on real GPUs."""

import sys

import pytest

from envcheck.run.options import Options
from envcheck.run.pipeline import validate
from tests.support.health import bundle
from tests.support.images import run

pytestmark = pytest.mark.gpu


def test_the_management_library_sees_the_gpus_that_compute():
    options = Options(tier="gpu")
    facts = validate(["node"], options, options.load_matrix(), lambda step: None).targets[0].facts
    driver = next(driver for driver in facts.node.drivers if driver.gpus)
    assert driver.state == "answered"
    assert all(gpu.model and (gpu.memory or gpu.mig) and not gpu.doubts for gpu in driver.gpus)
    assert sum(gpu.seen for gpu in driver.gpus) >= len(facts.kernels.driver(driver.stack).gpus) > 0


@pytest.mark.parametrize("options", [[], ["--kernel", "--timeout=60"]])
def test_the_bundle_finds_the_node_healthy(tmp_path, options):
    assert run(sys.executable, bundle(tmp_path), "health", *options).startswith("healthy: ")
