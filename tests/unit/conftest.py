"""Fails a unit test that starts another program or uses the download cache."""

import os
import subprocess
import sys

import pytest

from tests.support import images

PROGRAMS = {os.path.realpath(sys.executable), os.path.realpath("/bin/sh")}


def refuse(action):
    # Unlike an assertion, this is no Exception, so the code under test cannot swallow it.
    pytest.fail(f"A unit test may not {action}. Move it to tests/rootfs or tests/docker.")


@pytest.fixture(scope="package", autouse=True)
def _hermetic():
    """The wide scope covers the fixtures of modules too."""
    start = subprocess.Popen._execute_child

    def start_if_allowed(process, arguments, executable, *rest):
        first = arguments if isinstance(arguments, str | os.PathLike) else arguments[0]
        program = executable or first
        if os.path.realpath(program) not in PROGRAMS:
            refuse(f"start {program}")

        return start(process, arguments, executable, *rest)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(subprocess.Popen, "_execute_child", start_if_allowed)
        patch.setattr(images, "_cache", lambda: refuse("use the download cache"))
        yield
