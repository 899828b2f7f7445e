"""What is read from an application's files. Each is also really run, to see who is right."""

import sys

import pytest

from envcheck.core.findings import Outcome
from envcheck.core.job import application
from tests.support.jobs import SITE, describe, judge_job
from tests.support.jobs import root as root

MAIN = ["python", "main.py"]
HERE = "os.path.dirname(os.path.abspath(__file__))"


@pytest.mark.parametrize(
    "files",
    [
        {"main.py": "try:\n  import gone\nexcept ImportError:\n  pass"},
        {"main.py": "def f():\n  import gone\nif 0:\n  import gone\n'''\nimport gone\n'''"},
        {"main.py": "from contextlib import suppress\nwith suppress(ImportError):\n  import gone"},
        {"main.py": "import a", "a.py": "if __name__ == '__main__':\n  import gone"},
        {"main.py": "import sys, time, _thread, os.path, xml.dom.minidom\nsys.exit()\nimport gone"},
        {"main.py": "from a import b", "a/__init__.py": "b = 1", "a/b.py": "import gone"},
        {"main.py": "import a", "a.py": "import b", "b.py": "import a"},
        {"main.py": "import sys\nsys.modules['gone'] = sys\nimport gone"},
        {"main.py": f"import os, sys\nsys.path += [{HERE} + '/x']\nimport a", "x/a.py": ""},
        {
            "main.py": "import _paths, a",
            "_paths.py": "import sys\nsys.path.append('x')",
            "x/a.py": "",
        },
        {"main.py": "from sys import path as p\np.append('x')\nimport a", "x/a.py": ""},
        {
            "main.py": "import os, sys\nos.chdir('x')\nsys.path.append('.')\nimport a",
            "x/a.py": "",
        },
        {
            "main.py": "import sys\nsys.path.append('y')\nimport b, a",
            "b.py": "from os import chdir\nchdir('x')",
            "x/y/a.py": "",
        },
        {"main.py": "import collections.abc, xml.parsers.expat.errors, importlib.util"},
        {"main.py": "x = 'a.b', 'c.py'", "a/b.py": "import gone", "c.py": "import gone"},
        {"main.py": b"\xef\xbb\xbfimport webkit\r\nx = '\\d'\r\n"},
        {"main.py": b"# coding: latin-1\nx = '\xe9'\n"},
    ],
)
def test_what_does_not_keep_it_from_starting(root, files):
    root.add(files)
    assert root.starts(MAIN)
    assert all(problem.doubt for problem in root.follow(MAIN).problems)


@pytest.mark.parametrize(
    ("files", "words"),
    [
        ({"main.py": "if __name__ == '__main__':\n  import gone"}, ["gone", "main.py:2"]),
        ({"main.py": "class A:\n  import gone"}, ["no module gone"]),
        (
            {"main.py": "from a import b", "a/b.py": "from . import c", "a/c.py": "import gone"},
            ["c.py"],
        ),
        ({"main.py": "import a", "a/__init__.py": "from . import _C"}, ["no module a._C"]),
        ({"main.py": "import a.b", "a/__init__.py": ""}, ["no module a.b"]),
        ({"main.py": "from a import load", "a.py": "save = 1"}, ["a.load", "does not define"]),
        ({"main.py": "import xml.gone"}, ["no module xml.gone", "standard library"]),
        ({"main.py": "import tkinter"}, ["python3-tk"]),
        ({"main.py": "import json.tool", "json.py": ""}, ["/app/json.py hides", "Rename"]),
        (
            {"main.py": "from sys import path\npath.append('x')\nimport a", "y/a.py": ""},
            ["no module a"],
        ),
        ({"main.py": "from . import a", "a.py": ""}, ["relative import", "python -m"]),
        ({"main.py": "import util", "src/util.py": ""}, ["/app/src/util.py", "PYTHONPATH"]),
        ({"main.py": "import a", "a.cpython-39-x86_64-linux-gnu.so": ""}, ["Python 3.9"]),
        ({"main.py": "import a", "a.py": "x = 1".encode("utf-16")}, ["UTF-16"]),
        (
            {
                "main.py": f"import os, sys\nsys.path.insert(0, {HERE} + '/x')\nimport a",
                "x/a.py": "import gone",
            },
            ["no module gone", "/app/x/a.py:1"],
        ),
    ],
)
def test_what_keeps_it_from_starting(root, files, words):
    root.add(files)
    assert not root.starts(MAIN)

    (finding,) = judge_job(root.follow(MAIN))
    assert finding.outcome is Outcome.FAIL
    assert [word for word in words if word not in describe(finding)] == [], describe(finding)


def test_imports_keep_their_order_and_stop_at_the_edge(root):
    for name in ("first", "late", "maybe"):
        root.package(name, source="import never_read")
    root.write("webkit/forms.py")
    root.add(
        {
            "main.py": "import a, json, sqlite3\nfrom webkit import forms\ndef f():\n  import b",
            "a.py": "import first",
            "b.py": "import late\ntry:\n  import maybe, gone\nexcept ImportError:\n  pass",
        }
    )

    job = root.follow(MAIN)
    assert job.imports == ("first", "webkit", "webkit.forms")
    assert set(job.optional_imports) == {"late", "maybe", "gone"}
    assert (job.native_imports, job.application) == (("sqlite3",), ("a", "b"))
    assert (job.is_application_read, len(job.sources)) == (True, 3)


