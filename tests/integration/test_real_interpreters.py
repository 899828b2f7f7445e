"""What is read from the files of conda-forge's interpreters, checked against what they say."""

import json
import os
import subprocess

import pytest

from envcheck.core.context import TargetContext
from envcheck.core.filesystem import DirectoryFileSystem
from envcheck.core.plan import Launch, Plan
from envcheck.core.python import interpreter, sys_path
from envcheck.core.python.startup import find_start_problem
from tests.support.cluster import conda
from tests.support.images import run

pytestmark = pytest.mark.integration

BUILDS = {
    "3.8": ("python=3.8",),
    "3.11": ("python=3.11",),
    "3.14t": ("python=3.14", "python-freethreading"),
    "3.15": ("python=3.15",),
}
VENVS = {"none": None, "links": (), "copies": ("--copies", "--system-site-packages")}
VARIABLES = ({}, {"PYTHONSAFEPATH": "1"}, {"PYTHONPLATLIBDIR": "lib64"}, {"PYTHONHOME": "/usr"})
ASK = (
    "import importlib.machinery as m, json, sys; print(json.dumps([sys.path, "
    "m.EXTENSION_SUFFIXES]))"
)


def predicted(python, env):
    context = TargetContext(
        DirectoryFileSystem("/"), Launch("node", env), Plan(), lambda step: None
    )
    described = interpreter.describe(context, python, "--python")
    if find_start_problem(context, described):
        return None

    path = sys_path.predict(context, described)
    return list(path.directories), path.has_workdir, list(described.suffixes)


def observed(python, env):
    done = subprocess.run([python, "-c", ASK], env=env, cwd="/", capture_output=True)
    if done.returncode:
        return None

    path, suffixes = json.loads(done.stdout)
    folders = dict.fromkeys(os.path.realpath(entry) for entry in path if os.path.isdir(entry))
    return list(folders), "" in path, suffixes


@pytest.mark.parametrize("venv", VENVS)
@pytest.mark.parametrize("release", BUILDS)
def test_the_files_say_what_the_interpreter_says(tmp_path, release, venv):
    python = str(conda(f"python-{release}", *BUILDS[release]) / "bin/python3")
    if VENVS[venv] is not None:
        run(python, "-m", "venv", "--without-pip", *VENVS[venv], tmp_path / "venv")
        python = str(tmp_path / "venv/bin/python3")

    for variables in VARIABLES:
        env = {"HOME": str(tmp_path), **variables}
        assert predicted(python, env) == observed(python, env), variables
