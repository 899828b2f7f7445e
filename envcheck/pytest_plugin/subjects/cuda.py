"""The fixture and the marker `cuda`."""

from __future__ import annotations

from typing import TYPE_CHECKING

import pytest

from envcheck.pytest_plugin.subjects.base import Installed, Subject, find_or_skip

if TYPE_CHECKING:
    from envcheck.core.facts.target import Facts

SUBJECT = Subject(
    marker="cuda",
    title="CUDA and its libraries",
    names=(
        "cuda",
        "cuda_*",
        "cublas",
        "nvcc",
        "nvjitlink",
        "nvrtc",
        "libcudart*",
        "libcublas*",
        "libcufft*",
        "libcurand*",
        "libcusolver*",
        "libcusparse*",
        "libnvjitlink*",
        "libnvrtc*",
    ),
    rules=("cuda-*", "gpu-arch", "forward-compatibility"),
)


@pytest.fixture(scope="session")
def cuda(envcheck_facts: Facts) -> Installed:
    """The CUDA runtime that the job loads. It skips the test if there is none."""
    return find_or_skip(envcheck_facts, "cuda")
