"""A root folder that is changed as its user would change it, and then put back.

Its files are hard links into the cache, so none is ever written to: it is moved aside, and another
takes its place.
"""

import contextlib
import csv
import json
import os
import shutil
import subprocess
from pathlib import Path

from benchmarks.corpus import parts
from envcheck.core.plan import DOCKER_PATH
from tests.support.images import run
from tests.support.roots import Root

DRIVER = "/usr/lib/x86_64-linux-gnu/libcuda.so.1"


class Image:
    """Paths are the image's. One that does not start with a slash is below site-packages."""

    def __init__(self, folder, base, python, bytecode):
        """`bytecode` is a folder outside the root, where Python keeps what it compiles."""
        self.root = Root(folder, base)
        self.python = python
        self.env = {}
        self._folder = folder
        self._undo = []
        self._bytecode = bytecode
        for needed in (folder / "aside", bytecode):
            needed.mkdir(parents=True, exist_ok=True)

    def add_conda(self, prefix):
        run("cp", "-al", prefix, self.root.at("/opt/conda"))
        self.root.site = f"/opt/conda/lib/python{self.python}/site-packages"
        self.env["PATH"] = f"/opt/conda/bin:{DOCKER_PATH}"

    def add_wheels(self, site):
        self.root.at("").mkdir(parents=True, exist_ok=True)
        run("cp", "-al", "--remove-destination", f"{site}/.", self.root.at(""))

    @contextlib.contextmanager
    def changed(self):
        env = dict(self.env)
        try:
            yield self
        finally:
            self.env = env
            while self._undo:
                self._undo.pop()()

    def set(self, **variables):
        self.env.update(
            {name: value.format(site=self.root.site) for name, value in variables.items()}
        )
        return self

    def remove(self, pattern):
        for path in self._matches(pattern):
            self._move_aside(path)
        return self

    def write(self, path, content):
        self._make(self.root.at(path), lambda place: place.write_bytes(content))
        return self

    def cut(self, pattern, size):
        """As a full disk or an interrupted copy leaves a file."""
        path = self._matches(pattern)[-1]
        with path.open("rb") as file:
            start = file.read(size)
        self._make(path, lambda place: place.write_bytes(start))
        return self

    def link(self, path, target):
        self._make(self.root.at(path), lambda place: place.symlink_to(target))
        return self

    def put(self, source, path):
        """A file of this machine, or all that is in a folder."""
        files = (
            [each for each in source.rglob("*") if each.is_symlink() or each.is_file()]
            if source.is_dir()
            else []
        )
        for file in files or [source.resolve()]:
            place = self.root.at(path) / file.relative_to(source) if files else self.root.at(path)
            self._make(place, lambda place, file=file: os.link(file, place, follow_symlinks=False))
        return self

    def move(self, pattern, folder):
        for path in self._matches(pattern):
            aside = self._move_aside(path)
            self._make(
                self.root.at(folder) / path.name,
                lambda place, aside=aside: run("cp", "-al", aside, place),
            )
        return self

    def uninstall(self, *names):
        """`pip uninstall`"""
        installed = parts.distributions(self.root.at(""))
        for name in names:
            self._delete(_recorded(installed[name]))
        return self

    def install(self, wheels, only="", python=None):
        """`pip install --no-deps` of what `parts.wheels` gives; `only` is a prefix of names."""
        site = parts.wheels(wheels, python or self.python)
        new = {
            name: info for name, info in parts.distributions(site).items() if name.startswith(only)
        }
        self.uninstall(*(new.keys() & parts.distributions(self.root.at("")).keys()))
        for file in (file for info in new.values() for file in _recorded(info)):
            self._make(
                self.root.at("") / file.relative_to(site),
                lambda place, file=file: os.link(file, place),
            )
        return self

    def conda_remove(self, name):
        """`conda remove --force`"""
        (record,) = (
            p
            for p in self._matches(f"/opt/conda/conda-meta/{name}-*")
            if p.stem.rsplit("-", 2)[0] == name
        )
        self._delete(
            [
                record,
                *(
                    self.root.at(f"/opt/conda/{file}")
                    for file in json.loads(record.read_text())["files"]
                ),
            ]
        )
        return self

    def conda_install(self, package, **solver):
        """`conda install --no-deps`, in place of the release that is there."""
        self.conda_remove(package.partition("=")[0])
        return self.put(parts.conda(package, **solver), "/opt/conda")

    def run(self, *command):
        """With no network, and a stub where a host would mount its driver."""
        restore = len(self._undo)
        self.put(parts.driver_stub(), DRIVER)
        mounts = (
            "--ro-bind",
            self.root.folder,
            "/",
            "--dev",
            "/dev",
            "--proc",
            "/proc",
            "--tmpfs",
            "/tmp",
        )
        bytecode = ("--bind", self._bytecode, "/tmp/bytecode")
        env = {
            "PATH": DOCKER_PATH,
            "HOME": "/tmp",
            "PYTHONPYCACHEPREFIX": "/tmp/bytecode",
            **self.env,
        }
        settings = [word for pair in env.items() for word in ("--setenv", *pair)]
        sandbox = (
            "bwrap",
            *mounts,
            *bytecode,
            "--unshare-all",
            "--die-with-parent",
            "--clearenv",
            *settings,
        )
        try:
            return subprocess.run(
                [*sandbox, *command], capture_output=True, text=True, errors="replace", timeout=900
            )
        finally:
            while len(self._undo) > restore:
                self._undo.pop()()

    def _matches(self, pattern):
        found = sorted(self.root.folder.glob(self.root.inside(pattern).lstrip("/")))
        if not found:
            raise FileNotFoundError(f"nothing in the image matches {pattern}")
        return found

    def _delete(self, files):
        """And the folders that this leaves empty."""
        for file in files:
            self._move_aside(file)
        parents = {file.parent for file in files}
        for folder in sorted(
            {above for parent in parents for above in (parent, *parent.parents)}, reverse=True
        ):
            if folder.is_dir() and not any(folder.iterdir()):
                self._move_aside(folder)

    def _move_aside(self, path):
        aside = self._folder / "aside" / str(len(self._undo))
        if os.path.lexists(path):
            path.rename(aside)
            self._undo.append(lambda: aside.rename(path))
        return aside

    def _make(self, path, make):
        if not path.parent.exists():
            self._make(path.parent, Path.mkdir)
        self._move_aside(path)
        make(path)
        self._undo.append(
            lambda: (
                shutil.rmtree(path) if path.is_dir() and not path.is_symlink() else path.unlink()
            )
        )


def _recorded(info):
    with (info / "RECORD").open(newline="") as record:
        files = (info.parent / row[0] for row in csv.reader(record) if not row[0].startswith(".."))
        return [file for file in files if file.is_file()]
