"""The fixture and the marker `cudnn`."""

from __future__ import annotations

from typing import TYPE_CHECKING

import pytest

from envcheck.pytest_plugin.subjects.base import Installed, Subject, find_or_skip

if TYPE_CHECKING:
    from envcheck.core.facts.target import Facts

SUBJECT = Subject(
    marker="cudnn",
    title="cuDNN",
    names=(
        "cudnn",
        "cudnn_*",
        "libcudnn*",
        "nvidia-cudnn*",
    ),
)


@pytest.fixture(scope="session")
def cudnn(envcheck_facts: Facts) -> Installed:
    """The cuDNN that the job loads. It skips the test if there is none."""
    return find_or_skip(envcheck_facts, "cudnn")
