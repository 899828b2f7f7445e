"""The package as users get it, and the limits that `envcheck.core` lives under."""

import json
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from envcheck.matrix import list_shipped
from tests.support import stacks
from tests.support.images import run
from tests.support.needs import need_tool
from tests.support.project import CORE, PROJECT
from tests.support.roots import Root, need_sandbox

FAILS_ONLY_ON_A_GPU = """
import ctypes
try:
    ctypes.CDLL("libcuda.so.1")
except OSError:
    pass
else:
    import absent_kernels
"""


def built_wheel(source):
    run(
        sys.executable,
        "-m",
        "build",
        "--no-isolation",
        "--outdir",
        source.with_name("dist"),
        source,
    )
    return next(source.with_name("dist").glob("*.whl"))


def git_url(source):
    git = (
        need_tool("git"),
        "-C",
        source,
        "-c",
        "user.name=test",
        "-c",
        "user.email=test@example.invalid",
    )
    for step in (["init"], ["add", "."], ["commit", "-m", "all"]):
        run(*git, *step)
    return f"git+file://{source}"


@pytest.mark.parametrize("package", [built_wheel, git_url])
@pytest.mark.integration
def test_it_works_outside_the_checkout(package, root, tmp_path, monkeypatch):
    source = tmp_path / "source"
    shutil.copytree(
        PROJECT, source, ignore=shutil.ignore_patterns(".*", "__pycache__", "reports", "dist")
    )
    run(sys.executable, "-m", "venv", "--without-pip", tmp_path / "venv")
    run(
        sys.executable,
        "-m",
        "pip",
        "--python",
        tmp_path / "venv/bin/python",
        "install",
        "--no-compile",
        package(source),
    )
    shutil.rmtree(source)
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("PYTHONPATH", raising=False)
    stacks.torch(root, source=FAILS_ONLY_ON_A_GPU)
    envcheck = tmp_path / "venv/bin/envcheck"
    run(envcheck, "validate", root.folder, "--matrix", "cuda-12", "--report-dir", "out")
    findings = json.loads(Path("out/report.json").read_text())["findings"]
    assert ("component-version", "cuda", "pass") in [
        (f["rule"], f["subject"], f["outcome"]) for f in findings
    ]
    listed = run(
        tmp_path / "venv/bin/python",
        "-c",
        "from envcheck.matrix import list_shipped; print(*list_shipped())",
    )
    assert listed.split() == list_shipped()
    assert "Python" in run(envcheck, "inspect", "node")

    need_sandbox()
    command = [envcheck, "validate", root.folder, "--tier", "exec"]
    rehearsed = subprocess.run(command, capture_output=True, text=True)
    assert rehearsed.returncode == 1
    assert "FAIL rehearsal  torch  [run with a pretended GPU]" in rehearsed.stdout
    run(*command, "--no-rehearsal")


def test_the_core_runs_on_python_3_7(tmp_path):
    python = Root(tmp_path, "py37").at("/opt/conda/bin/python3.7")
    modules = [
        ".".join(path.relative_to(PROJECT).with_suffix("").parts).removesuffix(".__init__")
        for path in CORE
    ]
    code = (
        f"import sys; sys.path.insert(0, {str(PROJECT)!r}); import {', '.join(modules)}; "
        "print(sys.version_info[:2])"
    )
    assert run(python, "-I", "-S", "-B", "-c", code) == "(3, 7)"
