"""What the README's first commands rest on: the demo, and the count of tests that cannot run."""

import os
import shutil
import subprocess
import sys

from examples.demo.libraries import make_library
from tests.support.project import PROJECT


def test_the_demo_needs_no_engine_or_compiler(tmp_path):
    (tmp_path / "bin").mkdir()
    (tmp_path / "bin/ldd").symlink_to(shutil.which("ldd"))
    command = [sys.executable, "-m", "examples.demo", tmp_path / "reports"]

    done = subprocess.run(
        command, cwd=PROJECT, env={"PATH": str(tmp_path / "bin")}, capture_output=True, text=True
    )

    broken, repaired = done.stdout.split("\n2. ")
    assert done.returncode == 0, done.stdout + done.stderr
    assert "FAIL library-shadowed" in broken
    assert "library-shadowed" not in repaired
    assert "runs on h100 and a100." in repaired
    assert (tmp_path / "reports/report.html").is_file()


def test_the_real_loader_agrees_about_the_demos_libraries(tmp_path):
    user = make_library("libuser.so", needs={"libused.so": ["new"]}, runpath="$ORIGIN")
    (tmp_path / "libuser.so").write_bytes(user)
    load = [sys.executable, "-c", "import ctypes; ctypes.CDLL('./libuser.so')"]

    for defined, error in ((["old", "new"], ""), (["old"], "undefined symbol: new")):
        (tmp_path / "libused.so").write_bytes(make_library("libused.so", defines=defined))
        done = subprocess.run(load, cwd=tmp_path, capture_output=True, text=True)

        assert (done.returncode, error in done.stderr) == (int(bool(error)), True)


def test_a_run_ends_with_what_could_not_run(pytester, monkeypatch):
    monkeypatch.delenv("CI", raising=False)
    monkeypatch.setenv("PYTHONPATH", str(PROJECT), prepend=os.pathsep)
    pytester.makepyfile(
        """
        import pytest
        from tests.support.needs import need_tool

        @pytest.mark.parametrize("number", range(2))
        def test_lacking(number):
            need_tool("no-such-tool")

        def test_skipped_for_another_reason():
            pytest.skip("so")
        """
    )

    result = pytester.runpytest_subprocess("-p", "tests.support.not_run")

    result.stdout.fnmatch_lines(
        ["*3 skipped*", "2 tests could not*", "*no-such-tool*", "*install*"]
    )
