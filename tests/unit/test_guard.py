"""The guard in conftest.py."""

import subprocess
import sys

import pytest

from tests.support.roots import Root


def test_only_python_and_the_shell_may_start():
    subprocess.run([sys.executable, "-ISc", ""], check=True)
    subprocess.run(["/bin/sh", "-c", ":"], check=True)

    with pytest.raises(pytest.fail.Exception, match="may not start true"):
        subprocess.run(["true"])


def test_the_download_cache_is_out_of_reach(tmp_path):
    with pytest.raises(pytest.fail.Exception, match="download cache"):
        Root(tmp_path)
