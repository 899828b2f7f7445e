"""The fixture and the marker `rocm`."""

from __future__ import annotations

from typing import TYPE_CHECKING

import pytest

from envcheck.pytest_plugin.subjects.base import Installed, Subject, find_or_skip

if TYPE_CHECKING:
    from envcheck.core.facts.target import Facts

SUBJECT = Subject(
    marker="rocm",
    title="ROCm and its libraries",
    names=(
        "rocm*",
        "rocblas",
        "rccl",
        "hip*",
        "miopen",
        "amd-smi",
        "hsa_*",
        "libamd*",
        "libhip*",
        "libhsa*",
        "libmiopen*",
        "librccl*",
        "libroc*",
    ),
    rules=("amd*", "gfx-*"),
)


@pytest.fixture(scope="session")
def rocm(envcheck_facts: Facts) -> Installed:
    """The ROCm that the job loads, or else its HIP. It skips the test if there is none."""
    return find_or_skip(envcheck_facts, "rocm", "hip")
