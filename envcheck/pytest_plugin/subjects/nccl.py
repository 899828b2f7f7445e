"""The fixture and the marker `nccl`."""

from __future__ import annotations

from typing import TYPE_CHECKING

import pytest

from envcheck.pytest_plugin.subjects.base import Installed, Subject, find_or_skip

if TYPE_CHECKING:
    from envcheck.core.facts.target import Facts

SUBJECT = Subject(
    marker="nccl",
    title="NCCL",
    names=(
        "nccl",
        "nccl_*",
        "libnccl*",
        "nvidia-nccl*",
    ),
    rules=("nccl-*", "network-*"),
)


@pytest.fixture(scope="session")
def nccl(envcheck_facts: Facts) -> Installed:
    """The NCCL that the job loads. It skips the test if there is none."""
    return find_or_skip(envcheck_facts, "nccl")
