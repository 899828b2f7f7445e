"""What an archive that comes through a pipe may not hold."""

import pytest

from envcheck.errors import TargetError
from envcheck.targets.schemes import open_target
from tests.support.archive_forms import piped


@pytest.mark.parametrize(
    ("data", "words"),
    [
        (b"", "nothing came"),
        (b"text", "not an image"),
        (b"#!/usr/bin/env run-singularity\n", "SIF"),
        (bytes(2000), "limit"),
    ],
    ids=["empty", "text", "sif", "large"],
)
def test_what_a_pipe_may_not_hold(tmp_path, monkeypatch, data, words):
    monkeypatch.setenv("ENVCHECK_DISK_LIMIT", "0.000001")
    with pytest.raises(TargetError, match=f"pipe: .*{words}"):
        open_target(str(piped(tmp_path / "pipe", data)))
