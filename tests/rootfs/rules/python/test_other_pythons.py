"""A framework in another interpreter than the job's is judged, or named as not judged."""

import os

import pytest

from envcheck.core.collect import collect
from envcheck.core.filesystem import DirectoryFileSystem
from envcheck.core.plan import DOCKER_PATH, Launch, Plan
from envcheck.matrix import Matrix
from envcheck.rules.evaluation import evaluate

VENV = "/opt/venv"
PYTHON = f"{VENV}/bin/python3"


def make_venv(root, prefix=VENV):
    root.write(f"{prefix}/pyvenv.cfg", "home = /usr/bin\ninclude-system-site-packages = false\n")
    root.link(f"{prefix}/bin/python3", "/usr/bin/python3")
    return f"{prefix}/lib/python3.11/site-packages"


def make_prefix(root, prefix):
    """As conda, pyenv and uv install a Python of its own."""
    os.link(root.at("/usr/bin/python3.11"), root.fresh(f"{prefix}/bin/python3"))
    for entry in root.at("/usr/lib/python3.11").iterdir():
        if entry.name != "site.py":
            root.link(f"{prefix}/lib/python3.11/{entry.name}", f"/usr/lib/python3.11/{entry.name}")
    return f"{prefix}/lib/python3.11/site-packages"


def install_torch(root, site, broken=False):
    root.extension(f"{site}/torch/_C.abi3.so", needs={"libcudart.so.12": []} if broken else {})
    root.write(f"{site}/torch/__init__.py", "from . import _C")
    root.write(f"{site}/torch/version.py", "cuda = None")


def install_mpi4py(root, broken=False):
    root.extension("mpi4py/MPI.abi3.so", needs={"libmpi.so.40": []} if broken else {})
    root.package("mpi4py")


def complaints(findings):
    return {
        (f.outcome.value, f.rule, f.subject)
        for f in findings
        if f.outcome.value not in ("pass", "skip")
    }


OFF_PATH = ("warn", "other-python", "PATH")
NO_CUDART = ("fail", "library-missing", "libcudart.so.12")
NO_CUDART_THERE = ("fail", "other-python", f"libcudart.so.12 in {PYTHON}")
NAMED = ("unknown", "not-inspected", "frameworks")


@pytest.mark.parametrize("tier", ["static", pytest.param("exec", marks=pytest.mark.integration)])
def test_the_only_framework_is_judged_beside_mpi4py(root, tier):
    install_mpi4py(root)
    install_torch(root, make_venv(root), broken=True)
    verdict = root.judge(tier=tier)
    assert complaints(verdict.complaints) == {NO_CUDART, OFF_PATH}
    verdict.has("pass", "python-interpreter", "python", PYTHON, "no other has a GPU framework")
    verdict.has(*OFF_PATH, "/usr/bin/python3", f"Put {VENV}/bin first on PATH")


def test_the_python_that_gives_way_is_still_judged(root):
    install_mpi4py(root, broken=True)
    install_torch(root, make_venv(root))
    assert complaints(root.judge().complaints) == {
        OFF_PATH,
        ("fail", "other-python", "libmpi.so.40 in /usr/bin/python3"),
    }


@pytest.mark.parametrize(
    ("make", "prefix"),
    [
        (make_prefix, "/opt/conda/envs/job"),
        (make_prefix, "/root/.pyenv/versions/3.11.2"),
        (make_venv, "/root/.cache/pypoetry/virtualenvs/app-x1-py3.11"),
    ],
)
@pytest.mark.integration
def test_environments_of_other_tools(root, make, prefix):
    install_torch(root, make(root, prefix), broken=True)
    verdict = root.judge()
    assert (verdict.facts.python.path, complaints(verdict.complaints)) == (
        f"{prefix}/bin/python3",
        {NO_CUDART, OFF_PATH},
    )


@pytest.mark.integration
def test_the_systems_python_behind_a_venv(root):
    make_venv(root)
    install_torch(root, root.site, broken=True)
    root.env["PATH"] = f"{VENV}/bin:/usr/bin"
    assert complaints(root.judge().complaints) == {NO_CUDART, OFF_PATH}


def test_a_framework_off_path_does_not_meet_the_matrix(root):
    install_torch(root, make_venv(root))
    root.judge().only(*OFF_PATH)
    root.judge('imports = ["torch"]').has(
        "fail", "python-import", "torch", "not installed for /usr/bin/python3"
    )
    root.judge('[require]\ntorch = "*"').has("fail", "other-python", "PATH")


@pytest.mark.parametrize(
    ("cmd", "imports", "expected"),
    [
        (("python3",), (), {NO_CUDART, OFF_PATH}),
        (("python3", "serve.py"), (), {NO_CUDART_THERE, NAMED}),
        ((), ("json",), {NO_CUDART_THERE, NAMED}),
    ],
)
def test_a_python_that_the_job_uses_stays_the_jobs(root, cmd, imports, expected):
    install_torch(root, make_venv(root), broken=True)
    root.write("/serve.py")
    launch = Launch("image", {"PATH": DOCKER_PATH}, cmd=cmd)
    facts = collect(
        DirectoryFileSystem(str(root.folder)), launch, Plan(imports=imports), lambda step: None
    )
    assert complaints(evaluate(facts, Matrix(imports=imports))) == expected


def test_a_named_python_is_the_only_one_judged(root):
    install_torch(root, make_venv(root), broken=True)
    root.judge(python="/usr/bin/python3").only(*NAMED, VENV)

    install_torch(root, root.site)
    root.judge().only(*NAMED, VENV, "--python")
    verdict = root.judge(python="/usr/bin/python3")
    assert not verdict.complaints
    verdict.has("skip", "not-inspected", "frameworks", VENV)


def test_of_several_others_all_are_named(root):
    install_torch(root, make_venv(root), broken=True)
    root.write(make_venv(root, "/app/.venv") + "/jax/__init__.py")
    root.judge().only(*NAMED, f"torch in {VENV}", "jax in /app/.venv")


def test_the_only_framework_is_in_a_venv_whose_python_is_gone(root):
    install_torch(root, make_venv(root))
    root.link(PYTHON, "/usr/local/bin/python3.11")
    root.env["PATH"] = f"{VENV}/bin:/usr/bin"
    root.judge().has(
        "fail", "other-python", f"python in {PYTHON}", "link to /usr/local/bin/python3.11"
    )


@pytest.mark.integration
def test_the_systems_mpi4py_does_not_trouble_a_job_in_a_venv(root):
    install_mpi4py(root, broken=True)
    install_torch(root, make_venv(root))
    root.env["PATH"] = f"{VENV}/bin:/usr/bin"
    verdict = root.judge()
    verdict.is_clean()
    verdict.has("skip", "not-inspected", "frameworks", "mpi4py")


def test_a_copy_in_a_conda_cache_is_no_second_framework(root):
    install_torch(root, make_venv(root), broken=True)
    root.write("/root/.conda/pkgs/urls.txt")
    install_torch(root, "/root/.conda/pkgs/pytorch-2.4.0-0/lib/python3.11/site-packages")
    assert complaints(root.judge().complaints) == {NO_CUDART, OFF_PATH}
