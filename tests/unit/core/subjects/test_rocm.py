"""The release of ROCm in a file name."""

import pytest

from envcheck.core.subjects.rocm.version_detection import split_version_and_release


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("libamdhip64.so.6.3.60304", ("6.3", "6.3.4")),
        ("libamdhip64.so.6.3.42134-9a63ab0", ("6.3.42134-9a63ab0", "")),
        ("libamdhip64.so.7.1.52802", ("7.1.52802", "")),
        ("librccl.so.1.0.71400", ("1.0", "7.14.0")),
        ("librccl.so.1.0.100001", ("1.0", "10.0.1")),
        ("librccl.so", ("", "")),
    ],
)
def test_the_release_in_a_file_name(name, expected):
    assert split_version_and_release(name) == expected
