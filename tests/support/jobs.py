"""A real Debian root in which jobs are followed, and really started to see who is right."""

import os
import shutil
import subprocess

import pytest

from envcheck.core.facts.target import Facts
from envcheck.core.filesystem import DirectoryFileSystem
from envcheck.core.job.follow import finish_job, read_application, start_job
from envcheck.core.plan import DOCKER_PATH, Launch, Plan
from envcheck.core.python.stack import locate
from envcheck.matrix import Matrix
from tests.support.roots import Root, need_sandbox
from tests.support.rules import findings_of

SITE = "/srv/venv/lib/python3.11/site-packages"
VENV_PATH = f"/srv/venv/bin:{DOCKER_PATH}"
STRANGER = str(os.getuid() + 4321)  # owns nothing in the root
_SCRATCH_DIRECTORIES = ("app", "srv", "opt", "data")


class JobRoot(Root):
    """Its jobs start in /app. A venv, in which `webkit` is installed, is first on PATH."""

    def reset(self):
        for name in _SCRATCH_DIRECTORIES:
            shutil.rmtree(self.folder / name, ignore_errors=True)
        for name in ("/app", "/opt"):
            self.at(name).mkdir()

        self.site = SITE
        self.env = {"PATH": VENV_PATH, "HOME": "/srv/home"}
        subprocess.run(["cp", "-a", self.folder.with_name("venv"), self.at("/srv")], check=True)

    def make_template(self):
        """Make the venv that `reset` copies. Its scripts are those of the real `venv`."""
        self.site = SITE
        argv = ["/usr/bin/python3", "-m", "venv", "--without-pip", "/srv/venv"]
        subprocess.run(["bwrap", "--bind", self.folder, "/", *argv], check=True)

        self.package("webkit")
        self.at("/srv").rename(self.folder.with_name("venv"))

    def add(self, files):
        for path, content in files.items():
            self.write(os.path.join("/app", path), content)

    def console_script(self, name, source="def main(): pass\n", python="/srv/venv/bin/python"):
        self.package(name, source=source)
        stub = f"#!{python}\nimport sys\nfrom {name} import main\nsys.exit(main())\n"
        self.write(f"/srv/venv/bin/{name}", stub)

    def follow(self, cmd=(), entrypoint=(), plan=None, **settings):
        """Return the job of a command. A string is one in shell form."""
        settings = {"workdir": "/app", **settings}
        launch = Launch(
            "image", self.env, entrypoint=_split(entrypoint), cmd=_split(cmd), **settings
        )
        tree = DirectoryFileSystem(self.folder)
        context, _, route = start_job(tree, launch, plan or Plan(), lambda step: None)

        located = locate(context)
        read_application(context, route, located.python, located.path, [SITE])
        self.job_env = context.env
        return finish_job(context)

    def starts(self, cmd=(), entrypoint=(), workdir="/app"):
        """Return whether the command really works."""
        argv = ["bwrap", "--ro-bind", self.folder, "/", "--dev", "/dev", "--tmpfs", "/tmp"]
        argv += ["--unshare-all", "--clearenv", "--chdir", workdir]
        for name, value in self.env.items():
            argv += ["--setenv", name, value]

        argv += [*_split(entrypoint), *_split(cmd)]
        ended = subprocess.run(argv, stdin=subprocess.DEVNULL, capture_output=True)
        return ended.returncode == 0


def judge_job(job):
    """Return the findings of job-start."""
    return findings_of(["job-start"], Facts(job=job), Matrix())


def describe(finding):
    return "\n".join([finding.message, *finding.evidence, finding.fix])


def _split(command):
    return ("/bin/sh", "-c", command) if isinstance(command, str) else tuple(command)


@pytest.fixture(scope="session")
def shared_job_root(tmp_path_factory):
    need_sandbox()
    root = JobRoot(tmp_path_factory.mktemp("jobs"))
    root.make_template()
    return root


@pytest.fixture
def root(shared_job_root):
    shared_job_root.reset()
    return shared_job_root
