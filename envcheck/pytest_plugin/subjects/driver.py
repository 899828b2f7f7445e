"""The fixture and the marker `driver`."""

from __future__ import annotations

from typing import TYPE_CHECKING

import pytest

from envcheck.pytest_plugin.subjects.base import Installed, Subject

if TYPE_CHECKING:
    from envcheck.core.facts.target import Facts

SUBJECT = Subject(
    marker="driver",
    title="the GPU's driver",
    names=("libcuda.so*", "libnvidia-*", "nvidia_*"),
    rules=("driver-*", "*-driver", "forward-compatibility", "container-requirement"),
)


@pytest.fixture(scope="session")
def driver(envcheck_facts: Facts) -> Installed:
    """NVIDIA's driver on a node, or in a container with a GPU. It skips the test elsewhere."""
    from envcheck.model.nvidia.own_gpus import own_driver
    from envcheck.report.text import printable

    version = own_driver(envcheck_facts)
    if version:
        return Installed(name="driver", version=version, path="")

    reasons = envcheck_facts.unseen("nvidia")
    if reasons and not envcheck_facts.system.at_rest:
        pytest.fail(printable(f"the driver could not be inspected ({reasons[0]})"), pytrace=False)
    pytest.skip("the target has no NVIDIA driver; an image gets one only on a machine with a GPU")
