"""The real loader, run in a root folder, and what it did, in a form to compare the replay with."""

from __future__ import annotations

import os
import re
import shutil
import subprocess
from dataclasses import dataclass, field
from pathlib import Path

from tests.support.linker import SOURCES, run
from tests.support.needs import need

INTERPRETER = "/lib64/ld-linux-x86-64.so.2"
# The loader's words for each kind of failure. The first row that matches counts.
_FAILURES = (
    ("missing", r"(\S+): (?:cannot open shared object file|wrong ELF class)"),
    ("version", r"(\S+): version `(\S+)' not found \(required by (\S+)\)"),
    ("symbol", r"(\S+): undefined symbol: (\w+)"),
    ("assertion", r"Inconsistency detected by ld\.so: (dl-lookup|dl-version)\.c"),
    (
        "refused",
        r"(\S+): (?:file too short|invalid ELF header|cannot read file data|cannot dynamically "
        r"load)",
    ),
    (
        "refused",
        r"(\S+): (?:ELF file|nonzero padding|only ET_DYN|object file has no|shared object cannot "
        r"be dlopen)",
    ),
)


@dataclass(frozen=True)
class Open:
    """One dlopen."""

    name: str
    share: bool = False
    now: bool = True
    caller: int = 0  # counts through the mapped files but glibc's own, modulo their number


@dataclass(frozen=True)
class Job:
    program: str
    workdir: str = "/"
    env: dict[str, str] = field(default_factory=dict)
    opens: tuple[Open, ...] = ()


@dataclass
class Step:
    """A start or a dlopen that went through."""

    files: list[str] = field(default_factory=list)  # new ones, in order, without ld.so
    lazy: set[tuple[str, str]] = field(
        default_factory=set
    )  # files, and functions that they cannot call


@dataclass
class Observation:
    steps: list[Step]
    failure: tuple[
        str, ...
    ]  # of the next step: the kind, then the names in the message; empty if none
    ignored_preloads: set[str]


class Glibc:
    """The loader, C library and ldconfig of this machine or of an unpacked Debian root."""

    def __init__(self, folder: Path, source: Path = Path("/")) -> None:
        self._folder = folder
        for name in ("ld-linux-x86-64.so.2", "libc.so.6"):
            shutil.copy(
                _first(source, ("usr/lib/x86_64-linux-gnu", "lib/x86_64-linux-gnu", "lib64"), name),
                folder,
            )
        self._ldconfig = find_ldconfig(source)
        said = run(folder / "ld-linux-x86-64.so.2", "--list-diagnostics")
        self.default_folders: list[str] = re.findall(r'system_dirs\[\w+\]="(.*)/"', said)
        self.lib: str = re.findall(r'dl_dst_lib="(.*)"', said)[0]
        run("gcc", "-o", folder / "enter", SOURCES / "enter.c")

    def install(self, root: Path) -> None:
        for path in (INTERPRETER, f"{self.default_folders[0]}/libc.so.6"):
            target = root / path[1:]
            target.parent.mkdir(parents=True, exist_ok=True)
            os.link(self._folder / target.name, target)
        (root / "proc").mkdir()

    def ldconfig(self, root: Path, *options: str) -> str:
        return run(self._ldconfig, "-r", root, *options)

    def enter(self, root: Path, job: Job, *arguments: str) -> subprocess.CompletedProcess[str]:
        env = [f"{key}={value}" for key, value in job.env.items()]
        command = [self._folder / "enter", root, job.workdir, *env, "--", job.program, *arguments]
        return subprocess.run(command, capture_output=True, text=True, timeout=120, check=False)

    def observe(self, root: Path, job: Job) -> Observation:
        done = self.enter(root, job, *(word for step in job.opens for word in _words(step)))
        preload = r"ERROR: ld\.so: object '(.*)' from .* ignored\.\n"
        error = re.sub(preload, "", done.stderr) if done.returncode else None
        steps: list[Step] = []
        for line in done.stdout.splitlines():
            word, _, rest = line.partition(" ")
            if word == "step":
                steps.append(Step())
            elif word == "file":
                steps[-1].files.append(rest)
            elif word == "lazy":
                path, symbol = rest.split()
                steps[-1].lazy.add((path, symbol))
            else:
                error = rest
        return Observation(steps, _failure(error), set(re.findall(preload, done.stderr)))


def find_ldconfig(root: Path = Path("/")) -> Path:
    return _first(root, ("usr/sbin", "sbin"), "ldconfig.real", "ldconfig")  # Ubuntu's is a script


def _first(root: Path, folders: tuple[str, ...], *names: str) -> Path:
    found = [
        path for name in names for folder in folders if (path := root / folder / name).exists()
    ]
    need(found, f"needs {names[-1]} under {root}")
    return found[0]


def _words(step: Open) -> list[str]:
    mode = (os.RTLD_NOW if step.now else os.RTLD_LAZY) | (
        os.RTLD_GLOBAL if step.share else os.RTLD_LOCAL
    )
    return [step.name, str(mode), str(step.caller)]


def _failure(error: str | None) -> tuple[str, ...]:
    if error is None:
        return ()
    for kind, pattern in _FAILURES:
        if found := re.search(pattern, error):
            return (kind, *found.groups())
    raise AssertionError(f"the loader failed in an unknown way: {error!r}")
