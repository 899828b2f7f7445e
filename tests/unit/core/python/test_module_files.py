"""The release of Python that wrote a bytecode file."""

import pytest

from envcheck.core.formats.file_kinds import bytecode_release


@pytest.mark.parametrize(
    ("magic", "release"), [(3394, "3.7"), (3439, "3.10"), (3495, "3.11"), (3666, "3.15")]
)
def test_the_release_that_wrote_bytecode(magic, release):
    assert bytecode_release(magic.to_bytes(2, "little") + b"\r\n") == release
