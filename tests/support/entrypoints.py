"""A directory in which this machine's shells run entrypoints."""

import os
import re
import sys

import pytest

from envcheck.core.filesystem import DirectoryFileSystem
from envcheck.core.job.activation import activate
from envcheck.core.plan import DOCKER_PATH, Launch, Plan

ACTIVATE = ". @/venv/bin/activate\n"


class Lab:
    """A folder with a venv, and an application that leaves a trace if it is run."""

    def __init__(self, root):
        self.root = root
        self.write("venv/bin/activate", "export PATH=@/venv/bin:$PATH\n")
        (root / "venv/bin/python").symlink_to(os.path.realpath(sys.executable))
        self.write("train.py", "#!@/venv/bin/python\nopen('@/ran', 'w').close()\n")

    def fill(self, text):
        return re.sub(r"@(?=/)", str(self.root), text)

    def write(self, name, text):
        path = self.root / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(self.fill(text))
        path.chmod(0o755)
        return str(path)

    def script(self, text):
        return [self.write("entry.sh", f"#!/bin/bash\n{text}\n")]

    def activate(self, entrypoint, cmd=(), tier="exec", kind="image", **plan):
        entrypoint, cmd = (tuple(map(self.fill, words)) for words in (entrypoint, cmd))
        launch = Launch(kind, {"PATH": DOCKER_PATH, "HOME": str(self.root)}, "/", entrypoint, cmd)
        return activate(DirectoryFileSystem(), launch, Plan(tier, **plan))


@pytest.fixture
def lab(tmp_path):
    return Lab(tmp_path)
