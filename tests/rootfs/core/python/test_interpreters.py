"""An interpreter's sys.path and start, as its files show them.

The real interpreter is the oracle where it can run.
"""

import os
import shutil

import pytest

DECLARED = 'imports = ["trainer"]'
SITECUSTOMIZE = "/etc/python3.11/sitecustomize.py"


def copy_python(root, path):
    os.link(root.at("/usr/bin/python3.11"), root.fresh(path))


def assert_predicted(root, *folders):
    """The prediction is the real sys.path, and has these folders."""
    predicted = root.judge().facts.python.sys_path
    assert predicted == root.judge(tier="exec").facts.python.sys_path
    assert set(folders) <= set(predicted)


@pytest.mark.parametrize("home", ["/usr/bin", "/opt/gone/bin"])
def test_a_venv_of_copies_sees_the_systems_packages(root, home):
    copy_python(root, "/opt/venv/bin/python3")
    root.write("/opt/venv/pyvenv.cfg", f"home = {home}\ninclude-system-site-packages = true\n")
    root.write("/opt/venv/lib/python3.11/site-packages/own.py")
    root.package("trainer")
    root.env["PATH"] = "/opt/venv/bin"
    assert_predicted(root, "/opt/venv/lib/python3.11/site-packages", root.site)


def test_folders_that_start_up_hooks_always_add(root):
    root.write(
        SITECUSTOMIZE,
        "import site, sys\nsite.addsitedir('/opt/a')\nsys.path.insert(0, '/opt/b')  # first\n",
    )
    root.write(
        "/home/app/.local/lib/python3.11/site-packages/usercustomize.py",
        'import sys; sys.path.append("/opt/c")',
    )
    root.write("/opt/a/more.pth", "/opt/d\n")
    for folder in "bcd":
        root.write(f"/opt/{folder}/{folder}.py")
    root.env["HOME"] = "/home/app"

    assert_predicted(root, "/opt/a", "/opt/b", "/opt/c", "/opt/d")
    root.judge(DECLARED).only("fail", "python-import", "trainer", "not installed")


@pytest.mark.parametrize(
    "source", ["import os, sys\nsys.path += os.environ['APPS'].split()", "import site_hooks"]
)
def test_a_hook_that_cannot_be_followed_makes_absence_unknown(root, source):
    root.write(SITECUSTOMIZE, source)
    root.write("site_hooks.py")
    root.judge(DECLARED).only("unknown", "python-import", "trainer", "sitecustomize.py")


@pytest.mark.parametrize(
    ("env", "outcome"),
    [({"PYTHONSAFEPATH": "0"}, "fail"), ({"PYTHONSAFEPATH": "1", "PYTHONPATH": "/opt:"}, "pass")],
)
@pytest.mark.parametrize("tier", ["static", pytest.param("exec", marks=pytest.mark.integration)])
def test_the_working_directory_under_pythonsafepath(root, tier, env, outcome):
    root.write("/trainer.py")
    root.env.update(env)
    root.judge(DECLARED, tier).has(outcome, "python-import", "trainer")


def test_red_hat_ties_usr_local_to_the_user_site(root):
    """Only the file is Red Hat's, since Debian's Python has its own site module frozen in."""
    root.write(
        "/usr/lib/python3.11/site.py",
        "# site-packages\nif ENABLE_USER_SITE and 'RPM_BUILD_ROOT' not in env: ...",
    )
    root.write("/usr/local/lib64/python3.11/site-packages/trainer.py")

    for env, outcome in (
        ({}, "pass"),
        ({"PYTHONNOUSERSITE": "1"}, "fail"),
        ({"RPM_BUILD_ROOT": ""}, "fail"),
    ):
        root.env = env
        root.judge(DECLARED).has(outcome, "python-import", "trainer")


def test_a_free_threaded_layout_behind_a_plain_name(root):
    copy_python(root, "/opt/ft/bin/python3.13")
    root.link("/opt/ft/bin/python3", "python3.13")
    root.write("/opt/ft/lib/python3.13t/os.py")
    root.site = "/opt/ft/lib/python3.13t/site-packages"
    root.env["PATH"] = "/opt/ft/bin"

    root.extension("trainer.cpython-313-x86_64-linux-gnu.so")
    root.judge(DECLARED).only(
        "fail", "python-import", "trainer", "the job's is 3.13 (free-threaded)"
    )
    root.extension("trainer.cpython-313t-x86_64-linux-gnu.so")
    root.judge(DECLARED).has("pass", "python-import", "trainer")


def test_a_python_that_names_no_suffixes_has_those_of_its_release(root):
    root.program("/opt/py/bin/python3.15")
    root.write("/opt/py/lib/python3.15/os.py")
    root.site = "/opt/py/lib/python3.15/site-packages"
    root.extension("trainer.abi3-x86_64-linux-gnu.so")
    root.extension("other.abi3-aarch64-linux-gnu.so")

    verdict = root.judge('imports = ["trainer", "other"]', python="/opt/py/bin/python3.15")
    verdict.only("fail", "python-import", "other", "abi3-aarch64-linux-gnu")


@pytest.mark.parametrize("tier", ["static", pytest.param("exec", marks=pytest.mark.integration)])
def test_a_python_without_its_codecs_does_not_start(root, tier):
    shutil.rmtree(root.at("/usr/lib/python3.11/encodings"))
    root.judge('imports = ["json"]', tier).has(
        "fail", "python-interpreter", "python", "lacks encodings"
    )


def test_a_python_without_a_standard_library_does_not_start(root):
    root.at("/usr/lib/python3.11").rename(root.at("/opt/stdlib"))
    root.judge('imports = ["json"]').only(
        "fail", "python-interpreter", "python", "no standard library"
    )
    root.env["PYTHONPATH"] = "/opt/stdlib"
    assert root.judge('imports = ["json"]').report.exit_status == 0


@pytest.mark.integration
def test_a_python_starts_without_its_landmark(root, tier):
    root.at("/usr/lib/python3.11/os.py").unlink()
    root.judge('imports = ["json"]', tier).is_clean()


@pytest.mark.integration
def test_a_wrong_pythonplatlibdir(root, tier):
    root.env["PYTHONPLATLIBDIR"] = "lib64"
    root.judge(tier=tier).only("fail", "python-interpreter", "python", "no standard library")


def test_a_named_python_that_is_no_program(root):
    root.write("/opt/bin/python", "#!/bin/sh\r\nexec python3\r\n")
    root.judge(python="/opt/bin/python").only("fail", "python-interpreter", "python", "CRLF")