def test_a_compiled_module_hides_its_source(root):
    root.add({"main.py": "import fast", "fast.py": "import gone"})
    root.extension("/app/fast.abi3.so")
    assert root.starts(MAIN)

    job = root.follow(MAIN)
    assert (job.problems, job.native_imports, job.is_application_read) == ((), ("fast",), False)

    root.add({"main.py": "import fast.made_in_c"})
    assert root.follow(MAIN).problems == ()


@pytest.mark.parametrize("command", [["tool"], ["python", "-m", "tool.cli"]])
def test_an_application_in_site_packages(root, command):
    root.write("tool/cli.py", "import webkit\ndef main(): pass")
    root.console_script("tool", source="from .cli import main")

    job = root.follow(command)
    assert (job.imports, job.application) == (("webkit",), ("tool",))
    assert not job.is_application_read  # it may be a tool, like Jupyter, that runs anything

    root.write("tool-1.0.dist-info/direct_url.json", '{"url": "file:///src", "dir_info": {}}')
    assert root.follow(command).is_application_read


def test_an_editable_application(root):
    root.add({"/opt/src/mine/__init__.py": "import gone", "main.py": "import mine"})
    root.write(f"{SITE}/mine.pth", "/opt/src\n")
    assert not root.starts(MAIN)
    assert [problem.name for problem in root.follow(MAIN).problems] == ["gone"]


def test_a_module_that_a_package_brings_along(root):
    root.package("big", source="import sys\nsys.path.append(__path__[0] + '/thirdparty_files')")
    root.add({f"{SITE}/big/thirdparty_files/small.py": "", "main.py": "import big, small"})
    assert root.starts(MAIN)
    assert [finding.outcome for finding in judge_job(root.follow(MAIN))] == [Outcome.SKIP]


def test_a_server_that_the_application_starts_imports_its_module(root):
    root.package("uvicorn", source="def run(name, **options): __import__(name.split(':')[0])")
    root.add(
        {
            "main.py": "import uvicorn\nuvicorn.run('worker:app')",
            "worker.py": "import webkit as app",
        }
    )
    assert root.starts(MAIN)
    assert root.follow(MAIN).imports == ("uvicorn", "webkit")

    root.add({"worker.py": "import gone as app"})
    assert not root.starts(MAIN)
    assert [problem.name for problem in root.follow(MAIN).problems] == ["gone"]


@pytest.mark.parametrize("name", ["site_config.urls", "site_config.urls:app", "pages/train.py"])
def test_code_that_a_string_names_may_be_run(root, name):
    root.add({"site_config/urls.py": "import webkit", "pages/train.py": "import webkit"})
    root.add({"main.py": "x = 'site_config.other'"})
    assert root.follow(MAIN).optional_imports == ()

    root.add({"main.py": f"x = {name!r}"})
    assert root.follow(MAIN).optional_imports == ("webkit",)


@pytest.mark.parametrize(
    "command",
    [
        ["flask", "--app", "web", "run"],
        ["env", "FLASK_APP=web.py", "flask", "run"],
        ["celery", "-A", "web", "worker"],
    ],
)
def test_a_module_that_an_option_names(root, command):
    root.console_script("flask")
    root.console_script("celery")
    root.add({"web.py": "import webkit"})
    assert "webkit" in root.follow(command).imports

    root.add({"web.py": "import gone"})
    assert [problem.name for problem in root.follow(command).problems] == ["gone"]


def test_a_worker_class_that_is_not_installed(root):
    root.console_script("gunicorn")
    root.add({"web.py": "app = 1"})
    command = ["gunicorn", "-k", "gevent", "web:app"]
    assert [problem.name for problem in root.follow(command).problems] == ["gevent"]

    root.package("gevent")
    assert root.follow(command).problems == ()


def test_the_pages_of_a_dashboard_may_be_run(root):
    root.console_script("streamlit")
    root.add({"main.py": "", "pages/1_Train.py": "import webkit"})
    assert root.follow(["streamlit", "run", "main.py"]).optional_imports == ("webkit",)
    assert root.follow(MAIN).optional_imports == ()


def test_code_that_runs_other_code_is_not_all_read(root):
    root.add({"main.py": "import importlib, sys\nimportlib.import_module(sys.argv[1])"})
    assert not root.follow(MAIN).is_application_read


@pytest.mark.parametrize("release", [(3, 11), (3, 8)])
def test_source_that_does_not_parse_costs_one_finding(root, monkeypatch, release):
    root.add({"main.py": "import a, webkit\n", "a.py": "import first\nprint 'hello'\n"})
    root.package("first")
    monkeypatch.setattr(sys, "version_info", release)

    job = root.follow(MAIN)
    (finding,) = judge_job(job)
    assert finding.outcome is (Outcome.FAIL if release == (3, 11) else Outcome.SKIP)
    assert "/app/a.py" in finding.message
    assert (job.imports, job.is_application_read) == (("first", "webkit"), False)


def test_a_large_application_costs_one_finding(root, monkeypatch):
    monkeypatch.setattr(application, "MAX_FILES", 1200)
    root.add({f"m{number}.py": f"import m{number + 1}" for number in range(1300)})

    job = root.follow(["python", "m0.py"])
    (finding,) = judge_job(job)
    assert (finding.outcome, len(job.sources)) == (Outcome.SKIP, 1200)
    assert "too large" in finding.message
